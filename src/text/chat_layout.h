/* Rearranges a conversation for a template that has no place for some of it. */
#pragma once

#include "text/chat_messages.h"

typedef enum {
    SYSTEM_ANYWHERE,
    SYSTEM_FIRST, /* the leading system messages become one, and later ones join a user's turn */
    SYSTEM_NOWHERE,
} system_place;

/* Where the assistant's text goes, in a message that also has tool calls. */
typedef enum {
    WORDS_BESIDE_CALLS,
    WORDS_IN_REASONING, /* at its end, for a template that refuses a message with both */
    WORDS_BEFORE_CALLS, /* as a message of its own */
    WORDS_GATHERED,     /* all that the assistant says between two user's turns is one message */
} words_place;

typedef struct {
    system_place system;
    words_place words;
} chat_layout;

/* A new array, or NULL if out of memory. `messages` are prepared ones, and stay as they are. A new
 * user's message gets the node `user_role`. */
json_t *chat_arrange(const json_t *messages, chat_layout layout, message_forms forms,
                     json_t *user_role);

bool is_system_message(const json_t *message);
bool has_text_and_calls(const json_t *message);
