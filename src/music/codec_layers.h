/* The blocks that the vocoders and the VAE's encoder share. Names follow the network's scope. */
#pragma once

#include "nn/layers.h"

/* Each block takes a symbol for its rows. */
enum { MAX_CODEC_BLOCKS = MAX_SYMBOLS - 1 };

/* A plain one has one alpha, for both its frequency and its gain. The other has the logarithms of
 * alpha and beta. */
typedef enum { SNAKE_PLAIN, SNAKE_LOGARITHMIC } snake_kind;

value_id codec_snake(network *net, const char *stem, value_id x, snake_kind kind);

/* res_unit1 to res_unit3. */
value_id codec_residual_units(network *net, value_id x, snake_kind kind);

/* Of STEM.0, STEM.1 and so on. Too many is an error. */
size_t codec_count_blocks(network *net, const char *stem);
