/* A plainer form of matvec.h, for NVIDIA's variants without matrix instructions. This is the form
 * that has run on a card, so the probe falls back to it. The includer defines MATVEC_TOKENS: for
 * one token, each block norms and stages x in its own shared memory; for more, stage.cu has run.
 *
 * A block takes some panels, cut along their columns into tasks. A warp reads a task in batches of
 * 8 rows by 16 items, with all of a batch's loads in flight at once, and leaves its sums in shared
 * memory. They are added in a fixed order at the end. */
#pragma once

#include "items.h"

enum {
    BATCH_ITEMS = ONE_PANEL_ITEMS,
    LANE_ITEMS = BATCH_ITEMS / 4,
    ITEM_LANE_BITS = 24,
    TASK_BYTES = MATVEC_TOKENS * 32
};

typedef struct {
    weight_item items[LANE_ITEMS];
    uint32_t first; /* this lane's; the others follow at steps of four */
} batch;

/* For a gated pair, the second product's panels follow the first's. */
DEVICE batch fetch_batch(const matvec *m, uint32_t task, uint32_t index) {
    const product_arguments *a = m->a;
    uint32_t lane = lane_index(), panel = task * a->slices_reciprocal >> RECIPROCAL_BITS;
    uint32_t slice = task - panel * a->slices, is_second = panel >= m->panels;
    uint32_t row = m->first_row + (panel - (is_second ? m->panels : 0)) * PANEL_ROWS + lane % 8;
    batch made;
    made.first = (slice * a->batches + index) * BATCH_ITEMS + lane / 8;
    uint64_t matrix = m->product[is_second].at + m->skipped;
    item_place place =
        place_of(m->type, m->product, matrix, least(row, m->product->rows - 1), made.first);
    UNROLL
    for (uint32_t j = 0; j < LANE_ITEMS; j++)
        made.items[j] =
            made.first + 4 * j < m->items ? load_item(m->type, place, 4 * j, 1) : no_item();
    return made;
}

DEVICE staged_item load_staged(const matvec *m, uint32_t first, uint32_t ahead, uint32_t token) {
    staged_item x;
    uint32_t numbers = first % 2 * 32, tail = RECORD_NUMBERS + first % 2 * 8;
#if MATVEC_TOKENS == 1
    (void)token;
    uint32_t record = first / 2 * RECORD_BYTES + ahead / 2 * RECORD_BYTES;
    x.numbers[0] = shared_piece(record + numbers);
    x.numbers[1] = shared_piece(record + numbers + 16);
    x.tail = is_float(m->type) ? 0 : shared_u64(record + tail);
#else
    uint32_t stage = (first + ahead) / 2 * m->a->stage_bytes;
    uint64_t numbers_at = m->records + (stage + numbers), tail_at = m->records + (stage + tail);
    x.numbers[0] = load_piece(numbers_at + token * RECORD_BYTES);
    x.numbers[1] = load_piece(numbers_at + (token * RECORD_BYTES + 16));
    x.tail = is_float(m->type) ? 0 : load_u64(tail_at + token * RECORD_BYTES);
#endif
    return x;
}

/* With no branch among a group's tokens, their loads overlap. Those past the last give sums that
 * nothing reads. */
DEVICE void add_tokens(const matvec *m, const batch *loaded, uint32_t first_token, float *sums) {
    UNROLL
    for (uint32_t j = 0; j < LANE_ITEMS; j++) {
        if (loaded->first + 4 * j >= m->items) continue;
        float weights[8];
        uint32_t levels[8];
        item_floats(m->type, loaded->items[j], weights);
        UNROLL
        for (int i = 0; i < 8; i++) levels[i] = item_levels(m->type, loaded->items[j], i);
        item_scales scales = scales_of(m->type, loaded->items[j]);
        UNROLL
        for (uint32_t t = first_token; t < least(first_token + TOKEN_GROUP, MATVEC_TOKENS); t++) {
            staged_item x = load_staged(m, loaded->first, 4 * j, t);
            sums[t] = is_float(m->type) ? add_weights(weights, x, sums[t])
                                        : add_levels(m->type, levels, scales, x, sums[t]);
        }
    }
}

/* Rounding does not depend on a row's scale, so the norm's factor can wait for the sums. */
DEVICE void stage_in_block(const matvec *m) {
    const product_arguments *a = m->a;
    uint32_t octets = a->stages << stage_shift(CONSTANT(CONSTANT_STAGING));
    uint64_t row = run_at(a, run_of_item(a, m->first_item));
    float squares = 0;
    for (uint32_t first = warp_index() * WARP; first < octets; first += thread_count()) {
        uint32_t octet = first + lane_index();
        float values[8];
        squares += load_gained(a, row, octet, values);
        share_octet(a, octet, values);
    }
    if (a->gain) share_warp_sum(m->squares_at, squares);
    block_barrier();
}

DEVICE float sum_of_slices(const matvec *m, uint32_t row, uint32_t token) {
    uint32_t at = m->partials_at + row / PANEL_ROWS * m->a->slices * TASK_BYTES +
                  (token * PANEL_ROWS + row % PANEL_ROWS) * 4;
    float sum = 0;
    for (uint32_t slice = 0; slice < m->a->slices; slice++)
        sum += shared_float(at + slice * TASK_BYTES);
    return sum;
}

DEVICE void write_results(const matvec *m) {
    const product_arguments *a = m->a;
    const gpu_product *product = m->product;
    uint32_t rows = m->panels * PANEL_ROWS;
    if (warp_index() * WARP >= rows * m->tokens) return;
    float factor = MATVEC_TOKENS == 1 && a->gain
                       ? norm_factor(sum_of_warps(m->squares_at), a->cols, a->epsilon)
                       : 1;
    for (uint32_t i = thread_index(); i < rows * m->tokens; i += thread_count()) {
        uint32_t token = MATVEC_TOKENS == 1 ? 0 : i / rows, local = i - token * rows;
        uint32_t row = m->first_row + local, item = m->first_item + token;
        if (row >= product->rows) continue;
        float addend = product->addend.at ? load_float(item_row(product->addend, a, item), row) : 0;
        float value = fused(sum_of_slices(m, local, token), factor, addend);
        if (a->glu) value = gated(a->glu, value, sum_of_slices(m, rows + local, token) * factor);
        store_float(item_row(product->result, a, item), row, value);
    }
}

/* False if this block has nothing to do. */
DEVICE int find_tokens(matvec *m, uint32_t count) {
    const product_arguments *a = m->a;
    m->first_item = a->choices ? block_y() : block_y() * MATVEC_TOKENS;
    if (m->first_item >= count * most(a->choices, 1)) return 0;
    m->tokens = a->choices ? 1 : least(count - m->first_item, MATVEC_TOKENS);
    m->records = a->staged + (uint64_t)run_of_item(a, m->first_item) * RECORD_BYTES;
    if (!a->choices) return 1;
    uint32_t id = load_id(a->ids, m->first_item / a->choices, m->first_item % a->choices);
    if (id >= a->matrices) report_fault(a->frame);
    m->skipped = id * m->product->matrix_bytes;
    return id < a->matrices;
}

DEVICE void multiply_block(matvec m) {
    const product_arguments *a = m.a;
    m.tasks = m.panels * a->slices * (a->glu ? 2 : 1);

    /* A lone token's weights are on their way before x is ready. */
    uint32_t count = load_u32(a->frame.count), task = warp_index(), index = 0;
    int starts_early = MATVEC_TOKENS == 1 && !a->choices;
    if (!starts_early) {
        wait_for_earlier_kernels();
        if (!find_tokens(&m, count)) return;
    }
    batch loaded = fetch_batch(&m, least(task, m.tasks - 1), 0);
    if (starts_early) {
        wait_for_earlier_kernels();
        if (!find_tokens(&m, count)) return;
    }
    if (MATVEC_TOKENS == 1) stage_in_block(&m);

    float sums[MATVEC_TOKENS];
    UNROLL
    for (int t = 0; t < MATVEC_TOKENS; t++) sums[t] = 0;
    while (task < m.tasks) {
        add_tokens(&m, &loaded, 0, sums);
        if (MATVEC_TOKENS > TOKEN_GROUP && m.tokens > TOKEN_GROUP)
            add_tokens(&m, &loaded, TOKEN_GROUP, sums);
        uint32_t at = m.partials_at + task * TASK_BYTES + lane_index() * 4;
        if (++index == a->batches) {
            index = 0;
            task += thread_count() / WARP;
        }
        if (task < m.tasks) loaded = fetch_batch(&m, task, index);
        if (index) continue;
        UNROLL
        for (uint32_t t = 0; t < MATVEC_TOKENS; t++) {
            if (t && t >= m.tokens) continue;
            float sum = sum_over_lanes(sums[t], ITEM_LANE_BITS);
            if (lane_index() < PANEL_ROWS) share_float(at + t * 4 * PANEL_ROWS, sum);
            sums[t] = 0;
        }
    }
    block_barrier();
    write_results(&m);
}
