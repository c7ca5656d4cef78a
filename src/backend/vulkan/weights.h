/* Weights on the device. Each row is repacked, without loss, for shaders/weights.glsl. */
#pragma once

#include "backend/planes.h"
#include "backend/vulkan/memory.h"

enum {
    LAYOUT_PIECES =
        1, /* only products, convolutions and gathers read it, so it may be cut between rows */
    LAYOUT_WHOLE,
};

/* Sets the constants that make the decoder read such rows. */
void set_decoder_constants(const row_layout *layout, kernel_key *key);

weight_layout vulkan_query_weight(device *dev, const graph_value *weight, weight_usage usage);
keel_status vulkan_load_weight(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err);

/* The longest run of rows from `first_row`, counted through all the matrices, that one binding can
 * hold. */
keel_status weight_piece(vulkan_device *vk, value_home home, size_t row_bytes, size_t first_row,
                         region *piece, keel_error *err);

/* The table of a lattice type, which is loaded the first time that any is needed. */
keel_status lattice_table(vulkan_device *vk, tensor_type type, region *table, keel_error *err);
