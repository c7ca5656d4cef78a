/* A conversation, and the prompt that asks for the assistant's next message. */
#pragma once

#include "text/reply.h"

/* All is borrowed, and only the first two are needed. */
typedef struct {
    const chat_template *template;
    const json_t *messages, *tools; /* in OpenAI's form, which is what templates read */
    /* For the template. Each of these overrides those before it. */
    const json_t *default_variables;
    slice reasoning_effort; /* "none" turns thinking off; `data` is NULL to leave it be */
    bool thinks;            /* turns it on */
    const json_t *variables;
    bool prefill; /* a last message from the assistant is the start of the answer */
    bool no_generation_prompt;
    prompt_bound *bound;
} chat_prompt;

/* Each appends the prompt. Start `start` from {0}, and free its `written` even after a failure. */
keel_status chat_prompt_tokens(const chat_prompt *chat, token_list *tokens, reply_start *start,
                               keel_error *err);
keel_status chat_prompt_render(const chat_prompt *chat, jinja_output *prompt, reply_start *start,
                               keel_error *err);
keel_status chat_prompt_text(const chat_prompt *chat, strbuf *text, keel_error *err);
