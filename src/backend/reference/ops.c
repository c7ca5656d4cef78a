#include "backend/reference/ops.h"

#include <math.h>
#include <string.h>

#include "backend/host.h"

typedef struct {
    uint8_t *data;
    tensor_type type;
    size_t matrices, rows, cols, stride;
} reference_matrix;

typedef struct {
    const graph_node *node;
    reference_matrix out, in[MAX_OPERANDS];
    float *scratch;
} reference_call;

static uint8_t *row_of(const reference_matrix *matrix, size_t row) {
    return matrix->data + row * matrix->stride;
}

static float *floats(const reference_matrix *matrix, size_t row) {
    return (float *)row_of(matrix, row);
}

static int32_t *ints(const reference_matrix *matrix, size_t row) {
    return (int32_t *)row_of(matrix, row);
}

static bool is_below(int64_t index, size_t count) {
    return index >= 0 && (uint64_t)index < count;
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

static double soft_cap(double x, double cap) {
    return cap * tanh(x / cap);
}

static double activate(activation_kind kind, double x) {
#define RETURN_IF_CHOSEN(name, computed, defined_as) \
    if (kind == ACTIVATION_##name) return defined_as;
    EACH_ACTIVATION(RETURN_IF_CHOSEN)
    return NAN;
}

/* The one operation that is not done token by token, so that a weight is decoded only once. */
static void matmul(const reference_call *call) {
    const reference_matrix *weight = &call->in[0], *x = &call->in[1];
    for (size_t n = 0; n < weight->rows && x->rows; n++) {
        type_decode_row(weight->type, row_of(weight, n), weight->cols, call->scratch);
        for (size_t t = 0; t < x->rows; t++)
            floats(&call->out, t)[n] = (float)dot(call->scratch, floats(x, t), x->cols);
    }
}

static bool gather(const reference_call *call, size_t t) {
    const reference_matrix *table = &call->in[0];
    int32_t id = *ints(&call->in[1], t);
    if (!is_below(id, table->rows)) return false;
    type_decode_row(table->type, row_of(table, (size_t)id), table->cols, floats(&call->out, t));
    return true;
}

static bool rms_norm(const reference_call *call, size_t t) {
    const float *gain = floats(&call->in[1], 0);
    size_t group = call->in[1].cols;
    for (size_t first = 0; first < call->out.cols; first += group) {
        const float *x = floats(&call->in[0], t) + first;
        float *y = floats(&call->out, t) + first;
        double root = sqrt(dot(x, x, group) / (double)group + call->node->epsilon);
        for (size_t i = 0; i < group; i++) y[i] = (float)(x[i] / root * gain[i]);
    }
    return true;
}

static bool pairwise(const reference_call *call, size_t t) {
    const graph_node *node = call->node;
    const float *a = floats(&call->in[0], t),
                *b = floats(&call->in[1], call->in[1].rows == 1 ? 0 : t);
    float *y = floats(&call->out, t);
    for (size_t i = 0; i < call->out.cols; i++)
        y[i] = node->op == OP_ADD   ? a[i] + b[i]
               : node->op == OP_MUL ? a[i] * b[i]
                                    : (float)(activate(node->activation, a[i]) * b[i]);
    return true;
}

static bool with_factor(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    float *y = floats(&call->out, t), factor = call->node->factor;
    for (size_t i = 0; i < call->out.cols; i++)
        y[i] = call->node->op == OP_SCALE ? x[i] * factor : (float)soft_cap(x[i], factor);
    return true;
}

static bool rope_table(const reference_call *call, size_t t) {
    size_t pairs = call->in[1].cols;
    float *y = floats(&call->out, t), position = (float)*ints(&call->in[0], t);
    for (size_t i = 0; i < pairs; i++) {
        double angle = position * floats(&call->in[1], 0)[i];
        y[i] = (float)(cos(angle) * call->node->factor);
        y[pairs + i] = (float)(sin(angle) * call->node->factor);
    }
    return true;
}

static bool rope(const reference_call *call, size_t t) {
    size_t pairs = call->in[1].cols / 2;
    const float *cosines = floats(&call->in[1], t), *sines = cosines + pairs;
    bool halves = call->node->pairing == ROPE_HALVES;
    float *y = floats(&call->out, t);
    memmove(y, floats(&call->in[0], t), call->out.cols * sizeof *y);
    for (size_t head = 0; head < call->out.cols; head += call->node->head_size)
        for (size_t i = 0; i < pairs; i++) {
            size_t first = head + (halves ? i : 2 * i), second = first + (halves ? pairs : 1);
            double a = y[first], b = y[second];
            y[first] = (float)(a * cosines[i] - b * sines[i]);
            y[second] = (float)(a * sines[i] + b * cosines[i]);
        }
    return true;
}

/* A KV state is one plain row for each slot. */
static bool store(const reference_call *call, size_t t) {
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

/* One head of one token, over the positions [first, end) of a checked page table. */
static void attend_head(const reference_call *call, size_t t, size_t head, const int32_t *pages,
                        int64_t first, int64_t end) {
    const attention_settings *settings = &call->node->attention;
    const reference_matrix *keys = &call->in[ATTENTION_KEYS], *values = &call->in[ATTENTION_VALUES];
    size_t key_size = keys->cols / settings->kv_heads,
           value_size = values->cols / settings->kv_heads;
    size_t kv_head = head / (settings->heads / settings->kv_heads);
    const float *query = floats(&call->in[ATTENTION_QUERIES], t) + head * key_size;
    double sums[MAX_HEAD_SIZE] = {0}, total = 0, highest = -INFINITY;
    float loaded[MAX_HEAD_SIZE];
    for (int64_t j = first; j < end; j++) {
        size_t slot = (size_t)pages[j / PAGE_TOKENS] * PAGE_TOKENS + (size_t)j % PAGE_TOKENS;
        load_head(keys, slot, kv_head, key_size, loaded);
        double score = settings->scale * dot(query, loaded, key_size);
        if (settings->soft_cap != 0) score = soft_cap(score, settings->soft_cap);
        double shrink = score > highest ? exp(highest - score) : 1;
        highest = fmax(highest, score);
        double share = exp(score - highest);
        load_head(values, slot, kv_head, value_size, loaded);
        total = total * shrink + share;
        for (size_t i = 0; i < value_size; i++) sums[i] = sums[i] * shrink + share * loaded[i];
    }
    float *y = floats(&call->out, t) + head * value_size;
    for (size_t i = 0; i < value_size; i++) y[i] = first < end ? (float)(sums[i] / total) : 0;
}

static bool attention(const reference_call *call, size_t t) {
    const reference_matrix *table = &call->in[ATTENTION_PAGES];
    int32_t sequence = *ints(&call->in[ATTENTION_SEQUENCES], t);
    if (!is_below(sequence, table->rows)) return false;
    const int32_t *pages = ints(table, (size_t)sequence);
    int64_t first, end;
    attention_span(&call->node->attention, *ints(&call->in[ATTENTION_POSITIONS], t),
                   *ints(&call->in[ATTENTION_LENGTHS], (size_t)sequence), &first, &end);
    for (int64_t j = first; j < end; j++)
        if (!is_below(j / PAGE_TOKENS, table->cols) ||
            !is_below(pages[j / PAGE_TOKENS], call->in[ATTENTION_KEYS].rows / PAGE_TOKENS))
            return false;
    for (size_t head = 0; head < call->node->attention.heads; head++)
        attend_head(call, t, head, pages, first, end);
    return true;
}

static bool short_conv(const reference_call *call, size_t t) {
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

static bool ranks_before(const float *x, int32_t a, int32_t b) {
    if (isnan(x[a]) || isnan(x[b])) return isnan(x[a]) && (!isnan(x[b]) || a < b);
    return x[a] > x[b] || (x[a] == x[b] && a < b);
}

static bool top_k(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    int32_t *ids = ints(&call->out, t);
    for (size_t j = 0; j < call->out.cols; j++) {
        ids[j] = -1;
        for (int32_t i = 0; (size_t)i < call->in[0].cols; i++)
            if ((j == 0 || ranks_before(x, ids[j - 1], i)) &&
                (ids[j] < 0 || ranks_before(x, i, ids[j])))
                ids[j] = i;
    }
    return true;
}

static bool softmax_at(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    const int32_t *ids = ints(&call->in[1], t);
    size_t k = call->out.cols;
    double highest = -INFINITY, total = 0;
    for (size_t j = 0; j < k; j++) {
        if (!is_below(ids[j], call->in[0].cols)) return false;
        highest = fmax(highest, x[ids[j]]);
    }
    for (size_t j = 0; j < k; j++) total += exp(x[ids[j]] - highest);
    for (size_t j = 0; j < k; j++)
        floats(&call->out, t)[j] = (float)(exp(x[ids[j]] - highest) / total);
    return true;
}

static bool expert_matmul(const reference_call *call, size_t t) {
    const reference_matrix *weight = &call->in[0];
    size_t rows = weight->rows, cols = weight->cols;
    for (size_t j = 0; j < call->in[2].cols; j++) {
        int32_t id = ints(&call->in[2], t)[j];
        if (!is_below(id, weight->matrices)) return false;
        const float *x = floats(&call->in[1], t) + (call->in[1].cols == cols ? 0 : j * cols);
        for (size_t n = 0; n < rows; n++) {
            type_decode_row(weight->type, row_of(weight, (size_t)id * rows + n), cols,
                            call->scratch);
            floats(&call->out, t)[j * rows + n] = (float)dot(call->scratch, x, cols);
        }
    }
    return true;
}

static bool weighted_sum(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t), *weights = floats(&call->in[1], t);
    size_t cols = call->out.cols;
    for (size_t i = 0; i < cols; i++) {
        double sum = 0;
        for (size_t j = 0; j < call->in[1].cols; j++) sum += (double)weights[j] * x[j * cols + i];
        floats(&call->out, t)[i] = (float)sum;
    }
    return true;
}

static bool layer_norm(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    const float *gain = floats(&call->in[1], 0), *bias = floats(&call->in[2], 0);
    size_t cols = call->out.cols;
    double mean = 0, variance = 0;
    for (size_t i = 0; i < cols; i++) mean += x[i];
    mean /= (double)cols;
    for (size_t i = 0; i < cols; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)cols;
    double root = sqrt(variance + call->node->epsilon);
    for (size_t i = 0; i < cols; i++)
        floats(&call->out, t)[i] = (float)((x[i] - mean) / root * gain[i] + bias[i]);
    return true;
}

static bool activation(const reference_call *call, size_t t) {
    for (size_t i = 0; i < call->out.cols; i++)
        floats(&call->out, t)[i] =
            (float)activate(call->node->activation, floats(&call->in[0], t)[i]);
    return true;
}

static bool snake(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    const float *frequency = floats(&call->in[1], 0), *gain = floats(&call->in[2], 0);
    for (size_t i = 0; i < call->out.cols; i++) {
        double angle = frequency[i] * x[i], sine = sin(angle);
        floats(&call->out, t)[i] = (float)(x[i] + gain[i] * sine * sine);
    }
    return true;
}

static bool conv(const reference_call *call, size_t row) {
    const conv_settings *settings = &call->node->conv;
    const reference_matrix *weight = &call->in[0], *x = &call->in[1];
    size_t group = (row + settings->skip) / settings->phases;
    size_t phase = (row + settings->skip) % settings->phases;
    for (size_t n = 0; n < call->out.cols; n++) {
        const float *taps = floats(weight, phase * call->out.cols + n);
        double sum = floats(&call->in[2], 0)[n];
        for (size_t j = 0; j < settings->taps; j++) {
            int64_t from = (int64_t)(group + j * settings->dilation) - (int64_t)settings->padding;
            if (is_below(from, x->rows))
                sum += dot(taps + j * x->cols, floats(x, (size_t)from), x->cols);
        }
        floats(&call->out, row)[n] = (float)sum;
    }
    return true;
}

static bool (*const for_token[OP_COUNT])(const reference_call *, size_t) = {
    [OP_GATHER] = gather,
    [OP_RMS_NORM] = rms_norm,
    [OP_ADD] = pairwise,
    [OP_MUL] = pairwise,
    [OP_SCALE] = with_factor,
    [OP_SOFT_CAP] = with_factor,
    [OP_GLU] = pairwise,
    [OP_ROPE_TABLE] = rope_table,
    [OP_ROPE] = rope,
    [OP_STORE_KEYS] = store,
    [OP_STORE_VALUES] = store,
    [OP_ATTENTION] = attention,
    [OP_TOP_K] = top_k,
    [OP_SOFTMAX_AT] = softmax_at,
    [OP_EXPERT_MATMUL] = expert_matmul,
    [OP_WEIGHTED_SUM] = weighted_sum,
    [OP_LAYER_NORM] = layer_norm,
    [OP_ACTIVATE] = activation,
    [OP_SNAKE] = snake,
    [OP_CONV] = conv,
    [OP_SHORT_CONV] = short_conv,
};

bool reference_has(op_kind op) {
    return op == OP_MATMUL || for_token[op];
}

/* False if an id, slot, sequence or page is out of range. */
static bool compute(const reference_call *call) {
    op_kind op = call->node->op;
    if (op == OP_MATMUL) {
        matmul(call);
        return true;
    }
    size_t tokens = for_token[op] == store ? call->in[0].rows : call->out.rows;
    for (size_t t = 0; t < tokens; t++)
        if (!for_token[op](call, t)) return false;
    return true;
}

static reference_matrix matrix_of(const schedule *plan, value_id id, const symbol_sizes *sizes) {
    const graph_value *value = &plan->graph->values[id];
    return (reference_matrix){host_value_address(plan, id), value->type, value->matrices,
                              value_rows(value, sizes),     value->cols, value->stride};
}

keel_status reference_run_node(const schedule *plan, size_t index, device_memory scratch,
                               const symbol_sizes *sizes, keel_error *err) {
    const graph_node *node = &plan->graph->nodes[index];
    reference_call call = {.node = node,
                           .out = matrix_of(plan, node->result, sizes),
                           .scratch = (float *)host_address(scratch)};
    for (int i = 0; i < node->operand_count; i++)
        call.in[i] = matrix_of(plan, node->operands[i], sizes);
    if (compute(&call)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT, "%s met an index that is out of range",
                op_name(node->op));
}
