/* Merges the splits of attend_rows.cu. A block takes 32 columns of a head, and each warp some of
 * the splits. */
#include "states.h"

enum { WARPS = COMBINE_THREADS / WARP, WARP_SPLITS = MAX_SPLITS / WARPS };

typedef struct {
    float highest, total, sum;
} partial;

/* A part whose total is zero holds nothing, and its sum may be anything. */
DEVICE partial merge(const partial *parts) {
    partial all = {LOWEST_SCORE, 0, 0};
    UNROLL
    for (int i = 0; i < WARP_SPLITS; i++) all.highest = larger(all.highest, parts[i].highest);
    UNROLL
    for (int i = 0; i < WARP_SPLITS; i++) {
        float weight = exponential(parts[i].highest - all.highest);
        all.total = fused(parts[i].total, weight, all.total);
        all.sum = fused(parts[i].total != 0 ? parts[i].sum : 0, weight, all.sum);
    }
    return all;
}

KERNEL(combine, attention_arguments, COMBINE_THREADS, 1) {
    uint32_t heads = a.kv_heads * a.group, token = block_x() / heads, head = block_x() % heads;
    uint32_t col = block_y() * WARP + lane_index(), count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (token >= count) return;
    partial parts[WARP_SPLITS];
    UNROLL
    for (uint32_t i = 0; i < WARP_SPLITS; i++) {
        uint32_t split = warp_index() + i * WARPS;
        uint64_t at = partial_at(&a, token, head, least(split, a.splits - 1));
        parts[i].highest = load_float(at, 0);
        parts[i].total = split < a.splits ? load_float(at, 1) : 0;
        parts[i].sum = load_float(at + PARTIAL_HEADER_BYTES, least(col, a.value_size - 1));
    }
    partial own = merge(parts);
    float words[4] = {own.highest, own.total, own.sum, 0};
    share_piece(16 * thread_index(), piece_of_floats(words));
    block_barrier();
    if (warp_index() || col >= a.value_size) return;
    UNROLL
    for (uint32_t i = 0; i < WARP_SPLITS; i++) {
        unpack_floats(shared_piece(16 * (i % WARPS * WARP + lane_index())), words);
        partial other = {words[0], i < WARPS ? words[1] : 0, words[2]};
        parts[i] = other;
    }
    partial all = merge(parts);
    store_float(row_at(a.result, token), head * a.value_size + col,
                all.total != 0 ? all.sum / (all.total + sink_weight(&a, head, all.highest)) : 0);
}
