/* The recurrent operations. A log row holds a token's inputs, and replaying it is the same update
 * as running it. The scratch holds one state, then one log row. */
#include <string.h>

#include "backend/reference/call.h"

typedef struct {
    size_t key_size, value_size, entry_size; /* the last is a head's share of a log row */
} scan_sizes;

static scan_sizes sizes_of(const reference_call *call) {
    const scan_settings *settings = &call->node->scan;
    return (scan_sizes){call->in[SCAN_KEYS].cols / settings->key_heads,
                        call->out.cols / settings->heads,
                        call->in[RECURRENT_LOG].cols / settings->heads};
}

static const float *key_head(const reference_call *call, int operand, size_t t, size_t head) {
    const scan_settings *s = &call->node->scan;
    size_t own = s->keys_cycle ? head % s->key_heads : head / (s->heads / s->key_heads);
    return floats(&call->in[operand], t) + own * sizes_of(call).key_size;
}

static double length_of(const reference_call *call, const float *x, size_t size) {
    return call->node->scan.delta_rule ? sqrt(dot(x, x, size) + call->node->epsilon) : 1;
}

/* For each head: g, beta, the key and the value. */
static void scan_record(const reference_call *call, size_t t, float *entry) {
    scan_sizes n = sizes_of(call);
    for (size_t head = 0; head < call->node->scan.heads; head++, entry += n.entry_size) {
        entry[0] = floats(&call->in[SCAN_DECAYS], t)[head];
        entry[1] = floats(&call->in[SCAN_RATES], t)[head];
        memcpy(entry + 2, key_head(call, SCAN_KEYS, t, head), n.key_size * sizeof *entry);
        memcpy(entry + 2 + n.key_size, floats(&call->in[RECURRENT_X], t) + head * n.value_size,
               n.value_size * sizeof *entry);
    }
}

/* A head's state is stored a value's column at a time. */
static void scan_update(const reference_call *call, const float *entry, float *column) {
    scan_sizes n = sizes_of(call);
    for (size_t head = 0; head < call->node->scan.heads; head++, entry += n.entry_size) {
        const float *key = entry + 2, *value = key + n.key_size;
        double decay = exp((double)entry[0]), length = length_of(call, key, n.key_size);
        for (size_t j = 0; j < n.value_size; j++, column += n.key_size) {
            double change = value[j];
            if (call->node->scan.delta_rule)
                change -= decay * dot(key, column, n.key_size) / length;
            change *= entry[1] / length;
            for (size_t i = 0; i < n.key_size; i++)
                column[i] = (float)(decay * column[i] + change * key[i]);
        }
    }
}

static void scan_read(const reference_call *call, size_t t, const float *column) {
    scan_sizes n = sizes_of(call);
    float *y = floats(&call->out, t);
    for (size_t head = 0; head < call->node->scan.heads; head++) {
        const float *query = key_head(call, SCAN_QUERIES, t, head);
        double divisor = length_of(call, query, n.key_size);
        if (call->node->scan.delta_rule) divisor *= sqrt((double)n.key_size);
        for (size_t j = 0; j < n.value_size; j++, column += n.key_size)
            *y++ = (float)(dot(query, column, n.key_size) / divisor);
    }
}

/* The history's oldest row is first, and does not yet have this token. */
static void conv_read(const reference_call *call, size_t t, const float *history) {
    const conv_settings *settings = &call->node->conv;
    const float *weights = floats(&call->in[CAUSAL_CONV_WEIGHTS], 0);
    size_t cols = call->out.cols, last = settings->taps - 1;
    for (size_t c = 0; c < cols; c++) {
        double sum = (double)weights[last * cols + c] * floats(&call->in[RECURRENT_X], t)[c];
        for (size_t j = 0; j < last; j++)
            sum += (double)weights[j * cols + c] * history[j * settings->dilation * cols + c];
        if (call->node->operand_count > CAUSAL_CONV_BIAS)
            sum += floats(&call->in[CAUSAL_CONV_BIAS], 0)[c];
        floats(&call->out, t)[c] = (float)activate(call->node->activation, sum);
    }
}

static void update(const reference_call *call, const float *entry, float *state) {
    if (call->node->op == OP_SCAN) {
        scan_update(call, entry, state);
        return;
    }
    size_t cols = call->out.cols, kept = call->in[RECURRENT_SLOTS].cols - cols;
    memmove(state, state + cols, kept * sizeof *state);
    memcpy(state + kept, entry, cols * sizeof *state);
}

static void run_token(const reference_call *call, size_t t, float *entry, float *state) {
    if (call->node->op == OP_SCAN) {
        scan_record(call, t, entry);
        update(call, entry, state);
        scan_read(call, t, state);
    } else {
        memcpy(entry, floats(&call->in[RECURRENT_X], t), call->out.cols * sizeof *entry);
        conv_read(call, t, state);
        update(call, entry, state);
    }
}

static void follow(const reference_call *call, recurrent_run run) {
    const reference_matrix *slots = &call->in[RECURRENT_SLOTS], *log = &call->in[RECURRENT_LOG];
    float *state = call->scratch, *entry = state + slots->cols;
    memset(state, 0, slots->stride);
    if (run.slot >= 0) memcpy(state, floats(slots, (size_t)run.slot), slots->stride);
    for (int32_t i = 0; i < run.replay; i++) update(call, floats(log, (size_t)run.log + i), state);
    if (run.replay) memcpy(floats(slots, (size_t)run.slot), state, slots->stride);
    for (size_t t = (size_t)run.first; t < (size_t)run.first + run.count; t++) {
        run_token(call, t, entry, state);
        recurrent_mark mark = *(const recurrent_mark *)ints(&call->in[RECURRENT_MARKS], t);
        if (mark.log >= 0) memcpy(floats(log, (size_t)mark.log), entry, log->stride);
        if (mark.slot >= 0) memcpy(floats(slots, (size_t)mark.slot), state, slots->stride);
    }
}

void reference_recurrent(const reference_call *call) {
    const reference_matrix *runs = &call->in[RECURRENT_RUNS];
    for (size_t i = 0; i < runs->rows && call->out.rows; i++) {
        recurrent_run run = *(const recurrent_run *)ints(runs, i);
        if (run.count) follow(call, run);
    }
}
