/* Brings messages in OpenAI's form into the form that a chat template expects. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strings.h"

/* The forms of content, and the rarer roles, that a template reads. */
typedef struct {
    bool reads_strings;
    bool reads_parts;          /* [{"type": "text", "text": ...}] */
    bool reads_null;           /* in a message that calls tools */
    bool reads_thinking_parts; /* [{"type": "thinking", "thinking": ...}], as Mistral's do */
    bool knows_developer, knows_ipython;
} message_forms;

/* Appends a copy of each message to the array `prepared`. A role that stands for one of the strings
 * in the array `roles` is replaced by that very node. */
keel_status chat_prepare_messages(const json_t *messages, message_forms forms, const json_t *roles,
                                  json_t *prepared, keel_error *err);

/* False for NULL. */
bool message_has_role(const json_t *message, const char *role);
bool message_is_result(const json_t *message);

/* Text as a message's content, in a form that the template reads. NULL if out of memory. */
json_t *message_content(slice text, message_forms forms);

/* The name that templates know for a role such as "User" or "human". Other roles stay as they are.
 */
slice usual_role(slice role);
