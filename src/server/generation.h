/* A request for generation, from its fields to the last byte of the response. A route makes the
 * prompts, and gives the dialect in which to answer. */
#pragma once

#include "server/completion.h"
#include "server/service.h"

typedef struct {
    size_t index;
    completion answer;
    sampler *chooser;
    grammar_matcher *matcher;
    reply_parser *parser; /* for chat */
} candidate;

typedef struct generation generation;

/* A failure to build a value leaves it NULL, or the buffer failed. */
typedef struct {
    const char *id_prefix;
    json_t *(*whole)(generation *g);
    /* These append events to a stream. The first and the last may be NULL. */
    void (*open)(generation *g, strbuf *out);
    void (*advance)(generation *g, candidate *c, strbuf *out); /* after each token */
    void (*close)(generation *g, strbuf *out);
} dialect;

struct generation {
    const service *service;
    const dialect *dialect;
    json_t *body; /* which the settings borrow from */
    generation_settings settings;
    char id[48];
    int64_t created;
    token_list prompts[MAX_CHOICES];
    size_t prompt_count;

    reply_plan *plan;        /* for chat */
    bool starts_message;     /* so it loses the space that SentencePiece puts first */
    const json_t *selection; /* response_fields */
    bool returns_tokens;

    candidate *candidates; /* settings.choices for each prompt */
    size_t count, unended;
    grammar *rules;
    generation_request *requests;
    job *job;
    exchange *x;
    pick_list picks;
    bool is_open;
};

/* Reads the settings. The exchange owns the result. */
keel_status generation_create(call *c, const dialect *d, generation **created, keel_error *err);

/* Reads the field "prompt", which may hold several. */
keel_status generation_read_prompts(generation *g, call *c, keel_error *err);

/* Finishes the fields, generates and responds. */
keel_status generation_run(generation *g, call *c, keel_error *err);
