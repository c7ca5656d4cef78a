#include "text/tokenize/encoder.h"

#include "base/alloc.h"

typedef struct candidate {
    uint64_t order; /* the rank, then where the pair starts */
    uint32_t end;
    token_id token;
} candidate;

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

static void heap_push(encoder *enc, candidate item) {
    if (enc->heap_count == enc->heap_capacity &&
        !RESERVE(enc->heap, enc->heap_capacity, enc->heap_count + 1)) {
        enc->failed = true;
        return;
    }
    size_t at = enc->heap_count++;
    for (; at > 0 && item.order < enc->heap[(at - 1) / 2].order; at = (at - 1) / 2)
        enc->heap[at] = enc->heap[(at - 1) / 2];
    enc->heap[at] = item;
}

static candidate heap_pop(encoder *enc) {
    candidate *heap = enc->heap;
    size_t count = --enc->heap_count, at = 0;
    candidate first = heap[0], last = heap[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1].order < heap[child].order;
        if (last.order <= heap[child].order) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

/* Queues the pair that starts at `start`, if there is one and it can join. */
static void consider(encoder *enc, slice word, uint32_t start, join_rule *rule, const void *model) {
    symbol left = enc->symbols[start];
    if (left.end == word.size) return;
    symbol right = enc->symbols[left.end];
    joining join =
        rule(model, (slice){word.data + start, right.end - start}, left.token, right.token);
    if (join.token != NO_TOKEN)
        heap_push(enc, (candidate){(uint64_t)join.rank << 32 | start, right.end, join.token});
}

static void emit_bytes(encoder *enc, slice bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        uint8_t byte = (uint8_t)bytes.data[i];
        if (enc->vocab->of_byte[byte] != NO_TOKEN)
            encoder_emit(enc, enc->vocab->of_byte[byte]);
        else if (enc->lost_bytes++ == 0)
            enc->first_lost = byte;
    }
}

void encoder_merge(encoder *enc, slice word, join_rule *rule, const void *model) {
    symbol *symbols = enc->symbols;
    for (uint32_t at = 0; at < word.size; at = symbols[at].end)
        consider(enc, word, at, rule, model);

    while (enc->heap_count) {
        candidate pair = heap_pop(enc);
        uint32_t start = (uint32_t)pair.order, middle = symbols[start].end;
        bool outdated = middle == 0 || middle >= pair.end || symbols[middle].end != pair.end;
        if (outdated) continue;
        symbols[middle].end = 0;
        symbols[start].end = pair.end;
        symbols[start].token = pair.token;
        if (pair.end < word.size) symbols[pair.end].previous = start;
        if (start > 0) consider(enc, word, symbols[start].previous, rule, model);
        consider(enc, word, start, rule, model);
    }

    for (uint32_t at = 0; at < word.size; at = symbols[at].end) {
        if (symbols[at].token != NO_TOKEN)
            encoder_emit(enc, symbols[at].token);
        else
            emit_bytes(enc, (slice){word.data + at, symbols[at].end - at});
    }
}
