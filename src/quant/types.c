#include "quant/types.h"

#include <strings.h>

#include "quant/blocks.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "keel reads files' numbers in place");

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

/* E2M1 floats, doubled to make them whole. */
static const int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#define TYPE(name) TYPE_##name, #name

/* A scheme: block, group, code bits and offset, scale bits and offset, min, BF16, codebook. */
/* clang-format off */
static const type_info types[] = {
    {TYPE(F32),      4, {.block_weights = 1}, NULL, NULL},
    {TYPE(F16),      2, {.block_weights = 1}, NULL, NULL},
    {TYPE(BF16),     2, {.block_weights = 1}, NULL, NULL},
    {TYPE(I32),      4, {.block_weights = 1}, NULL, NULL},
    {TYPE(Q4_0),    18, { 32, 32, 4,   8, 0,   0, false, false, NULL}, decode_q4_0, quantize_q4_0},
    {TYPE(Q4_1),    20, { 32, 32, 4,   0, 0,   0, true,  false, NULL}, decode_q4_1, quantize_q4_1},
    {TYPE(Q5_0),    22, { 32, 32, 5,  16, 0,   0, false, false, NULL}, decode_q5_0, quantize_q5_0},
    {TYPE(Q5_1),    24, { 32, 32, 5,   0, 0,   0, true,  false, NULL}, decode_q5_1, quantize_q5_1},
    {TYPE(Q8_0),    34, { 32, 32, 8, 128, 0,   0, false, false, NULL}, decode_q8_0, quantize_q8_0},
    {TYPE(Q2_K),    84, {256, 16, 2,   0, 4,   0, true,  false, NULL}, decode_q2_k, NULL},
    {TYPE(Q3_K),   110, {256, 16, 3,   4, 6,  32, false, false, NULL}, decode_q3_k, NULL},
    {TYPE(Q4_K),   144, {256, 32, 4,   0, 6,   0, true,  false, NULL}, decode_q4_k, quantize_q4_k},
    {TYPE(Q5_K),   176, {256, 32, 5,   0, 6,   0, true,  false, NULL}, decode_q5_k, quantize_q5_k},
    {TYPE(Q6_K),   210, {256, 16, 6,  32, 8, 128, false, false, NULL}, decode_q6_k, quantize_q6_k},
    {TYPE(IQ4_NL),  18, { 32, 32, 4,   0, 0,   0, false, false, iq4_levels}, decode_q4_0,   NULL},
    {TYPE(IQ4_XS), 136, {256, 32, 4,   0, 6,  32, false, false, iq4_levels}, decode_iq4_xs, NULL},
    {TYPE(MXFP4),   17, { 32, 32, 4,   0, 0,   0, false, true,  fp4_levels}, decode_mxfp4,  NULL},
};
/* clang-format on */

/* GGUF's other types, by number. The three Q4_0 variants were withdrawn, but files remain. */
static const type_storage other_types[] = {
    [9] = {"Q8_1", 32, 36},      [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},   [24] = {"I8", 1, 1},
    [25] = {"I16", 1, 2},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [31] = {"Q4_0_4_4", 32, 18}, [32] = {"Q4_0_4_8", 32, 18},
    [33] = {"Q4_0_8_8", 32, 18}, [34] = {"TQ1_0", 256, 54},   [35] = {"TQ2_0", 256, 66},
    [40] = {"NVFP4", 64, 36},    [41] = {"Q1_0", 128, 18},
};

const type_info *type_info_of(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].type == type) return &types[i];
    return NULL;
}

const type_info *type_info_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcasecmp(types[i].name, name) == 0) return &types[i];
    return NULL;
}

const type_info *type_info_at(size_t index) {
    return index < COUNT_OF(types) ? &types[index] : NULL;
}

type_storage type_storage_of(uint32_t type) {
    const type_info *info = type_info_of(type);
    if (info)
        return (type_storage){info->name, (size_t)info->scheme.block_weights, info->block_bytes};
    return type < COUNT_OF(other_types) ? other_types[type] : (type_storage){0};
}

const char *type_name(uint32_t type) {
    return type_storage_of(type).name;
}

size_t type_row_bytes(tensor_type type, size_t count) {
    const type_info *info = type_info_of(type);
    return count / (size_t)info->scheme.block_weights * info->block_bytes;
}
