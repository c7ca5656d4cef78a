/* A transformer layer in the weight types of the usual files, and the inputs that attention needs.
 */
#pragma once

#include "device/probe/workload.h"

/* For the tokens of one sequence. */
typedef struct {
    value_id slots;
    attention_context context; /* without its states */
} paged_inputs;

paged_inputs paged_inputs_add(builder *b, row_count tokens, size_t table_pages);

/* The tokens' positions run on from `first`. */
keel_status paged_inputs_write(const paged_inputs *inputs, executable *plan, const int32_t *table,
                               size_t first, size_t count, keel_error *err);

typedef struct {
    size_t width, hidden, head_size, kv_width, pages;
} layer_shape;

/* Each of `count` layers has its own keys and values, but all have the same weights. */
value_id layers_add(workload *work, const layer_shape *shape, size_t count,
                    const paged_inputs *inputs, value_id x);
