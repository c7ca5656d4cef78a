/* Quantized weights times many tokens, on Hopper's wgmma, with both rounded to BF16.
 *
 * A block stays on its processor and takes tile after tile, each of 128 tokens by 64 rows for each
 * warpgroup. A round is 128 columns. In it a lane decodes one item of two rows straight into the
 * registers that wgmma reads, so weights never pass through shared memory; x is ordered to match,
 * and comes by bulk copies into a ring of buffers. No block barrier holds the warpgroups in step,
 * so one decodes while another multiplies. For a gated pair, a lane's two rows are a gate and its
 * partner. */
#include "weights.h"

#if GPU_TIER == TIER_MATRIX && defined(WARPGROUP_HEADER)
#include WARPGROUP_HEADER

enum {
    HALF_BYTES = WGMMA_BUFFER_BYTES / 2,
    FULL_AT = WGMMA_BUFFERS * WGMMA_BUFFER_BYTES,
    EMPTY_AT = FULL_AT + 8 * WGMMA_BUFFERS,
    COPIES_AHEAD = WGMMA_BUFFERS - 2, /* so that the warp that copies seldom waits for the others */
    PREFETCH_ROUNDS = 4,
    SUMS = WGMMA_TOKENS / 2,
};

typedef struct {
    uint32_t buffer, parity;
} ring_place;

DEVICE void advance(ring_place *place) {
    if (++place->buffer < WGMMA_BUFFERS) return;
    place->buffer = 0;
    place->parity ^= 1;
}

typedef struct {
    const product_arguments *a;
    uint32_t warp, count, token_tiles, tiles, rounds;
    ring_place reading, writing;
    uint32_t copied_tile, copied_round; /* what the first warp copies next */
} pipeline;

/* Tiles that share their weights are neighbours, so that those are read from memory once. */
DEVICE uint32_t first_token_of(const pipeline *p, uint32_t tile) {
    return tile % p->token_tiles * WGMMA_TOKENS;
}

DEVICE void copy_round(pipeline *p) {
    if (p->warp || p->copied_tile >= p->tiles) return;
    uint32_t buffer = p->writing.buffer, full = FULL_AT + 8 * buffer, step = p->a->stage_bytes;
    uint64_t from = p->a->staged + (uint64_t)p->copied_round * 2 * step +
                    first_token_of(p, p->copied_tile) * SWIZZLED_BYTES;
    mbarrier_wait(EMPTY_AT + 8 * buffer, p->writing.parity ^ 1);
    if (lane_index() == 0) {
        mbarrier_arrive_expecting(full, WGMMA_BUFFER_BYTES);
        copy_bulk(buffer * WGMMA_BUFFER_BYTES, from, HALF_BYTES, full);
        copy_bulk(buffer * WGMMA_BUFFER_BYTES + HALF_BYTES, from + step, HALF_BYTES, full);
    }
    warp_barrier();
    advance(&p->writing);
    if (++p->copied_round < p->rounds) return;
    p->copied_round = 0;
    p->copied_tile += blocks_x();
}

/* Weights 4j to 4j + 3 go to words 4j and 4j + 2. A code becomes a float by taking its place in the
 * bits of 128, or of 32768 if it needs all of its byte. */
DEVICE void decode_item(scheme type, weight_item item, uint32_t *words) {
    uint32_t has_codebook = flag(type, SCHEME_HAS_CODEBOOK) || cell_weights(type);
    uint32_t is_wide = has_codebook || low_bits(type) == 8;
    uint32_t zero =
        (is_wide ? 32768 : 128) + (has_codebook ? 128 : field(type, SCHEME_CODE_OFFSET, 8));
    item_scales scales = scales_of(type, item);
    UNROLL
    for (int j = 0; j < 8; j++) {
        uint32_t codes =
            has_codebook ? item_levels(type, item, j) ^ 0x80808080 : item_codes(type, item, j);
        float scale = scales.scale[j / 4], start = fused(-(float)zero, scale, -scales.min[j / 4]);
        float weights[4];
        UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t bits = is_wide ? permute_bytes(codes, 0x47000000, 0x7404 | i << 4)
                                    : permute_bytes(codes, 0x43000000, 0x7044 | i << 8);
            weights[i] = fused(as_float(bits), scale, start);
        }
        words[4 * j] = two_bf16(weights[0], weights[1]);
        words[4 * j + 2] = two_bf16(weights[2], weights[3]);
    }
}

/* Moves a place four items on, which brings it `ahead` of one of a row's first four. */
DEVICE void step_place(scheme type, item_place *place, uint32_t ahead) {
    place->low = low_address(type, *place, 4);
    place->high += 4 * PANEL_ROWS * high_bytes(type);
    place->scales = scales_address(type, *place, 4);
    uint32_t blocks = flag(type, SCHEME_LONG_BLOCKS) ? ahead % 8 == 0 : 4;
    place->factors += blocks * PANEL_ROWS * factor_bytes(type);
}

DEVICE void multiply_round(pipeline *p, uint32_t *weights, float *sums) {
    uint32_t buffer = p->reading.buffer;
    mbarrier_wait(FULL_AT + 8 * buffer, p->reading.parity);
    wgmma_start();
    UNROLL
    for (uint32_t j = 0; j < 8; j++)
        wgmma_bf16(sums, weights + 4 * j,
                   buffer * WGMMA_BUFFER_BYTES + j / 4 * HALF_BYTES + j % 4 * 32);
    wgmma_finish(sums);
    if (lane_index() == 0) mbarrier_arrive(EMPTY_AT + 8 * buffer);
    advance(&p->reading);
}

/* Sums 4i to 4i + 3 are of two neighbouring tokens, for the lane's first row and then its second.
 * Addends are all loaded first: behind a store, each would cost a wait of its own. */
DEVICE void write_sums(const pipeline *p, const gpu_product *product, uint32_t first_token,
                       uint32_t row, float *sums) {
    uint32_t glu = p->a->glu, token = first_token + lane_index() % 4 * 2;
    int has_row[2] = {row < product->rows, !glu && row + PANEL_ROWS < product->rows};
    if (product->addend.at) {
        UNROLL
        for (uint32_t i = 0; i < SUMS; i++) {
            uint32_t own = least(token + i / 4 * 8 + i % 2, p->count - 1);
            sums[i] += load_float(row_at(product->addend, own),
                                  least(row + i / 2 % 2 * PANEL_ROWS, product->rows - 1));
        }
    }
    UNROLL
    for (uint32_t pair = 0; pair < SUMS / 2; pair++) {
        uint32_t own = token + pair / 2 * 8 + pair % 2, i = pair / 2 * 4 + pair % 2;
        uint64_t to = row_at(product->result, own) + (uint64_t)row * 4;
        float first = glu ? gated(glu, sums[i], sums[i + 2]) : sums[i];
        if (own < p->count && has_row[0]) store_float(to, 0, first);
        if (own < p->count && has_row[1]) store_float(to, PANEL_ROWS, sums[i + 2]);
    }
}

DEVICE item_place shifted(item_place place, uint64_t bytes) {
    item_place made = {place.low + bytes, place.high + bytes, place.scales + bytes,
                       place.factors + bytes, place.is_odd};
    return made;
}

/* A warp takes two panels. Past a weight's last, that one is repeated. */
DEVICE void multiply_tile(scheme type, pipeline *p, const gpu_product *product, uint32_t index,
                          uint32_t first_token) {
    const product_arguments *a = p->a;
    uint32_t step = a->glu ? 0 : PANEL_ROWS, own = lane_index() % 4, items = a->cols / 32;
    uint32_t row = (index * (thread_count() / WARP) + p->warp) * (PANEL_ROWS + step);
    uint32_t last = (product->rows - 1) / PANEL_ROWS * PANEL_ROWS;
    uint64_t first = product->at + (uint64_t)least(row, last) * product->row_bytes;
    uint64_t second =
        product[a->glu != 0].at + (uint64_t)least(row + step, last) * product->row_bytes;
    item_place place = place_of(type, product, first, lane_index() / 4, own);
    weight_item next[2];
    float sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++) sums[i] = 0;
    UNROLL
    for (int i = 0; i < 2; i++)
        next[i] =
            own < items ? load_item(type, shifted(place, i ? second - first : 0), 0, 0) : no_item();

    UNROLL_BY(1)
    for (uint32_t ahead = 4; ahead <= 4 * p->rounds; ahead += 4) {
        uint32_t weights[32];
        copy_round(p);
        UNROLL
        for (int i = 0; i < 2; i++) decode_item(type, next[i], weights + i);
        UNROLL
        for (int i = 0; i < 32; i++) settle(weights + i);
        step_place(type, &place, ahead);
        UNROLL
        for (int i = 0; i < 2; i++) {
            item_place at = shifted(place, i ? second - first : 0);
            next[i] = own + ahead < items ? load_item(type, at, 0, 0) : no_item();
            if (own + ahead + 4 * PREFETCH_ROUNDS < items)
                prefetch_item(type, at, 4 * PREFETCH_ROUNDS);
        }
        multiply_round(p, weights, sums);
    }
    write_sums(p, product, first_token, row + lane_index() / 4, sums);
}

KERNEL(tiles_wgmma, product_arguments, MAX_WARPGROUPS *WARPGROUP, 1) {
    if (thread_index() < WGMMA_BUFFERS) {
        mbarrier_init(FULL_AT + 8 * thread_index(), 1);
        mbarrier_init(EMPTY_AT + 8 * thread_index(), thread_count() / WARP);
    }
    block_barrier();
    pipeline p = {&a,
                  uniform(warp_index()),
                  uniform(load_u32(a.frame.count)),
                  0,
                  0,
                  a.stages / 2,
                  {0, 0},
                  {0, 0},
                  block_x(),
                  0};
    p.token_tiles = runs_in(p.count, WGMMA_TOKENS);
    p.tiles = p.token_tiles * a.products[MAX_PRODUCTS - 1].end_block;
    wait_for_earlier_kernels();
    UNROLL_BY(1)
    for (int i = 0; i < COPIES_AHEAD; i++) copy_round(&p);
    UNROLL_BY(1)
    for (uint32_t tile = block_x(); tile < p.tiles; tile += blocks_x()) {
        uint32_t place, first_token = first_token_of(&p, tile);
        const gpu_product *product = product_of_block(&a, tile / p.token_tiles, &place);
        if (has_last_scheme(&a, product))
            multiply_tile(SCHEME_AT(CONSTANT_LAST_SCHEME, product), &p, product, place,
                          first_token);
        else
            multiply_tile(SCHEME_AT(CONSTANT_SCHEME, product), &p, product, place, first_token);
    }
}
#endif
