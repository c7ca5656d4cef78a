/* A request to Ollama's /api/chat or /api/generate, in the neutral form. */
#pragma once

#include "server/call.h"

/* Moves the members of "options" out among the other fields, whose names they mostly share. */
keel_status ollama_lift_options(fields *f, keel_error *err);

/* Each makes a conversation: of "messages" and "tools", or of "system", "prompt" and "images".
 * `chat` borrows from the call. */
keel_status ollama_read_messages(call *c, chat_prompt *chat, keel_error *err);
keel_status ollama_read_prompt(call *c, chat_prompt *chat, keel_error *err);

/* The settings that have names of Ollama's own. */
void ollama_read_settings(fields *f, completion_request *r);
