#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernel_check/harness.h"
#include "backend/cpu/matmul.h"
#include "support/random_tensor.h"

/* One panel, and tokens to multiply it by. */
typedef struct {
    const matmul_kernels *kernels;
    packed_shape shape;
    size_t tokens, streams;
    uint8_t *file, *packed, *expanded;
    float *x, *sums;
    uint8_t **prepared;
} product;

static product product_new(harness *h, tensor_type type, size_t rows, size_t cols, size_t tiles) {
    product p = {.kernels = matmul_kernels_for(h->kernels, type), .streams = h->kernels->streams};
    if (!p.kernels) abort();
    block_sizes sizes = p.kernels->block_sizes();
    p.shape = packed_shape_of(type, rows, cols, h->kernels->panel_rows);
    p.tokens = tiles * p.kernels->tile_tokens;
    p.file = must_allocate(rows * p.shape.file_row_bytes);
    p.packed = must_allocate(p.shape.panel_bytes);
    p.expanded = must_allocate(p.shape.blocks * sizes.expanded);
    p.x = random_floats(h, p.tokens * cols, 3);
    p.sums = must_allocate(p.tokens * GROUP_ROWS * sizeof *p.sums);
    p.prepared = must_allocate((p.tokens + MAX_TILE_TOKENS) * sizeof *p.prepared);
    for (size_t t = 0; t < p.tokens; t++)
        p.prepared[t] = must_allocate(p.shape.blocks * sizes.prepared);
    for (size_t t = 0; t < MAX_TILE_TOKENS; t++) p.prepared[p.tokens + t] = p.prepared[0];
    random_tensor(type, rows, cols, rng_next(&h->random), p.file);
    return p;
}

static void product_free(product *p) {
    for (size_t t = 0; t < p->tokens; t++) free(p->prepared[t]);
    void *parts[] = {p->file, p->packed, p->expanded, p->x, p->sums, p->prepared};
    for (size_t i = 0; i < COUNT_OF(parts); i++) free(parts[i]);
}

static bool pack_all(const product *p) {
    return pack_blocks(&p->shape, p->file, 0, 0, p->shape.blocks, p->packed);
}

static void prepare_all(const void *argument) {
    const product *p = argument;
    for (size_t t = 0; t < p->tokens; t++)
        p->kernels->prepare(p->x + t * p->shape.cols, p->shape.cols, p->prepared[t]);
}

static void multiply_blocks(const product *p, size_t first, size_t count) {
    size_t offset = first * p->kernels->block_sizes().prepared;
    p->kernels->expand(p->packed + first * p->shape.block_bytes, count, p->expanded);
    for (size_t t = 0; t < p->tokens; t += p->kernels->tile_tokens)
        p->kernels->multiply_expanded(p->expanded, count, (const uint8_t *const *)p->prepared + t,
                                      offset, (read_ahead){p->packed, 0}, p->sums + t * GROUP_ROWS);
}

/* A token's bits must not depend on how many others share its step. */
static void compare_few(harness *h, const product *p) {
    for (size_t few = 2; few <= MAX_TILE_TOKENS; few++) {
        if (few > FEW_TOKENS && !p->kernels->multiply_few[few]) continue;
        const uint8_t *prepared[MAX_TILE_TOKENS];
        for (size_t t = 0; t < MAX_TILE_TOKENS; t++)
            prepared[t] = p->prepared[t % MAX(p->tokens, 1)];
        float sums[MAX_TILE_TOKENS][GROUP_ROWS] = {0};
        size_t first = p->shape.blocks / 2, offset = first * p->kernels->block_sizes().prepared;
        read_ahead ahead = {p->packed, 0};
        p->kernels->multiply_few[few](p->packed, first, prepared, 0, ahead, *sums);
        p->kernels->multiply_few[few](p->packed + first * p->shape.block_bytes,
                                      p->shape.blocks - first, prepared, offset, ahead, *sums);
        for (size_t t = 0; t < few; t++)
            for (size_t row = 0; row < GROUP_ROWS; row++)
                expect_near(h, sums[t][row], p->sums[t % p->tokens * GROUP_ROWS + row], 0, row);
    }
}

/* `rounding` bounds the error in one activation; the rest of the tolerance is for F32 sums. */
static void compare(harness *h, const product *p, double rounding) {
    size_t cols = p->shape.cols;
    float *weights = must_allocate(cols * sizeof(float)),
          *unpacked = must_allocate(cols * sizeof(float));
    expect(h, pack_all(p), "finite weights were refused");
    prepare_all(p);
    multiply_blocks(p, 0, p->shape.blocks / 2);
    multiply_blocks(p, p->shape.blocks / 2, p->shape.blocks - p->shape.blocks / 2);

    for (size_t row = 0; row < p->shape.rows; row++) {
        type_decode_row(p->shape.type->type, p->file + row * p->shape.file_row_bytes, cols,
                        weights);
        packed_decode_row(&p->shape, p->packed, row, unpacked);
        expect(h, memcmp((void *)weights, unpacked, cols * sizeof(float)) == 0,
               "packing lost something");
        for (size_t t = 0; t < p->tokens; t++) {
            double sum = 0, size = 0, squares = 0;
            for (size_t k = 0; k < cols; k++) {
                sum += (double)weights[k] * p->x[t * cols + k];
                size += fabs((double)weights[k] * p->x[t * cols + k]);
                squares += (double)weights[k] * weights[k];
            }
            expect_near(h, p->sums[t * GROUP_ROWS + row], sum,
                        2e-6 * size + 3 * rounding * sqrt(squares), t * GROUP_ROWS + row);
        }
    }
    for (size_t t = 0; t < p->tokens; t++) {
        /* Every stream reads the one panel; what lies past the last stream's sums stays zero. */
        float alone[GROUP_ROWS] = {0};
        size_t rows = p->shape.panel_rows;
        panel_streams streams = {p->packed, 1 + t % h->kernels->streams, 0, t % 2};
        p->kernels->multiply_packed(streams, p->shape.blocks, p->prepared[t], alone);
        for (size_t row = 0; row < GROUP_ROWS; row++)
            expect_near(h, alone[row],
                        row < streams.count * rows ? p->sums[t * GROUP_ROWS + row % rows] : 0, 0,
                        row);
    }
    compare_few(h, p);
    free(weights);
    free(unpacked);
}

static void make_exact(harness *h, const product *p) {
    for (size_t t = 0; t < p->tokens; t++)
        for (size_t k = 0; k < p->shape.cols; k++) {
            float whole = exact_activation(h, p->kernels->type, t, k);
            p->x[t * p->shape.cols + k] =
                ldexpf(whole, (int)(k / 256 + t + (k / 128 % 2 == t % 2 ? t % 4 : 0)) - 7);
        }
}

static void check_edges(harness *h, const type_info *type) {
    size_t full = h->kernels->panel_rows, block = (size_t)type->scheme.block_weights;
    size_t rows[] = {1, full / 2 - 1, full / 2, full / 2 + 1, full - 1, full};
    size_t block_cols[] = {block, 2 * block, 3 * block}, float_cols[] = {1, 31, 32, 33, 100};
    for (size_t r = 0; r < COUNT_OF(rows); r++)
        for (size_t c = 0; c < (type->decode ? COUNT_OF(block_cols) : COUNT_OF(float_cols)); c++) {
            size_t cols = type->decode ? block_cols[c] : float_cols[c];
            begin_case(h, "%s, %zu by %zu", type->name, rows[r], cols);
            product p = product_new(h, type->type, rows[r], cols, 1);
            make_exact(h, &p);
            compare(h, &p, 0);
            product_free(&p);
            end_case(h);
        }
}

/* The sums that would saturate or wrap a narrow accumulator. */
static void check_extremes(harness *h, const type_info *type) {
    for (int corner = 0; corner < 4; corner++) {
        begin_case(h, "%s, extreme %d", type->name, corner);
        product p = product_new(h, type->type, h->kernels->panel_rows, 512, 2);
        extreme_tensor(type->type, p.shape.rows, 512, corner & 1 ? EXTREME_HIGHEST : EXTREME_LOWEST,
                       corner & 2 ? EXTREME_HIGHEST : EXTREME_LOWEST, p.file);
        for (size_t t = 0; t < p.tokens; t++)
            for (size_t k = 0; k < 512; k++)
                p.x[t * 512 + k] = (t + (t & 2 ? k / 2 : 0)) & 1 ? -127 : 127;
        compare(h, &p, 0);
        product_free(&p);
        end_case(h);
    }
}

static void check_rounding(harness *h, const type_info *type) {
    begin_case(h, "%s, rounding, zeros and NaN", type->name);
    product p = product_new(h, type->type, h->kernels->panel_rows, 512, 2);
    memset(p.x, 0, 512 * sizeof *p.x);
    p.x[512 + 77] = NAN;
    compare(h, &p, type->decode || type->type == TYPE_BF16 ? 3.0 / 254 : 0);
    memset(p.file, 0xff, p.shape.file_row_bytes);
    if (!type_row_is_finite(type->type, p.file, 512))
        expect(h, !pack_all(&p), "NaN weights were packed");
    product_free(&p);
    end_case(h);
}

void check_matmuls(harness *h) {
    const type_info *type;
    for (size_t i = 0; (type = type_info_at(i)); i++) {
        if (type->type == TYPE_I32) continue;
        begin_case(h, "%s", type->name);
        expect(h, matmul_kernels_for(h->kernels, type->type),
               "it is not in kernels/product_table.h");
        end_case(h);
        if (h->subject_failed) continue;
        check_edges(h, type);
        check_extremes(h, type);
        check_rounding(h, type);
    }
}

static void multiply_many(const void *argument) {
    const product *p = argument;
    multiply_blocks(p, 0, p->shape.blocks);
}

static void multiply_one(const void *argument) {
    const product *p = argument;
    p->kernels->multiply_packed((panel_streams){p->packed, p->streams, 0, false}, p->shape.blocks,
                                p->prepared[0], p->sums);
}

static void multiply_four(const void *argument) {
    const product *p = argument;
    p->kernels->multiply_few[FEW_TOKENS](p->packed, p->shape.blocks,
                                         (const uint8_t *const *)p->prepared, 0,
                                         (read_ahead){p->packed, 0}, p->sums);
}

void time_matmuls(harness *h, core_ceilings ceilings) {
    const type_info *type;
    for (size_t i = 0; (type = type_info_at(i)); i++) {
        if (type->type == TYPE_I32) continue;
        size_t rows = h->kernels->panel_rows;
        size_t blocks = chunk_blocks(matmul_kernels_for(h->kernels, type->type)->block_sizes());
        size_t cols = blocks * packed_shape_of(type->type, rows, 0, rows).block_cols;
        double ceiling = type->decode              ? ceilings.bytes
                         : type->type == TYPE_BF16 ? ceilings.bf16
                                                   : ceilings.floats;
        product p = product_new(h, type->type, rows, cols, 48);
        pack_all(&p);
        prepare_all(&p);
        char name[64];
        snprintf(name, sizeof name, "%s, %zu tokens", type->name, p.tokens);
        time_kernel(h, name, multiply_many, &p, (double)(rows * cols * p.tokens), ceiling);
        snprintf(name, sizeof name, "%s, %d tokens", type->name, FEW_TOKENS);
        time_kernel(h, name, multiply_four, &p, (double)(rows * cols * FEW_TOKENS), ceiling);
        snprintf(name, sizeof name, "%s, 1 token", type->name);
        time_kernel(h, name, multiply_one, &p, (double)(rows * cols * p.streams), ceiling);
        product_free(&p);
    }
}
