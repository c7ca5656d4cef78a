#include "text/reply/parser.h"

#include "base/alloc.h"
#include "base/json_parse.h"
#include "text/reply/forms.h"

void parser_release(reply_parser *p, size_t size, strbuf *sink) {
    if (!size) return;
    strbuf_append(sink, p->held.data, size);
    memmove(p->held.data, p->held.data + size, p->held.size - size);
    strbuf_truncate(&p->held, p->held.size - size);
}

static void release(reply_parser *p, strbuf *sink) {
    parser_release(p, p->held.size, sink);
    p->matched = 0;
}

bool parser_has_failed(reply_parser *p) {
    return p->failed |= p->reasoning.text.failed || p->content.text.failed || p->held.failed ||
                        p->line.failed || p->name.failed || p->word.failed || p->value.failed;
}

void parser_reread(reply_parser *p, strbuf *text, parser_state *state) {
    strbuf taken = *text;
    p->failed |= taken.failed;
    *text = (strbuf){0};
    p->matched = 0;
    p->state = state;
    for (size_t i = 0; i < taken.size && !parser_has_failed(p); i++) p->state(p, taken.data[i]);
    strbuf_free(&taken);
}

bool parser_seek(reply_parser *p, char byte, const char *mark, strbuf *sink) {
    if (p->matched && byte != mark[p->matched]) release(p, sink);
    strbuf_putc(&p->held, byte);
    if (byte != mark[p->matched]) {
        if (!is_blank(byte)) release(p, sink);
        return false;
    }
    if (mark[++p->matched]) return false;
    p->matched = 0;
    return true;
}

json_t *parser_load_json(reply_parser *p, slice text) {
    json_error_t fault;
    json_t *value =
        json_parse(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    if (!value && json_lacked_memory(&fault)) p->failed = true;
    return value;
}

slice json_word_for(slice word) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (slice_is(word, words[i][0])) return slice_of(words[i][1]);
    return word;
}

/* Mistral's templates refuse an id that is not nine letters and digits. */
static void make_id(reply_parser *p, char *id) {
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    static const char prefix[] = "call_";
    bool is_short = p->plan->format->calls->short_ids;
    size_t start = is_short ? 0 : strlen(prefix), end = is_short ? MISTRAL_ID_SIZE : start + 24;
    memcpy(id, prefix, sizeof prefix);
    for (size_t i = start; i < end; i++) id[i] = digits[rng_below(&p->ids, sizeof digits - 1)];
}

void parser_open_call(reply_parser *p) {
    p->failed |= p->name.failed || !RESERVE(p->calls, p->call_capacity, p->call_count + 1);
    if (p->failed) return;
    reply_call *call = &p->calls[p->call_count++];
    *call = (reply_call){.name = p->name};
    make_id(p, call->id);
    p->name = (strbuf){0};
    p->open = true;
    p->content.taken = MIN(p->content.taken, p->content.text.size);
    strbuf_truncate(&p->held, 0);
}

void parser_add_arguments(reply_parser *p, slice text) {
    if (!p->open) return;
    strbuf *arguments = &p->calls[p->call_count - 1].arguments.text;
    strbuf_append(arguments, text.data, text.size);
    p->failed |= arguments->failed;
}

void parser_add_escaped(reply_parser *p, slice text) {
    static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt", hex[] = "0123456789abcdef";
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        const char *special = byte ? strchr(plain, byte) : NULL;
        if (special)
            parser_add_text(p, (char[]){'\\', escaped[special - plain], 0});
        else if (byte < ' ')
            parser_add_text(p, (char[]){'\\', 'u', '0', '0', hex[byte / 16], hex[byte % 16], 0});
        else
            parser_add_arguments(p, (slice){text.data + i, 1});
    }
}

void parser_add_string(reply_parser *p, slice text) {
    parser_add_text(p, "\"");
    parser_add_escaped(p, text);
    parser_add_text(p, "\"");
}

static void forget_call(reply_parser *p, parser_state *next) {
    strbuf_truncate(&p->name, 0);
    strbuf_truncate(&p->word, 0);
    strbuf_truncate(&p->value, 0);
    p->extent = (json_extent){0};
    p->open = false;
    p->matched = 0;
    p->state = next;
}

void parser_leave_call(reply_parser *p, parser_state *next) {
    strbuf_truncate(&p->held, 0);
    p->trims = true;
    p->in_line = false;
    forget_call(p, next);
}

void parser_end_arguments(reply_parser *p) {
    if (p->open) p->calls[p->call_count - 1].whole = true;
    parser_leave_call(p, p->plan->format->calls->after_arguments);
}

void parser_abandon_call(reply_parser *p, char byte) {
    bool is_tagged = p->plan->format->marks[MARK_CLOSE] != NULL;
    if (p->open && without_blanks(strbuf_slice(&p->held)).size == 0) {
        parser_leave_call(p, is_tagged ? read_call_end : read_content);
    } else {
        release(p, &p->content.text);
        p->spoke = p->in_line = true;
        p->trims = false;
        forget_call(p, read_content);
    }
    p->state(p, byte);
}

/* The closing tag, which a model may leave out. */
void read_call_end(reply_parser *p, char byte) {
    const char *mark = p->plan->format->marks[MARK_CLOSE];
    if (byte == mark[p->matched] || (!p->matched && is_blank(byte))) {
        if (parser_seek(p, byte, mark, &p->content.text)) parser_leave_call(p, read_content);
        return;
    }
    /* Every tag starts with '<', so that much may be the next call. */
    if (p->matched > 1) release(p, &p->content.text);
    strbuf_putc(&p->held, byte);
    parser_reread(p, &p->held, read_content);
}

static void read_answer(reply_parser *p, char byte) {
    const reply_format *format = p->plan->format;
    strbuf *content = &p->content.text;
    if (p->trims && !p->spoke && !p->matched && is_blank(byte)) return;
    bool is_bare = format->syntax == CALLS_LLAMA3;
    /* Where a call looks like JSON, or JSON could quote one, it has to come first. */
    if (p->plan->choice == CHOICE_NONE || (p->spoke && (is_bare || p->plan->json))) {
        strbuf_putc(&p->held, byte);
        release(p, content);
        p->spoke = true;
    } else if (is_bare && byte == '{' && !p->matched) {
        read_call_object(p, byte);
    } else if (!p->in_line && !is_blank(byte) && plan_takes_bare_calls(p->plan)) {
        p->in_line = true;
        p->state = read_line_start;
        read_line_start(p, byte);
    } else {
        if (byte == '\n') p->in_line = false;
        size_t size_before = content->size;
        if (parser_seek(p, byte, format->marks[MARK_OPEN], content))
            p->state = format->calls->reader;
        if (content->size > size_before) p->spoke = true;
    }
}

/* What `line` has is no think mark: its first byte is the answer's, and the rest is read again. */
static void leave_think_mark(reply_parser *p) {
    strbuf line = p->line;
    p->line = (strbuf){0};
    p->failed |= line.failed;
    p->state = read_content;
    for (size_t i = 0; i < line.size && !parser_has_failed(p); i++)
        (i ? p->state : read_answer)(p, line.data[i]);
    strbuf_free(&line);
}

/* Gemma 4 may open another block in its answer, or close one that it never opened. */
static void read_think_mark(reply_parser *p, char byte) {
    const char *const *marks = p->plan->format->marks;
    strbuf_putc(&p->line, byte);
    verdict opens = match_form(p->plan, marks[MARK_THINK], strbuf_slice(&p->line));
    verdict closes = match_form(p->plan, marks[MARK_THINK_END], strbuf_slice(&p->line));
    if (opens == DIFFERS && closes == DIFFERS) leave_think_mark(p);
    if (opens != MATCHES && closes != MATCHES) return;
    strbuf_truncate(&p->line, 0);
    release(p, &p->content.text);
    p->has_thought = false;
    p->state = opens == MATCHES ? read_reasoning : read_content;
}

void read_content(reply_parser *p, char byte) {
    const reply_plan *plan = p->plan;
    if (has_channels(plan->format)) {
        p->state = read_message;
    } else if (plan->format->style->reopens && byte == *plan->format->marks[MARK_THINK] &&
               !plan->json && !plan->inline_reasoning && !p->is_draft) {
        p->state = read_think_mark;
    } else {
        read_answer(p, byte);
        return;
    }
    p->state(p, byte);
}

/* The reply does not start with <think>: what was held for it is read again. */
static void leave_start(reply_parser *p) {
    parser_reread(p, &p->held, p->plan->think == THINK_OPEN ? read_reasoning : read_content);
}

static void read_start(reply_parser *p, char byte) {
    const char *mark = p->plan->format->marks[MARK_THINK];
    if (byte != mark[p->matched] && (p->matched || !is_blank(byte))) {
        leave_start(p);
        p->state(p, byte);
    } else if (parser_seek(p, byte, mark, &p->content.text)) {
        if (p->plan->inline_reasoning) release(p, &p->content.text);
        strbuf_truncate(&p->held, 0);
        p->state = read_reasoning;
    }
}

/* The client has the prefill's text already. A call that starts in it is given whole. */
static keel_status read_prefill(reply_parser *p, slice prefill, keel_error *err) {
    TRY(reply_parser_push(p, prefill, err));
    p->reasoning.taken = p->reasoning.text.size;
    p->content.taken = p->content.text.size;
    bool reasons = p->plan->think == THINK_OPEN && !p->plan->inline_reasoning;
    if (!p->call_count)
        (reasons ? &p->reasoning : &p->content)->taken += p->held.size + p->line.size;
    return KEEL_OK;
}

keel_status reply_parser_create(const reply_plan *plan, uint64_t id_seed, reply_parser **parser,
                                keel_error *err) {
    reply_parser *p = *parser = NEW(reply_parser);
    if (!p) return FAIL_MEMORY(err, "the reply");
    p->plan = plan;
    p->ids.state = mix_bits(id_seed);
    p->trims = plan->think == THINK_CLOSED && !plan->after_text;
    p->state = plan->think == THINK_CLOSED ? read_content : read_start;
    if (has_channels(plan->format)) {
        p->in_analysis = plan->think == THINK_OPEN;
        p->state = plan->think == THINK_MAY_OPEN ? read_header : read_message;
    }
    keel_status status = read_prefill(p, strbuf_slice(&plan->prefix), err);
    if (status == KEEL_OK) return status;
    reply_parser_free(p);
    *parser = NULL;
    return status;
}

void reply_parser_free(reply_parser *parser) {
    if (!parser) return;
    for (size_t i = 0; i < parser->call_count; i++) {
        strbuf_free(&parser->calls[i].name);
        strbuf_free(&parser->calls[i].arguments.text);
    }
    strbuf *buffers[] = {
        &parser->reasoning.text, &parser->content.text, &parser->held, &parser->name,
        &parser->word,           &parser->value,        &parser->line};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) strbuf_free(buffers[i]);
    reply_parser_free(parser->draft);
    mem_free(parser->calls);
    mem_free(parser);
}

/* Reads `text`, which splits no character, and frees it. */
static keel_status read_characters(reply_parser *p, strbuf *text, keel_error *err) {
    p->failed |= text->failed;
    for (size_t at = 0; at < text->size;) {
        size_t size = utf8_decode((slice){text->data + at, text->size - at}, NULL);
        slice character = size ? (slice){text->data + at, size} : slice_of("\xEF\xBF\xBD");
        for (size_t i = 0; i < character.size && !parser_has_failed(p); i++)
            p->state(p, character.data[i]);
        at += MAX(size, 1);
    }
    strbuf_free(text);
    return parser_has_failed(p) ? FAIL_MEMORY(err, "the reply") : KEEL_OK;
}

keel_status reply_parser_push(reply_parser *parser, slice text, keel_error *err) {
    strbuf whole = {0};
    utf8_stream_push(&parser->input, text, &whole);
    return read_characters(parser, &whole, err);
}

static void release_at_end(reply_parser *p, bool by_end_token) {
    if (has_channels(p->plan->format)) channels_cut_off(p);
    if (p->state == read_start) leave_start(p);
    if (p->state == read_reasoning) reasoning_cut_off(p, by_end_token);
    while (p->state == read_think_mark) leave_think_mark(p);
    while (p->state == read_line_start) parser_reread(p, &p->line, read_content);
    bool only_blanks = without_blanks(strbuf_slice(&p->held)).size == 0;
    if (p->open)
        xml_cut_off(p);
    else if (p->state != read_call_end && !(only_blanks && p->call_count))
        release(p, &p->content.text);
    parser_leave_call(p, read_content);
}

keel_status reply_parser_finish(reply_parser *parser, bool by_end_token, keel_error *err) {
    strbuf rest = {0};
    utf8_stream_flush(&parser->input, &rest);
    TRY(read_characters(parser, &rest, err));
    release_at_end(parser, by_end_token);
    return parser_has_failed(parser) ? FAIL_MEMORY(err, "the reply") : KEEL_OK;
}

static bool take(reply_text *from, reply_part part, reply_delta *delta) {
    size_t start = MIN(from->taken, from->text.size);
    slice text = {strbuf_string(&from->text) + start, from->text.size - start};
    from->taken += text.size;
    *delta = (reply_delta){.part = part, .text = text};
    return text.size > 0;
}

bool reply_parser_next(reply_parser *parser, reply_delta *delta) {
    if (parser->failed) return false;
    if (take(&parser->reasoning, REPLY_REASONING, delta)) return true;
    if (take(&parser->content, REPLY_CONTENT, delta)) return true;
    for (size_t i = parser->calls_taken; i < parser->call_count; i++) {
        reply_call *call = &parser->calls[i];
        parser->calls_taken = i;
        if (!take(&call->arguments, REPLY_CALL, delta) && call->announced) continue;
        delta->index = i;
        delta->id = call->announced ? NULL : call->id;
        delta->name = call->announced ? NULL : strbuf_string(&call->name);
        call->announced = true;
        return true;
    }
    return false;
}

bool reply_parser_called(const reply_parser *parser) {
    for (size_t i = 0; i < parser->call_count; i++)
        if (!parser->calls[i].whole) return false;
    return parser->call_count > 0;
}
