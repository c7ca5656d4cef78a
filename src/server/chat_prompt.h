/* The messages, tools and template variables of a chat request. */
#pragma once

#include "server/service.h"

/* Each appends the prompt. */
keel_status chat_prompt_tokens(call *c, token_list *prompt, reply_start *start, keel_error *err);
keel_status chat_prompt_text(call *c, strbuf *prompt, keel_error *err);
