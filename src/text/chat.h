/* Turns a conversation into a model's prompt, by the model's own chat template. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strbuf.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer.h"

/* Immutable: any number of threads may render with one. Its tokenizer must outlive it. */
typedef struct chat_template chat_template;

/* The most that a template's source may hold, in bytes. */
#define CHAT_TEMPLATE_MAX_SIZE MIB

/* The template in `file`, from which `tok` was loaded, with its tool_use variant. A file with none
 * gets the built-in one that suits its vocabulary. */
keel_status chat_template_from_file(const gguf_file *file, const tokenizer *tok,
                                    chat_template **chat, keel_error *err);

/* A template from Jinja source, which is copied, or from a name in text/chat_formats.h. */
keel_status chat_template_from_source(slice source, const tokenizer *tok, chat_template **chat,
                                      keel_error *err);

void chat_template_free(chat_template *chat);

slice chat_template_source(const chat_template *chat);

/* The values are borrowed, and are not changed. Messages are rearranged where the template has no
 * place for them, and one that it would still leave out is KEEL_ERROR_ARGUMENT. */
typedef struct {
    const json_t *messages;  /* an array of objects in OpenAI's form: {"role": , "content": } */
    const json_t *tools;     /* an array of tool definitions, or NULL */
    const json_t *variables; /* an object of more variables, such as enable_thinking, or NULL */
    bool add_generation_prompt;
    prompt_bound *bound; /* for chat_render_tokens, or NULL */
} chat_request;

/* Appends the prompt as the template writes it, for people to read. Do not tokenize this text: it
 * no longer shows which bytes a user typed. */
keel_status chat_render_text(const chat_template *chat, const chat_request *request, strbuf *text,
                             keel_error *err);

/* The same, to study a template: no message is rearranged, and any may be left out. */
keel_status chat_render_probe(const chat_template *chat, const chat_request *request, strbuf *text,
                              keel_error *err);

/* Appends the whole prompt's tokens. It starts with one BOS if the model wants one, and no EOS is
 * added. A control token that is spelled out in the request stays text. */
keel_status chat_render_tokens(const chat_template *chat, const chat_request *request,
                               token_list *tokens, keel_error *err);

/* The two halves of chat_render_tokens, for a caller that adds to the prompt. Free `prompt` with
 * jinja_output_free. */
keel_status chat_render(const chat_template *chat, const chat_request *request,
                        jinja_output *prompt, keel_error *err);
keel_status chat_encode(const chat_template *chat, const jinja_output *prompt, prompt_bound *bound,
                        token_list *tokens, keel_error *err);
