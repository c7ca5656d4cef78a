/* The inputs of one step, worked out on the host from its chunks and the cache. */
#pragma once

#include "runtime/engine.h"
#include "runtime/kv_cache.h"

typedef enum {
    COLUMN_TOKENS,
    COLUMN_POSITIONS,
    COLUMN_SEQUENCES,
    COLUMN_OUTPUT_ROWS,
    COLUMN_OUTPUT_POSITIONS,
    COLUMN_OUTPUT_SEQUENCES,
    COLUMN_LENGTHS,
    COLUMN_SLOTS, /* one for each pool */
    COLUMN_COUNT = COLUMN_SLOTS + POOL_COUNT
} input_column;

typedef struct {
    size_t tokens, outputs, sequences; /* the rows that are staged */
    bool has_replay;
    int32_t *columns[COLUMN_COUNT];
    recurrent_run *runs;
    recurrent_mark *marks;
    int32_t (*lookup_ids)[MAX_LOOKBACK]; /* for each token, if the model looks up */
    float *lookups;
    const int32_t *tables[POOL_COUNT]; /* the cache's, or a message's */
} step_inputs;

/* False if out of memory. Free it either way. */
bool inputs_init(step_inputs *in, const model_info *info, const forward_shape *shape);
void inputs_free(step_inputs *in);

/* The chunks' tokens are reserved in the cache. */
void inputs_stage(step_inputs *in, const model *m, const kv_cache *kv, const engine_chunk *chunks,
                  size_t count);

/* Fills in the staged tokens' lookups, from the model's file. */
void inputs_look_up(step_inputs *in, const model *m);

/* For an MTP block's drafts: nothing, and then one token with logits for each of some sequences. */
void inputs_clear(step_inputs *in, const kv_cache *kv);
void inputs_add_guess(step_inputs *in, const kv_cache *kv, size_t sequence, token_id token,
                      size_t position, size_t length);

/* `embeddings` has a row for each token, if the pass takes any. */
keel_status inputs_write(const step_inputs *in, const kv_cache *kv, const forward_inputs *ids,
                         const float *embeddings, executable *exe, keel_error *err);
