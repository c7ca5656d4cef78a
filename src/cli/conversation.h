/* The messages so far, and the template that makes a prompt of them. */
#pragma once

#include "cli/load.h"
#include "text/chat.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    strbuf template_source;
    chat_template *format;
    json_t *messages, *variables;
    json_t *pictures; /* parts that wait for the user's next message */
    size_t lasting;   /* messages that a fresh start keeps: those of the flags */
} conversation;

/* Reads all that the flags give, which needs no model. */
keel_status conversation_open(conversation *c, const cli_options *options, keel_error *err);
keel_status conversation_load_template(conversation *c, const cli_options *options,
                                       const loaded_model *loaded, keel_error *err);
void conversation_close(conversation *c);

keel_status conversation_add(conversation *c, const char *role, slice text, keel_error *err);

/* Reads a picture, which will go before the text of the user's next message. */
keel_status conversation_attach(conversation *c, const char *path, keel_error *err);

size_t conversation_length(const conversation *c);
void conversation_truncate(conversation *c, size_t length);

/* The rules for reading a prompt or a system message. */
unsigned message_rules(const cli_options *options);
