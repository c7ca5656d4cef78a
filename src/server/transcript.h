/* Writes another dialect's conversation and tools in the form of OpenAI's chat, which is what
 * templates read. Equal conversations must give equal values, and so the same prompt. */
#pragma once

#include "text/fields.h"
#include "text/json_values.h"

/* Start from {0}. A failed allocation shows in transcript_finish. */
typedef struct {
    json_t *messages;
    json_t *message, *parts, *calls; /* of the message that is being written */
    strbuf reasoning;
    bool failed;
} transcript;

/* The others add to the message that this begins. */
void transcript_begin(transcript *t, slice role);
bool transcript_is_in(const transcript *t, const char *role);

void transcript_text(transcript *t, slice text);
void transcript_reasoning(transcript *t, slice text);

/* These take over their values. `arguments` is an object, or its text. */
void transcript_picture(transcript *t, json_t *url);
void transcript_call(transcript *t, json_t *id, json_t *name, json_t *arguments);
void transcript_set(transcript *t, const char *key, json_t *value);

/* The array of messages, or NULL if out of memory. */
json_t *transcript_finish(transcript *t);

/* It takes over its values, of which the description and the parameters may be JSON's null. */
json_t *function_tool(json_t *name, json_t *description, json_t *parameters, bool is_strict);

/* A tool_choice that takes over `name`. */
json_t *named_choice(json_t *name);

/* A new reference to an object's member, or JSON's null if it has none. */
json_t *member_or_null(const json_t *object, const char *key);

/* `data` is NULL if it is no string. */
static inline slice member_text(const json_t *object, const char *key) {
    slice text = slice_of_json(json_object_get(object, key));
    return text.data ? text : (slice){0};
}

static inline bool has_type(const json_t *object, const char *type) {
    return json_string_is(json_object_get(object, "type"), type);
}

/* Refuses a field that holds `item`, whose type is none of those that `wanted` names. */
void field_refuse_type(fields *f, const char *name, const json_t *item, const char *wanted);
