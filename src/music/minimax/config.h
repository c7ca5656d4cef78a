/* MiniMax Music 3's parts, and the settings that their tensors' shapes do not give. */
#pragma once

#include "music/system.h"
#include "text/tokenizer.h"

typedef enum {
    MINIMAX_LANGUAGE,
    MINIMAX_DEPTH,
    MINIMAX_CONDITION,
    MINIMAX_FLOW,
    MINIMAX_VOCODER,
    MINIMAX_PARTS
} minimax_part;

extern const music_part minimax_parts[MINIMAX_PARTS];

/* The depth decoder has a symbol for its tokens, and one for each codebook but the first. */
enum { MAX_CODEBOOKS = MAX_SYMBOLS };

typedef struct {
    size_t width, layers, heads;
    size_t codebooks; /* the semantic one included */
    size_t codes;     /* in each of the others */
} depth_config;

typedef struct {
    size_t input_rate, input_hop, output_rate, output_hop;
} condition_config;

typedef struct {
    size_t channels, condition_width, layers, heads, head_size, rotated, time_features;
} flow_config;

typedef struct {
    depth_config depth;
    condition_config condition;
    flow_config flow;
    size_t sample_rate;
} minimax_config;

/* For the parts that are open, but the language model. */
keel_status minimax_config_read(const music_job *job, minimax_config *config, keel_error *err);

keel_status minimax_language_config(const music_job *job, json_t **config, keel_error *err);
keel_status minimax_vocabulary(const music_job *job, tokenizer **tok, keel_error *err);
