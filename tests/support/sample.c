#include "support/sample.h"

#include <stdio.h>

#include "base/alloc.h"
#include "support/random_tensor.h"
#include "support/unit.h"

sample *sample_new(const char *label_format, ...) {
    sample *s = NEW(sample);
    CHECK(s);
    va_list values;
    va_start(values, label_format);
    vsnprintf(s->label, sizeof s->label, label_format, values);
    va_end(values);
    for (const char *c = s->label; *c; c++)
        s->random.state = mix_bits(s->random.state + (uint8_t)*c);
    return s;
}

static void check_built(const sample *s) {
    CHECK_THAT(s->b.error.status == KEEL_OK, "%s: %s", s->label, s->b.error.cause);
}

static void know_all_values(sample *s) {
    check_built(s);
    CHECK(RESERVE(s->contents, s->capacity, s->b.made.value_count));
    while (s->known < s->b.made.value_count) s->contents[s->known++] = NULL;
}

void sample_finish(sample *s) {
    keel_error err;
    know_all_values(s);
    CHECK_OK(builder_finish(&s->b, &s->graph, &err));
    s->sources = NEW_ARRAY(weight_source, s->known);
    CHECK(s->sources);
    for (size_t i = 0; i < s->known; i++) {
        const graph_value *value = &s->graph->values[i];
        if (value->role != ROLE_WEIGHT) continue;
        const void **data = NEW_ARRAY(const void *, value->matrices);
        CHECK(data);
        for (size_t m = 0; m < value->matrices; m++)
            data[m] = (uint8_t *)s->contents[i] + m * value->rows.fixed * value->stride;
        s->sources[i] = (weight_source){
            value->name, value->type, value->matrices, value->rows.fixed, value->cols, data, false};
    }
}

void sample_free(sample *s) {
    for (size_t i = 0; i < s->known; i++) {
        mem_free(s->contents[i]);
        mem_free((void *)s->sources[i].data);
    }
    mem_free(s->contents);
    mem_free(s->sources);
    graph_free(s->graph);
    mem_free(s);
}

size_t sample_pick(sample *s, size_t count) {
    return rng_below(&s->random, (uint32_t)count);
}

void sample_shuffle(sample *s, int32_t *items, size_t count) {
    for (; count > 1; count--) {
        size_t other = sample_pick(s, count);
        int32_t last = items[count - 1];
        items[count - 1] = items[other];
        items[other] = last;
    }
}

/* Returns the count of its numbers. */
static size_t give_contents(sample *s, value_id id) {
    know_all_values(s);
    const graph_value *value = &s->b.made.values[id];
    size_t rows = value->matrices * value_rows(value, &s->b.made.bounds);
    s->contents[id] = mem_alloc(rows, value->stride);
    CHECK(s->contents[id]);
    return rows * value->cols;
}

value_id sample_experts(sample *s, tensor_type type, size_t matrices, size_t rows, size_t cols) {
    value_id id =
        build_weight(&s->b, "weight", (int32_t)s->b.made.value_count, type, matrices, rows, cols);
    give_contents(s, id);
    random_tensor(type, matrices * rows, cols, rng_next(&s->random), s->contents[id]);
    return id;
}

value_id sample_weight(sample *s, tensor_type type, size_t rows, size_t cols) {
    return sample_experts(s, type, 1, rows, cols);
}

value_id sample_vector(sample *s, size_t cols, float centre) {
    value_id id = sample_weight(s, TYPE_F32, 1, cols);
    for (size_t i = 0; i < cols; i++)
        floats_of(s, id)[i] = centre + (float)rng_unit(&s->random) - 0.5f;
    return id;
}

value_id sample_floats(sample *s, row_count rows, size_t cols) {
    value_id id = build_input(&s->b, "floats", TYPE_F32, rows, cols);
    for (size_t i = give_contents(s, id); i--;)
        floats_of(s, id)[i] = (float)(2 * rng_unit(&s->random) - 1);
    return id;
}

value_id sample_exact_floats(sample *s, row_count rows, size_t cols) {
    value_id id = build_input(&s->b, "floats", TYPE_F32, rows, cols);
    /* One in 32 is 127 steps. For AVX2's rounding, columns 0, 1, 4 and 5 of every eight come to 252
     * steps, and so do the rest. */
    for (size_t i = give_contents(s, id), size = 0; i--;) {
        size_t pair = i % 32 / 2, total = pair == 5 ? 127 : pair == 7 ? 125 : 126;
        size = i % 2 == 0 ? total - size : pair == 5 ? total : sample_pick(s, total + 1);
        floats_of(s, id)[i] = (float)size / (sample_pick(s, 2) ? 128 : -128);
    }
    return id;
}

value_id sample_ids(sample *s, row_count rows, size_t cols, size_t below) {
    value_id id = build_input(&s->b, "ids", TYPE_I32, rows, cols);
    for (size_t i = give_contents(s, id); i--;) ids_of(s, id)[i] = (int32_t)sample_pick(s, below);
    return id;
}

static size_t cols_of(const sample *s, value_id x) {
    check_built(s);
    return s->b.made.values[x].cols;
}

value_id sample_conv(sample *s, value_id x, size_t outputs, conv_settings settings) {
    value_id weight =
        sample_weight(s, TYPE_F32, settings.phases * outputs, settings.taps * cols_of(s, x));
    return build_conv(&s->b, weight, x, sample_vector(s, outputs, 0), &settings);
}

value_id sample_snake(sample *s, value_id x, float frequency) {
    value_id frequencies = sample_vector(s, cols_of(s, x), frequency);
    return build_snake(&s->b, x, frequencies, sample_vector(s, cols_of(s, x), 0.5f));
}

value_id sample_output(sample *s, value_id value) {
    check_built(s);
    graph_value named = s->b.made.values[value];
    build_output(&s->b, named.name, value);
    return value;
}
