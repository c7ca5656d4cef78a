/* A step as it passes between a pipeline's stages: its inputs, the page tables of its sequences,
 * and last its hidden states. Numbers are as they lie in memory, since all stages are of one build.
 */
#pragma once

#include "runtime/step_inputs.h"

typedef struct {
    const model_info *info;
    forward_shape shape;
    size_t width; /* of a hidden state */
    int32_t *tables[POOL_COUNT];
    char *bytes; /* the last that were written */
} step_message;

/* False if out of memory. Free it either way. */
bool message_init(step_message *m, const model_info *info, const forward_shape *shape,
                  const forward_pass *pass);
void message_free(step_message *m);

/* Unless `hidden` is NULL, it is set to the message's room for them, which the caller fills. */
slice message_write(step_message *m, step_inputs *in, span_inputs *pictures, float **hidden);

/* Refuses any index that would lead outside the stage's memory. `hidden` points into `bytes`, which
 * is aligned for floats; the first stage gets none. */
keel_status message_read(step_message *m, slice bytes, step_inputs *in, span_inputs *pictures,
                         const float **hidden, keel_error *err);
