/* The blocks of the context that each token attends to, in two launches. In the first, a thread
 * scores one of them for one token. In the second, a block of threads finds the token's lowest
 * chosen score a byte at a time, and sets the bits. */
#include "states.h"

enum { HEADS_AT_ONCE = 4, COUNTS_AT = 0, FOUND_AT = 4 * RANK_THREADS };

typedef struct {
    const top_blocks_arguments *a;
    uint32_t token, sequence;
    uint32_t whole, has_tail; /* the blocks that end by the token, and whether its own ends later */
    uint64_t ranks;
} chooser;

DEVICE float key_number(uint64_t key, uint32_t col) {
    return CONSTANT(CONSTANT_VALUE_TYPE) == STATE_F32 ? load_float(key, 8 * col)
                                                      : from_half(load_u16(key + 16 * col));
}

DEVICE float score_block(const chooser *c, uint32_t block) {
    const top_blocks_arguments *a = c->a;
    uint32_t last = (block + 1) * CONSTANT(CONSTANT_BLOCK_SIZE) - 1, place = last % PAGE_PLACES;
    uint32_t page = load_id(a->pages, c->sequence, last / PAGE_PLACES), size = a->key_size;
    if (page >= a->keys.pages) {
        report_fault(a->frame);
        return 0;
    }
    uint32_t heads = a->queries.cols / size;
    uint32_t number_bytes = CONSTANT(CONSTANT_VALUE_TYPE) == STATE_F32 ? 4 : 2;
    uint64_t key = head_at(a->keys, page, 0) + (place / 8 * size * 8 + place % 8) * number_bytes;
    float score = 0;
    for (uint32_t first = 0; first < heads; first += HEADS_AT_ONCE) {
        float dots[HEADS_AT_ONCE] = {0, 0, 0, 0};
        for (uint32_t col = 0; col < size; col += 8) {
            float numbers[8], query[8];
            UNROLL
            for (uint32_t i = 0; i < 8; i++) numbers[i] = key_number(key, least(col + i, size - 1));
            FOR_EACH_BELOW (h, HEADS_AT_ONCE, heads - first) {
                load_octet(row_at(a->queries, c->token) + (first + h) * size * 4, col, size, query);
                UNROLL
                for (int i = 0; i < 8; i++) dots[h] = fused(numbers[i], query[i], dots[h]);
            }
        }
        UNROLL
        for (int h = 0; h < HEADS_AT_ONCE; h++) score += dots[h] < 0 ? 0 : dots[h];
    }
    return score;
}

/* The rank key of the worst block that is chosen. `wanted` becomes how many of its equals are. */
DEVICE uint32_t find_threshold(const chooser *c, uint32_t *wanted) {
    uint32_t thread = thread_index(), threshold = 0, known = 0;
    UNROLL_BY(1)
    for (int shift = 24; shift >= 0; shift -= 8) {
        share_u32(COUNTS_AT + 4 * thread, 0);
        block_barrier();
        for (uint32_t first = 4 * thread; first < c->whole; first += 4 * RANK_THREADS) {
            piece keys = load_piece(c->ranks + 4 * first);
            FOR_EACH_BELOW (i, 4, c->whole - first)
                if ((keys[i] & known) == threshold)
                    shared_increment(COUNTS_AT + 4 * (keys[i] >> shift & 0xff));
        }
        block_barrier();
        uint32_t above = 0;
        for (uint32_t byte = thread + 1; byte < RANK_THREADS; byte++)
            above += shared_u32(COUNTS_AT + 4 * byte);
        if (above < *wanted && *wanted <= above + shared_u32(COUNTS_AT + 4 * thread))
            share_u64(FOUND_AT, two_words(thread, *wanted - above));
        block_barrier();
        threshold |= word_of(shared_u64(FOUND_AT), 0) << shift;
        *wanted = word_of(shared_u64(FOUND_AT), 1);
        known |= 0xffu << shift;
    }
    return threshold;
}

/* Each thread takes neighbouring words, so that of equal blocks the first are chosen. */
DEVICE void choose_blocks(const chooser *c) {
    uint32_t thread = thread_index(), wanted = c->a->used, equals = 0;
    uint32_t threshold = c->whole > wanted ? find_threshold(c, &wanted) : 0;
    uint32_t words = runs_in(c->whole + c->has_tail, 32), share = runs_in(words, RANK_THREADS);
    uint32_t first = thread * share, end = least(first + share, words);
    for (uint32_t block = 32 * first; block < least(32 * end, c->whole); block++)
        equals += load_u32(c->ranks + 4 * block) == threshold;
    share_u32(COUNTS_AT + 4 * thread, equals);
    block_barrier();
    equals = 0;
    for (uint32_t other = 0; other < thread && first < end; other++)
        equals += shared_u32(COUNTS_AT + 4 * other);
    uint64_t result = row_at(c->a->result, c->token);
    for (uint32_t word = first; word < end; word++) {
        uint32_t bits = c->whole / 32 == word ? c->has_tail << c->whole % 32 : 0;
        for (uint32_t block = 32 * word; block < least(32 * word + 32, c->whole); block++) {
            uint32_t key = load_u32(c->ranks + 4 * block);
            if (key > threshold || (key == threshold && equals++ < wanted))
                bits |= 1u << block % 32;
        }
        store_u32(result + 4 * word, bits);
    }
    for (uint32_t word = words + thread; word < c->a->result.cols; word += RANK_THREADS)
        store_u32(result + 4 * word, 0);
}

KERNEL(top_blocks, top_blocks_arguments, RANK_THREADS, 1) {
    uint32_t count = load_u32(a.frame.count), size = CONSTANT(CONSTANT_BLOCK_SIZE);
    chooser c = {&a, a.first_row + block_y(), 0, 0, 0, row_at(a.ranks, block_y())};
    wait_for_earlier_kernels();
    if (c.token >= count) return;
    int32_t position = (int32_t)load_id(a.positions, c.token, 0);
    uint32_t length = position < 0 ? 0 : (uint32_t)position + 1;
    c.sequence = load_id(a.sequences, c.token, 0);
    if (c.sequence >= load_u32(a.sequence_count) || runs_in(length, PAGE_PLACES) > a.pages.cols) {
        report_fault(a.frame);
        length = 0;
    }
    c.whole = length / size;
    c.has_tail = length % size != 0;
    if (CONSTANT(CONSTANT_CHOOSES)) {
        choose_blocks(&c);
        return;
    }
    for (uint32_t block = block_x() * RANK_THREADS + thread_index(); block < c.whole;
         block += blocks_x() * RANK_THREADS)
        store_u32(c.ranks + 4 * block, rank_key(score_block(&c, block)));
}
