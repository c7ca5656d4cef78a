#include "backend/cpu/packed.h"

#include <math.h>

#include "quant/half.h"

packed_shape packed_shape_of(tensor_type type, size_t rows, size_t cols, size_t panel_rows) {
    const type_info *info = type_info_of(type);
    size_t block_cols = info->decode ? (size_t)info->scheme.block_weights : FLOAT_BLOCK_COLS;
    size_t size = info->decode ? packed_block_size(info->scheme) : block_cols * info->block_bytes;
    size_t blocks = ceil_div(cols, block_cols);
    return (packed_shape){
        .type = info,
        .rows = rows,
        .cols = cols,
        .panel_rows = panel_rows,
        .panels = ceil_div(rows, panel_rows),
        .blocks = blocks,
        .block_cols = block_cols,
        .block_bytes = size * panel_rows,
        .panel_bytes = size * panel_rows * blocks,
        .file_row_bytes = type_row_bytes(type, cols),
    };
}

/* Writes one row's share of a bundle, and returns the line after it. */
ALWAYS_INLINE uint8_t *pack_bundle(const uint8_t *values, int quads, int bits, uint8_t *line,
                                   size_t line_bytes) {
    uint32_t words[BUNDLE_QUADS];
    memcpy(words, values, sizeof words);
    UNROLL
    for (int l = 0; l < BUNDLE_QUADS; l++) {
        if (l >= bundle_lines(quads, bits)) continue;
        uint32_t word = 0;
        UNROLL
        for (int q = 0; q < BUNDLE_QUADS; q++) {
            quad_piece piece = piece_in_line(quads, bits, q, l);
            if (q < quads) word |= (words[q] & piece.mask) << piece.shift;
        }
        memcpy(line, &word, sizeof word);
        line += line_bytes;
    }
    return line;
}

ALWAYS_INLINE uint8_t *pack_run(const uint8_t *values, int bundles, int quads, int bits,
                                uint8_t *line, size_t line_bytes) {
    for (int b = 0; b < bundles; b++)
        line = pack_bundle(values + b * BUNDLE_CODES, quads, bits, line, line_bytes);
    return line;
}

/* Loading spends most of its time here, so the common shapes get their shifts as constants. */
static uint8_t *pack_bundles(const uint8_t *values, int bundles, int quads, int bits, uint8_t *line,
                             size_t line_bytes) {
#define SHAPE(known_quads, known_bits)                  \
    if (quads == (known_quads) && bits == (known_bits)) \
    return pack_run(values, bundles, known_quads, known_bits, line, line_bytes)
    SHAPE(8, 4);
    SHAPE(8, 8);
    SHAPE(8, 6);
    SHAPE(8, 5);
    SHAPE(4, 6);
    SHAPE(4, 8);
    SHAPE(8, 3);
    SHAPE(8, 2);
#undef SHAPE
    return pack_run(values, bundles, quads, bits, line, line_bytes);
}

static void pack_factor(const block_scheme *s, float factor, uint8_t *to) {
    uint16_t half = s->d_is_bf16 ? f32_to_bf16(factor) : f32_to_f16(factor);
    memcpy(to, &half, sizeof half);
}

static bool pack_quantized_row(const packed_shape *shape, const uint8_t *from, size_t row,
                               uint8_t *block) {
    const block_scheme *s = &shape->type->scheme;
    size_t rows = shape->panel_rows;
    block_fields fields;
    shape->type->decode(from, &fields);
    pack_factor(s, fields.d, block + 2 * row);
    if (s->has_min) pack_factor(s, fields.dmin, block + 2 * (rows + row));
    uint8_t *line = block + packed_scales_at(*s) * rows + 4 * row;
    if (s->scale_bits) {
        uint8_t values[2 * MAX_BLOCK_GROUPS] = {0};
        for (int g = 0; g < MAX_BLOCK_GROUPS; g++)
            values[g] = (uint8_t)(fields.scale[g] + s->scale_offset);
        memcpy(values + scheme_groups(*s), fields.min, sizeof fields.min);
        line = pack_bundles(values, 1, scale_quads(*s), s->scale_bits, line, 4 * rows);
    }
    pack_bundles(fields.code, s->block_weights / BUNDLE_CODES, BUNDLE_QUADS, s->code_bits, line,
                 4 * rows);
    /* A BF16 d can be finite and still make its weights overflow. */
    return isfinite(fields.d * 128) && isfinite(fields.dmin);
}

/* Bytes of a float row that stay together in a block. */
static size_t float_unit(const packed_shape *shape) {
    return shape->type->type == TYPE_F16 ? 2 : 4;
}

static bool pack_float_row(const packed_shape *shape, const uint8_t *from, size_t cols, size_t row,
                           uint8_t *block) {
    size_t rows = shape->panel_rows, size = FLOAT_BLOCK_COLS * shape->type->block_bytes;
    uint8_t padded[FLOAT_BLOCK_COLS * sizeof(float)];
    if (cols < FLOAT_BLOCK_COLS) {
        memset(padded, 0, sizeof padded);
        from = memcpy(padded, from, cols * shape->type->block_bytes);
    }
    if (float_unit(shape) == 2)
        for (size_t at = 0; at < size; at += 2) memcpy(block + at * rows + 2 * row, from + at, 2);
    else
        for (size_t at = 0; at < size; at += 4) memcpy(block + at * rows + 4 * row, from + at, 4);
    return type_row_is_finite(shape->type->type, from, FLOAT_BLOCK_COLS);
}

bool pack_blocks(const packed_shape *shape, const uint8_t *matrix, size_t panel, size_t first_block,
                 size_t block_count, uint8_t *packed) {
    const type_info *type = shape->type;
    size_t first_row = panel * shape->panel_rows;
    size_t rows = MIN(shape->panel_rows, shape->rows - first_row);
    size_t file_block_bytes = type_row_bytes(type->type, shape->block_cols);
    if (rows < shape->panel_rows) memset(packed, 0, block_count * shape->block_bytes);
    bool finite = true;
    for (size_t b = first_block; b < first_block + block_count; b++) {
        const uint8_t *from = matrix + first_row * shape->file_row_bytes + b * file_block_bytes;
        for (size_t row = 0; row < rows; row++, from += shape->file_row_bytes) {
            /* The hardware does not follow this many streams. */
            __builtin_prefetch(from + 256);
            finite &= type->decode ? pack_quantized_row(shape, from, row, packed)
                                   : pack_float_row(shape, from, shape->cols - b * FLOAT_BLOCK_COLS,
                                                    row, packed);
        }
        packed += shape->block_bytes;
    }
    return finite;
}

static void unpack_bundle(const uint8_t *line, size_t line_bytes, int quads, int bits,
                          uint8_t *values) {
    for (int q = 0; q < quads; q++) {
        uint32_t word, quad = 0;
        for (int l = 0; l < bundle_lines(quads, bits); l++) {
            quad_piece piece = piece_in_line(quads, bits, q, l);
            memcpy(&word, line + (size_t)l * line_bytes, sizeof word);
            quad |= word >> piece.shift & piece.mask;
        }
        memcpy(values + 4 * q, &quad, sizeof quad);
    }
}

static float unpack_factor(const block_scheme *s, const uint8_t *from) {
    uint16_t half;
    memcpy(&half, from, sizeof half);
    return s->d_is_bf16 ? bf16_to_f32(half) : f16_to_f32(half);
}

static void unpack_fields(const block_scheme *s, const uint8_t *block, size_t rows, size_t row,
                          block_fields *fields) {
    *fields = (block_fields){.scale = {1}, .min = {s->has_min}};
    fields->d = unpack_factor(s, block + 2 * row);
    if (s->has_min) fields->dmin = unpack_factor(s, block + 2 * (rows + row));
    if (s->scale_bits) {
        uint8_t values[2 * MAX_BLOCK_GROUPS] = {0};
        unpack_bundle(block + packed_scales_at(*s) * rows + 4 * row, 4 * rows, scale_quads(*s),
                      s->scale_bits, values);
        for (int g = 0; g < scheme_groups(*s); g++) {
            fields->scale[g] = (int8_t)(values[g] - s->scale_offset);
            fields->min[g] = values[scheme_groups(*s) + g];
        }
    }
    const uint8_t *line = block + packed_codes_at(*s) * rows + 4 * row;
    for (int at = 0; at < s->block_weights; at += BUNDLE_CODES) {
        unpack_bundle(line, 4 * rows, BUNDLE_QUADS, s->code_bits, fields->code + at);
        line += 4 * rows * (size_t)s->code_bits;
    }
}

void packed_decode_row(const packed_shape *shape, const uint8_t *packed_matrix, size_t row,
                       float *weights) {
    const type_info *type = shape->type;
    size_t rows = shape->panel_rows, unit = float_unit(shape);
    const uint8_t *block = packed_matrix + row / rows * shape->panel_bytes;
    row %= rows;
    for (size_t b = 0; b < shape->blocks; b++, block += shape->block_bytes) {
        if (type->decode) {
            block_fields fields;
            unpack_fields(&type->scheme, block, rows, row, &fields);
            block_weights_of(&type->scheme, &fields, weights + b * type->scheme.block_weights);
            continue;
        }
        uint8_t stored[FLOAT_BLOCK_COLS * sizeof(float)];
        for (size_t at = 0; at < FLOAT_BLOCK_COLS * type->block_bytes; at += unit)
            memcpy(stored + at, block + at * rows + unit * row, unit);
        size_t first = b * FLOAT_BLOCK_COLS;
        type_decode_row(type->type, stored, MIN(FLOAT_BLOCK_COLS, shape->cols - first),
                        weights + first);
    }
}
