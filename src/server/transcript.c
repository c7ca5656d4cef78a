#include "server/transcript.h"

#include <stdio.h>

static void append(transcript *t, json_t **array, json_t *value) {
    *array = with_item(*array ? *array : json_array(), value);
    t->failed |= !*array;
}

void transcript_set(transcript *t, const char *key, json_t *value) {
    t->failed |= json_object_set_new(t->message, key, value) != 0;
}

/* A lone text is a plain string, as most clients of the chat route give it. */
static json_t *content_of(const transcript *t) {
    if (!t->parts) return t->calls ? json_null() : json_string("");
    json_t *text = json_object_get(json_array_get(t->parts, 0), "text");
    return json_incref(text && json_array_size(t->parts) == 1 ? text : t->parts);
}

static void end_message(transcript *t) {
    if (t->message) {
        transcript_set(t, "content", content_of(t));
        if (t->reasoning.size)
            transcript_set(t, "reasoning_content", json_text(strbuf_slice(&t->reasoning)));
        if (t->calls) transcript_set(t, "tool_calls", json_incref(t->calls));
        append(t, &t->messages, t->message);
    }
    json_decref(t->parts);
    json_decref(t->calls);
    t->message = t->parts = t->calls = NULL;
    t->failed |= t->reasoning.failed;
    strbuf_truncate(&t->reasoning, 0);
}

void transcript_begin(transcript *t, slice role) {
    end_message(t);
    t->message = with_field(json_object(), "role", json_text(role));
    t->failed |= !t->message;
}

bool transcript_is_in(const transcript *t, const char *role) {
    return json_string_is(json_object_get(t->message, "role"), role);
}

void transcript_text(transcript *t, slice text) {
    if (text.size)
        append(t, &t->parts, json_pack("{ssso}", "type", "text", "text", json_text(text)));
}

void transcript_reasoning(transcript *t, slice text) {
    if (t->reasoning.size && text.size) strbuf_puts(&t->reasoning, "\n\n");
    if (text.size) strbuf_append(&t->reasoning, text.data, text.size);
}

void transcript_picture(transcript *t, json_t *url) {
    append(t, &t->parts, json_pack("{sss{so}}", "type", "image_url", "image_url", "url", url));
}

void transcript_call(transcript *t, json_t *id, json_t *name, json_t *arguments) {
    json_t *function = with_field(with_field(json_object(), "name", name), "arguments", arguments);
    json_t *call = with_field(with_field(json_object(), "id", id), "type", json_string("function"));
    append(t, &t->calls, with_field(call, "function", function));
}

json_t *transcript_finish(transcript *t) {
    end_message(t);
    strbuf_free(&t->reasoning);
    if (!t->failed) return t->messages ? t->messages : json_array();
    json_decref(t->messages);
    return NULL;
}

static json_t *with_optional(json_t *object, const char *key, json_t *value) {
    return json_is_null(value) ? object : with_field(object, key, value);
}

json_t *function_tool(json_t *name, json_t *description, json_t *parameters, bool is_strict) {
    json_t *function = with_field(json_object(), "name", name);
    function = with_optional(function, "description", description);
    function = with_optional(function, "parameters", parameters);
    if (is_strict) function = with_field(function, "strict", json_true());
    return with_field(json_pack("{ss}", "type", "function"), "function", function);
}

json_t *named_choice(json_t *name) {
    return function_tool(name, json_null(), json_null(), false);
}

json_t *member_or_null(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return value ? json_incref(value) : json_null();
}

void field_refuse_type(fields *f, const char *name, const json_t *item, const char *wanted) {
    char what[sizeof f->fault.remedy - 8];
    slice type = member_text(item, "type");
    if (type.data)
        snprintf(what, sizeof what, "%s, not '%.60s'", wanted, type.data);
    else
        snprintf(what, sizeof what, "%s, each an object with a \"type\"", wanted);
    field_refuse(f, name, what);
}
