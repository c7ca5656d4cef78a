/* The operations on KV states. */
#include <string.h>

#include "backend/reference/call.h"

/* A KV state is one plain row for each slot. */
bool reference_store(const reference_call *call, size_t t) {
    const reference_matrix *state = &call->out;
    int32_t slot = *ints(&call->in[1], t);
    if (!is_below(slot, state->rows)) return false;
    type_encode_row(state->type, floats(&call->in[0], t), state->cols, row_of(state, (size_t)slot));
    return true;
}

static void load_head(const reference_matrix *state, size_t slot, size_t head, size_t size,
                      float *to) {
    type_decode_row(state->type, row_of(state, slot) + type_row_bytes(state->type, head * size),
                    size, to);
}

static bool is_chosen(const reference_call *call, size_t t, int64_t position) {
    size_t size = call->node->attention.block_size, block = size ? (size_t)position / size : 0;
    return !size || (uint32_t)ints(&call->in[ATTENTION_EXTRA], t)[block / 32] >> block % 32 & 1;
}

/* One head of one token, over the positions [first, end) of a checked page table. */
static void attend_head(const reference_call *call, size_t t, size_t head, const int32_t *pages,
                        int64_t first, int64_t end) {
    const attention_settings *settings = &call->node->attention;
    const reference_matrix *keys = &call->in[ATTENTION_KEYS], *values = &call->in[ATTENTION_VALUES];
    size_t key_size = keys->cols / settings->kv_heads,
           value_size = call->out.cols / settings->heads;
    size_t kv_head = head / (settings->heads / settings->kv_heads);
    const float *query = floats(&call->in[ATTENTION_QUERIES], t) + head * key_size;
    double sums[MAX_HEAD_SIZE] = {0}, total = 0, highest = -INFINITY;
    float loaded[MAX_KEY_SIZE];
    bool sees = false;
    for (int64_t j = first; j < end; j++) {
        if (!is_chosen(call, t, j)) continue;
        sees = true;
        size_t slot = (size_t)pages[j / PAGE_TOKENS] * PAGE_TOKENS + (size_t)j % PAGE_TOKENS;
        load_head(keys, slot, kv_head, key_size, loaded);
        double score = settings->scale * dot(query, loaded, key_size);
        if (settings->soft_cap != 0) score = soft_cap(score, settings->soft_cap);
        double shrink = score > highest ? exp(highest - score) : 1;
        highest = fmax(highest, score);
        double share = exp(score - highest);
        if (!settings->latent_size) load_head(values, slot, kv_head, value_size, loaded);
        total = total * shrink + share;
        for (size_t i = 0; i < value_size; i++) sums[i] = sums[i] * shrink + share * loaded[i];
    }
    if (settings->sinks) total += exp(floats(&call->in[ATTENTION_EXTRA], 0)[head] - highest);
    float *y = floats(&call->out, t) + head * value_size;
    for (size_t i = 0; i < value_size; i++) y[i] = sees ? (float)(sums[i] / total) : 0;
}

bool reference_attention(const reference_call *call, size_t t) {
    const reference_matrix *table = &call->in[ATTENTION_PAGES];
    int32_t sequence = *ints(&call->in[ATTENTION_SEQUENCES], t);
    if (!is_below(sequence, table->rows)) return false;
    const int32_t *pages = ints(table, (size_t)sequence);
    int64_t first, end;
    const int32_t *position = ints(&call->in[ATTENTION_POSITIONS], t);
    int32_t length = *ints(&call->in[ATTENTION_LENGTHS], (size_t)sequence);
    attention_span(&call->node->attention, *position, length, &first, &end);
    if (call->in[ATTENTION_POSITIONS].cols > 1) end = MIN(position[1] + (int64_t)1, length);
    for (int64_t j = first; j < end; j++)
        if (!is_below(j / PAGE_TOKENS, table->cols) ||
            !is_below(pages[j / PAGE_TOKENS], call->in[ATTENTION_KEYS].rows / PAGE_TOKENS))
            return false;
    for (size_t head = 0; head < call->node->attention.heads; head++)
        attend_head(call, t, head, pages, first, end);
    return true;
}

bool reference_short_conv(const reference_call *call, size_t t) {
    const reference_matrix *history = &call->in[SHORT_CONV_HISTORY];
    const reference_matrix *table = &call->in[SHORT_CONV_PAGES];
    int32_t sequence = *ints(&call->in[SHORT_CONV_SEQUENCES], t);
    if (!is_below(sequence, table->rows)) return false;
    const int32_t *pages = ints(table, (size_t)sequence);
    const float *weights = floats(&call->in[SHORT_CONV_WEIGHTS], 0);
    size_t cols = history->cols, taps = call->in[SHORT_CONV_WEIGHTS].cols / cols;
    int64_t first = *ints(&call->in[SHORT_CONV_POSITIONS], t) - (int64_t)taps + 1;
    for (size_t c = 0; c < cols; c++) {
        double sum = 0;
        for (size_t j = 0; j < taps; j++) {
            int64_t at = first + (int64_t)j;
            if (at < 0) continue;
            if (!is_below(at / PAGE_TOKENS, table->cols) ||
                !is_below(pages[at / PAGE_TOKENS], history->rows / PAGE_TOKENS))
                return false;
            size_t slot = (size_t)pages[at / PAGE_TOKENS] * PAGE_TOKENS + (size_t)at % PAGE_TOKENS;
            sum += (double)weights[j * cols + c] * floats(history, slot)[c];
        }
        floats(&call->out, t)[c] = (float)sum;
    }
    return true;
}

/* The scratch holds a score for each block. */
bool reference_top_blocks(const reference_call *call, size_t t) {
    const reference_matrix *keys = &call->in[TOP_BLOCKS_KEYS], *table = &call->in[TOP_BLOCKS_PAGES];
    const reference_matrix *queries = &call->in[TOP_BLOCKS_QUERIES];
    int32_t sequence = *ints(&call->in[TOP_BLOCKS_SEQUENCES], t);
    int32_t position = *ints(&call->in[TOP_BLOCKS_POSITIONS], t);
    if (!is_below(sequence, table->rows) || !is_below(position, table->cols * PAGE_TOKENS))
        return false;
    size_t size = call->node->blocks.size, whole = ((size_t)position + 1) / size;
    for (size_t block = 0; block < whole; block++) {
        size_t last = (block + 1) * size - 1;
        int32_t page = ints(table, (size_t)sequence)[last / PAGE_TOKENS];
        if (!is_below(page, keys->rows / PAGE_TOKENS)) return false;
        float key[MAX_HEAD_SIZE];
        load_head(keys, (size_t)page * PAGE_TOKENS + last % PAGE_TOKENS, 0, keys->cols, key);
        double score = 0;
        for (size_t at = 0; at < queries->cols; at += keys->cols) {
            double product = dot(floats(queries, t) + at, key, keys->cols);
            score += product < 0 ? 0 : product;
        }
        call->scratch[block] = (float)score;
    }
    uint32_t *bits = (uint32_t *)ints(&call->out, t);
    memset(bits, 0, call->out.cols * sizeof *bits);
    for (size_t block = 0; block <= (size_t)position / size; block++) {
        size_t better = 0;
        for (size_t other = 0; other < whole && block < whole; other++)
            better += ranks_before(call->scratch, (int32_t)other, (int32_t)block);
        if (better < call->node->blocks.used) bits[block / 32] |= 1u << block % 32;
    }
    return true;
}
