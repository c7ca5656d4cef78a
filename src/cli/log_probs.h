/* llama-perplexity's file of saved log probabilities. All is little-endian:
 *
 *     "_logits_", u32 context, u32 vocabulary size, u32 chunks, i32 tokens[chunks][context],
 *     then for each scored token: f32 step, f32 floor, u16 codes[vocabulary size, made even]
 *
 * A token's log probability is floor + step * code. */
#pragma once

#include "os/file.h"
#include "text/token.h"

typedef struct {
    size_t context, vocab_size, chunks;
} scoring_shape;

/* Each of these tokens is predicted from at least half a chunk. */
static inline size_t scored_in_chunk(const scoring_shape *shape) {
    return shape->context - 1 - shape->context / 2;
}

size_t log_probs_row_bytes(const scoring_shape *shape);

keel_status log_probs_write_header(atomic_file *file, const scoring_shape *shape,
                                   const token_id *tokens, keel_error *err);

/* `log_total` is the logarithm of the sum of the logits' exponentials. */
void log_probs_encode(const float *logits, size_t count, double log_total, uint8_t *row);
void log_probs_decode(const uint8_t *row, size_t count, float *log_probs);

/* Checks the whole file's size, and appends its tokens. `rows` points into `map`. */
keel_status log_probs_read(const char *path, const file_map *map, scoring_shape *shape,
                           token_list *tokens, const uint8_t **rows, keel_error *err);
