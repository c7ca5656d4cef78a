/* Quantized weights times many tokens, on Hopper's wgmma, with both rounded to BF16.
 *
 * A block stays on its processor and takes tile after tile, each of 128 tokens by 64 rows for each
 * warpgroup. A round is 128 columns. In it a lane decodes one item of two rows straight into the
 * registers that wgmma reads, so weights never pass through shared memory; x is ordered to match,
 * and comes by bulk copies into a ring of buffers. No block barrier holds the warpgroups in step,
 * so one decodes while another multiplies. For a gated pair, a lane's two rows are a gate and its
 * partner.
 *
 * The last tiles are too few for all the blocks, so their rounds are dealt out evenly instead, as
 * in stream-K. The warp that ends its part of a tile last adds up all the parts, so none waits. */
#include "weights.h"

#if GPU_TIER == TIER_MATRIX && defined(WARPGROUP_HEADER)
#include WARPGROUP_HEADER

enum {
    HALF_BYTES = WGMMA_BUFFER_BYTES / 2,
    FULL_AT = WGMMA_BUFFERS * WGMMA_BUFFER_BYTES,
    EMPTY_AT = FULL_AT + 8 * WGMMA_BUFFERS,
    TILES_AT = EMPTY_AT + 8 * WGMMA_BUFFERS, /* a word for each warp */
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

/* Some rounds of a tile. After a block's last, the tile is past the end. */
typedef struct {
    uint32_t tile, round, end;
} segment;

typedef struct {
    const product_arguments *a;
    uint32_t warp, token_tiles, tiles, rounds;
    uint32_t whole, share; /* the tiles that are not split; a block's rounds of the others */
    ring_place reading, writing;
    segment copied; /* what the first warp copies next */
} pipeline;

/* Only types with long blocks leave the registers that splitting needs, and of those not Q2_K. */
DEVICE uint32_t has_room(uint32_t fields) {
    uint32_t crowded = 1u << SCHEME_HAS_MIN | 1u << SCHEME_TWO_GROUPS;
    return fields >> SCHEME_LONG_BLOCKS & 1 && (fields & crowded) != crowded;
}

DEVICE uint32_t splits(void) {
    uint32_t last = CONSTANT(CONSTANT_LAST_SCHEME);
    return has_room(CONSTANT(CONSTANT_SCHEME)) && (!last || has_room(last));
}

/* `start` counts the rounds after the whole tiles. */
DEVICE segment shared_segment(const pipeline *p, uint32_t start) {
    uint32_t left = (block_x() + 1) * p->share - start, round = start % p->rounds;
    segment made = {left ? p->whole + start / p->rounds : p->tiles, round,
                    least(round + left, p->rounds)};
    return made;
}

DEVICE segment segment_at(const pipeline *p, uint32_t tile) {
    segment whole = {tile, 0, p->rounds};
    return !splits() || tile < p->whole ? whole : shared_segment(p, block_x() * p->share);
}

DEVICE segment segment_after(const pipeline *p, segment last) {
    if (!splits() || last.tile < p->whole) return segment_at(p, last.tile + blocks_x());
    return shared_segment(p, (last.tile - p->whole) * p->rounds + last.end);
}

/* Tiles that share their weights are neighbours, so that those are read from memory once. */
DEVICE uint32_t first_token_of(const pipeline *p, uint32_t tile) {
    return tile % p->token_tiles * WGMMA_TOKENS;
}

DEVICE void copy_round(pipeline *p) {
    if (p->warp || p->copied.tile >= p->tiles) return;
    uint32_t buffer = p->writing.buffer, full = FULL_AT + 8 * buffer, step = p->a->stage_bytes;
    uint64_t from = p->a->staged + (uint64_t)p->copied.round * 2 * step +
                    first_token_of(p, p->copied.tile) * SWIZZLED_BYTES;
    mbarrier_wait(EMPTY_AT + 8 * buffer, p->writing.parity ^ 1);
    if (lane_index() == 0) {
        mbarrier_arrive_expecting(full, WGMMA_BUFFER_BYTES);
        copy_bulk(buffer * WGMMA_BUFFER_BYTES, from, HALF_BYTES, full);
        copy_bulk(buffer * WGMMA_BUFFER_BYTES + HALF_BYTES, from + step, HALF_BYTES, full);
    }
    warp_barrier();
    advance(&p->writing);
    if (++p->copied.round == p->copied.end) p->copied = segment_after(p, p->copied);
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
    uint32_t count = load_u32(p->a->frame.count); /* no register could hold it this long */
    int has_row[2] = {row < product->rows, !glu && row + PANEL_ROWS < product->rows};
    if (product->addend.at) {
        UNROLL
        for (uint32_t i = 0; i < SUMS; i++) {
            uint32_t own = least(token + i / 4 * 8 + i % 2, count - 1);
            sums[i] += load_float(row_at(product->addend, own),
                                  least(row + i / 2 % 2 * PANEL_ROWS, product->rows - 1));
        }
    }
    UNROLL
    for (uint32_t pair = 0; pair < SUMS / 2; pair++) {
        uint32_t own = token + pair / 2 * 8 + pair % 2, i = pair / 2 * 4 + pair % 2;
        uint64_t to = row_at(product->result, own) + (uint64_t)row * 4;
        float first = glu ? gated(glu, sums[i], sums[i + 2]) : sums[i];
        if (own < count && has_row[0]) store_float(to, 0, first);
        if (own < count && has_row[1]) store_float(to, PANEL_ROWS, sums[i + 2]);
    }
}

/* The thread's first piece of a block's sums for the tile whose rounds begin at `start`. */
DEVICE uint64_t partial_at(const pipeline *p, uint32_t block, uint32_t start) {
    uint32_t slot = 2 * block + (block * p->share < start);
    return p->a->partials + (slot * thread_count() * WGMMA_SUM_BYTES + 16 * thread_index());
}

/* True for the warp that gets the whole tile's sums. It adds the parts in a fixed order. */
DEVICE int join_parts(const pipeline *p, uint32_t tile, float *sums) {
    uint32_t start = (tile - p->whole) * p->rounds, step = 16 * thread_count(), ticket = 0;
    uint32_t first = start / p->share, last = (start + p->rounds - 1) / p->share;
    if (first == last) return 1;
    uint64_t own = partial_at(p, block_x(), start);
    UNROLL
    for (uint32_t i = 0; i < SUMS / 4; i++)
        store_piece(own + i * step, piece_of_floats(sums + 4 * i));
    warp_barrier();
    uint32_t counter = 1 + first * (thread_count() / WARP) + p->warp;
    if (lane_index() == 0) ticket = take_ticket(p->a->frame.fault + 4 * counter, last - first + 1);
    warp_barrier();
    if (most_over_lanes(ticket, ALL_LANES) != last - first) return 0;
    UNROLL
    for (int i = 0; i < SUMS; i++) sums[i] = 0;
    UNROLL_BY(1)
    for (uint32_t block = first; block <= last; block++) {
        uint64_t at = partial_at(p, block, start);
        UNROLL
        for (uint32_t i = 0; i < SUMS / 4; i++) {
            piece part = load_piece(at + i * step);
            UNROLL
            for (int j = 0; j < 4; j++) sums[4 * i + j] += as_float(part[j]);
        }
    }
    return 1;
}

DEVICE item_place shifted(item_place place, uint64_t bytes) {
    item_place made = {place.low + bytes, place.high + bytes, place.scales + bytes,
                       place.factors + bytes, place.is_odd};
    return made;
}

DEVICE uint32_t first_row_of(const pipeline *p, uint32_t index) {
    return (index * (thread_count() / WARP) + p->warp) * (p->a->glu ? 1 : 2) * PANEL_ROWS;
}

/* A warp takes two panels. Past a weight's last, that one is repeated. */
DEVICE void multiply_tile(scheme type, pipeline *p, const gpu_product *product, uint32_t index,
                          segment part, float *sums) {
    const product_arguments *a = p->a;
    uint32_t step = a->glu ? 0 : PANEL_ROWS, own = lane_index() % 4, items = a->cols / 32;
    uint32_t row = first_row_of(p, index);
    uint32_t last = (product->rows - 1) / PANEL_ROWS * PANEL_ROWS;
    uint64_t first = product->at + (uint64_t)least(row, last) * product->row_bytes;
    uint64_t second =
        product[a->glu != 0].at + (uint64_t)least(row + step, last) * product->row_bytes;
    item_place place = place_of(type, product, first, lane_index() / 4, own + 4 * part.round);
    weight_item next[2];
    UNROLL
    for (int i = 0; i < SUMS; i++) sums[i] = 0;
    UNROLL
    for (int i = 0; i < 2; i++)
        next[i] = own + 4 * part.round < items
                      ? load_item(type, shifted(place, i ? second - first : 0), 0, 0)
                      : no_item();

    UNROLL_BY(1)
    for (uint32_t ahead = 4 * part.round + 4; ahead <= 4 * part.end; ahead += 4) {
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
}

KERNEL(tiles_wgmma, product_arguments, MAX_WARPGROUPS *WARPGROUP, 1) {
    if (thread_index() < WGMMA_BUFFERS) {
        mbarrier_init(FULL_AT + 8 * thread_index(), 1);
        mbarrier_init(EMPTY_AT + 8 * thread_index(), thread_count() / WARP);
    }
    block_barrier();
    pipeline p;
    p.a = &a;
    p.warp = uniform(warp_index());
    p.token_tiles = runs_in(uniform(load_u32(a.frame.count)), WGMMA_TOKENS);
    p.tiles = p.token_tiles * a.products[MAX_PRODUCTS - 1].end_block;
    p.rounds = a.stages / 2;
    p.whole = uniform(p.tiles - p.tiles % blocks_x());
    p.share =
        uniform(most(runs_in((p.tiles - p.whole) * p.rounds, blocks_x()), WGMMA_SPLIT_ROUNDS));
    if (!a.partials || p.share + WGMMA_SPLIT_ROUNDS > p.rounds) p.share = p.rounds;
    p.reading.buffer = p.reading.parity = 0;
    p.writing = p.reading;
    segment part = p.copied = segment_at(&p, block_x());
    wait_for_earlier_kernels();
    UNROLL_BY(1)
    for (int i = 0; i < COPIES_AHEAD; i++) copy_round(&p);
    UNROLL_BY(1)
    for (; part.tile < p.tiles; part = segment_after(&p, part)) {
        uint32_t place;
        float sums[SUMS];
        /* The rounds leave no register for this. */
        warp_barrier();
        if (splits()) share_u32(TILES_AT + 4 * p.warp, part.tile);
        const gpu_product *product = product_of_block(&a, part.tile / p.token_tiles, &place);
        if (has_last_scheme(&a, product))
            multiply_tile(SCHEME_AT(CONSTANT_LAST_SCHEME, product), &p, product, place, part, sums);
        else
            multiply_tile(SCHEME_AT(CONSTANT_SCHEME, product), &p, product, place, part, sums);
        if (splits()) part.tile = shared_u32(TILES_AT + 4 * p.warp);
        if (splits() && part.tile >= p.whole && !join_parts(&p, part.tile, sums)) continue;
        product = product_of_block(&a, part.tile / p.token_tiles, &place);
        write_sums(&p, product, first_token_of(&p, part.tile),
                   first_row_of(&p, place) + lane_index() / 4, sums);
    }
}
#endif
