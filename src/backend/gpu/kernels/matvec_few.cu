/* Up to 16 tokens, which stage.cu has staged. A lane takes one item of four panels, so that a
 * load of x serves four rows. Tokens past the last give sums that
 * nothing reads. */
#include "common.h"

#ifndef HAS_ONLY_TASKS
#define MATVEC_TOKENS TOKEN_GROUP
#define GROUP_PANELS FEW_PANELS
#include "matvec.h"

#if GPU_TIER == TIER_MATRIX && defined(HAS_MMA)
#define USES_MMA 1
#else
#define USES_MMA 0
#endif

/* mma.sync wants neighbouring lanes to take different items. Their rows differ too, which keeps
 * their loads in different banks of the cache. */
DEVICE uint32_t lane_row(void) {
    return USES_MMA ? lane_index() / 4 ^ lane_index() % 4 * 2 : lane_index() % PANEL_ROWS;
}

DEVICE uint32_t lane_item(void) {
    return USES_MMA ? lane_index() % 4 : lane_index() / PANEL_ROWS;
}

DEVICE uint32_t lane_mask(int which) {
    return (USES_MMA ? 9u : 8u) << which;
}

DEVICE void prepare_x(const matvec *m) {
    (void)m;
}

DEVICE uint64_t record_of(const matvec *m, uint32_t item) {
    return m->records + item / 2 * m->a->stage_bytes;
}

DEVICE void load_numbers(uint64_t record, uint32_t item, piece *numbers) {
    numbers[0] = load_piece(record + item % 2 * 32);
    numbers[1] = load_piece(record + item % 2 * 32 + 16);
}

DEVICE uint64_t load_tail(scheme type, uint64_t record, uint32_t item) {
    uint64_t at = record + RECORD_NUMBERS + item % 2 * 8;
    return flag(type, SCHEME_HAS_MIN) ? load_u64(at) : is_float(type) ? 0 : load_u32(at);
}

/* Without dot products every byte takes a register, so there is room for one panel at a time, and a
 * barrier keeps the compiler from starting the next. */
enum { PANELS_AT_ONCE = GPU_TIER == TIER_PLAIN ? 1 : GROUP_PANELS };

DEVICE void add_tokens(const matvec *m, const batch *loaded, uint32_t item, matvec_sums sums) {
    UNROLL
    for (int first = 0; first < GROUP_PANELS; first += PANELS_AT_ONCE) UNROLL
    for (uint32_t t = 0; t < TOKEN_GROUP; t++) {
        uint64_t record = record_of(m, item) + t * RECORD_BYTES;
        staged_item x;
        if (GPU_TIER == TIER_PLAIN && !t) warp_barrier();
        load_numbers(record, item, x.numbers);
        x.tail = load_tail(m->type, record, item);
        UNROLL
        for (int i = first; i < first + PANELS_AT_ONCE; i++)
            sums[t][i] = USES_MMA ? add_float_item(m->type, loaded->items[i], x, sums[t][i])
                                  : add_item(m->type, loaded->items[i], x, sums[t][i]);
    }
}

#if USES_MMA
/* A lane's item has its own scales, so its dots must not be added to its neighbours'. The right
 * factor is therefore zero but for a diagonal: columns 2i and 2i + 1 are two tokens' numbers for
 * item i. Each lane then gets the dots of the very items that it loaded. */
DEVICE void add_tokens_by_mma(const matvec *m, const batch *loaded, uint32_t item,
                              matvec_sums sums) {
    uint64_t records = record_of(m, item), tails[TOKEN_GROUP];
    piece numbers[TOKEN_GROUP / 2][2];
    UNROLL
    for (uint32_t pair = 0; pair < TOKEN_GROUP / 2; pair++) {
        numbers[pair][0] = numbers[pair][1] = no_item().low;
        if (lane_index() / 8 == lane_item())
            load_numbers(records + (2 * pair + lane_index() / 4 % 2) * RECORD_BYTES, item,
                         numbers[pair]);
    }
    UNROLL
    for (uint32_t t = 0; t < TOKEN_GROUP; t++)
        tails[t] = load_tail(m->type, records + t * RECORD_BYTES, item);

    UNROLL
    for (uint32_t panel = 0; panel < GROUP_PANELS; panel += 2) {
        int32_t dots[TOKEN_GROUP / 2][2][4] = {{{0}}};
        UNROLL
        for (int j = 0; j < 8; j += 2) {
            uint32_t left[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                left[i] = item_levels(m->type, loaded->items[panel + i % 2], j + i / 2);
            UNROLL
            for (int pair = 0; pair < TOKEN_GROUP / 2; pair++) {
                uint32_t right[2] = {numbers[pair][j / 4][j % 4], numbers[pair][j / 4][j % 4 + 1]};
                if (flag(m->type, SCHEME_TWO_GROUPS))
                    mma_s8(dots[pair][j / 4], left, right, dots[pair][j / 4]);
                else
                    mma_s8(dots[pair][0], left, right, dots[pair][0]);
            }
        }
        UNROLL
        for (uint32_t i = 0; i < 2; i++) {
            item_scales scales = scales_of(m->type, loaded->items[panel + i]);
            UNROLL
            for (uint32_t t = 0; t < TOKEN_GROUP; t++) {
                int32_t halves[2] = {dots[t / 2][0][2 * i + t % 2], dots[t / 2][1][2 * i + t % 2]};
                float *sum = &sums[t][panel + i];
                *sum = add_dots(m->type, scales, halves, tails[t], *sum);
            }
        }
    }
}
#endif

DEVICE void add_batch(const matvec *m, const batch *loaded, uint32_t first, matvec_sums sums) {
    /* Past the row's end, the weights are zero. */
    first = least(first, m->items - 1);
#if USES_MMA
    if (!is_float(m->type)) {
        add_tokens_by_mma(m, loaded, first, sums);
        return;
    }
#endif
    add_tokens(m, loaded, first, sums);
}

KERNEL(matvec_few, product_arguments, MATVEC_FEW_THREADS, USES_MMA ? 2 : 1) {
    multiply_vectors(&a);
}
#endif
