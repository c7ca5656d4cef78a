/* What the answers to one request share: its prompts, its grammar, and how replies are read. */
#pragma once

#include "generate/pictures.h"
#include "generate/request.h"

/* What the requests to one model share. Start from {.vocab = ...}, for one thread at a time. */
typedef struct {
    const tokenizer *vocab;
    vision *eyes;              /* borrowed, or NULL if the model cannot see */
    piece_index *pieces;       /* made for the first grammar */
    const chat_template *chat; /* the usual template, if generator_share was given one */
    reply_format *format;      /* its format */
} generator;

/* Does at once all that requests would do when they first need it. It then never changes, so any
 * number of threads may use it. `chat` may be NULL, and must outlive it. */
keel_status generator_share(generator *g, const chat_template *chat, keel_error *err);
void generator_close(generator *g);

/* Start from {0}, and close it even after a failure. It must not move. */
typedef struct {
    generator *model;
    const completion_request *request;
    const token_list *prompts; /* the request's, or else `rendered` */
    size_t prompt_count;
    token_list rendered;
    prompt_pictures pictures; /* of that */
    reply_start start;

    const reply_format *format; /* this and `reply` are NULL if the answers are verbatim */
    reply_format *own_format;
    reply_plan *reply;
    grammar *own_rules;
    const grammar *rules; /* NULL if the answers are free */
    matcher_options matching;
    bool drops_first_space;
} completion_plan;

/* The first step: it renders any conversation. The request and its stop strings must outlive the
 * plan. What else it points to is needed only until the answers are opened and submitted. */
keel_status completion_plan_prompt(completion_plan *plan, generator *g,
                                   const completion_request *request, keel_error *err);

/* The second: it compiles the tools and the form. Neither step needs an engine. */
keel_status completion_plan_form(completion_plan *plan, keel_error *err);

void completion_plan_close(completion_plan *plan);
