#pragma once

#include "cli/answer.h"
#include "cli/conversation.h"

/* Chats on the terminal until the user leaves. `opening`, unless empty, is the first message. */
keel_status chat(answerer *a, conversation *c, slice opening, bool single_turn, keel_error *err);
