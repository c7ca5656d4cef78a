/* One integer decoder for each block type. Above each is its layout, with sizes in bytes. The loops
 * have fixed counts and no branches, so that the compiler vectorizes them. */
#include "quant/blocks.h"
#include "quant/half.h"

static inline uint16_t load_u16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static inline float load_f16(const uint8_t *bytes) {
    return f16_to_f32(load_u16(bytes));
}

/* A run of `count` bytes holds `count` codes in its low nibbles, then as many in its high ones. */
static inline void split_nibbles(const uint8_t *restrict bytes, int count, uint8_t *restrict code) {
    for (int i = 0; i < count; i++) {
        code[i] = bytes[i] & 15;
        code[count + i] = bytes[i] >> 4;
    }
}

/* 64 bytes give 256 pairs of bits: each run of 32 bytes holds four planes of 32. */
static inline void split_pairs(const uint8_t *restrict bytes, uint8_t *restrict pair) {
    for (int run = 0; run < 2; run++, bytes += 32, pair += 128) {
        for (int i = 0; i < 32; i++) {
            pair[i] = bytes[i] & 3;
            pair[32 + i] = bytes[i] >> 2 & 3;
            pair[64 + i] = bytes[i] >> 4 & 3;
            pair[96 + i] = bytes[i] >> 6;
        }
    }
}

/* Bit p of byte i says whether code 32 * p + i has `bit`. */
static inline void add_bit_planes(const uint8_t *restrict bytes, uint8_t bit,
                                  uint8_t *restrict code) {
    for (int plane = 0; plane < 8; plane++, code += 32) {
        uint8_t mask = (uint8_t)(1 << plane);
        for (int i = 0; i < 32; i++) code[i] |= (uint8_t)(bytes[i] & mask) ? bit : 0;
    }
}

/* Bit i of four bytes is bit 4 of code i. The product copies a byte to eight lanes, the mask keeps
 * one bit in each, and the sum carries that bit to the top of its lane. */
static inline void add_fifth_bits(const uint8_t *restrict bytes, uint8_t *restrict code) {
    for (int i = 0; i < 4; i++) {
        uint64_t bits = (bytes[i] * UINT64_C(0x0101010101010101)) & 0x8040201008040201, codes;
        memcpy(&codes, code + 8 * i, 8);
        codes |= (bits + 0x7f7f7f7f7f7f7f7f) >> 3 & 0x1010101010101010;
        memcpy(code + 8 * i, &codes, 8);
    }
}

static inline void set_scale(block_fields *fields, float d) {
    fields->d = d;
    fields->dmin = 0;
    fields->scale[0] = 1;
    fields->min[0] = 0;
}

static inline void set_scale_and_base(block_fields *fields, const uint8_t *block) {
    fields->d = load_f16(block);
    fields->dmin = -load_f16(block + 2);
    fields->scale[0] = 1;
    fields->min[0] = 1;
}

static inline void set_d_alone(block_fields *fields, float d) {
    fields->d = d;
    fields->dmin = 0;
    memset(fields->min, 0, sizeof fields->min);
}

/* d 2, nibbles 16. IQ4_NL is laid out the same. */
void decode_q4_0(const uint8_t *restrict block, block_fields *restrict fields) {
    set_scale(fields, load_f16(block));
    split_nibbles(block + 2, 16, fields->code);
}

/* d 2, base 2, nibbles 16 */
void decode_q4_1(const uint8_t *restrict block, block_fields *restrict fields) {
    set_scale_and_base(fields, block);
    split_nibbles(block + 4, 16, fields->code);
}

/* d 2, fifth bits 4, nibbles 16 */
void decode_q5_0(const uint8_t *restrict block, block_fields *restrict fields) {
    set_scale(fields, load_f16(block));
    split_nibbles(block + 6, 16, fields->code);
    add_fifth_bits(block + 2, fields->code);
}

/* d 2, base 2, fifth bits 4, nibbles 16 */
void decode_q5_1(const uint8_t *restrict block, block_fields *restrict fields) {
    set_scale_and_base(fields, block);
    split_nibbles(block + 8, 16, fields->code);
    add_fifth_bits(block + 4, fields->code);
}

/* d 2, signed levels 32 */
void decode_q8_0(const uint8_t *restrict block, block_fields *restrict fields) {
    set_scale(fields, load_f16(block));
    for (int i = 0; i < 32; i++) fields->code[i] = block[2 + i] ^ 128;
}

/* scale and min nibbles 16, pairs 64, d 2, dmin 2 */
void decode_q2_k(const uint8_t *restrict block, block_fields *restrict fields) {
    fields->d = load_f16(block + 80);
    fields->dmin = load_f16(block + 82);
    for (int g = 0; g < 16; g++) {
        fields->scale[g] = (int8_t)(block[g] & 15);
        fields->min[g] = block[g] >> 4;
    }
    split_pairs(block + 16, fields->code);
}

/* third bits 32, pairs 64, scales' low nibbles 8, scales' high pairs 4, d 2 */
void decode_q3_k(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block + 108));
    uint8_t low[16];
    split_nibbles(block + 96, 8, low);
    for (int g = 0; g < 16; g++) {
        int high = block[104 + (g & 3)] >> (g >> 2 << 1) & 3;
        fields->scale[g] = (int8_t)((low[g] | high << 4) - 32);
    }
    split_pairs(block + 32, fields->code);
    add_bit_planes(block, 4, fields->code);
}

/* d 2, dmin 2, first scales 4, first mins 4, low nibbles of the last scales and mins 4. The last
 * ones' high pairs lie above the first ones' six bits. */
static inline void decode_k_header(const uint8_t *restrict block, block_fields *restrict fields) {
    fields->d = load_f16(block);
    fields->dmin = load_f16(block + 2);
    for (int g = 0; g < 4; g++) {
        uint8_t scale = block[4 + g], min = block[8 + g], last = block[12 + g];
        fields->scale[g] = (int8_t)(scale & 63);
        fields->min[g] = min & 63;
        fields->scale[4 + g] = (int8_t)((last & 15) | (scale >> 2 & 48));
        fields->min[4 + g] = (uint8_t)(last >> 4 | (min >> 2 & 48));
    }
}

/* header 16, nibbles 4 x 32 */
void decode_q4_k(const uint8_t *restrict block, block_fields *restrict fields) {
    decode_k_header(block, fields);
    for (int run = 0; run < 4; run++)
        split_nibbles(block + 16 + 32 * run, 32, fields->code + 64 * run);
}

/* header 16, fifth bits 32, nibbles 4 x 32 */
void decode_q5_k(const uint8_t *restrict block, block_fields *restrict fields) {
    decode_k_header(block, fields);
    for (int run = 0; run < 4; run++)
        split_nibbles(block + 48 + 32 * run, 32, fields->code + 64 * run);
    add_bit_planes(block + 16, 16, fields->code);
}

/* nibbles 2 x 64, high pairs 64, signed scales 16, d 2 */
void decode_q6_k(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block + 208));
    memcpy(fields->scale, block + 192, 16);
    uint8_t high[256];
    split_pairs(block + 128, high);
    split_nibbles(block, 64, fields->code);
    split_nibbles(block + 64, 64, fields->code + 128);
    for (int i = 0; i < 256; i++) fields->code[i] |= (uint8_t)(high[i] << 4);
}

/* d 2, scales' high pairs 2, scales' low nibbles 4, nibbles 8 x 16 */
void decode_iq4_xs(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int g = 0; g < 8; g++) {
        int low = block[4 + (g >> 1)] >> 4 * (g & 1) & 15, high = load_u16(block + 2) >> 2 * g & 3;
        fields->scale[g] = (int8_t)((low | high << 4) - 32);
        split_nibbles(block + 8 + 16 * g, 16, fields->code + 32 * g);
    }
}

/* exponent 1, nibbles 16. The codebook is doubled, so d is 2^(exponent - 128), and subnormal for
 * the two lowest exponents. */
void decode_mxfp4(const uint8_t *restrict block, block_fields *restrict fields) {
    uint32_t exponent = block[0];
    set_scale(fields, float_from_bits(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23));
    split_nibbles(block + 1, 16, fields->code);
}

/* E4M3 scales 4, nibbles 4 x 8. A scale's sign is ignored, and the NaN 0x7f counts as zero. */
void decode_nvfp4(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, 1);
    for (int g = 0; g < 4; g++) {
        fields->scale[g] = (int8_t)(block[g] == 0x7f ? 0 : block[g] & 0x7f);
        split_nibbles(block + 4 + 8 * g, 8, fields->code + 16 * g);
    }
}

/* Seven signs, and an eighth that makes the number of negative weights even. */
static inline uint8_t with_even_parity(unsigned seven) {
    unsigned folded = seven ^ seven >> 4;
    folded ^= folded >> 2;
    return (uint8_t)(seven | (folded ^ folded >> 1) << 7);
}

/* A word with seven signs for each 8 of group g's weights, and then its scale. */
static inline void decode_signs_and_scale(const uint8_t *restrict bytes, int g,
                                          block_fields *restrict fields) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    for (int i = 0; i < 4; i++) fields->signs[4 * g + i] = with_even_parity(word >> 7 * i & 127);
    fields->scale[g] = (int8_t)(word >> 28);
}

static inline void decode_scale_nibbles(const uint8_t *restrict bytes, int count,
                                        block_fields *restrict fields) {
    for (int i = 0; i < count; i++) {
        fields->scale[2 * i] = (int8_t)(bytes[i] & 15);
        fields->scale[2 * i + 1] = (int8_t)(bytes[i] >> 4);
    }
}

/* d 2, indices' low bytes 32, then 8 x 2: four indices' three high bits, a scale of three, a sign
 */
void decode_iq1_s(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int g = 0; g < 8; g++) {
        int rest = load_u16(block + 34 + 2 * g);
        fields->scale[g] = (int8_t)(rest >> 12 & 7);
        for (int i = 0; i < 4; i++)
            fields->cell[4 * g + i] =
                (uint16_t)(block[2 + 4 * g + i] | (rest >> 3 * i & 7) << 8 | rest >> 15 << 11);
    }
}

/* cells' low bytes 32, their high nibbles 16, then 4 x 2: four scales of three bits, a nibble of d
 */
void decode_iq1_m(const uint8_t *restrict block, block_fields *restrict fields) {
    int d = 0;
    for (int i = 0; i < 4; i++) {
        int word = load_u16(block + 48 + 2 * i);
        d |= word >> 12 << 4 * i;
        for (int g = 0; g < 4; g++) fields->scale[4 * i + g] = (int8_t)(word >> 3 * g & 7);
    }
    set_d_alone(fields, f16_to_f32((uint16_t)d));
    for (int i = 0; i < 16; i++) {
        fields->cell[2 * i] = (uint16_t)(block[2 * i] | (block[32 + i] & 15) << 8);
        fields->cell[2 * i + 1] = (uint16_t)(block[2 * i + 1] | block[32 + i] >> 4 << 8);
    }
}

/* d 2, then 8 x 8: indices 4, signs and scale 4 */
void decode_iq2_xxs(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int g = 0; g < 8; g++) {
        for (int i = 0; i < 4; i++) fields->cell[4 * g + i] = block[2 + 8 * g + i];
        decode_signs_and_scale(block + 6 + 8 * g, g, fields);
    }
}

/* d 2, an index of nine bits and seven signs 32 x 2, scales' nibbles 8 */
void decode_iq2_xs(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int i = 0; i < 32; i++) {
        uint16_t word = load_u16(block + 2 + 2 * i);
        fields->cell[i] = word & 511;
        fields->signs[i] = with_even_parity(word >> 9);
    }
    decode_scale_nibbles(block + 66, 8, fields);
}

/* d 2, indices' low bytes 32, signs 32, indices' high pairs 8, scales' nibbles 8 */
void decode_iq2_s(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int run = 0; run < 8; run++)
        for (int i = 0; i < 4; i++)
            fields->cell[4 * run + i] =
                (uint16_t)(block[2 + 4 * run + i] | (block[66 + run] << (8 - 2 * i) & 0x300));
    memcpy(fields->signs, block + 34, 32);
    decode_scale_nibbles(block + 74, 8, fields);
}

/* d 2, indices 64, signs and scale 8 x 4 */
void decode_iq3_xxs(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int i = 0; i < 64; i++) fields->cell[i] = block[2 + i];
    for (int g = 0; g < 8; g++) decode_signs_and_scale(block + 66 + 4 * g, g, fields);
}

/* d 2, indices' low bytes 64, their ninth bits 8, signs 32, scales' nibbles 4 */
void decode_iq3_s(const uint8_t *restrict block, block_fields *restrict fields) {
    set_d_alone(fields, load_f16(block));
    for (int run = 0; run < 8; run++)
        for (int i = 0; i < 8; i++)
            fields->cell[8 * run + i] =
                (uint16_t)(block[2 + 8 * run + i] | (block[66 + run] << (8 - i) & 0x100));
    memcpy(fields->signs, block + 74, 32);
    decode_scale_nibbles(block + 106, 4, fields);
}
