/* Chains that work on one head at a time: a norm, a rotation, a store into a KV state. A warp takes
 * one head of one token. */
#include "states.h"

/* What one column's result is made from: its own number, and its partner's in the rotation. */
typedef struct {
    float values[2], gains[2], cosine, sine;
} column;

/* Nothing is computed here, so that the loads of several columns are in flight together. */
DEVICE column load_column(const gpu_chain *chain, uint64_t x, uint64_t table, uint32_t col) {
    uint32_t pairs = chain->table.cols / 2, halves = chain->halves, turns = col < 2 * pairs;
    uint32_t is_second = halves ? col >= pairs : col % 2, gap = !turns ? 0 : halves ? pairs : 1;
    uint32_t pair = halves ? col - is_second * pairs : col / 2;
    uint32_t cols[2] = {col, is_second ? col - gap : col + gap};
    column made;
    UNROLL
    for (int i = 0; i < 2; i++) {
        made.values[i] = load_float(x, cols[i]);
        made.gains[i] = chain->gain ? load_float(chain->gain, cols[i]) : 1;
    }
    made.cosine = turns ? load_float(table, pair) : 1;
    made.sine = turns ? load_float(table, pairs + pair) : 0;
    return made;
}

DEVICE float rotated(const gpu_chain *chain, column from, uint32_t col, float factor) {
    uint32_t pairs = chain->table.cols / 2, is_second = chain->halves ? col >= pairs : col % 2;
    float own = from.values[0] * factor * from.gains[0],
          other = from.values[1] * factor * from.gains[1];
    return col < 2 * pairs ? fused(own, from.cosine, (is_second ? other : -other) * from.sine)
                           : own;
}

/* As quant/fit.c rounds. A NaN makes the step NaN. Returns this lane's code. */
DEVICE uint32_t fit_nibbles(uint32_t type, float value, float *step, float *low) {
    uint32_t reach = most_over_lanes(magnitude_bits(value), ALL_LANES);
    if (type == STATE_Q4_0) {
        /* The first of the largest magnitude gives the sign. */
        uint32_t claim = (WARP - lane_index()) << 1 | as_bits(value) >> 31;
        claim = most_over_lanes(magnitude_bits(value) == reach ? claim : 0, ALL_LANES);
        *step = as_float(reach | claim << 31) / -8;
        *low = 0;
    } else {
        *low = -largest_over_lanes(-value, ALL_LANES);
        *step =
            reach < 0x7f800000 ? (largest_over_lanes(value, ALL_LANES) - *low) / 15 : NOT_A_NUMBER;
    }
    float inverse = __builtin_fabsf(*step) >= 0x1p-126f ? 1 / *step : 0;
    float level = (value - *low) * inverse + (type == STATE_Q4_0 ? 8.5f : 0.5f);
    return level < 15 ? (uint32_t)level : 15;
}

DEVICE void store_nibble(const gpu_chain *chain, uint64_t head, uint32_t place, uint32_t col,
                         float value) {
    uint32_t size = chain->head_size, type = chain->state_type;
    float step, low;
    uint32_t code = fit_nibbles(type, value, &step, &low), next = shuffle_xor(code, 1);
    uint32_t byte = chain->holds_values ? (place / 8 * size + col) / 2 * 8 + place % 8
                                        : key_index(size, place, col) / 2;
    if (col % 2 == 0) store_u8(head + byte, code | next << 4);
    if (lane_index()) return;
    uint64_t at = step_at(type, head, size, col, place);
    store_u16(at, to_half(step));
    if (type == STATE_Q4_1) store_u16(at + steps_bytes(size), to_half(low));
}

/* For a block type, the whole warp calls this, for one block of 32. */
DEVICE void store_number(const gpu_chain *chain, uint64_t head, uint32_t place, uint32_t col,
                         float value) {
    uint32_t size = chain->head_size;
    uint64_t index = chain->holds_values ? (place / 8 * size + col) * 8 + place % 8
                                         : key_index(size, place, col);
    if (chain->state_type == STATE_F32) {
        store_u32(head + 4 * index, as_bits(value));
    } else if (chain->state_type == STATE_F16) {
        store_u16(head + 2 * index, to_half(value));
    } else if (has_nibbles(chain->state_type)) {
        store_nibble(chain, head, place, col, value);
    } else {
        float step = as_float(most_over_lanes(magnitude_bits(value), ALL_LANES)) / 127;
        store_u8(head + index, (uint32_t)nearest_integer(step > 0x1p-120f ? value / step : 0));
        if (lane_index() == 0) store_u16(step_at(STATE_Q8, head, size, col, place), to_half(step));
    }
}

KERNEL(heads, heads_arguments, HEADS_THREADS, 1) {
    uint32_t token = block_x(), head = block_y() * (HEADS_THREADS / WARP) + warp_index();
    uint32_t first = a.chains[0].end_head, second = a.chains[1].end_head, lane = lane_index();
    const gpu_chain *chain = a.chains + (head >= first) + (head >= second);
    uint32_t count = load_u32(a.frame.count), size = chain->head_size;
    if (token >= count) {
        leave_unneeded();
        return;
    }
    wait_for_earlier_kernels();
    if (head >= chain->end_head) return;
    head -= head < first ? 0 : head < second ? first : second;

    uint64_t x = row_at(chain->x, token) + (uint64_t)head * size * 4;
    uint32_t slot = chain->slots.at ? load_id(chain->slots, token, 0) : 0;
    float factor = 1;
    if (chain->gain) {
        float squares = 0;
        for (uint32_t col = 4 * lane; col < size; col += 4 * WARP) {
            float values[4];
            load_quad(x, col, size, values);
            UNROLL
            for (int i = 0; i < 4; i++) squares = fused(values[i], values[i], squares);
        }
        factor = norm_factor(sum_over_lanes(squares, ALL_LANES), size, chain->epsilon);
    }
    for (uint32_t start = lane; start - lane < size; start += 4 * WARP) {
        column columns[4];
        UNROLL
        for (uint32_t i = 0; i < 4; i++)
            columns[i] = load_column(chain, x, row_at(chain->table, token),
                                     least(start + i * WARP, size - 1));
        if (chain->slots.at && slot / PAGE_PLACES >= chain->state.pages) {
            report_fault(a.frame);
            return;
        }
        UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t col = start + i * WARP;
            if (col >= size) continue;
            float value = rotated(chain, columns[i], col, factor);
            if (chain->slots.at)
                store_number(chain, head_at(chain->state, slot / PAGE_PLACES, head),
                             slot % PAGE_PLACES, col, value);
            else
                store_float(row_at(chain->result, token), head * size + col, value);
        }
    }
}
