/* The constants that give a product's workgroups their shape. */
#pragma once

#include "backend/vulkan/weights.h"

/* For matvec.comp and matvec_dot.comp. With `alone`, a workgroup takes one item. */
void shape_vectors(const vulkan_device *vk, const row_layout *layout, bool alone, kernel_key *key);

void shape_tiles(const vulkan_device *vk, kernel_key *key);
