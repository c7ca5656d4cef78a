/* Each quantizer fits a block's fields, then packs them in the layout that decode.c gives. */
#include "quant/blocks.h"
#include "quant/fit.h"
#include "quant/half.h"

static void store_f16(float value, uint8_t *bytes) {
    uint16_t half = f32_to_f16(value);
    bytes[0] = (uint8_t)half;
    bytes[1] = (uint8_t)(half >> 8);
}

static void join_nibbles(const uint8_t *restrict code, int count, uint8_t *restrict bytes) {
    for (int i = 0; i < count; i++) bytes[i] = (uint8_t)((code[i] & 15) | code[count + i] << 4);
}

/* Packs the bits above the nibble of `count` codes, `stride` apart, into one byte. */
static uint8_t join_high_bits(const uint8_t *code, int count, int stride) {
    int byte = 0;
    for (int i = 0; i < count; i++) byte |= code[i * stride] >> 4 << (8 / count * i);
    return (uint8_t)byte;
}

static void pack_five_bits(const uint8_t *code, uint8_t *bytes) {
    for (int i = 0; i < 4; i++) bytes[i] = join_high_bits(code + 8 * i, 8, 1);
    join_nibbles(code, 16, bytes + 4);
}

void quantize_q4_0(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_centred(weights, 4, &fields);
    store_f16(fields.d, block);
    join_nibbles(fields.code, 16, block + 2);
}

void quantize_q4_1(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_range(weights, 4, &fields);
    store_f16(fields.d, block);
    store_f16(-fields.dmin, block + 2);
    join_nibbles(fields.code, 16, block + 4);
}

void quantize_q5_0(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_centred(weights, 5, &fields);
    store_f16(fields.d, block);
    pack_five_bits(fields.code, block + 2);
}

void quantize_q5_1(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_range(weights, 5, &fields);
    store_f16(fields.d, block);
    store_f16(-fields.dmin, block + 2);
    pack_five_bits(fields.code, block + 4);
}

void quantize_q8_0(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_bytes(weights, &fields);
    store_f16(fields.d, block);
    for (int i = 0; i < 32; i++) block[2 + i] = fields.code[i] ^ 128;
}

static void pack_k_block(const block_fields *fields, uint8_t *header, uint8_t *nibbles) {
    store_f16(fields->d, header);
    store_f16(fields->dmin, header + 2);
    for (int g = 0; g < 4; g++) {
        uint8_t last_scale = (uint8_t)fields->scale[4 + g], last_min = fields->min[4 + g];
        header[4 + g] = (uint8_t)(fields->scale[g] | last_scale >> 4 << 6);
        header[8 + g] = (uint8_t)(fields->min[g] | last_min >> 4 << 6);
        header[12 + g] = (uint8_t)((last_scale & 15) | last_min << 4);
    }
    for (int run = 0; run < 4; run++) join_nibbles(fields->code + 64 * run, 32, nibbles + 32 * run);
}

void quantize_q4_k(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_grouped_range(weights, 4, &fields);
    pack_k_block(&fields, block, block + 16);
}

void quantize_q5_k(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_grouped_range(weights, 5, &fields);
    pack_k_block(&fields, block, block + 48);
    for (int i = 0; i < 32; i++) block[16 + i] = join_high_bits(fields.code + i, 8, 32);
}

void quantize_q6_k(const float *weights, uint8_t *block) {
    block_fields fields = {0};
    fit_grouped_centred(weights, &fields);
    for (int run = 0; run < 2; run++) {
        const uint8_t *code = fields.code + 128 * run;
        join_nibbles(code, 64, block + 64 * run);
        for (int i = 0; i < 32; i++) block[128 + 32 * run + i] = join_high_bits(code + i, 4, 32);
    }
    memcpy(block + 192, fields.scale, 16);
    store_f16(fields.d, block + 208);
}
