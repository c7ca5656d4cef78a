#include "support/parsed_reply.h"

#include <stdlib.h>

#include "text/utf8.h"

#define FAULT(err, ...) FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, __VA_ARGS__)

/* Not a strbuf, so that a test's allocation faults fall only on the parser. */
static void extend(json_t *string, slice more) {
    size_t size = json_string_length(string);
    char *joined = malloc(size + more.size + 1);
    if (!joined) abort();
    memcpy(joined, json_string_value(string), size);
    memcpy(joined + size, more.data, more.size);
    json_string_setn_nocheck(string, joined, size + more.size);
    free(joined);
}

static keel_status take_deltas(reply_parser *parser, json_t *parsed, keel_error *err) {
    static const char *const keys[] = {"reasoning", "content", "arguments"};
    json_t *calls = json_object_get(parsed, "calls");
    for (reply_delta delta; reply_parser_next(parser, &delta);) {
        if (utf8_valid_size(delta.text) != delta.text.size) return FAULT(err, "a split character");
        if (!delta.text.size && !delta.id) return FAULT(err, "an empty delta");
        if (delta.id)
            json_array_append_new(
                calls, json_pack("{ssssss}", "id", delta.id, "name", delta.name, "arguments", ""));
        bool is_call = delta.part == REPLY_CALL;
        if (is_call && delta.index + 1 != json_array_size(calls))
            return FAULT(err, "a delta for call %zu is out of order", delta.index);
        json_t *owner = is_call ? json_array_get(calls, delta.index) : parsed;
        extend(json_object_get(owner, keys[delta.part]), delta.text);
    }
    return KEEL_OK;
}

static keel_status feed(reply_parser *parser, slice text, size_t first, size_t step, json_t *parsed,
                        keel_error *err) {
    for (size_t at = 0, size = first; at < text.size; at += size, size = step) {
        size = MIN(size, text.size - at);
        TRY(reply_parser_push(parser, (slice){text.data + at, size}, err));
        TRY(take_deltas(parser, parsed, err));
    }
    TRY(reply_parser_finish(parser, true, err));
    json_object_set_new(parsed, "called", json_boolean(reply_parser_called(parser)));
    return take_deltas(parser, parsed, err);
}

keel_status parse_in_steps(const reply_plan *plan, slice text, size_t first, size_t step,
                           json_t **parsed, keel_error *err) {
    reply_parser *parser;
    *parsed = NULL;
    TRY(reply_parser_create(plan, 1, &parser, err));
    json_t *made = json_pack("{sssss[]}", "reasoning", "", "content", "", "calls");
    keel_status status = feed(parser, text, first, step, made, err);
    reply_parser_free(parser);
    if (status == KEEL_OK) *parsed = json_incref(made);
    json_decref(made);
    return status;
}

keel_status parse_at_every_cut(const reply_plan *plan, slice text, json_t **parsed,
                               keel_error *err) {
    TRY(parse_in_steps(plan, text, 1, 1, parsed, err));
    for (size_t cut = 0; cut < text.size; cut++) {
        json_t *other;
        TRY(parse_in_steps(plan, text, cut, text.size, &other, err));
        bool same = json_equal(*parsed, other);
        json_decref(other);
        if (!same) return FAULT(err, "a cut at byte %zu changes the result", cut);
    }
    return KEEL_OK;
}
