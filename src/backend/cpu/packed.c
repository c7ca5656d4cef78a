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

/* Rows are packed four at a time, one in each lane of the narrowest vector. */
enum { ROWS_AT_ONCE = 4 };
typedef uint32_t words __attribute__((vector_size(4 * ROWS_AT_ONCE)));
typedef uint16_t halves __attribute__((vector_size(2 * ROWS_AT_ONCE)));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (words){__VA_ARGS__})
#endif

/* Reads four words of each row, and gives word i of every row in columns[i]. */
ALWAYS_INLINE void transpose(const uint8_t *from, size_t row_bytes, words *columns) {
    words rows[ROWS_AT_ONCE];
    UNROLL
    for (size_t r = 0; r < ROWS_AT_ONCE; r++) memcpy(&rows[r], from + r * row_bytes, sizeof *rows);
    words low[] = {SHUFFLE(rows[0], rows[1], 0, 4, 1, 5), SHUFFLE(rows[2], rows[3], 0, 4, 1, 5)};
    words high[] = {SHUFFLE(rows[0], rows[1], 2, 6, 3, 7), SHUFFLE(rows[2], rows[3], 2, 6, 3, 7)};
    columns[0] = SHUFFLE(low[0], low[1], 0, 1, 4, 5);
    columns[1] = SHUFFLE(low[0], low[1], 2, 3, 6, 7);
    columns[2] = SHUFFLE(high[0], high[1], 0, 1, 4, 5);
    columns[3] = SHUFFLE(high[0], high[1], 2, 3, 6, 7);
}

/* Writes the rows' share of each bundle, and returns the line after them. */
ALWAYS_INLINE uint8_t *pack_run(const uint8_t *values, size_t row_bytes, int bundles, int quads,
                                int bits, uint8_t *line, size_t line_bytes) {
    for (int b = 0; b < bundles; b++, values += BUNDLE_CODES) {
        words columns[BUNDLE_QUADS];
        transpose(values, row_bytes, columns);
        transpose(values + sizeof(words), row_bytes, columns + 4);
        UNROLL
        for (int l = 0; l < BUNDLE_QUADS; l++) {
            if (l >= bundle_lines(quads, bits)) continue;
            words word = {0};
            UNROLL
            for (int q = 0; q < BUNDLE_QUADS; q++) {
                quad_piece piece = piece_in_line(quads, bits, q, l);
                if (q < quads) word |= (columns[q] & piece.mask) << piece.shift;
            }
            memcpy(line, &word, sizeof word);
            line += line_bytes;
        }
    }
    return line;
}

/* Loading spends much of its time here, so the common shapes get their shifts as constants. */
static uint8_t *pack_bundles(const uint8_t *values, size_t row_bytes, int bundles, int quads,
                             int bits, uint8_t *line, size_t line_bytes) {
#define SHAPE(known_quads, known_bits)                  \
    if (quads == (known_quads) && bits == (known_bits)) \
    return pack_run(values, row_bytes, bundles, known_quads, known_bits, line, line_bytes)
    SHAPE(8, 4);
    SHAPE(8, 8);
    SHAPE(8, 6);
    SHAPE(8, 5);
    SHAPE(4, 6);
    SHAPE(4, 8);
    SHAPE(8, 3);
    SHAPE(8, 2);
    SHAPE(2, 4);
    SHAPE(4, 4);
    SHAPE(1, 8);
#undef SHAPE
    return pack_run(values, row_bytes, bundles, quads, bits, line, line_bytes);
}

typedef float floats __attribute__((vector_size(sizeof(words))));

/* Factors are exact in 16 bits, so nothing is rounded. False if one is not finite. */
static bool pack_factors(const block_scheme *s, floats factors, uint8_t *to) {
    words bits = (words)factors, magnitudes = bits & INT32_MAX, narrow = bits >> 16;
    if (s->scale_kind != SCALE_E8M0) {
        words is_subnormal = (words)((floats)magnitudes < 0x1p-14f);
        words subnormal = (words)((floats)magnitudes + 0.5f) & 0x3ff;
        words normal = (magnitudes - 0x38000000) >> 13;
        narrow = (narrow & 0x8000) | (is_subnormal & subnormal) | (~is_subnormal & normal);
    }
    halves packed = __builtin_convertvector(narrow, halves);
    memcpy(to, &packed, sizeof packed);
    /* A BF16 factor can be finite and still make its weights overflow. */
    words finite = (words)((floats)magnitudes * 128 < INFINITY);
    return finite[0] & finite[1] & finite[2] & finite[3];
}

/* From a bit for each column, to the sign of byte b of quad q in bit 8b + 4 * (q % 2) + q / 2. */
ALWAYS_INLINE words spread_signs(int cell_weights, words signs) {
    words spread = {0};
    UNROLL
    for (int pair = 0; pair < 16 / cell_weights; pair++) {
        words x = signs >> 2 * cell_weights * pair & ((1u << 2 * cell_weights) - 1);
        if (cell_weights == 8) {
            x = (x | x << 8) & 0x00ff00ff;
            x = (x | x << 4) & 0x0f0f0f0f;
            spread |= ((x | x << 2) & 0x33333333) << 2 * pair;
        } else {
            x = (x | x << 12) & 0x000f000f;
            x = (x | x << 6) & 0x03030303;
            spread |= ((x | x << 3) & 0x11111111) << pair;
        }
    }
    return spread;
}

/* `line` is the rows' share of the first line of low bits. */
ALWAYS_INLINE void pack_cells(block_scheme s, const block_fields *fields, uint8_t *line,
                              size_t line_bytes) {
    enum { BUNDLES = MAX_BLOCK_WEIGHTS / BUNDLE_CODES };
    int count = BUNDLES * bundle_pairs(s), bits = cell_low_bits(s);
    words pairs[MAX_BLOCK_WEIGHTS / 8], signs[BUNDLES], lows = {0};
    const uint8_t *first = (const uint8_t *)fields;
    for (int i = 0; i < count; i += 4)
        transpose(first + offsetof(block_fields, cell) + 4 * i, sizeof *fields, pairs + i);
    for (int i = 0; i < BUNDLES && !s.sign_per_cell; i += 4)
        transpose(first + offsetof(block_fields, signs) + 4 * i, sizeof *fields, signs + i);
    for (int i = 0; bits && i < count; i++) {
        lows |= (pairs[i] & ((1u << bits) - 1) * 0x10001) << i * bits % 16;
        if ((i + 1) * bits % 16) continue;
        memcpy(line, &lows, sizeof lows);
        line += line_bytes;
        lows = (words){0};
    }
    for (int i = 0; i < count; i += 2) {
        words tops = (pairs[i] >> bits & 0x00ff00ff) | (pairs[i + 1] >> bits & 0x00ff00ff) << 8;
        memcpy(line, &tops, sizeof tops);
        line += line_bytes;
        if (s.sign_per_cell || (i + 2) % bundle_pairs(s)) continue;
        words spread = spread_signs(s.cell_weights, signs[i / bundle_pairs(s)]);
        memcpy(line, &spread, sizeof spread);
        line += line_bytes;
    }
}

/* With the size of a cell as a constant. */
static void pack_lattice(block_scheme s, const block_fields *fields, uint8_t *line,
                         size_t line_bytes) {
    if (s.cell_weights == 8) {
        pack_cells(s, fields, line, line_bytes);
        return;
    }
    s.cell_weights = 4;
    pack_cells(s, fields, line, line_bytes);
}

/* `fields` are those of rows `row` and the three after it. */
static bool pack_fields(const packed_shape *shape, const block_fields *fields, size_t row,
                        uint8_t *block) {
    const block_scheme *s = &shape->type->scheme;
    size_t rows = shape->panel_rows;
    floats d = {fields[0].d, fields[1].d, fields[2].d, fields[3].d};
    bool finite = !packed_scales_at(*s) || pack_factors(s, d, block + 2 * row);
    if (s->has_min) {
        floats dmin = {fields[0].dmin, fields[1].dmin, fields[2].dmin, fields[3].dmin};
        finite &= pack_factors(s, dmin, block + 2 * (rows + row));
    }
    uint8_t *line = block + packed_scales_at(*s) * rows + 4 * row;
    if (s->scale_bits) {
        uint8_t values[ROWS_AT_ONCE][2 * MAX_BLOCK_GROUPS] = {0};
        for (size_t r = 0; r < ROWS_AT_ONCE; r++) {
            for (int g = 0; g < MAX_BLOCK_GROUPS; g++)
                values[r][g] = (uint8_t)(fields[r].scale[g] + s->scale_offset);
            memcpy(values[r] + scheme_groups(*s), fields[r].min, sizeof fields->min);
        }
        line = pack_bundles((const uint8_t *)values, sizeof *values, 1, scale_quads(*s),
                            s->scale_bits, line, 4 * rows);
    }
    if (s->lattice)
        pack_lattice(*s, fields, line, 4 * rows);
    else
        pack_bundles((const uint8_t *)fields + offsetof(block_fields, code), sizeof *fields,
                     s->block_weights / BUNDLE_CODES, BUNDLE_QUADS, s->code_bits, line, 4 * rows);
    return finite;
}

/* All rows are decoded before any is read, or the reads would wait for the decoder's stores. */
static bool pack_quantized_block(const packed_shape *shape, const uint8_t *from, size_t rows,
                                 uint8_t *block) {
    block_fields fields[MAX_PANEL_ROWS];
    for (size_t row = 0; row < rows; row++)
        shape->type->decode(from + row * shape->file_row_bytes, &fields[row]);
    for (size_t row = rows; row % ROWS_AT_ONCE; row++) fields[row] = (block_fields){0};
    bool finite = true;
    for (size_t row = 0; row < rows; row += ROWS_AT_ONCE)
        finite &= pack_fields(shape, &fields[row], row, block);
    return finite;
}

/* Bytes of a float row that stay together in a block. */
static size_t float_unit(const packed_shape *shape) {
    return shape->type->type == TYPE_F16 ? 2 : 4;
}

static void pack_float_rows(const packed_shape *shape, const uint8_t *from, size_t row_bytes,
                            uint8_t *line) {
    size_t rows = shape->panel_rows, size = FLOAT_BLOCK_COLS * shape->type->block_bytes;
    bool in_halves = float_unit(shape) == 2;
    for (size_t at = 0; at < size; at += sizeof(words)) {
        words columns[4];
        transpose(from + at, row_bytes, columns);
        UNROLL
        for (size_t i = 0; i < 4; i++, line += 4 * rows) {
            if (!in_halves) {
                memcpy(line, &columns[i], sizeof(words));
                continue;
            }
            halves first = __builtin_convertvector(columns[i], halves);
            halves second = __builtin_convertvector(columns[i] >> 16, halves);
            memcpy(line, &first, sizeof first);
            memcpy(line + 2 * rows, &second, sizeof second);
        }
    }
}

static bool pack_float_block(const packed_shape *shape, const uint8_t *from, size_t rows,
                             size_t cols, uint8_t *block) {
    size_t row_bytes = shape->file_row_bytes;
    for (size_t row = 0; row < rows; row += ROWS_AT_ONCE, from += ROWS_AT_ONCE * row_bytes) {
        uint8_t *line = block + float_unit(shape) * row;
        if (cols == FLOAT_BLOCK_COLS && row + ROWS_AT_ONCE <= rows) {
            pack_float_rows(shape, from, row_bytes, line);
            continue;
        }
        uint8_t padded[ROWS_AT_ONCE][FLOAT_BLOCK_COLS * sizeof(float)] = {0};
        for (size_t r = 0; r < MIN(rows - row, ROWS_AT_ONCE); r++)
            memcpy(padded[r], from + r * row_bytes, cols * shape->type->block_bytes);
        pack_float_rows(shape, (const uint8_t *)padded, sizeof *padded, line);
    }
    return type_row_is_finite(shape->type->type, block, FLOAT_BLOCK_COLS * shape->panel_rows);
}

bool pack_blocks(const packed_shape *shape, const uint8_t *matrix, size_t panel, size_t first_block,
                 size_t block_count, uint8_t *packed) {
    size_t first_row = panel * shape->panel_rows;
    size_t rows = MIN(shape->panel_rows, shape->rows - first_row);
    size_t file_block_bytes = type_row_bytes(shape->type->type, shape->block_cols);
    const uint8_t *first = matrix + first_row * shape->file_row_bytes;
    if (rows < shape->panel_rows) memset(packed, 0, block_count * shape->block_bytes);
    bool finite = true;
    for (size_t b = first_block; b < first_block + block_count; b++) {
        /* The hardware does not follow a stream for each row, so the next panel is fetched in
         * order. */
        const uint8_t *ahead = first + rows * (shape->file_row_bytes + b * file_block_bytes);
        for (size_t at = 0; at < rows * file_block_bytes; at += 64)
            __builtin_prefetch(ahead + at, 0, 2);
        const uint8_t *from = first + b * file_block_bytes;
        size_t cols = MIN(shape->cols - b * shape->block_cols, shape->block_cols);
        finite &= shape->type->decode ? pack_quantized_block(shape, from, rows, packed)
                                      : pack_float_block(shape, from, rows, cols, packed);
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
    return s->scale_kind == SCALE_E8M0 ? bf16_to_f32(half) : f16_to_f32(half);
}

/* `lows` is the row's share of the first line of low bits. */
static void unpack_cells(block_scheme s, const uint8_t *lows, size_t line_bytes,
                         block_fields *fields) {
    int cells = 2 * bundle_pairs(s), bits = cell_low_bits(s);
    const uint8_t *line = lows + (packed_codes_at(s) - packed_lows_at(s)) / 4 * line_bytes;
    for (int b = 0; b < s.block_weights / BUNDLE_CODES; b++, line += code_lines(s) * line_bytes) {
        for (int i = 0; i < cells; i++) {
            int at = (b * cells + i) / 2 * bits, half = i % 2;
            int low = lows[at / 16 * line_bytes + 2 * half + at % 16 / 8] >> at % 8;
            fields->cell[b * cells + i] =
                (uint16_t)(line[i / 4 * line_bytes + 2 * half + i / 2 % 2] << bits |
                           (low & ((1 << bits) - 1)));
        }
        if (s.sign_per_cell) continue;
        const uint8_t *spread = line + cells / 4 * line_bytes;
        uint32_t signs = 0;
        for (int place = 0; place < BUNDLE_CODES; place++)
            signs |= (spread[place % 4] >> (place / 4 % 2 * 4 + place / 8) & 1u)
                     << lattice_column(s, place);
        memcpy(fields->signs + 4 * b, &signs, sizeof signs);
    }
}

static void unpack_fields(const block_scheme *s, const uint8_t *block, size_t rows, size_t row,
                          block_fields *fields) {
    *fields = (block_fields){.scale = {1}, .min = {s->has_min}};
    fields->d = packed_scales_at(*s) ? unpack_factor(s, block + 2 * row) : 1;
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
    const uint8_t *line = block + packed_lows_at(*s) * rows + 4 * row;
    if (s->lattice) {
        unpack_cells(*s, line, 4 * rows, fields);
        return;
    }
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
