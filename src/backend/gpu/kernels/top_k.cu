/* The columns of a row's largest scores. A thread takes one column, whose place in the result is
 * the count of those that beat it. */
#include "common.h"

enum { KEYS_AT = 0, USED_AT = 4 * MAX_RANKED_GROUPS };

DEVICE uint32_t beats(uint32_t key, uint32_t index, uint32_t own_key, uint32_t own_index) {
    return key > own_key || (key == own_key && index < own_index);
}

DEVICE uint32_t key_of_group(uint64_t scores, uint32_t size) {
    float best = -__builtin_inff(), second = best;
    for (uint32_t col = 0; col < size; col++) {
        float score = load_float(scores, col);
        if (rank_key(score) > rank_key(second)) second = score;
        if (rank_key(score) > rank_key(best)) second = best, best = score;
    }
    return rank_key(best + second);
}

DEVICE void choose_groups(const row_arguments *a, uint64_t scores, uint32_t size) {
    uint32_t group = thread_index(), rank = 0;
    if (group < a->groups)
        share_u32(KEYS_AT + 4 * group, key_of_group(scores + (uint64_t)group * size * 4, size));
    block_barrier();
    if (group < a->groups) {
        for (uint32_t other = 0; other < a->groups; other++)
            rank += beats(shared_u32(KEYS_AT + 4 * other), other, shared_u32(KEYS_AT + 4 * group),
                          group);
        share_u32(USED_AT + 4 * group, rank < a->used_groups);
    }
    block_barrier();
}

DEVICE uint32_t is_used(const row_arguments *a, uint32_t group) {
    return a->groups == 1 || shared_u32(USED_AT + 4 * group);
}

KERNEL(top_k, row_arguments, MAP_THREADS, 1) {
    uint32_t row = block_x(), col = block_y() * MAP_THREADS + thread_index();
    uint32_t count = load_u32(a.frame.count), size = a.first.cols / a.groups, rank = 0;
    uint64_t scores = row_at(a.first, row);
    wait_for_earlier_kernels();
    if (row >= count) return;
    if (a.groups > 1) choose_groups(&a, scores, size);
    if (col >= a.first.cols || !is_used(&a, col / size)) return;
    uint32_t own = rank_key(load_float(scores, col));
    for (uint32_t group = 0; group < a.groups; group++) {
        if (!is_used(&a, group)) continue;
        for (uint32_t first = 0; first < size; first += 8) {
            float others[8];
            load_octet(scores + (uint64_t)group * size * 4, first, size, others);
            UNROLL
            for (uint32_t i = 0; i < 8; i++)
                rank += first + i < size &&
                        beats(rank_key(others[i]), group * size + first + i, own, col);
        }
    }
    if (rank < a.result.cols) store_u32(row_at(a.result, row) + 4 * (uint64_t)rank, col);
}
