/* The messages, tools and template variables of a chat request. */
#pragma once

#include "server/service.h"

/* `chat` borrows from the call. */
keel_status read_chat_fields(call *c, chat_prompt *chat, keel_error *err);
