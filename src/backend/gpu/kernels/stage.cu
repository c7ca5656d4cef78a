/* Stages x in device memory, normed if there is a gain. A block takes one run of `cols`, or
 * `run` octets of it. */
#include "staging.h"
#include "weights.h"

enum { SQUARES_AT = 0, REACHES_AT = 4 * WARP };

DEVICE uint32_t to_bf16(float value) {
    uint32_t bits = as_bits(value);
    return magnitude_bits(value) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* What to multiply the row by, and in `*undone` what its sums are then multiplied by. Pairs of F16
 * are brought near the top of their range by a power of two. */
DEVICE float row_factor(const product_arguments *a, uint32_t format, uint64_t row, float *undone) {
    *undone = 1;
    if (!a->gain && format != STAGED_F16_PAIRS) return 1;
    float squares = 0;
    uint32_t reach = 0, lane = lane_index();
    for (uint32_t octet = thread_index(); 8 * octet < a->cols; octet += thread_count()) {
        float values[8];
        squares += load_gained(a, row, octet, values);
        UNROLL
        for (int i = 0; i < 8; i++) reach = most(reach, magnitude_bits(values[i]));
    }
    share_warp_sum(SQUARES_AT, squares);
    reach = most_over_lanes(reach, ALL_LANES);
    if (lane == 0) share_u32(REACHES_AT + 4 * warp_index(), reach);
    block_barrier();
    squares = sum_of_warps(SQUARES_AT);
    float norm = a->gain ? norm_factor(squares, a->cols, a->epsilon) : 1;
    if (format != STAGED_F16_PAIRS) return norm;
    reach = lane < thread_count() / WARP ? shared_u32(REACHES_AT + 4 * lane) : 0;
    uint32_t exponent = most(most_over_lanes(reach, ALL_LANES) >> 23, 15) - 14;
    *undone = norm * as_float(exponent << 23);
    return as_float((254 - exponent) << 23);
}

DEVICE void store_floats(uint32_t format, uint64_t record, uint32_t octet, float *values,
                         float undone) {
    if (format == STAGED_FLOATS) {
        store_piece(record + octet % 2 * 32, piece_of_floats(values));
        store_piece(record + octet % 2 * 32 + 16, piece_of_floats(values + 4));
        return;
    }
    uint32_t halves[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        halves[i] = format == STAGED_BF16 ? to_bf16(values[i]) : to_half(values[i]);
    store_piece(record + octet % 4 * 16, pack_halves(halves));
    if (format == STAGED_BF16) return;
    UNROLL
    for (int i = 0; i < 8; i++) values[i] -= from_half(halves[i]);
    store_piece(record + RECORD_NUMBERS + octet % 4 * 16, round_to_halves(values));
    store_float(record + 2 * RECORD_NUMBERS, octet % 4, undone);
}

KERNEL(stage, product_arguments, STAGE_THREADS, 4) {
    uint32_t format = CONSTANT(CONSTANT_STAGING), run = block_x();
    uint32_t count = load_u32(a.frame.count);
    if (run >= count * a.parts) {
        leave_unneeded();
        return;
    }
    wait_for_earlier_kernels();
    uint64_t row = run_at(&a, run), records = a.staged + (uint64_t)run * record_bytes(format);
    float undone, factor = row_factor(&a, format, row, &undone);
    uint32_t start = block_y() * a.run,
             octets = least(start + a.run, a.stages << stage_shift(format));
    for (uint32_t first = start + warp_index() * WARP; first < octets; first += thread_count()) {
        uint32_t octet = first + lane_index();
        uint64_t record = records + (uint64_t)(octet >> stage_shift(format)) * a.stage_bytes;
        float values[8];
        load_gained(&a, row, octet, values);
        UNROLL
        for (int i = 0; i < 8; i++) values[i] *= factor;
        if (is_staged_in_bytes(format)) {
            rounded_octet rounded = round_octet(format, octet, values);
            if (octet < octets) store_u64(record + rounded.bytes_at, rounded.bytes);
            if (octet < octets && octet % 4 == 0) store_u64(record + rounded.tail_at, rounded.tail);
        } else if (octet < octets) {
            store_floats(format, record, octet, values, undone);
        }
    }
}
