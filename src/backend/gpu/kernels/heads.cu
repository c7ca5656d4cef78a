/* Chains that work on one head at a time: a norm, a rotation, a store into a KV state. A warp takes
 * one head of one token. */
#include "states.h"

typedef struct {
    const gpu_chain *chain;
    uint64_t x, table;
    float factor;
} head_source;

DEVICE float gained(const head_source *from, uint32_t col) {
    float value = load_float(from->x, col);
    return from->chain->gain ? value * from->factor * load_float(from->chain->gain, col) : value;
}

DEVICE float rotated(const head_source *from, uint32_t col) {
    uint32_t pairs = from->chain->table.cols / 2, halves = from->chain->halves;
    if (col >= 2 * pairs) return gained(from, col);
    uint32_t is_second = halves ? col >= pairs : col % 2, gap = halves ? pairs : 1;
    uint32_t pair = halves ? col - is_second * pairs : col / 2;
    float own = gained(from, col), other = gained(from, is_second ? col - gap : col + gap);
    float cosine = load_float(from->table, pair), sine = load_float(from->table, pairs + pair);
    return fused(own, cosine, (is_second ? other : -other) * sine);
}

/* For Q8_0, the whole warp calls this, for one block of 32. */
DEVICE void store_number(const gpu_chain *chain, uint64_t head, uint32_t place, uint32_t col,
                         float value) {
    uint32_t size = chain->head_size;
    uint64_t index = chain->holds_values  ? (place / 8 * size + col) * 8 + place % 8
                     : col < size / 8 * 8 ? (col / 8 * PAGE_PLACES + place) * 8 + col % 8
                                          : col * PAGE_PLACES + place;
    if (chain->state_type == STATE_F32) {
        store_u32(head + 4 * index, as_bits(value));
    } else if (chain->state_type == STATE_F16) {
        store_u16(head + 2 * index, to_half(value));
    } else {
        float step = as_float(most_over_lanes(magnitude_bits(value), ALL_LANES)) / 127;
        store_u8(head + index, (uint32_t)nearest_integer(step > 0x1p-120f ? value / step : 0));
        if (lane_index() == 0) store_u16(step_at(head, size, col, place), to_half(step));
    }
}

KERNEL(heads, heads_arguments, HEADS_THREADS, 1) {
    uint32_t token = block_x(), head = block_y() * (HEADS_THREADS / WARP) + warp_index();
    uint32_t first = a.chains[0].end_head, second = a.chains[1].end_head, lane = lane_index();
    const gpu_chain *chain = a.chains + (head >= first) + (head >= second);
    uint32_t count = load_u32(a.frame.count), size = chain->head_size;
    wait_for_earlier_kernels();
    if (token >= count || head >= chain->end_head) return;
    head -= head < first ? 0 : head < second ? first : second;

    head_source from = {chain, row_at(chain->x, token) + (uint64_t)head * size * 4,
                        row_at(chain->table, token), 1};
    uint32_t slot = chain->slots.at ? load_id(chain->slots, token, 0) : 0;
    if (chain->gain) {
        float squares = 0;
        for (uint32_t col = lane; col < size; col += WARP)
            squares = fused(load_float(from.x, col), load_float(from.x, col), squares);
        from.factor = norm_factor(sum_over_lanes(squares, ALL_LANES), size, chain->epsilon);
    }
    /* Four runs are loaded before any is stored, so that their loads overlap. */
    for (uint32_t start = lane; start - lane < size; start += 4 * WARP) {
        float values[4];
        UNROLL
        for (uint32_t i = 0; i < 4; i++)
            values[i] = rotated(&from, least(start + i * WARP, size - 1));
        if (chain->slots.at && slot / PAGE_PLACES >= chain->state.pages) {
            report_fault(a.frame);
            return;
        }
        UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t col = start + i * WARP;
            if (col >= size) continue;
            if (chain->slots.at)
                store_number(chain, head_at(chain->state, slot / PAGE_PLACES, head),
                             slot % PAGE_PLACES, col, values[i]);
            else
                store_float(row_at(chain->result, token), head * size + col, values[i]);
        }
    }
}
