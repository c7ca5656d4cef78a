/* One token. Each block norms and stages x in its own shared memory. */
#include "common.h"

#ifndef HAS_ONLY_TASKS
#define MATVEC_TOKENS 1
#define GROUP_PANELS 1
#include "matvec.h"

DEVICE uint32_t lane_row(void) {
    return lane_index() % PANEL_ROWS;
}

DEVICE uint32_t lane_item(void) {
    return lane_index() / PANEL_ROWS;
}

DEVICE uint32_t lane_mask(int which) {
    return PANEL_ROWS << which;
}

/* Rounding does not depend on a row's scale, so the norm's factor can wait for the sums. Nothing
 * else runs meanwhile, so a thread loads four octets at once: of x, or two of x and their gains. */
DEVICE void prepare_x(const matvec *m) {
    const product_arguments *a = m->a;
    uint32_t octets = a->stages << stage_shift(CONSTANT(CONSTANT_STAGING));
    uint32_t threads = thread_count(), at_once = a->gain ? 2 : 4;
    uint64_t row = run_at(a, run_of_item(a, m->first_item));
    float squares = 0;
    for (uint32_t first = warp_index() * WARP; first < octets; first += at_once * threads) {
        float values[4][8];
        UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t start = first + (i & (at_once - 1)) * threads;
            if (start < octets)
                load_octet(i < at_once ? row : a->gain, 8 * (start + lane_index()), a->cols,
                           values[i]);
        }
        UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            if (i >= at_once || first + i * threads >= octets) continue;
            if (i < 2 && a->gain) squares += apply_gains(values[i], values[i % 2 + 2]);
            share_octet(a, first + i * threads + lane_index(), values[i]);
        }
    }
    if (a->gain) share_warp_sum(m->squares_at, squares);
}

/* x is padded with zeros to whole batches, so no branch need part the items. */
DEVICE void add_batch(const matvec *m, const batch *loaded, uint32_t first, matvec_sums sums) {
    UNROLL
    for (uint32_t j = 0; j < LANE_ITEMS; j++) {
        /* Without dot products, there are registers for only one item at a time. */
        if (GPU_TIER == TIER_PLAIN && first + 4 * j >= m->items) continue;
        uint32_t record = (first / 2 + 2 * j) * RECORD_BYTES;
        staged_item x;
        x.numbers[0] = shared_piece(record + first % 2 * 32);
        x.numbers[1] = shared_piece(record + first % 2 * 32 + 16);
        x.tail = is_float(m->type) ? 0 : shared_u64(record + RECORD_NUMBERS + first % 2 * 8);
        sums[0][0] = add_item(m->type, loaded->items[j], x, sums[0][0]);
    }
}

KERNEL(matvec_one, product_arguments,
       GPU_TIER == TIER_PLAIN ? MATVEC_PLAIN_THREADS : MATVEC_ONE_THREADS, 1) {
    multiply_vectors(&a);
}
#endif
