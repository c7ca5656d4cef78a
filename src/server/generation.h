/* A request for generation, from its fields to the last byte of the response. A route adds its
 * prompts or conversation to the request, and gives the dialect in which to answer. */
#pragma once

#include "server/blocks.h"
#include "server/call.h"
#include "server/settings.h"

typedef struct generation generation;

/* A failure to build a value leaves it NULL, or the buffer failed. */
typedef struct {
    const char *id_prefix;
    json_t *(*whole)(generation *g);
    /* These append events to a stream. Any may be NULL. */
    void (*open)(generation *g, strbuf *out);
    void (*progress)(generation *g, const completion *c, prompt_progress p, strbuf *out);
    void (*advance)(generation *g, completion *c, strbuf *out); /* after each token */
    void (*close)(generation *g, strbuf *out);
    void (*fail)(generation *g, const keel_error *err, strbuf *out); /* by default, one event */
    /* A dialect of one answer in blocks has these in place of `advance`. They are called only for
     * a stream, with the generation as their user. */
    const block_handlers *blocks;
    const char *stream_type; /* by default, server-sent events */
    size_t state_size;
    void (*free_state)(void *state);
} dialect;

struct generation {
    service *service;
    const dialect *dialect;
    json_t *body; /* which the settings borrow from */
    generation_settings settings;
    char id[48];
    int64_t created;
    token_list prompts[MAX_CHOICES];
    completion_plan plan;

    double arrival_time, ready_time; /* before and after the wait for the model */
    void *state;                     /* the dialect's, which starts as zeros */

    completion *answers;
    generation_request *work; /* for each */
    size_t count, unended;
    job *job;
    exchange *x;
    pick_list picks;
    block_list blocks;
    strbuf *out; /* the stream's, for the blocks' handlers */
    bool is_open;
};

/* Reads the settings. The exchange owns the result. */
keel_status generation_create(call *c, const dialect *d, generation **created, keel_error *err);

/* Reads the field "prompt", which may hold several. */
keel_status generation_read_prompts(generation *g, call *c, keel_error *err);

/* Reads "prompt" and "suffix", the text on either side of the answer. */
keel_status generation_read_infill(generation *g, call *c, keel_error *err);

/* Renders the request's conversation, and compiles its tools and form. */
keel_status generation_plan_chat(generation *g, call *c, keel_error *err);

/* Finishes the fields, generates and responds. */
keel_status generation_run(generation *g, call *c, keel_error *err);
