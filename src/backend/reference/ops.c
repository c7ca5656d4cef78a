#include "backend/reference/ops.h"

#include <math.h>
#include <string.h>

#include "backend/host.h"
#include "backend/reference/call.h"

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
    for (size_t j = 0; j < call->in[1].cols; j++) {
        int32_t id = ints(&call->in[1], t)[j];
        if (!is_below(id, table->rows)) return false;
        type_decode_row(table->type, row_of(table, (size_t)id), table->cols,
                        floats(&call->out, t) + j * table->cols);
    }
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
    size_t head_size = call->out.cols / call->in[1].cols;
    for (size_t i = 0; i < call->out.cols; i++)
        y[i] = node->op == OP_ADD   ? a[i] + b[i / head_size]
               : node->op == OP_MUL ? a[i] * b[i / head_size]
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
    float *y = floats(&call->out, t);
    for (size_t i = 0; i < pairs; i++) {
        float sum = 0;
        for (size_t axis = 0; axis < call->in[0].cols; axis++)
            sum += (float)ints(&call->in[0], t)[axis] * floats(&call->in[1], axis)[i];
        double angle = sum;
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

/* The column that ranks next after `before`, or first if that is -1. */
static int32_t next_best(const float *x, size_t cols, int32_t before) {
    int32_t best = -1;
    for (int32_t i = 0; (size_t)i < cols; i++)
        if ((before < 0 || ranks_before(x, before, i)) && (best < 0 || ranks_before(x, i, best)))
            best = i;
    return best;
}

/* A bit for each group that is used. */
static uint64_t best_groups(const float *x, size_t size, group_settings groups) {
    float scores[MAX_GROUPS_OF_EXPERTS];
    for (size_t group = 0; group < groups.count; group++, x += size) {
        int32_t best = next_best(x, size, -1);
        scores[group] = x[best] + x[next_best(x, size, best)];
    }
    uint64_t used = 0;
    for (size_t group = 0; group < groups.count; group++) {
        size_t better = 0;
        for (size_t other = 0; other < groups.count; other++)
            better += ranks_before(scores, (int32_t)other, (int32_t)group);
        used |= (uint64_t)(better < groups.used) << group;
    }
    return used;
}

static bool top_k(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    group_settings groups = call->node->groups;
    size_t cols = call->in[0].cols, size = cols / MAX(groups.count, 1);
    uint64_t used = groups.count ? best_groups(x, size, groups) : 1;
    int32_t id = -1;
    for (size_t j = 0; j < call->out.cols;) {
        id = next_best(x, cols, id);
        if (id >= 0 && used >> (size_t)id / size & 1) ints(&call->out, t)[j++] = id;
    }
    return true;
}

static bool take(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], call->in[0].rows == 1 ? 0 : t);
    const int32_t *ids = ints(&call->in[1], t);
    size_t cols = call->in[0].cols, k = call->out.cols;
    double taken = call->node->epsilon, highest = -INFINITY, total = 0;
    for (size_t j = 0; j < k; j++) {
        if (!is_below(ids[j], cols)) return false;
        taken += x[ids[j]];
    }
    for (size_t i = 0; i < cols; i++) highest = fmax(highest, x[i]);
    for (size_t i = 0; i < cols; i++) total += exp(x[i] - highest);
    take_kind kind = call->node->take;
    for (size_t j = 0; j < k; j++)
        floats(&call->out, t)[j] = kind == TAKE_PLAIN ? x[ids[j]]
                                   : kind == TAKE_NORMALIZED
                                       ? (float)(x[ids[j]] / taken)
                                       : (float)(exp(x[ids[j]] - highest) / total);
    return true;
}

static bool slice_heads(const reference_call *call, size_t t) {
    slice_settings s = call->node->slice;
    for (size_t i = 0; i < call->out.cols; i++)
        floats(&call->out, t)[i] =
            floats(&call->in[0], t)[s.first + i / s.size * s.step + i % s.size];
    return true;
}

static bool concat(const reference_call *call, size_t t) {
    size_t heads = call->out.cols / call->node->head_size;
    float *y = floats(&call->out, t);
    for (size_t head = 0; head < heads; head++)
        for (const reference_matrix *x = call->in; x < call->in + 2; x++)
            for (size_t size = x->cols / heads, i = 0; i < size; i++)
                *y++ = floats(x, t)[head * size + i];
    return true;
}

static bool sum_heads(const reference_call *call, size_t t) {
    const float *x = floats(&call->in[0], t);
    for (size_t head = 0; head < call->out.cols; head++) {
        double sum = 0;
        for (size_t i = 0; i < call->node->head_size; i++) sum += *x++;
        floats(&call->out, t)[head] = (float)sum;
    }
    return true;
}

static bool hadamard(const reference_call *call, size_t t) {
    size_t size = call->node->head_size;
    for (size_t i = 0; i < call->out.cols; i++) {
        const float *x = floats(&call->in[0], t) + i / size * size;
        double sum = 0;
        for (size_t j = 0; j < size; j++) sum += __builtin_parityll(i & j) ? -x[j] : x[j];
        floats(&call->out, t)[i] = (float)(sum / sqrt((double)size));
    }
    return true;
}

static bool position_scale(const reference_call *call, size_t t) {
    double periods = floor(*ints(&call->in[0], t) / (double)call->node->period);
    *floats(&call->out, t) = (float)(1 + call->node->factor * log1p(periods));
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
    [OP_STORE_KEYS] = reference_store,
    [OP_STORE_VALUES] = reference_store,
    [OP_ATTENTION] = reference_attention,
    [OP_TOP_K] = top_k,
    [OP_SOFTMAX_AT] = softmax_at,
    [OP_EXPERT_MATMUL] = expert_matmul,
    [OP_WEIGHTED_SUM] = weighted_sum,
    [OP_LAYER_NORM] = layer_norm,
    [OP_ACTIVATE] = activation,
    [OP_SNAKE] = snake,
    [OP_CONV] = conv,
    [OP_SHORT_CONV] = reference_short_conv,
    [OP_SLICE] = slice_heads,
    [OP_CONCAT] = concat,
    [OP_SUM_HEADS] = sum_heads,
    [OP_HADAMARD] = hadamard,
    [OP_TAKE] = take,
    [OP_POSITION_SCALE] = position_scale,
    [OP_TOP_BLOCKS] = reference_top_blocks,
};

bool reference_has(op_kind op) {
    return op == OP_MATMUL || op_is_recurrent(op) || for_token[op];
}

/* False if an id, slot, sequence or page is out of range. */
static bool compute(const reference_call *call) {
    op_kind op = call->node->op;
    if (op == OP_MATMUL) {
        matmul(call);
        return true;
    }
    if (op_is_recurrent(op)) {
        reference_recurrent(call);
        return true;
    }
    size_t tokens = op_is_store(op) ? call->in[0].rows : call->out.rows;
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
    bool fits = !op_is_recurrent(node->op) || host_runs_fit(plan, node, sizes);
    if (fits && compute(&call)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT, "%s met an index that is out of range",
                op_name(node->op));
}
