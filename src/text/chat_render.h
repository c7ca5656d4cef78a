/* Runs one compiled template on a request. */
#pragma once

#include "text/chat.h"
#include "text/chat_messages.h"

typedef struct {
    jinja_template *compiled;
    message_forms forms;
    bool lacks_system;
    bool needs_descriptions; /* it fails on a tool that has none */
    unsigned efforts; /* a bit for each of effort_names that it knows, or 0 if it reads none */
} chat_variant;

/* Whatever the template makes of the messages. */
keel_status render_as_given(const tokenizer *tok, const chat_variant *variant,
                            const chat_request *request, jinja_output *output, keel_error *err);

/* Rearranges the messages until the template shows them all, or fails and names one. */
keel_status render_every_message(const tokenizer *tok, const chat_variant *variant,
                                 const chat_request *request, jinja_output *output,
                                 keel_error *err);
