/* Brings messages in OpenAI's form into the form that a chat template expects. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* What a template was seen to do with each form of content. */
typedef struct {
    bool reads_strings;
    bool reads_parts; /* [{"type": "text", "text": ...}] */
    bool reads_null;  /* in a message that calls tools */
} content_forms;

/* Appends a copy of each message to the array `prepared`. A role that equals one of the strings in
 * the array `roles` is replaced by that very node. */
keel_status chat_prepare_messages(const json_t *messages, content_forms forms, const json_t *roles,
                                  json_t *prepared, keel_error *err);
