#include "cli/chat.h"

#include "cli/console.h"
#include "cli/line_editor.h"
#include "os/terminal.h"

/* The history has no control tokens, even where they are printed. */
static keel_status remember_answer(const completion *answer, conversation *c, keel_error *err) {
    if (!answer->request->show_control)
        return conversation_add(c, "assistant", strbuf_slice(&answer->text), err);
    strbuf text = {0};
    for (size_t i = 0; i < answer->count - (answer->end == END_TOKEN); i++) {
        size_t start = MIN(answer->tokens[i].text_start, answer->text.size);
        size_t end = i + 1 < answer->count ? answer->tokens[i + 1].text_start : SIZE_MAX;
        if (tokenizer_piece(answer->vocab, answer->tokens[i].id, false).size)
            strbuf_append(&text, answer->text.data + start, MIN(end, answer->text.size) - start);
    }
    keel_status status = text.failed ? FAIL_MEMORY(err, "the answer")
                                     : conversation_add(c, "assistant", strbuf_slice(&text), err);
    strbuf_free(&text);
    return status;
}

static keel_status check_fit(size_t size, size_t context, keel_error *err) {
    if (size < context) return KEEL_OK;
    return FAIL(
        err, KEEL_ERROR_LIMIT,
        "the chat is as it was: press Up and shorten the message, or /clear and send it "
        "again",
        "with this message the chat is %zu tokens, and leaves no room in the context of %zu", size,
        context);
}

/* A message that the template or the context refuses is reported, and the chat goes on without it.
 */
static keel_status take_turn(answerer *a, conversation *c, slice message, keel_error *err) {
    size_t before = conversation_length(c), context = engine_describe(a->loaded->engine)->context;
    size_t size = 0;
    keel_status status = conversation_add(c, "user", message, err);
    if (status == KEEL_OK) status = ask_to_reply(a, c, context, &size, err);
    if (status == KEEL_OK) status = check_fit(size, context, err);
    bool refused = status != KEEL_OK;
    if (refused)
        print_error(err);
    else
        status = stream_answer(a, err);
    if (refused || (interrupt_pending() && !a->answer.count)) {
        conversation_truncate(c, before);
        return KEEL_OK;
    }
    return status == KEEL_OK ? remember_answer(&a->answer, c, err) : status;
}

static void print_keys(void) {
    log_line(LOG_INFO, "Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves");
    log_line(LOG_INFO, "for several lines, paste them, or end a line with \\ or Alt-Enter");
}

/* One word after a slash. A path, or a sentence that starts with one, is a message. */
static bool is_command(const char *message) {
    if (message[0] != '/') return false;
    size_t letters = strspn(message + 1, "abcdefghijklmnopqrstuvwxyz?");
    return letters && !message[1 + letters + strspn(message + 1 + letters, " ")];
}

/* False if the user is leaving. */
static bool obey(conversation *c, const char *message) {
    slice word = {message, strcspn(message, " ")};
    if (slice_is(word, "/exit") || slice_is(word, "/quit") || slice_is(word, "/bye")) return false;
    if (slice_is(word, "/clear")) {
        conversation_truncate(c, c->lasting);
        log_line(LOG_INFO, "the chat is cleared");
    } else if (slice_is(word, "/help") || slice_is(word, "/?")) {
        print_keys();
    } else {
        log_line(LOG_WARNING, "there is no command %.*s: there are /clear, /exit and /help",
                 SLICE_SHOWN(word));
    }
    return true;
}

static keel_status converse(answerer *a, conversation *c, line_editor *editor, bool single_turn,
                            strbuf *message, keel_error *err) {
    while (interrupt_dismiss()) {
        read_outcome outcome = line_editor_read(editor, message);
        if (message->failed) return FAIL_MEMORY(err, "the message");
        if (outcome == READ_END) break;
        const char *text = strbuf_string(message);
        if (outcome == READ_INTERRUPTED || !text[strspn(text, " \t\n")]) continue;
        if (is_command(text)) {
            if (obey(c, text)) continue;
            break;
        }
        TRY(take_turn(a, c, strbuf_slice(message), err));
        if (single_turn) break;
    }
    return KEEL_OK;
}

keel_status chat(answerer *a, conversation *c, slice opening, bool single_turn, keel_error *err) {
    line_editor *editor;
    TRY(line_editor_create(&editor, err));
    print_keys();
    strbuf message = {0};
    interrupts_hold();
    keel_status status = opening.size ? take_turn(a, c, opening, err) : KEEL_OK;
    if (status == KEEL_OK) status = converse(a, c, editor, single_turn, &message, err);
    interrupts_release();
    strbuf_free(&message);
    line_editor_free(editor);
    return status;
}
