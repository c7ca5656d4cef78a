/* A keel_chat, as generate/ takes it. */
#pragma once

#include "api/model.h"
#include "generate/prompt.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    chat_template *template;
    json_t *messages, *tools, *variables;
} chat_parts;

/* `prompt` borrows from `parts` and from `given`. */
keel_status chat_parts_read(chat_parts *parts, const keel_model *m, const keel_chat *given,
                            chat_prompt *prompt, keel_error *err);
void chat_parts_close(chat_parts *parts);
