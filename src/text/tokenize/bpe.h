/* Byte-level BPE: within each word, bytes join in the order of the file's list of merges. */
#pragma once

#include "text/tokenize/encoder.h"
#include "text/tokenize/pair_map.h"
#include "text/tokenize/pretokenizer.h"

typedef struct {
    const pretokenizer_rule *rule;
    pretokenizer *pre;
    pair_map merges;
} byte_pairs;

/* Start from {0}, and free it even after a failure. */
keel_status bpe_load(byte_pairs *model, const vocabulary *vocab, const gguf_file *file,
                     keel_error *err);
keel_status bpe_load_list(byte_pairs *model, const vocabulary *vocab, slice rule,
                          const gguf_value *merges, keel_error *err);
void bpe_free(byte_pairs *model);

/* For a tokenizer that merges characters instead of bytes: the file's merges, and their rule. */
keel_status bpe_load_merges(pair_map *map, const vocabulary *vocab, const gguf_file *file,
                            keel_error *err);
join_rule join_by_pair;

keel_status bpe_encode(const byte_pairs *model, slice text, encoder *enc, keel_error *err);
