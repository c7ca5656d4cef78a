#include "quant/types.h"

#include <strings.h>

#include "quant/blocks.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "keel reads files' numbers in place");

/* The schemes that every back end's layout and kernels hold. Any other would be miscomputed, so it
 * does not compile. The 16-bit sums of cpu/kernels/int_operands.h bound the levels. */
#define BLOCKS_FIT(block, group, kind, scale_bits)                                             \
    ((block) == 32                                                                             \
         ? (group) == 32 && (scale_bits) == 0                                                  \
         : (block) == ((kind) == SCALE_E4M3 ? 64 : 256) && ((group) == 16 || (group) == 32) && \
               (scale_bits) >= 4 && (scale_bits) <= 8)
#define LARGEST_LEVEL(bits, offset) MAX(offset, (1 << (bits)) - 1 - (offset))
#define LEVELS_FIT(group, bits, offset)          \
    ((bits) == 8 ? (offset) == 128               \
                 : (bits) >= 2 && (bits) <= 6 && \
                       LARGEST_LEVEL(bits, offset) <= ((offset) ? 512 : 1024) / (group))
#define CELLS_FIT(block, kind, weights, bits, sign_per_cell)              \
    ((weights) == 0 || ((block) == 256 && (kind) == SCALE_ODD &&          \
                        ((sign_per_cell) ? (weights) == 8 && (bits) == 11 \
                                         : (bits) >= 8 && (bits) <= 8 + (weights) / 4)))
#define CHECK_FIELDS(name, block, group, bits, offset, codebook, reach, lattice, weights,      \
                     index_bits, sign_per_cell, kind, scale_bits, ...)                         \
    _Static_assert(BLOCKS_FIT(block, group, kind, scale_bits),                                 \
                   name " needs blocks of 32, or longer ones with a scale for each 16 or 32"); \
    _Static_assert(LEVELS_FIT(group, bits, offset), name " has levels that no kernel sums");   \
    _Static_assert(CELLS_FIT(block, kind, weights, index_bits, sign_per_cell),                 \
                   name " has cells that no layout holds");
#define CHECK_SCHEME(name, number, bytes, decoder, quantizer, ...) CHECK_FIELDS(#name, __VA_ARGS__)
EACH_BLOCK_TYPE(CHECK_SCHEME)

#define PLAIN_ROW(name, bytes) \
    { TYPE_##name, #name, bytes, {.block_weights = 1}, NULL, NULL }
#define BLOCK_ROW(name, number, bytes, decoder, quantizer, ...) \
    {TYPE_##name, #name, bytes, {__VA_ARGS__}, decoder, quantizer},

static const type_info types[] = {PLAIN_ROW(F32, 4), PLAIN_ROW(F16, 2), PLAIN_ROW(BF16, 2),
                                  PLAIN_ROW(I32, 4), EACH_BLOCK_TYPE(BLOCK_ROW)};

/* GGUF's other types, by number. The three Q4_0 variants were withdrawn, but files remain. */
static const type_storage other_types[] = {
    [9] = {"Q8_1", 32, 36},      [15] = {"Q8_K", 256, 292},   [24] = {"I8", 1, 1},
    [25] = {"I16", 1, 2},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [31] = {"Q4_0_4_4", 32, 18}, [32] = {"Q4_0_4_8", 32, 18}, [33] = {"Q4_0_8_8", 32, 18},
    [34] = {"TQ1_0", 256, 54},   [35] = {"TQ2_0", 256, 66},   [41] = {"Q1_0", 128, 18},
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
