#include "device/probe/workload.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* Quantizing is slow, so rows repeat, at a period that no kernel's tile shares. */
enum { DISTINCT_ROWS = 61 };

/* GPUs have kernels of their own for a batch of up to this many. */
enum { FEW_TOKENS = 8 };

/* For each token, the RMS of the error over that of the result. Sound kernels that round their
 * inputs to 8 bits reach about half of this in a layer. */
static const double TOLERANCE = 0.06;

static bool fill(workload *work, const weight_source *shape, float centre, float reach,
                 uint8_t *data) {
    size_t row_bytes = type_row_bytes(shape->type, shape->cols);
    float *row = NEW_ARRAY(float, shape->cols);
    if (!row) return false;
    for (size_t r = 0; r < MIN(shape->rows, DISTINCT_ROWS); r++) {
        for (size_t c = 0; c < shape->cols; c++)
            row[c] = centre + reach * (float)(2 * rng_unit(&work->random) - 1);
        type_encode_row(shape->type, row, shape->cols, data + r * row_bytes);
    }
    for (size_t r = DISTINCT_ROWS; r < shape->rows; r++)
        memcpy(data + r * row_bytes, data + r % DISTINCT_ROWS * row_bytes, row_bytes);
    mem_free(row);
    return true;
}

static value_id add_weight(workload *work, tensor_type type, size_t matrices, size_t rows,
                           size_t cols, float centre, float reach) {
    size_t index = work->weight_count++;
    weight_source *source = &work->sources[index];
    *source = (weight_source){.name = "probe",
                              .type = type,
                              .matrices = matrices,
                              .rows = rows,
                              .cols = cols,
                              .data = (const void *const *)work->contents[index]};
    for (size_t i = 0; i < matrices; i++) {
        void *data = work->contents[index][i] = mem_alloc(rows, type_row_bytes(type, cols));
        if (!data || !fill(work, source, centre, reach, data)) work->out_of_memory = true;
    }
    return build_weight(&work->b, source->name, (int32_t)index, type, matrices, rows, cols);
}

value_id workload_experts(workload *work, tensor_type type, size_t count, size_t rows,
                          size_t cols) {
    return add_weight(work, type, count, rows, cols, 0, sqrtf(3.0f / (float)cols));
}

value_id workload_matrix(workload *work, tensor_type type, size_t rows, size_t cols) {
    return workload_experts(work, type, 1, rows, cols);
}

value_id workload_gains(workload *work, size_t cols) {
    return add_weight(work, TYPE_F32, 1, 1, cols, 1, 0.5f);
}

keel_status workload_finish(workload *work, keel_error *err) {
    TRY(builder_finish(&work->b, &work->graph, err));
    return work->out_of_memory ? FAIL_MEMORY(err, "the probe's weights") : KEEL_OK;
}

void workload_free(workload *work) {
    graph_free(work->graph);
    for (size_t i = 0; i < work->weight_count; i++)
        for (size_t j = 0; j < work->sources[i].matrices; j++) mem_free(work->contents[i][j]);
}

keel_status workload_load(const workload *work, device *dev, loaded_workload *loaded,
                          keel_error *err) {
    loaded->bounds = work->graph->bounds;
    TRY(weights_create(dev, work->graph, false, &loaded->weights, err));
    TRY(weights_load(loaded->weights, work->sources, (progress_handler){0}, err));
    return states_create(dev, work->graph, &loaded->states, err);
}

keel_status workload_plan(loaded_workload *loaded, size_t tokens, executable **plan,
                          keel_error *err) {
    const size_t bounds[WORKLOAD_PLANS] = {1, FEW_TOKENS, loaded->bounds.of[0]};
    size_t index = (tokens > 1) + (tokens > FEW_TOKENS);
    executable **kept = &loaded->plans[index];
    plan_options options = {.bounds = {{bounds[index]}}};
    if (!*kept) TRY(executable_create(loaded->weights, loaded->states, &options, kept, err));
    *plan = *kept;
    return KEEL_OK;
}

void workload_unload(loaded_workload *loaded) {
    for (size_t i = 0; i < WORKLOAD_PLANS; i++) executable_free(loaded->plans[i]);
    states_free(loaded->states);
    weights_free(loaded->weights);
}

keel_status workload_compare(const void *got, const void *wanted, size_t tokens, size_t cols,
                             keel_error *err) {
    const float *ours = got, *right = wanted;
    for (size_t token = 0; token < tokens; token++) {
        double errors = 0, squares = 0;
        for (size_t i = token * cols; i < (token + 1) * cols; i++) {
            errors += pow((double)ours[i] - right[i], 2);
            squares += pow(right[i], 2);
        }
        double share = sqrt(errors / squares);
        if (!isfinite(share))
            return FAIL(err, KEEL_ERROR_NUMERIC, "", "token %zu has a NaN or an infinity", token);
        if (share > TOLERANCE)
            return FAIL(err, KEEL_ERROR_NUMERIC, "", "token %zu is off by %.3g%%", token,
                        100 * share);
    }
    return KEEL_OK;
}
