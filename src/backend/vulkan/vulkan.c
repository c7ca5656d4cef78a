#include "backend/vulkan/vulkan.h"

#include "backend/vulkan/program.h"
#include "backend/vulkan/step.h"
#include "backend/vulkan/weights.h"

/* The loader's and the layers', then Mesa's and its drivers', AMD's own, and NVIDIA's. */
static const char *const variable_prefixes[] = {
    "VK_",  "MESA_", "NIR_",     "RADV_",     "ACO_", "ANV_",  "INTEL_", "NVK_",
    "LVP_", "LP_",   "GALLIVM_", "DRI_PRIME", "AMD_", "__GL_", "__NV_",  "NVIDIA_VISIBLE_DEVICES",
    NULL};

const backend vulkan_backend = {
    .name = "vulkan",
    .features = FEATURE(REPEATED_ROW) | FEATURE(GROUPED_NORM) | FEATURE(ROPE_HALVES) |
                FEATURE(PARTIAL_ROPE) | FEATURE(F16_STATE) | FEATURE(Q8_0_STATE) |
                FEATURE(GROUPED_QUERIES) | FEATURE(UNEQUAL_HEAD_SIZES) | FEATURE(CAPPED_SCORES) |
                FEATURE(BIDIRECTIONAL) | FEATURE(WINDOW) | FEATURE(EXPERT_INPUTS) |
                FEATURE(DILATION) | FEATURE(TRANSPOSED_CONV) | FEATURE(VALUE_PER_HEAD) |
                FEATURE(SEVERAL_IDS) | FEATURE(POSITION_AXES) | FEATURE(EXPERT_GROUPS) |
                FEATURE(MANY_CHOICES) | FEATURE(WIDE_KEYS) | FEATURE(LATENT_VALUES) |
                FEATURE(SINKS) | FEATURE(CHOSEN_BLOCKS) | FEATURE(SPANS) | FEATURE(Q4_0_STATE) |
                FEATURE(Q4_1_STATE),
    .list_drivers = vulkan_list_drivers,
    .variable_prefixes = variable_prefixes,
    .has_rival_drivers = true,
    .enumerate = vulkan_enumerate,
    .open = vulkan_open,
    .close = vulkan_close,
    .query_weight = vulkan_query_weight,
    .query_step = vulkan_query_step,
    .allocate = vulkan_allocate,
    .release = vulkan_release,
    .load_weight = vulkan_load_weight,
    .write = vulkan_write,
    .read = vulkan_read,
    .compile = vulkan_compile,
    .drop = vulkan_drop,
    .submit = vulkan_submit,
    .wait = vulkan_wait,
};
