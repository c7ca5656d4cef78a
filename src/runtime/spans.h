/* Spans: the parts of a prompt that are rows of embeddings, and not tokens of the vocabulary. */
#pragma once

#include "model/model.h"
#include "plan/executable.h"
#include "text/token.h"

/* A picture's grid of tokens. In the prompt they have ids below NO_TOKEN. Those key the cache, so
 * they must tell one picture from another. */
typedef struct {
    size_t first, count; /* positions in the sequence */
    size_t columns;
    /* Called in each step that takes some of the span, and so never if the cache has it all. The
     * rows, of picture_width each, need last only until the next such call. */
    keel_status (*encode)(void *user, const float **rows, keel_error *err);
    void *user;
} embedded_span;

/* In order, and not overlapping. */
typedef struct {
    const embedded_span *items;
    size_t count;
} span_list;

/* The span that holds this position, or NULL. */
const embedded_span *span_at(span_list spans, size_t position);

/* The picture_inputs of one step. All is NULL for a pass that takes no pictures. */
typedef struct {
    float *rows, *keeps;
    int32_t *places, *sights;
    size_t count;
} span_inputs;

/* False if out of memory. Free it either way. */
bool span_inputs_init(span_inputs *in, const model_info *info, const forward_shape *shape);
void span_inputs_free(span_inputs *in);

/* Adds the rows of a sequence's positions from `first` to before `end`. */
keel_status span_inputs_add(span_inputs *in, const model_info *info, span_list spans, size_t first,
                            size_t end, keel_error *err);

keel_status span_inputs_write(const span_inputs *in, const picture_inputs *ids, executable *exe,
                              keel_error *err);
