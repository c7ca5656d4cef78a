/* An answer's events, gathered into the message that the next turn's conversation holds. */
#pragma once

#include "generate/completion.h"

typedef struct {
    strbuf id, name, arguments;
} gathered_call;

/* Start from {0}. A failed allocation shows in assistant_message_json. */
typedef struct {
    strbuf reasoning, content;
    gathered_call *calls;
    size_t call_count, call_capacity;
    bool failed;
} assistant_message;

void assistant_message_add(assistant_message *m, const completion_event *event);
void assistant_message_free(assistant_message *m);

/* These give OpenAI's forms, as chat_prompt takes them, or NULL if out of memory. */
json_t *assistant_message_json(const assistant_message *m);
json_t *tool_call_json(const char *id, const char *name, slice arguments);
