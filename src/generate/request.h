/* What a front end asks of a model, in no dialect. Everything in it is borrowed.
 *
 *     completion_plan_prompt, completion_plan_form, and for each answer completion_open; then give
 *     it the batcher's tokens with completion_add, and take its events with completion_next. */
#pragma once

#include "generate/form.h"
#include "generate/prompt.h"
#include "text/sampler.h"

enum { MAX_STOPS = 64, MAX_STOP_SIZE = 1024 };

/* What becomes of the answer to a conversation. One to a prompt is always verbatim. */
typedef enum {
    REPLY_PARSED,           /* into reasoning, text and calls */
    REPLY_INLINE_REASONING, /* likewise, but a think block stays in the text */
    REPLY_VERBATIM,         /* all is text, and a form holds from the first token on */
} reply_handling;

typedef struct {
    /* Either a conversation, if it has messages, or prompts. */
    chat_prompt chat;
    const token_list *prompts;
    size_t prompt_count;
    size_t choices; /* answers to each prompt, at least 1; each has the next seed */

    reply_handling handling;
    bool single_call;
    const json_t *tool_choice; /* in OpenAI's form, unchecked, or NULL */
    output_form form;

    sampler_options sampling; /* less what comes from the model: banned tokens, budget, tokenizer */
    /* For a conversation: the most tokens of reasoning, and the words that then end it. */
    bool limits_reasoning;
    size_t reasoning_tokens;
    slice reasoning_end;
    bool ignore_end;
    int64_t max_tokens; /* negative for no limit; zero only caches the prompt */
    slice stops[MAX_STOPS];
    size_t stop_count;
    /* For code: it ends at a later line with less indentation, or at the first line's end after so
     * many seconds. Zero is no limit. */
    size_t least_indent;
    double most_seconds;

    bool is_message;      /* the text loses the space that SentencePiece puts first */
    bool show_control;    /* tokens, in the text */
    size_t logprob_count; /* for each token: zero, or 1 + the number of likeliest tokens */
    bool no_reuse;        /* these two as in generation_request */
    uint32_t cache_scope;
} completion_request;

/* An empty one is passed over. */
keel_status request_add_stop(completion_request *request, slice stop, keel_error *err);

/* A seed as llama.cpp takes it, where -1 asks for a random one. */
uint64_t choose_seed(int64_t wanted);
