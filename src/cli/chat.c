#include "cli/chat.h"

#include "cli/console.h"
#include "cli/input.h"
#include "cli/line_editor.h"
#include "os/paths.h"
#include "os/terminal.h"
#include "os/tree.h"

/* The history has no control tokens, even where they are printed. */
static keel_status remember_answer(const answerer *a, conversation *c, keel_error *err) {
    const completion *answer = &a->answer;
    if (answer->parser) return conversation_add(c, "assistant", strbuf_slice(&a->said), err);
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

typedef struct {
    answerer *speaker;
    conversation *talk;
    strbuf files; /* what /read has added to the next message */
} chat_state;

/* Answers the last message. One that the template or the context refuses is reported, and then, as
 * after a Ctrl-C before the first token, `answered` is false. */
static keel_status reply(chat_state *s, bool *answered, keel_error *err) {
    answerer *a = s->speaker;
    size_t size = 0, context = engine_describe(a->loaded->engine)->context;
    *answered = false;
    if (ask_to_reply(a, s->talk, context, &size, err) != KEEL_OK ||
        check_fit(size, context, err) != KEEL_OK) {
        print_error(err);
        return KEEL_OK;
    }
    keel_status status = stream_answer(a, err);
    if (interrupt_pending() && !a->answer.count) return KEEL_OK;
    *answered = true;
    return status == KEEL_OK ? remember_answer(a, s->talk, err) : status;
}

static keel_status take_turn(chat_state *s, slice message, keel_error *err) {
    size_t before = conversation_length(s->talk),
           files_size = s->files.size + json_array_size(s->talk->pictures);
    strbuf_append(&s->files, message.data, message.size);
    if (s->files.failed) return FAIL_MEMORY(err, "the message");
    TRY(conversation_add(s->talk, "user", strbuf_slice(&s->files), err));
    strbuf_truncate(&s->files, 0);
    bool answered;
    TRY(reply(s, &answered, err));
    if (answered) return KEEL_OK;
    conversation_truncate(s->talk, before);
    if (files_size) log_line(LOG_INFO, "the files went with that message: /read them again");
    return KEEL_OK;
}

/* The old answer stays unless a new one comes. */
static keel_status regenerate(chat_state *s, keel_error *err) {
    size_t length = conversation_length(s->talk);
    if (length == s->talk->lasting) {
        log_line(LOG_WARNING, "there is no answer yet");
        return KEEL_OK;
    }
    json_t *old = json_incref(json_array_get(s->talk->messages, length - 1));
    conversation_truncate(s->talk, length - 1);
    bool answered;
    keel_status status = reply(s, &answered, err);
    if (status == KEEL_OK && !answered && json_array_append(s->talk->messages, old) != 0)
        status = FAIL_MEMORY(err, "a message");
    json_decref(old);
    return status;
}

/* A file that is dropped on a terminal may come in quotes, and with a space after it. */
static void append_path(const char *typed, strbuf *path) {
    slice name = slice_of(typed + strspn(typed, " "));
    while (name.size && name.data[name.size - 1] == ' ') name.size--;
    if (name.size > 1 && strchr("'\"", name.data[0]) && name.data[name.size - 1] == name.data[0])
        name = (slice){name.data + 1, name.size - 2};
    bool in_home = slice_starts_with(name, slice_of("~/")) && home_folder();
    /* Standard input is the terminal. */
    strbuf_puts(path, in_home ? home_folder() : slice_is(name, "-") ? "./" : "");
    strbuf_append(path, name.data + in_home, name.size - in_home);
}

static void read_file(chat_state *s, const char *typed) {
    strbuf path = {0}, text = {0};
    keel_error err;
    append_path(typed, &path);
    if (!path.size) {
        log_line(LOG_WARNING, "write /read FILE");
    } else if (read_text_file(path.data, TEXT_FOR_READING | TEXT_DROP_NEWLINE, &text, &err)) {
        print_error(&err);
    } else {
        strbuf_printf(&s->files, "--- File: %s ---\n", base_name(path.data));
        strbuf_append(&s->files, strbuf_string(&text), text.size);
        strbuf_puts(&s->files, "\n\n");
        log_line(LOG_INFO, "%s will go with your next message", path.data);
    }
    strbuf_free(&path);
    strbuf_free(&text);
}

static void read_picture(chat_state *s, const char *typed) {
    strbuf path = {0};
    keel_error err;
    append_path(typed, &path);
    if (!s->speaker->loaded->eyes)
        log_line(LOG_WARNING, "the model cannot see: if it has a projector, give it with --mmproj");
    else if (!path.size)
        log_line(LOG_WARNING, "write /image FILE");
    else if (conversation_attach(s->talk, path.data, &err) != KEEL_OK)
        print_error(&err);
    else
        log_line(LOG_INFO, "%s will go with your next message", path.data);
    strbuf_free(&path);
}

static void print_keys(void) {
    log_line(LOG_INFO, "Ctrl-C stops an answer, /clear starts afresh, and /exit%s leaves",
             ON_WINDOWS ? "" : " or Ctrl-D");
    log_line(LOG_INFO,
             "/read FILE or /image FILE adds to the next message, and /regen answers again");
    log_line(LOG_INFO, "for several lines, paste them, or end a line with \\%s",
             ON_WINDOWS ? "" : " or Alt-Enter");
}

/* One word after a slash, or a command that takes more. A path, or a sentence that starts with one,
 * is a message. Ollama's commands are not: a model would claim to have obeyed them. */
static bool is_command(const char *message) {
    if (message[0] != '/') return false;
    if (has_word("/read /image /set /show /load /save", (slice){message, strcspn(message, " ")}))
        return true;
    size_t letters = strspn(message + 1, "abcdefghijklmnopqrstuvwxyz?");
    return letters && !message[1 + letters + strspn(message + 1 + letters, " ")];
}

static keel_status obey(chat_state *s, const char *message, bool *leaving, keel_error *err) {
    slice word = {message, strcspn(message, " ")};
    if (slice_is(word, "/regen")) return regenerate(s, err);
    if (has_word("/exit /quit /bye", word)) {
        *leaving = true;
    } else if (slice_is(word, "/read")) {
        read_file(s, message + word.size);
    } else if (slice_is(word, "/image")) {
        read_picture(s, message + word.size);
    } else if (slice_is(word, "/clear")) {
        json_array_clear(s->talk->pictures);
        conversation_truncate(s->talk, s->talk->lasting);
        strbuf_truncate(&s->files, 0);
        log_line(LOG_INFO, "the chat is cleared");
    } else if (has_word("/help /?", word)) {
        print_keys();
    } else {
        log_line(
            LOG_WARNING,
            "there is no command %.*s: there are /clear, /image, /read, /regen, /exit and /help",
            SLICE_SHOWN(word));
    }
    return KEEL_OK;
}

static keel_status converse(chat_state *s, line_editor *editor, bool single_turn, strbuf *message,
                            keel_error *err) {
    for (bool leaving = false; !leaving && interrupt_dismiss();) {
        read_outcome outcome = line_editor_read(editor, message);
        if (message->failed) return FAIL_MEMORY(err, "the message");
        if (outcome == READ_END) break;
        const char *text = strbuf_string(message);
        if (outcome == READ_INTERRUPTED || !text[strspn(text, " \t\n")]) continue;
        if (is_command(text)) {
            TRY(obey(s, text, &leaving, err));
        } else {
            TRY(take_turn(s, strbuf_slice(message), err));
            leaving = single_turn;
        }
    }
    return KEEL_OK;
}

keel_status chat(answerer *a, conversation *c, slice opening, bool single_turn, keel_error *err) {
    line_editor *editor;
    TRY(line_editor_create(&editor, err));
    print_keys();
    chat_state s = {.speaker = a, .talk = c};
    strbuf message = {0};
    interrupts_hold();
    keel_status status = opening.size ? take_turn(&s, opening, err) : KEEL_OK;
    if (status == KEEL_OK) status = converse(&s, editor, single_turn, &message, err);
    interrupts_release();
    strbuf_free(&message);
    strbuf_free(&s.files);
    line_editor_free(editor);
    return status;
}
