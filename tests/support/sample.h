/* A sample: a graph with contents for its weights and inputs. */
#pragma once

#include "backend/backend.h"
#include "base/random.h"
#include "graph/builder.h"

typedef struct {
    char label[160]; /* for messages */
    builder b;
    graph *graph; /* once finished */
    rng random;
    void **contents; /* by value, for weights and inputs; an input's are as large as its bound */
    weight_source *sources; /* by value, once finished */
    size_t known, capacity;
} sample;

/* The label seeds the contents. */
sample *sample_new(const char *label_format, ...) PRINTF_LIKE(1, 2);
void sample_finish(sample *s);
void sample_free(sample *s);

size_t sample_pick(sample *s, size_t count);
#define PICK_FROM(s, array) ((array)[sample_pick(s, COUNT_OF(array))])
void sample_shuffle(sample *s, int32_t *items, size_t count);

value_id sample_experts(sample *s, tensor_type type, size_t matrices, size_t rows, size_t cols);
value_id sample_weight(sample *s, tensor_type type, size_t rows, size_t cols);

/* An F32 weight of one row, within 0.5 of `centre`. */
value_id sample_vector(sample *s, size_t cols, float centre);

/* An input within [-1, 1]. */
value_id sample_floats(sample *s, row_count rows, size_t cols);

/* A view with an odd offset and an odd stride. */
static inline value_id strided_floats(sample *s, row_count rows, size_t cols) {
    return build_view_cols(&s->b, sample_floats(s, rows, cols + 5), 3, cols);
}

/* An input within [-1, 1] too, but rounding it to F16, or to int8 in runs of 32 columns or more,
 * changes nothing. */
value_id sample_exact_floats(sample *s, row_count rows, size_t cols);

/* An input in [0, below). */
value_id sample_ids(sample *s, row_count rows, size_t cols, size_t below);

/* A convolution of x, with a weight and a bias of its own. */
value_id sample_conv(sample *s, value_id x, size_t outputs, conv_settings settings);

/* Snake, with frequencies near `frequency`. */
value_id sample_snake(sample *s, value_id x, float frequency);

value_id sample_output(sample *s, value_id value);

static inline float *floats_of(const sample *s, value_id value) {
    return s->contents[value];
}

static inline int32_t *ids_of(const sample *s, value_id value) {
    return s->contents[value];
}
