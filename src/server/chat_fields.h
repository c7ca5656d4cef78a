/* The messages, tools and template variables of a chat request. */
#pragma once

#include "server/call.h"

/* For each, `chat` borrows from the call. */

/* What every dialect has: the model's template and settings, and chat_template_kwargs. It takes
 * over `messages`, which is NULL if it could not be made. */
keel_status start_chat(call *c, json_t *messages, chat_prompt *chat, keel_error *err);

/* The tokens of its prompt. */
keel_status count_chat_tokens(generator *g, const chat_prompt *chat, size_t *count,
                              keel_error *err);

/* All the fields of OpenAI's chat. */
keel_status read_chat_fields(call *c, chat_prompt *chat, keel_error *err);
