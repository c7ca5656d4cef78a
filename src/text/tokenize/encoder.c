#include "text/tokenize/encoder.h"

#include "base/alloc.h"

#define NO_RANK UINT32_MAX

void encoder_free(encoder *enc) {
    strbuf_free(&enc->spelling);
    mem_free(enc->symbols);
    mem_free(enc->heap);
}

void encoder_emit(encoder *enc, token_id token) {
    enc->failed = enc->failed || !token_list_append(enc->tokens, &token, 1);
}

bool encoder_begin_word(encoder *enc, size_t size) {
    enc->failed = enc->failed || !RESERVE(enc->symbols, enc->symbol_capacity, size);
    return !enc->failed;
}

static void heap_push(encoder *enc, uint64_t item) {
    if (enc->heap_count == enc->heap_capacity &&
        !RESERVE(enc->heap, enc->heap_capacity, enc->heap_count + 1)) {
        enc->failed = true;
        return;
    }
    size_t at = enc->heap_count++;
    for (; at > 0 && item < enc->heap[(at - 1) / 2]; at = (at - 1) / 2)
        enc->heap[at] = enc->heap[(at - 1) / 2];
    enc->heap[at] = item;
}

static uint64_t heap_pop(encoder *enc) {
    uint64_t *heap = enc->heap;
    size_t count = --enc->heap_count, at = 0;
    uint64_t first = heap[0], last = heap[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void rank_pair(encoder *enc, slice word, uint32_t start, join_rule *rule,
                      const void *model) {
    symbol *left = &enc->symbols[start];
    left->pair.token = NO_TOKEN;
    if (left->end < word.size) {
        const symbol *right = &enc->symbols[left->end];
        left->pair =
            rule(model, (slice){word.data + start, right->end - start}, left->token, right->token);
    }
    if (left->pair.token == NO_TOKEN) left->pair.rank = NO_RANK;
}

/* A pair cannot be the next to join while one beside it comes first, so it waits outside the heap.
 * A long run of one character thus keeps the heap tiny, and takes linear time. */
static void queue_if_first(encoder *enc, uint32_t start) {
    const symbol *symbols = enc->symbols, *left = &symbols[start];
    uint32_t rank = left->pair.rank;
    if (rank != NO_RANK && rank <= symbols[left->end].pair.rank &&
        (start == 0 || rank < symbols[left->previous].pair.rank))
        heap_push(enc, (uint64_t)rank << 32 | start);
}

static void join_pair(encoder *enc, slice word, uint32_t start, join_rule *rule,
                      const void *model) {
    symbol *symbols = enc->symbols, *left = &symbols[start], *right = &symbols[left->end];
    left->token = left->pair.token;
    left->end = right->end;
    right->pair.rank = NO_RANK;
    rank_pair(enc, word, start, rule, model);
    if (start > 0) {
        rank_pair(enc, word, left->previous, rule, model);
        queue_if_first(enc, left->previous);
        if (left->previous > 0) queue_if_first(enc, symbols[left->previous].previous);
    }
    if (left->end < word.size) {
        symbols[left->end].previous = start;
        queue_if_first(enc, start);
        queue_if_first(enc, left->end);
    }
}

static void emit_bytes(encoder *enc, slice bytes) {
    const token_id *of_byte = enc->vocab->of_byte;
    for (size_t i = 0; i < bytes.size; i++) {
        if (of_byte[(uint8_t)bytes.data[i]] != NO_TOKEN) continue;
        if (!enc->lost_bytes) enc->first_lost = (uint8_t)bytes.data[i];
        enc->lost_bytes += bytes.size;
        for (size_t k = 0; k < enc->lost_mark->count; k++)
            encoder_emit(enc, enc->lost_mark->ids[k]);
        return;
    }
    for (size_t i = 0; i < bytes.size; i++) encoder_emit(enc, of_byte[(uint8_t)bytes.data[i]]);
}

void encoder_merge(encoder *enc, slice word, join_rule *rule, const void *model) {
    symbol *symbols = enc->symbols;
    for (uint32_t at = 0; at < word.size; at = symbols[at].end)
        rank_pair(enc, word, at, rule, model);
    for (uint32_t at = 0; at < word.size; at = symbols[at].end) queue_if_first(enc, at);

    while (enc->heap_count) {
        uint64_t pair = heap_pop(enc);
        uint32_t start = (uint32_t)pair;
        bool is_current = symbols[start].pair.rank == pair >> 32;
        if (is_current) join_pair(enc, word, start, rule, model);
    }

    for (uint32_t at = 0; at < word.size; at = symbols[at].end) {
        if (symbols[at].token != NO_TOKEN)
            encoder_emit(enc, symbols[at].token);
        else
            emit_bytes(enc, (slice){word.data + at, symbols[at].end - at});
    }
}
