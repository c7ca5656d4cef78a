#include "text/chat_trace.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "text/json_text.h"
#include "text/json_values.h"

/* No filter that changes case, escapes or trims will alter these. */
#define TAG_START "^~"
#define TAG_END "~^"

static json_t *new_tag(chat_trace *trace, traced_item item) {
    if (!RESERVE(trace->items, trace->capacity, trace->count + 1)) return NULL;
    char tag[32];
    snprintf(tag, sizeof tag, TAG_START "%zu" TAG_END, trace->count);
    trace->items[trace->count++] = item;
    return json_string(tag);
}

/* Blank text has nothing to lose. */
static json_t *tag_text(chat_trace *trace, traced_item item, json_t *text) {
    bool is_blank = json_is_null(text) || (json_is_string(text) && slice_is_blank(text_of(text)));
    return is_blank ? json_incref(text) : new_tag(trace, item);
}

/* The content keeps its form, since templates choose their way by it. */
static json_t *tag_content(chat_trace *trace, traced_item item, json_t *content) {
    if (json_is_object(content)) return with_field(json_object(), "value", new_tag(trace, item));
    if (!json_is_array(content)) return tag_text(trace, item, content);
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content); i++) {
        json_t *part = json_array_get(content, i), *text = json_object_get(part, "text");
        if (!text) return with_item(parts, new_tag(trace, item));
        parts =
            with_item(parts, with_field(json_duplicate(part), "text", tag_text(trace, item, text)));
    }
    return parts;
}

static json_t *tag_function(chat_trace *trace, size_t message, const json_t *function) {
    json_t *tag = new_tag(trace, (traced_item){.message = message, .kind = ITEM_CALL});
    json_t *copy = json_duplicate(function);
    return json_object_size(json_object_get(function, "arguments"))
               ? with_field(copy, "arguments", with_field(json_object(), "value", tag))
               : with_field(copy, "name", tag);
}

static json_t *tag_calls(chat_trace *trace, size_t message, const json_t *calls) {
    json_t *tagged = json_array();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        const json_t *function = json_object_get(call, "function");
        json_t *copy = tag_function(trace, message, function ? function : call);
        if (function) copy = with_field(json_duplicate(call), "function", copy);
        tagged = with_item(tagged, copy);
    }
    return tagged;
}

bool chat_trace_open(chat_trace *trace, const json_t *messages) {
    trace->messages = json_array();
    for (size_t i = 0; trace->messages && i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const json_t *calls = json_object_get(message, "tool_calls");
        traced_item text = {.message = i, .kind = calls ? ITEM_TEXT_BESIDE_CALLS : ITEM_CONTENT};
        json_t *copy = with_field(json_duplicate(message), "content",
                                  tag_content(trace, text, json_object_get(message, "content")));
        if (calls) copy = with_field(copy, "tool_calls", tag_calls(trace, i, calls));
        trace->messages = with_item(trace->messages, copy);
    }
    return trace->messages != NULL;
}

void chat_trace_close(chat_trace *trace) {
    json_decref(trace->messages);
    mem_free(trace->items);
}

const traced_item *chat_trace_find_missing(chat_trace *trace, const char *rendered) {
    for (size_t i = 0; i < trace->count; i++) trace->items[i].is_shown = false;
    for (const char *at = rendered; (at = strstr(at, TAG_START));) {
        char *end;
        at += strlen(TAG_START);
        size_t number = strtoull(at, &end, 10);
        if (end != at && number < trace->count && strncmp(end, TAG_END, strlen(TAG_END)) == 0)
            trace->items[number].is_shown = true;
    }
    const traced_item *beside_calls = NULL;
    for (size_t i = 0; i < trace->count; i++) {
        const traced_item *item = &trace->items[i];
        if (item->is_shown) continue;
        if (item->kind != ITEM_TEXT_BESIDE_CALLS) return item;
        if (!beside_calls) beside_calls = item;
    }
    return beside_calls;
}
