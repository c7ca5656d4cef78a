/* A request to Anthropic's Messages, in the neutral form. */
#pragma once

#include "server/call.h"

/* The system prompt, the messages, the tools and the thinking. `chat` borrows from the call. */
keel_status anthropic_read_chat(call *c, chat_prompt *chat, keel_error *err);

/* The choice of tool, the budget for thinking, and the form of the answer. */
keel_status anthropic_read_reply(call *c, completion_request *r, keel_error *err);
