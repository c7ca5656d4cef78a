/* A think block. A call in it is a draft, unless the model ends its reply with it and never closes
 * the block. So from the start of a call, text is held for as long as it is only calls. */
#include "base/alloc.h"
#include "text/reply/forms.h"
#include "text/reply/parser.h"

enum { LONGEST_FORM = 32 };

static strbuf *sink_of(reply_parser *p) {
    return p->plan->inline_reasoning ? &p->content.text : &p->reasoning.text;
}

/* The size of what is held, less its last `count` bytes and the white space before them. */
static size_t size_before(const reply_parser *p, size_t count) {
    size_t size = p->held.size - count;
    while (size && is_blank(p->held.data[size - 1])) size--;
    return size;
}

static void release_thought(reply_parser *p, size_t size) {
    p->has_thought |= size > 0;
    parser_release(p, size, sink_of(p));
}

static void drop_draft(reply_parser *p) {
    reply_parser_free(p->draft);
    p->draft = NULL;
}

static void read_draft(reply_parser *p, slice text) {
    for (size_t i = 0; i < text.size && !parser_has_failed(p->draft); i++)
        p->draft->state(p->draft, text.data[i]);
    p->failed |= parser_has_failed(p->draft);
    if (p->draft->content.text.size) drop_draft(p);
}

/* For a call's start in the last `size` bytes. After the end of a call it is part of that draft. */
static bool starts_draft(reply_parser *p, size_t size, bool needs_new_line) {
    size_t start = p->held.size - size, before = size_before(p, size);
    if (!before && !p->has_thought) return true;
    if (needs_new_line && (!start || p->held.data[start - 1] != '\n')) return false;
    const strbuf *sink = sink_of(p);
    const char *last = before ? &p->held.data[before - 1] : &sink->data[sink->size - 1];
    return !p->has_drafted || (*last != '>' && *last != '}' && *last != ']');
}

static slice held_end(const reply_parser *p, size_t size) {
    return (slice){p->held.data + p->held.size - size, size};
}

static void start_draft(reply_parser *p, size_t size) {
    drop_draft(p);
    release_thought(p, size_before(p, size));
    p->has_drafted = true;
    p->draft = NEW(reply_parser);
    p->failed |= !p->draft;
    if (!p->draft) return;
    *p->draft =
        (reply_parser){.plan = p->plan, .state = read_content, .trims = true, .is_draft = true};
    read_draft(p, held_end(p, size));
}

/* The size of the form if the last byte has completed it, or else 0. It raises `started` to the
 * size of a start of it at the end. */
static size_t completed_size(const reply_parser *p, const char *form, size_t *started) {
    for (size_t size = MIN(p->held.size, LONGEST_FORM); form && size > 0; size--) {
        slice end = held_end(p, size);
        if (*end.data != *form ||
            match_form(p->plan, form, (slice){end.data, size - 1}) != MAY_MATCH)
            continue;
        verdict found = match_form(p->plan, form, end);
        if (found == MATCHES) return size;
        if (found == MAY_MATCH) *started = MAX(*started, size);
    }
    return 0;
}

static void close_block(reply_parser *p, size_t mark_size) {
    drop_draft(p);
    release_thought(p, p->plan->inline_reasoning ? p->held.size : size_before(p, mark_size));
    strbuf_truncate(&p->held, 0);
    p->trims = !p->plan->inline_reasoning;
    p->state = read_content;
}

void read_reasoning(reply_parser *p, char byte) {
    if (!p->plan->inline_reasoning && !p->has_thought && !p->held.size && is_blank(byte)) return;
    strbuf_putc(&p->held, byte);
    if (parser_has_failed(p)) return;
    const reply_format *format = p->plan->format;
    size_t started = 0, size = completed_size(p, format->marks[MARK_THINK_END], &started);
    if (size) {
        close_block(p, size);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(format->calls->draft_starts) && p->plan->choice != CHOICE_NONE;
         i++) {
        size = completed_size(p, format->calls->draft_starts[i], &started);
        if (!size || !starts_draft(p, size, i > 0)) continue;
        start_draft(p, size);
        return;
    }
    if (p->draft) read_draft(p, (slice){&byte, 1});
    if (!p->draft && !is_blank(byte)) release_thought(p, size_before(p, started));
}

static bool is_only_calls(reply_parser *p) {
    reply_parser *draft = p->draft;
    p->failed |= reply_parser_finish(draft, true, &(keel_error){0}) != KEEL_OK;
    for (size_t i = 0; i < draft->call_count; i++)
        if (!plan_find_tool(p->plan, strbuf_slice(&draft->calls[i].name))) return false;
    return reply_parser_called(draft) && !draft->content.text.size;
}

void reasoning_cut_off(reply_parser *p, bool by_end_token) {
    bool calls = p->draft && by_end_token && is_only_calls(p);
    drop_draft(p);
    if (calls) {
        p->trims = true;
        parser_reread(p, &p->held, read_content);
        return;
    }
    release_thought(p, p->plan->inline_reasoning ? p->held.size : size_before(p, 0));
    strbuf_truncate(&p->held, 0);
}
