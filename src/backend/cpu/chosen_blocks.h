/* A token's row of bits from OP_TOP_BLOCKS, as attention reads it. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const uint32_t *bits;
    size_t block_size;
    size_t end; /* the token sees no position from here on */
} chosen_blocks;

/* A bit for each place of a page that is chosen. */
uint32_t chosen_in_page(chosen_blocks chosen, size_t page);

/* Of positions. */
size_t chosen_count(chosen_blocks chosen);

/* Lists the first positions of up to `most` chosen blocks, after `skipped` of them. */
size_t chosen_list(chosen_blocks chosen, size_t skipped, size_t most, uint32_t *positions);

/* Copies neighbouring places between two pages of one head, in F32 or F16. */
void copy_places(tensor_type type, bool is_key, size_t size, size_t count, const uint8_t *from,
                 size_t from_place, uint8_t *to, size_t to_place);
