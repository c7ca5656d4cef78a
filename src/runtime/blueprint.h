/* The sizes of an engine, and its graph: all that is needed to count its memory, or to make it. */
#pragma once

#include "plan/executable.h"
#include "runtime/options.h"

enum { MAX_BUCKETS = 3 };

typedef struct {
    forward_shape shape;
    forward_pass pass;
    weight_set *weights;               /* not loaded */
    plan_options buckets[MAX_BUCKETS]; /* by rising number of tokens, up to the shape's */
    size_t bucket_count;
} blueprint;

/* `context` stands in for the one in `options`. A failure leaves nothing to free. */
keel_status blueprint_create(const model *m, device *dev, const engine_options *options,
                             size_t context, bool from_file, blueprint *made, keel_error *err);
void blueprint_free(blueprint *print);
