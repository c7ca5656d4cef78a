/* Whole rows of any type, to and from floats. */
#include <math.h>

#include "quant/half.h"
#include "quant/types.h"

static inline uint16_t half_at(const uint8_t *row, size_t index) {
    uint16_t half;
    memcpy(&half, row + index * sizeof half, sizeof half);
    return half;
}

static inline int32_t word_at(const uint8_t *row, size_t index) {
    int32_t word;
    memcpy(&word, row + index * sizeof word, sizeof word);
    return word;
}

int block_code(const block_scheme *scheme, const block_fields *fields, int i) {
    if (!scheme->lattice) return fields->code[i];
    int code = scheme->cell_weights == 8 ? cell_code(scheme, fields->cell[i / 8], i % 8)
                                         : cell_code(scheme, fields->cell[i / 4], i % 4);
    return scheme->sign_per_cell ? code : code | (fields->signs[i / 8] >> i % 8 & 1) * SIGN_OF_CODE;
}

float scheme_scale(const block_scheme *scheme, int stored) {
    if (scheme->scale_kind == SCALE_ODD) stored = 2 * stored + 1;
    if (scheme->scale_kind == SCALE_E4M3 && stored >= 8)
        stored = (8 + stored % 8) << (stored / 8 - 1);
    return (float)stored * float_from_bits((uint32_t)(127 - scheme->scale_shift) << 23);
}

void block_weights_of(const block_scheme *scheme, const block_fields *restrict fields,
                      float *restrict weights) {
    int count = scheme->group_weights, offset = scheme->code_offset;
    for (int g = 0, at = 0; at < scheme->block_weights; g++, at += count) {
        float step = fields->d * scheme_scale(scheme, fields->scale[g]);
        float base = fields->dmin * (float)fields->min[g];
        const uint8_t *code = fields->code + at;
        float *out = weights + at;
        if (scheme->lattice)
            for (int i = 0; i < count; i++)
                out[i] = step * (float)scheme->codebook[block_code(scheme, fields, at + i)];
        else if (scheme->codebook)
            for (int i = 0; i < count; i++) out[i] = step * (float)scheme->codebook[code[i]] - base;
        else
            for (int i = 0; i < count; i++) out[i] = step * (float)(code[i] - offset) - base;
    }
}

static void decode_blocks(const type_info *info, const uint8_t *block, size_t count,
                          float *weights) {
    for (size_t at = 0; at < count; at += info->scheme.block_weights, block += info->block_bytes) {
        block_fields fields;
        info->decode(block, &fields);
        block_weights_of(&info->scheme, &fields, weights + at);
    }
}

void type_decode_row(tensor_type type, const void *row, size_t count, float *weights) {
    switch (type) {
    case TYPE_F32:
        memmove(weights, row, count * sizeof *weights);
        break;
    case TYPE_F16:
        for (size_t i = 0; i < count; i++) weights[i] = f16_to_f32(half_at(row, i));
        break;
    case TYPE_BF16:
        for (size_t i = 0; i < count; i++) weights[i] = bf16_to_f32(half_at(row, i));
        break;
    case TYPE_I32:
        for (size_t i = 0; i < count; i++) weights[i] = (float)word_at(row, i);
        break;
    default:
        decode_blocks(type_info_of(type), row, count, weights);
    }
}

static inline void encode_halves(uint16_t (*narrow)(float), const float *weights, size_t count,
                                 uint8_t *row) {
    for (size_t i = 0; i < count; i++) {
        uint16_t half = narrow(weights[i]);
        memcpy(row + i * sizeof half, &half, sizeof half);
    }
}

static void encode_blocks(const type_info *info, const float *weights, size_t count,
                          uint8_t *block) {
    for (size_t at = 0; at < count; at += info->scheme.block_weights, block += info->block_bytes)
        info->quantize(weights + at, block);
}

void type_encode_row(tensor_type type, const float *weights, size_t count, void *row) {
    if (type == TYPE_F32)
        memmove(row, weights, count * sizeof *weights);
    else if (type == TYPE_F16)
        encode_halves(f32_to_f16, weights, count, row);
    else if (type == TYPE_BF16)
        encode_halves(f32_to_bf16, weights, count, row);
    else
        encode_blocks(type_info_of(type), weights, count, row);
}

/* Adding one to an exponent of all ones carries into the sign bit. */
static bool halves_are_finite(const uint8_t *row, size_t count, uint16_t exponent) {
    uint16_t carries = 0, one = (uint16_t)(0x8000 - exponent);
    for (size_t i = 0; i < count; i++) carries |= (uint16_t)((half_at(row, i) & exponent) + one);
    return carries < 0x8000;
}

static bool floats_are_finite(const uint8_t *row, size_t count) {
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++)
        carries |= ((uint32_t)word_at(row, i) & 0x7f800000) + 0x800000;
    return carries < 0x80000000;
}

static bool blocks_are_finite(const type_info *info, const uint8_t *block, size_t count) {
    for (size_t at = 0; at < count; at += info->scheme.block_weights, block += info->block_bytes) {
        block_fields fields;
        info->decode(block, &fields);
        /* Scales and levels are small, so only a huge d can make a product overflow. */
        if (fabsf(fields.d) < 0x1p100f && isfinite(fields.dmin)) continue;
        float weights[MAX_BLOCK_WEIGHTS];
        block_weights_of(&info->scheme, &fields, weights);
        if (!type_row_is_finite(TYPE_F32, weights, info->scheme.block_weights)) return false;
    }
    return true;
}

bool type_row_is_finite(tensor_type type, const void *row, size_t count) {
    switch (type) {
    case TYPE_F32:
        return floats_are_finite(row, count);
    case TYPE_F16:
        return halves_are_finite(row, count, 0x7c00);
    case TYPE_BF16:
        return halves_are_finite(row, count, 0x7f80);
    case TYPE_I32:
        return true;
    default:
        return blocks_are_finite(type_info_of(type), row, count);
    }
}
