/* Generates one answer at a time, and streams it to standard output. */
#pragma once

#include "cli/conversation.h"
#include "generate/completion.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    const loaded_model *loaded;
    generator model;
    completion_request request;
    json_t *stops;
    logit_bias biases[MAX_LIST_ITEMS];
    token_list raw_prompt;
    prompt_bound bound;
    completion_plan plan; /* of the last question */
    completion answer;    /* to it */
    strbuf said;          /* its text, less any reasoning that was parsed */
    bool is_reasoning;
    batcher *batcher;
} answerer;

/* `loaded` needs its engine only for stream_answer. */
keel_status answerer_open(answerer *a, const cli_options *options, const loaded_model *loaded,
                          output_form form, keel_error *err);
void answerer_close(answerer *a);

/* Each sets the next question, and gives its size in tokens. That may be too large for the context,
 * unless it is far too large. */
keel_status ask_to_continue(answerer *a, slice text, size_t context, size_t *size, keel_error *err);
keel_status ask_to_reply(answerer *a, const conversation *c, size_t context, size_t *size,
                         keel_error *err);

/* An interrupt ends the answer early, is no error, and stays pending. */
keel_status stream_answer(answerer *a, keel_error *err);
