#include "support/random_tensor.h"

#include <math.h>

#include "base/random.h"
#include "quant/half.h"

/* Where a block keeps d in F16, as its decoder shows. Its dmin, or the base that is -dmin, is next.
 */
static size_t d_position(const type_info *info) {
    uint16_t one = f32_to_f16(1);
    for (size_t at = 0; at + sizeof one <= info->block_bytes; at++) {
        uint8_t block[2 * MAX_BLOCK_WEIGHTS] = {0};
        memcpy(block + at, &one, sizeof one);
        block_fields fields;
        info->decode(block, &fields);
        if (fields.d == 1) return at;
    }
    return 0;
}

static void set_factors(const type_info *info, size_t d_at, float d, float dmin, uint8_t *block) {
    if (info->type == TYPE_MXFP4) {
        block[0] = (uint8_t)(128 + lroundf(log2f(fabsf(d))));
        return;
    }
    if (info->type == TYPE_NVFP4) {
        /* Each group keeps its mantissa. Below the normal numbers, that is all there is. */
        long exponent = MAX(8 + lroundf(log2f(fabsf(d))), 0);
        for (int g = 0; g < 4; g++) block[g] = (uint8_t)(exponent << 3 | (block[g] & 7));
        return;
    }
    if (info->type == TYPE_IQ1_M) {
        for (int i = 0; i < 4; i++)
            block[49 + 2 * i] = (uint8_t)((block[49 + 2 * i] & 15) | f32_to_f16(d) >> 4 * i << 4);
        return;
    }
    uint16_t halves[2] = {f32_to_f16(d), f32_to_f16(info->scheme.scale_bits ? dmin : -dmin)};
    memcpy(block + d_at, halves, info->scheme.has_min ? 4 : 2);
}

/* For uniform bytes and d = 1: the dmin that centres the weights, and their RMS with it. */
typedef struct {
    float dmin, rms;
} spread;

static spread spread_of(const block_scheme *scheme) {
    float codes = (float)(1 << scheme->code_bits), level = 0, level_square = 0;
    for (int code = 0; code < 1 << scheme->code_bits; code++) {
        float value = (float)scheme_level(scheme, code);
        level += value / codes;
        level_square += value * value / codes;
    }
    float scales = (float)(1 << scheme->scale_bits);
    float scale = scheme->scale_bits ? (scales - 1) / 2 - (float)scheme->scale_offset : 1;
    float scale_square = scale * scale + (scales * scales - 1) / 12;
    float dmin = scheme->has_min ? level : 0;
    float square = scale_square * (level_square + dmin * dmin) - 2 * dmin * dmin * scale * scale;
    return (spread){dmin, sqrtf(square)};
}

/* Measured, for the types whose levels or scales are not uniform. */
static spread sampled_spread(const type_info *info) {
    enum { BLOCKS = 32 };
    rng generator = {1};
    float squares = 0, weights[MAX_BLOCK_WEIGHTS];
    uint8_t block[MAX_BLOCK_WEIGHTS] = {0};
    for (int b = 0; b < BLOCKS; b++) {
        for (size_t i = 0; i < info->block_bytes; i++) block[i] = (uint8_t)rng_next(&generator);
        set_factors(info, 0, 1, 0, block);
        type_decode_row(info->type, block, (size_t)info->scheme.block_weights, weights);
        for (int i = 0; i < info->scheme.block_weights; i++) squares += weights[i] * weights[i];
    }
    return (spread){0, sqrtf(squares / (float)(BLOCKS * info->scheme.block_weights))};
}

static float uniform(rng *generator, float low, float high) {
    return low + (high - low) * (float)rng_unit(generator);
}

static void random_blocks(const type_info *info, size_t count, float rms, rng *generator,
                          uint8_t *block) {
    spread unit = info->scheme.lattice || info->type == TYPE_NVFP4 ? sampled_spread(info)
                                                                   : spread_of(&info->scheme);
    size_t d_at = d_position(info);
    for (size_t at = 0; at < count; at += info->scheme.block_weights, block += info->block_bytes) {
        for (size_t i = 0; i < info->block_bytes; i += 8) {
            uint64_t bits = rng_next(generator);
            memcpy(block + i, &bits, MIN(info->block_bytes - i, 8));
        }
        float d = rms / unit.rms * uniform(generator, 0.5f, 1.5f);
        if (rng_below(generator, 2)) d = -d;
        set_factors(info, d_at, d, d * unit.dmin * uniform(generator, 0.9f, 1.1f), block);
    }
}

static void set_plain(const type_info *info, float value, size_t index, uint8_t *data) {
    int32_t whole = (int32_t)value;
    if (info->type == TYPE_I32)
        memcpy(data + index * sizeof whole, &whole, sizeof whole);
    else
        type_encode_row(info->type, &value, 1, data + index * info->block_bytes);
}

void random_tensor(tensor_type type, size_t rows, size_t cols, uint64_t seed, void *data) {
    const type_info *info = type_info_of(type);
    rng generator = {seed};
    float rms = 1 / sqrtf((float)cols), reach = sqrtf(3) * rms;
    if (info->decode) {
        random_blocks(info, rows * cols, rms, &generator, data);
        return;
    }
    for (size_t i = 0; i < rows * cols; i++) {
        float value = type == TYPE_I32 ? (float)rng_below(&generator, (uint32_t)cols)
                                       : uniform(&generator, -reach, reach);
        set_plain(info, value, i, data);
    }
}

/* How far a block's fields lie towards the ends asked for. */
static int reach_of(const type_info *info, const uint8_t *block, extreme levels, extreme scales) {
    block_fields fields;
    info->decode(block, &fields);
    int level_sum = 0, scale_sum = 0;
    for (int i = 0; i < info->scheme.block_weights; i++)
        level_sum += scheme_level(&info->scheme, block_code(&info->scheme, &fields, i));
    for (int g = 0; g < info->scheme.block_weights / info->scheme.group_weights; g++)
        scale_sum += fields.scale[g] + fields.min[g];
    return (levels == EXTREME_HIGHEST ? level_sum : -level_sum) +
           (scales == EXTREME_HIGHEST ? scale_sum : -scale_sum);
}

/* Without a lattice, a byte at an extreme is one of these, and is best whatever the others are.
 * With one, this gets only near the extremes: its points do not reach them. */
static void extreme_block(const type_info *info, extreme levels, extreme scales, uint8_t *block) {
    static const uint8_t candidates[] = {0xff, 0x7f, 0x80, 0x77};
    memset(block, 0, info->block_bytes);
    int best = reach_of(info, block, levels, scales);
    for (size_t i = 0; i < info->block_bytes; i++) {
        for (size_t c = 0; c < COUNT_OF(candidates); c++) {
            uint8_t before = block[i];
            block[i] = candidates[c];
            int reach = reach_of(info, block, levels, scales);
            if (reach > best)
                best = reach;
            else
                block[i] = before;
        }
    }
    if (info->type != TYPE_NVFP4) set_factors(info, d_position(info), 0x1p-10f, 0x1p-9f, block);
}

void extreme_tensor(tensor_type type, size_t rows, size_t cols, extreme levels, extreme scales,
                    void *data) {
    const type_info *info = type_info_of(type);
    uint8_t block[MAX_BLOCK_WEIGHTS] = {0};
    if (info->decode)
        extreme_block(info, levels, scales, block);
    else
        set_plain(info, levels == EXTREME_HIGHEST ? 1 : -1, 0, block);
    for (size_t at = 0; at < rows * type_row_bytes(type, cols); at += info->block_bytes)
        memcpy((uint8_t *)data + at, block, info->block_bytes);
}
