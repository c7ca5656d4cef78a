/* Products whose cost is that of reading the weights. The includer defines MATVEC_TOKENS and
 * GROUP_PANELS, and the functions declared below.
 *
 * A block takes some panels, in groups. A batch is four items for each lane, from one group, with
 * all their loads in flight at once. The block's batches are counted group by group, and each warp
 * takes a run of them. It leaves its sums for each group in shared memory, and they are added in a
 * fixed order at the end. A warp has MATVEC_TOKENS; for more, two or four warps form a team, which
 * takes the same run and so shares its loads in the cache. */
#pragma once

#include "items.h"

enum {
    LANE_ITEMS = 4,
    BATCH_ITEMS = (int)ONE_PANEL_ITEMS / GROUP_PANELS, /* of a row */
    GROUP_ROWS = GROUP_PANELS * PANEL_ROWS,
    PARTIAL_BYTES = MATVEC_TOKENS * GROUP_ROWS * 4,
};

/* A place in a warp's run. */
typedef struct {
    uint32_t group, batch, left;
} cursor;

typedef struct {
    weight_item items[LANE_ITEMS];
} batch;

typedef float matvec_sums[MATVEC_TOKENS][GROUP_PANELS];

/* The lane's row in each panel, and its item among each four. Lanes that have one row differ by
 * the two masks. */
DEVICE uint32_t lane_row(void);
DEVICE uint32_t lane_item(void);
DEVICE uint32_t lane_mask(int which);

/* Called once, by the whole block, when x is ready and before a barrier. */
DEVICE void prepare_x(const matvec *m);

/* `first` is the lane's first item. */
DEVICE void add_batch(const matvec *m, const batch *loaded, uint32_t first, matvec_sums sums);

DEVICE void advance(const matvec *m, cursor *at) {
    at->left--;
    if (++at->batch < m->a->batches) return;
    at->batch = 0;
    at->group++;
}

/* The first row of a panel, and its matrix. Past the block's last panel, that one is repeated. */
DEVICE uint32_t find_panel(const matvec *m, uint32_t panel, uint64_t *matrix) {
    uint32_t is_gated = m->a->glu != 0;
    panel = least(panel, m->panels - 1);
    *matrix = (panel & is_gated ? m->product[1].at : m->product->at) + m->skipped;
    return m->first_row + (panel >> is_gated) * PANEL_ROWS;
}

DEVICE batch fetch_batch(const matvec *m, cursor at) {
    uint32_t first = at.batch * BATCH_ITEMS + lane_item();
    batch made;
    UNROLL
    for (uint32_t j = 0; j < LANE_ITEMS; j++) {
        uint64_t matrix;
        uint32_t row = find_panel(m, at.group * GROUP_PANELS + j % GROUP_PANELS, &matrix);
        uint32_t ahead = j / GROUP_PANELS * 4;
        item_place place =
            panel_rows(m->type) == 1
                ? place_of(m->type, m->product, matrix,
                           least(row + lane_row(), m->product->rows - 1), first)
                : place_of(m->type, m->product, matrix + (uint64_t)row * m->product->row_bytes,
                           lane_row(), first);
        made.items[j] = first + ahead < m->items ? load_item(m->type, place, ahead, 1) : no_item();
    }
    return made;
}

/* Asks for weights that the warp will load later, so that memory stays busy while it waits. */
DEVICE void prefetch_batch(const matvec *m, cursor *at, int is_first) {
    if (!CONSTANT(CONSTANT_PREFETCHES) || !at->left) return;
    uint32_t first = at->batch * BATCH_ITEMS, past = first % ONE_PANEL_ITEMS;
    if (!past || is_first) {
        uint32_t count =
            least(ONE_PANEL_ITEMS - past, least(m->items - first, at->left * BATCH_ITEMS));
        UNROLL
        for (uint32_t i = 0; i < GROUP_PANELS; i++) {
            uint64_t matrix;
            uint32_t row = find_panel(m, at->group * GROUP_PANELS + i, &matrix);
            prefetch_panel(m->type, m->product, matrix, row, first, count);
        }
    }
    advance(m, at);
}

/* Runs follow one another, so no two share a sum of a group's number and their team's. */
DEVICE uint32_t partial_of(const matvec *m, uint32_t group, uint32_t team, uint32_t token) {
    return m->partials_at + ((group + team) << m->team_shift) * PARTIAL_BYTES +
           token * GROUP_ROWS * 4;
}

DEVICE void share_sums(const matvec *m, uint32_t group, matvec_sums sums) {
    UNROLL
    for (uint32_t t = 0; t < MATVEC_TOKENS; t++) {
        UNROLL
        for (uint32_t i = 0; i < GROUP_PANELS; i++) {
            float sum = sums[t][i];
            UNROLL
            for (int j = 0; j < 2; j++) sum += as_float(shuffle_xor(as_bits(sum), lane_mask(j)));
            if (lane_item() == 0)
                share_float(partial_of(m, group, m->team, m->first_token + t) +
                                (i * PANEL_ROWS + lane_row()) * 4,
                            sum);
            sums[t][i] = 0;
        }
    }
}

DEVICE float sum_of_runs(const matvec *m, uint32_t panel, uint32_t row, uint32_t token) {
    const product_arguments *a = m->a;
    uint32_t group = panel / GROUP_PANELS, start = group * a->batches;
    uint32_t within = (panel % GROUP_PANELS * PANEL_ROWS + row) * 4;
    float sum = 0;
    for (uint32_t team = start / m->run; team * m->run < start + a->batches; team++)
        sum += shared_float(partial_of(m, group, team, token) + within);
    return sum;
}

/* The block's results are counted through its rows, then its tokens. */
typedef struct {
    uint32_t token, local, is_real;
} result_place;

DEVICE result_place result_at(const matvec *m, uint32_t index) {
    uint32_t rows = (m->a->glu ? m->panels / 2 : m->panels) * PANEL_ROWS;
    uint32_t token = MATVEC_TOKENS == 1 ? index >= rows : index / rows;
    result_place place = {token, index - token * rows, 0};
    place.is_real = token < m->tokens && m->first_row + place.local < m->product->rows;
    return place;
}

DEVICE float load_addend(const matvec *m, result_place place) {
    if (!m->product->addend.at || !place.is_real) return 0;
    return load_float(row_at(m->product->addend, m->first_item + place.token),
                      m->first_row + place.local);
}

/* `addend` is that of the thread's first result. */
DEVICE void write_results(const matvec *m, float addend) {
    const product_arguments *a = m->a;
    float factor = MATVEC_TOKENS == 1 && a->gain
                       ? norm_factor(sum_of_warps(m->squares_at), a->cols, a->epsilon)
                       : 1;
    for (uint32_t i = thread_index(); i < m->panels * PANEL_ROWS * m->tokens; i += thread_count()) {
        result_place at = result_at(m, i);
        if (!at.is_real) continue;
        if (i >= thread_count()) addend = load_addend(m, at);
        uint32_t panel = at.local / PANEL_ROWS * (a->glu ? 2 : 1), row = at.local % PANEL_ROWS;
        float value = fused(sum_of_runs(m, panel, row, at.token), factor, addend);
        if (a->glu) value = gated(a->glu, value, sum_of_runs(m, panel + 1, row, at.token) * factor);
        store_float(item_row(m->product->result, a, m->first_item + at.token),
                    m->first_row + at.local, value);
    }
}

/* False if the id is out of range. */
DEVICE int find_expert(matvec *m) {
    const product_arguments *a = m->a;
    uint32_t id = uniform(load_id(a->ids, m->first_item / a->choices, m->first_item % a->choices));
    if (id >= a->matrices) report_fault(a->frame);
    m->skipped = id * m->product->matrix_bytes;
    return id < a->matrices;
}

DEVICE void multiply_run(const matvec *m) {
    const product_arguments *a = m->a;
    uint32_t start = m->team * m->run, end = runs_in(m->panels, GROUP_PANELS) * a->batches;
    cursor at = {start / a->batches, start % a->batches, least(most(end, start) - start, m->run)};
    if (m->first_token >= m->tokens) at.left = 0;

    /* Weights are on their way before x is ready. */
    cursor later = at;
    if (m->first_token) later.left = 0;
    if (CONSTANT(CONSTANT_PREFETCHES) && a->gain && block_x() == 0 && warp_index() == 0)
        prefetch_run(a->gain, a->cols / 4 * 16);
    UNROLL_BY(1)
    for (uint32_t i = 0; i < a->lookahead << m->team_shift; i++) prefetch_batch(m, &later, i == 0);
    if (!a->choices) wait_for_earlier_kernels();
    prepare_x(m);
    batch loaded = fetch_batch(m, at);
    /* With more tokens, there is no register to hold this so long. */
    float addend = MATVEC_TOKENS == 1 ? load_addend(m, result_at(m, thread_index())) : 0;
    if (MATVEC_TOKENS == 1) block_barrier();

    matvec_sums sums;
    UNROLL
    for (int i = 0; i < MATVEC_TOKENS * GROUP_PANELS; i++)
        sums[i / GROUP_PANELS][i % GROUP_PANELS] = 0;
    while (at.left) {
        uint32_t group = at.group;
        prefetch_batch(m, &later, 0);
        add_batch(m, &loaded, at.batch * BATCH_ITEMS + lane_item(), sums);
        advance(m, &at);
        if (at.left) loaded = fetch_batch(m, at);
        if (!at.left || !at.batch) share_sums(m, group, sums);
    }
    if (MATVEC_TOKENS > 1) addend = load_addend(m, result_at(m, thread_index()));
    block_barrier();
    write_results(m, addend);
}

DEVICE void multiply_block(matvec m) {
    const product_arguments *a = m.a;
    m.panels *= a->glu ? 2 : 1; /* a gated pair's come from each weight in turn */
    uint32_t count = uniform(load_u32(a->frame.count));
    m.first_item = block_y();
    if (m.first_item >= count * most(a->choices, 1)) {
        leave_unneeded();
        return;
    }
    m.tokens = MATVEC_TOKENS == 1 || a->choices ? 1 : count;
    m.team_shift = (m.tokens > MATVEC_TOKENS) + (m.tokens > 2 * MATVEC_TOKENS);
    m.run = a->run << m.team_shift;
    uint32_t warp = uniform(warp_index());
    m.team = warp >> m.team_shift;
    m.first_token = (warp - (m.team << m.team_shift)) * MATVEC_TOKENS;
    m.records = a->staged + (uint64_t)(run_of_item(a, m.first_item) + m.first_token) * RECORD_BYTES;
    if (a->choices) wait_for_earlier_kernels();
    if (!a->choices || find_expert(&m)) multiply_run(&m);
}
