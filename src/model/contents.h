/* The inside of a model, for the files of this folder. */
#pragma once

#include "model/decoder.h"
#include "nn/adapters.h"

#define EMBEDDING_TENSOR "token_embd.weight"

/* What divides each frequency of the heads that rotate the most. */
typedef struct {
    bool is_given;
    float of[MAX_HEAD_SIZE / 2];
} rope_divisors;

struct model {
    const gguf_file *file;
    model_config config;
    model *mtp_source; /* the settings of a second file that has its MTP block; or NULL */
    adapter adapters[MAX_ADAPTERS];
    size_t adapter_count;
    cache_info caches[MAX_LAYERS];
    rope_divisors divisors;
    rope_divisors long_divisors; /* in their place, for a context past the original one */
};

/* The table has checked their shapes. */
keel_status rotations_read_divisors(model *m, keel_error *err);

/* Fills d->rope_tables for the layers from `first` to before `end`. */
void rotations_build(decoder *d, const model *m, uint32_t first, uint32_t end);

/* Building a pass finds any tensor that no layer uses. */
keel_status model_try_building(const model *m, keel_error *err);
keel_status embedding_try_building(const model *m, keel_error *err);

/* Gives d->in new inputs for all that have a row for each token or output, but for its embeddings
 * and lookups. Only the pools that have pages get slots. */
void forward_add_row_inputs(decoder *d, row_count tokens, row_count outputs);

/* From tokens to scaled embeddings, from those to hidden states, and from those to logits. */
value_id forward_embed(decoder *d, value_id tokens);
value_id forward_layers(decoder *d, value_id x);
value_id forward_head(decoder *d, value_id x);

/* Notes the MTP layer in the model's own file, if it has one. */
keel_status mtp_find(model *m, keel_error *err);

/* Adds the block to the graph that `whole` has built. */
void mtp_build(decoder *whole, const model *m, mtp_pass *pass);
