/* The conformance suite holds every device in support/devices.c to the reference. This part takes
 * the operations one at a time; attention and whole layers have their own files. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/devices.h"
#include "support/random_tensor.h"
#include "support/rig.h"
#include "support/unit.h"

static const type_info *weight_type(size_t index) {
    const type_info *type;
    for (size_t i = 0; (type = type_info_at(i)); i++)
        if (type->type != TYPE_I32 && index-- == 0) break;
    return type;
}

#define FOR_EACH_WEIGHT_TYPE(type) \
    for (size_t type##_index = 0; ((type) = weight_type(type##_index)); type##_index++)

static bool is_quantized(const type_info *type) {
    return type->scheme.block_weights > 1;
}

/* Compiling a GPU's kernels is slow, so where it runs a share of the cases, one lattice type stands
 * for the others in all but those that check its decoder. */
static bool has_only_basic_cases(const type_info *type) {
    return getenv("KEEL_TEST_SHARE") && type->scheme.lattice && type->type != TYPE_IQ2_XS;
}

/* The least width of whole blocks that holds `cols`. */
static size_t width_for(const type_info *type, size_t cols) {
    return round_up(cols, (size_t)type->scheme.block_weights);
}

static value_id strided_ids(sample *s, row_count rows, size_t cols, size_t below) {
    return build_view_cols(&s->b, sample_ids(s, rows, cols + 2, below), 1, cols);
}

/* The activations lose nothing in int8, so that quantized types too meet the float tolerance. */
static sample *exact_matmul(const type_info *type, size_t rows, size_t cols, size_t tokens) {
    cols = width_for(type, cols);
    sample *s = sample_new("matmul by %s [%zu, %zu]", type->name, rows, cols);
    value_id x = sample_exact_floats(s, build_symbol(&s->b, tokens), cols);
    sample_output(s, build_matmul(&s->b, sample_weight(s, type->type, rows, cols), x));
    return s;
}

TEST(matmul_of_every_type_at_awkward_sizes) {
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type) {
        CONFORMS(exact_matmul(type, 37, 283, 70), FLOAT_TOLERANCE, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17,
                 70);
        CONFORMS(exact_matmul(type, 19, 4321, 13), FLOAT_TOLERANCE, 1, 2, 13);
        if (has_only_basic_cases(type)) continue;
        CONFORMS(exact_matmul(type, 1, 1, 2), FLOAT_TOLERANCE, 1, 2);
        CONFORMS(exact_matmul(type, 7, 31, 300), FLOAT_TOLERANCE, 0, 1, 2, 5, 7, 13, 70, 300);
        CONFORMS(exact_matmul(type, 64, 512, 33), FLOAT_TOLERANCE, 1, 32, 33);
        CONFORMS(exact_matmul(type, 531, 67, 17), FLOAT_TOLERANCE, 1, 17);
    }
}

TEST(matmul_rounds_any_activations_no_worse_than_int8) {
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type) {
        if (has_only_basic_cases(type)) continue;
        sample *s = sample_new("matmul of a view by %s", type->name);
        size_t cols = width_for(type, 737);
        value_id x = strided_floats(s, build_symbol(&s->b, 13), cols);
        sample_output(s, build_matmul(&s->b, sample_weight(s, type->type, 45, cols), x));
        double for_floats = type->type == TYPE_BF16 ? BF16_TOLERANCE : FLOAT_TOLERANCE;
        CONFORMS(s, is_quantized(type) ? INT8_TOLERANCE : for_floats, 1, 5, 13);
    }
}

/* Enough rows and tokens that a GPU's block goes on from one tile or group of rows to the next. */
TEST(fused_products_of_many_tiles) {
    static const tensor_type types[] = {TYPE_Q4_K, TYPE_Q6_K, TYPE_Q8_0};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        enum { ROWS = 403, COLS = 768, TOKENS = 131 };
        sample *s = sample_new("many tiles of %s", type_name(types[i]));
        builder *b = &s->b;
        row_count tokens = build_symbol(b, TOKENS);
        value_id x = sample_exact_floats(s, tokens, COLS), y = sample_exact_floats(s, tokens, COLS);
        value_id addend = strided_floats(s, tokens, ROWS);
        value_id gate = build_matmul(b, sample_weight(s, types[i], ROWS, COLS), x);
        value_id up = build_matmul(b, sample_weight(s, types[i], ROWS, COLS), x);
        sample_output(s, build_glu(b, gate, up, ACTIVATION_SILU));
        value_id product = build_matmul(b, sample_weight(s, types[i], ROWS, COLS), y);
        sample_output(s, build_add(b, product, addend));
        CONFORMS(s, 3 * FLOAT_TOLERANCE, 1, 6, 16, TOKENS);
    }
}

/* Rows so long, and so few, that a GPU's blocks share a tile's columns. */
TEST(fused_products_of_long_rows) {
    static const tensor_type types[] = {TYPE_Q4_K, TYPE_Q6_K, TYPE_IQ2_XS};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        enum { ROWS = 201, COLS = 3328, TOKENS = 131 };
        sample *s = sample_new("long rows of %s", type_name(types[i]));
        builder *b = &s->b;
        row_count tokens = build_symbol(b, i ? 17 : TOKENS);
        value_id x = sample_exact_floats(s, tokens, COLS);
        value_id addend = strided_floats(s, tokens, ROWS);
        value_id product = build_matmul(b, sample_weight(s, types[i], ROWS, COLS), x);
        sample_output(s, build_add(b, product, addend));
        CONFORMS(s, 3 * FLOAT_TOLERANCE, 17, i ? 0 : TOKENS);
    }
}

/* Sums that would saturate 16 bits, and activations beyond F16's range on both sides. */
TEST(matmul_survives_extreme_values) {
    static const float sizes[] = {127, -127 * 0x1p24f, 127 * 0x1p-40f, 0};
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type)
        for (size_t ends = 0; ends < 4 && !has_only_basic_cases(type); ends++) {
            enum { ROWS = 9, COLS = 1024, TOKENS = 17 };
            sample *s = sample_new("extreme %s, case %zu", type->name, ends);
            row_count tokens = build_symbol(&s->b, TOKENS);
            value_id weight = sample_weight(s, type->type, ROWS, COLS);
            extreme_tensor(type->type, ROWS, COLS, ends & 1, ends >> 1, s->contents[weight]);
            for (size_t i = 0; i < COUNT_OF(sizes); i++) {
                value_id x = sample_floats(s, tokens, COLS);
                for (size_t j = 0; j < (size_t)TOKENS * COLS; j++) floats_of(s, x)[j] = sizes[i];
                sample_output(s, build_matmul(&s->b, weight, x));
            }
            CONFORMS(s, FLOAT_TOLERANCE, 1, TOKENS);
        }
}

TEST(gather_from_every_type_alone_or_tied_to_a_matmul) {
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type)
        for (int tied = 0; tied < 2; tied++) {
            enum { ROWS = 43 };
            sample *s = sample_new("gather from %s%s", tied ? "tied " : "", type->name);
            row_count tokens = build_symbol(&s->b, 70);
            size_t cols = width_for(type, 283);
            value_id table = sample_weight(s, type->type, ROWS, cols),
                     ids = sample_ids(s, tokens, 1, 1);
            for (int32_t i = 0; i < 70; i++) ids_of(s, ids)[i] = ROWS - 1 - i % ROWS;
            sample_output(s, build_gather(&s->b, table, ids));
            if (tied)
                sample_output(s, build_matmul(&s->b, table, sample_exact_floats(s, tokens, cols)));
            CONFORMS(s, tied ? FLOAT_TOLERANCE : 0, 0, 1, 70);
        }
}

TEST(gather_from_a_value_and_one_weight_in_many_roles) {
    sample *s = sample_new("gather from a view, and a weight in many roles");
    row_count picked = build_symbol(&s->b, 7), tokens = build_symbol(&s->b, 13);
    value_id x = strided_floats(s, tokens, 20), weight = sample_vector(s, 20, 1);
    sample_output(s, build_gather(&s->b, x, strided_ids(s, picked, 1, 13)));
    sample_output(s, build_matmul(&s->b, weight, x));
    sample_output(s, build_rms_norm(&s->b, x, weight, 1e-5f));
    value_id square = sample_weight(s, TYPE_F32, 20, 20);
    sample_output(s, build_matmul(&s->b, square, x));
    sample_output(s, build_scale(&s->b, square, 2));
    CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 7);
}

TEST(experts_of_every_type) {
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type)
        for (size_t k = 1; k <= 3 && !has_only_basic_cases(type); k += 2) {
            sample *s = sample_new("%zu of 5 experts of %s", k, type->name);
            row_count tokens = build_symbol(&s->b, 70);
            size_t cols = width_for(type, 96);
            /* A token may name one expert twice, and an expert may have no tokens. */
            value_id ids = strided_ids(s, tokens, k, 5),
                     weight = sample_experts(s, type->type, 5, 21, cols);
            sample_output(
                s, build_expert_matmul(&s->b, weight, sample_exact_floats(s, tokens, cols), ids));
            sample_output(s, build_expert_matmul(&s->b, weight,
                                                 sample_exact_floats(s, tokens, k * cols), ids));
            CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 2, 13, 70);
        }
}

/* A GPU's grid is sized for an even share, so its blocks must go round again. */
TEST(one_expert_takes_every_token) {
    static const tensor_type types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0, TYPE_Q6_K};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const type_info *type = type_info_of(types[i]);
        sample *s = sample_new("one of 8 experts of %s", type->name);
        row_count tokens = build_symbol(&s->b, 150);
        size_t cols = width_for(type, 160);
        value_id ids = strided_ids(s, tokens, 2, 1), x = sample_exact_floats(s, tokens, cols);
        sample_output(s,
                      build_expert_matmul(&s->b, sample_experts(s, types[i], 8, 40, cols), x, ids));
        CONFORMS(s, FLOAT_TOLERANCE, 150);
    }
}

static void add_row_operations(sample *s, value_id x, row_count tokens, size_t cols) {
    builder *b = &s->b;
    value_id y = strided_floats(s, tokens, cols), row = sample_vector(s, cols, 0);
    value_id viewed_row = build_view_rows(b, strided_floats(s, fixed_rows(3), cols), 2, 1);
    sample_output(s, build_add(b, x, y));
    sample_output(s, build_add(b, x, row));
    sample_output(s, build_mul(b, x, y));
    sample_output(s, build_mul(b, x, viewed_row));
    sample_output(s, build_rms_norm(b, x, row, 1e-6f));
    if (cols % 5 == 0) sample_output(s, build_rms_norm(b, x, sample_vector(s, cols / 5, 1), 0.5f));
    static const float factors[] = {1e-3f, 4, 300};
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        value_id scaled = sample_output(s, build_scale(b, x, factors[i]));
        sample_output(s, build_soft_cap(b, scaled, 30));
        for (activation_kind kind = 0; kind < ACTIVATION_COUNT; kind++)
            sample_output(s, build_glu(b, scaled, y, kind));
    }
}

TEST(every_activation_gates_a_pair_of_products) {
    for (size_t tokens = 1; tokens < 30; tokens += 20) {
        sample *s = sample_new("gated products of %zu tokens", tokens);
        value_id x = sample_floats(s, build_symbol(&s->b, tokens), 40);
        for (activation_kind kind = 0; kind < ACTIVATION_COUNT; kind++) {
            value_id gate = build_matmul(&s->b, sample_weight(s, TYPE_F32, 50, 40), x);
            value_id up = build_matmul(&s->b, sample_weight(s, TYPE_F32, 50, 40), x);
            sample_output(s, build_glu(&s->b, gate, up, kind));
        }
        CONFORMS(s, FLOAT_TOLERANCE, tokens);
    }
}

TEST(operations_on_rows) {
    static const size_t widths[] = {1, 5, 16, 33, 100, 1285};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        sample *s = sample_new("rows of %zu", widths[i]);
        size_t most = widths[i] < 50 ? 300 : 13;
        row_count tokens = build_symbol(&s->b, most);
        add_row_operations(s, strided_floats(s, tokens, widths[i]), tokens, widths[i]);
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 7, most);
    }
}

TEST(rope_of_whole_and_partial_heads) {
    static const size_t heads[][2] = {{2, 2},   {8, 8},     {20, 20},  {64, 16},
                                      {80, 34}, {128, 128}, {256, 256}};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        size_t size = heads[i][0], rotated = heads[i][1];
        sample *s = sample_new("rope of %zu in %zu", rotated, size);
        row_count tokens = build_symbol(&s->b, 13);
        value_id positions = strided_ids(s, tokens, 1, 1 << 20),
                 x = strided_floats(s, tokens, 3 * size);
        value_id table =
            build_rope_table(&s->b, positions, sample_vector(s, rotated / 2, 0.5f), 1.25f);
        sample_output(s, table);
        sample_output(s, build_rope(&s->b, x, table, size, ROPE_NEIGHBOURS));
        sample_output(s, build_rope(&s->b, x, table, size, ROPE_HALVES));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 13);
    }
}

TEST(routing_with_ties_and_large_scores) {
    static const size_t choices[][2] = {{1, 1}, {8, 2}, {7, 7}, {128, 8}, {131, 64}};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        size_t experts = choices[i][0], k = choices[i][1];
        sample *s = sample_new("routing to %zu of %zu", k, experts);
        row_count tokens = build_symbol(&s->b, 70);
        value_id wide = sample_floats(s, tokens, experts + 1);
        for (size_t j = 0; j < 70 * (experts + 1); j++)
            floats_of(s, wide)[j] = 200 + (float)sample_pick(s, 9);
        value_id scores = build_view_cols(&s->b, wide, 1, experts);
        value_id ids = sample_output(s, build_top_k(&s->b, scores, k));
        value_id shares = sample_output(s, build_softmax_at(&s->b, scores, ids));
        sample_output(s, build_weighted_sum(&s->b, strided_floats(s, tokens, k * 21), shares));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 70);
    }
}

/* check_close wants NaN where the reference has it, and nowhere else. */
TEST(a_nan_reaches_the_results_that_depend_on_it) {
    enum { COLS = 512, TOKENS = 17 };
    sample *s = sample_new("NaN in an operand");
    builder *b = &s->b;
    row_count tokens = build_symbol(b, TOKENS);
    value_id x = sample_exact_floats(s, tokens, COLS);
    floats_of(s, x)[0] = floats_of(s, x)[5 * COLS + 300] = floats_of(s, x)[TOKENS * COLS - 1] = NAN;
    add_row_operations(s, x, tokens, COLS);
    value_id ids = sample_ids(s, tokens, 2, 3);
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type) {
        if (has_only_basic_cases(type)) continue;
        sample_output(s, build_matmul(b, sample_weight(s, type->type, 11, COLS), x));
        sample_output(s, build_expert_matmul(b, sample_experts(s, type->type, 3, 5, COLS), x, ids));
    }
    sample_output(s, build_rope(b, x, sample_floats(s, tokens, 64), 64, ROPE_HALVES));
    value_id shares =
        sample_output(s, build_softmax_at(b, x, sample_output(s, build_top_k(b, x, 4))));
    sample_output(s, build_weighted_sum(b, sample_floats(s, tokens, 40), shares));
    CONFORMS(s, FLOAT_TOLERANCE, 1, TOKENS);
}

/* People pick these types so that a model fits. Real models have no rows of fewer than 512. */
TEST(the_smallest_types_grow_by_at_most_a_tenth) {
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type) {
        if (!type->scheme.lattice && type->type != TYPE_NVFP4) continue;
        for (size_t cols = 512; cols <= 32768; cols += 256) {
            graph_value weight = {
                .type = type->type, .matrices = 1, .rows.fixed = 512, .cols = cols};
            weight.stride = type_row_bytes(type->type, cols);
            device *dev;
            FOR_EACH_DEVICE (dev) {
                weight_usage usage = {.ops = 1u << OP_MATMUL};
                size_t bytes = dev->info.backend->query_weight(dev, &weight, usage).bytes;
                CHECK_THAT(10 * bytes <= 11 * weight.rows.fixed * weight.stride,
                           "%s in rows of %zu on %s", type->name, cols, dev->info.name);
            }
        }
    }
}

TEST(a_weight_that_is_not_finite_is_refused_by_name) {
    keel_error err;
    const type_info *type;
    FOR_EACH_WEIGHT_TYPE (type) {
        if (type->type == TYPE_NVFP4) continue; /* any bytes are finite weights */
        sample *s = exact_matmul(type, 37, 256, 1);
        sample_finish(s);
        value_id id = s->graph->nodes[0].operands[0];
        size_t bytes = 37 * s->graph->values[id].stride;
        uint8_t *last = (uint8_t *)s->contents[id] + bytes - type->block_bytes;
        memset(last, 0xff, type->block_bytes);
        s->sources[id].name = "blk.7.ffn_up";
        device *dev;
        FOR_EACH_DEVICE (dev) {
            weight_set *weights;
            CHECK_OK(weights_create(dev, s->graph, false, &weights, &err));
            CHECK_FAILS(weights_load(weights, s->sources, (progress_handler){0}, &err),
                        KEEL_ERROR_NUMERIC, "blk.7.ffn_up");
            weights_free(weights);
        }
        sample_free(s);
    }
}

static void load_and_read(device *dev, const weight_source *source, weight_layout layout,
                          device_memory memory, uint8_t *bytes) {
    keel_error err;
    CHECK_OK(dev->info.backend->load_weight(dev, source, layout, memory, &err));
    CHECK_OK(dev->info.backend->read(dev, memory, bytes, &err));
}

static void check_reload(device *dev, tensor_type type) {
    /* Rows of this length have no padding, which may hold anything. */
    enum { STACK = 4, ROWS = 9, COLS = 2048, MOST_BYTES = 512 * 1024 };
    static uint8_t data[STACK][ROWS * COLS * sizeof(float)], wanted[MOST_BYTES], got[MOST_BYTES];
    for (size_t i = 0; i < STACK; i++) random_tensor(type, ROWS, COLS, i, data[i]);
    graph_value weight = {.type = type,
                          .matrices = STACK,
                          .rows.fixed = ROWS,
                          .cols = COLS,
                          .stride = type_row_bytes(type, COLS)};
    const backend *calls = dev->info.backend;
    weight_layout layout =
        calls->query_weight(dev, &weight, (weight_usage){.ops = 1u << OP_EXPERT_MATMUL});
    keel_error err;
    device_memory memory = {.size = layout.bytes};
    CHECK(layout.bytes <= MOST_BYTES);
    CHECK_OK(calls->allocate(dev, layout.bytes, &memory.buffer, &err));
    weight_source source = {
        .name = "stack", .type = type, .matrices = STACK, .rows = ROWS, .cols = COLS};
    const void *const loads[][STACK] = {{data[0], data[3], data[2], data[1]},
                                        {data[0], data[1], data[2], data[3]},
                                        {NULL, data[3], NULL, data[1]}};
    for (size_t i = 0; i < COUNT_OF(loads); i++) {
        source.data = loads[i];
        load_and_read(dev, &source, layout, memory, i ? got : wanted);
    }
    assert_memory_equal(got, wanted, layout.bytes);
    calls->release(dev, memory.buffer);
}

TEST(some_matrices_of_a_stack_are_replaced_and_the_rest_stay) {
    const type_info *type;
    device *dev;
    FOR_EACH_WEIGHT_TYPE (type)
        FOR_EACH_DEVICE (dev)
            if (dev->info.kind != DEVICE_CPU) check_reload(dev, type->type);
}

static value_id use_ids(sample *s, int use, row_count tokens, value_id ids, size_t count) {
    builder *b = &s->b;
    value_id x = sample_floats(s, tokens, 32);
    if (use == 0) return build_gather(b, sample_weight(s, TYPE_Q4_0, count, 32), ids);
    if (use == 1) return build_gather(b, sample_floats(s, fixed_rows(count), 32), ids);
    if (use == 2) return build_softmax_at(b, build_view_cols(b, x, 0, count), ids);
    return build_expert_matmul(b, sample_experts(s, use == 3 ? TYPE_Q8_0 : TYPE_F16, count, 8, 32),
                               x, ids);
}

TEST(an_id_out_of_range_is_an_error) {
    for (int use = 0; use < 5; use++) {
        sample *s = sample_new("ids out of range, use %d", use);
        row_count tokens = build_symbol(&s->b, 13);
        value_id ids = sample_ids(s, tokens, 1, 5);
        sample_output(s, use_ids(s, use, tokens, ids, 5));
        sample_finish(s);
        check_range_is_enforced(s, ids, 12, 5);
        sample_free(s);
    }
}

TEST(a_gather_stays_within_the_rows_of_this_run) {
    keel_error err;
    sample *s = sample_new("gather past the run's rows");
    value_id x = sample_floats(s, build_symbol(&s->b, 8), 4),
             id = sample_ids(s, fixed_rows(1), 1, 1);
    *ids_of(s, id) = 5;
    sample_output(s, build_gather(&s->b, x, id));
    sample_finish(s);
    device *dev;
    FOR_EACH_DEVICE (dev) {
        rig r = rig_open(s, dev, NULL);
        CHECK_OK(executable_run(r.exe, &(symbol_sizes){{6}}, &err));
        CHECK_FAILS(executable_run(r.exe, &(symbol_sizes){{5}}, &err), KEEL_ERROR_ARGUMENT, "");
        rig_close(&r);
    }
    sample_free(s);
}

/* No back end is ever given OP_COPY, so it stands for an operation that is new to them. */
TEST(an_operation_that_a_device_has_not_learned_gets_no_offer) {
    sample *s = sample_new("a new operation");
    value_id x = build_scale(&s->b, sample_floats(s, fixed_rows(2), 4), 2);
    sample_output(s, build_scale(&s->b, x, 3));
    sample_finish(s);
    graph *g = s->graph;
    g->nodes[1].op = OP_COPY;
    const weight_layout layouts[3] = {0};
    device *dev;
    FOR_EACH_DEVICE (dev) {
        const backend *owner = dev->info.backend;
        CHECK_THAT(owner->query_step(dev, g, layouts, &g->bounds, 1, 1).node_count == 0,
                   "%s offers to run it", dev->info.description);
        CHECK_THAT(owner->query_step(dev, g, layouts, &g->bounds, 0, 2).node_count == 1,
                   "%s fuses it", dev->info.description);
    }
    sample_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_of_every_type_at_awkward_sizes),
        cmocka_unit_test(matmul_rounds_any_activations_no_worse_than_int8),
        cmocka_unit_test(fused_products_of_many_tiles),
        cmocka_unit_test(fused_products_of_long_rows),
        cmocka_unit_test(matmul_survives_extreme_values),
        cmocka_unit_test(gather_from_every_type_alone_or_tied_to_a_matmul),
        cmocka_unit_test(gather_from_a_value_and_one_weight_in_many_roles),
        cmocka_unit_test(experts_of_every_type),
        cmocka_unit_test(one_expert_takes_every_token),
        cmocka_unit_test(every_activation_gates_a_pair_of_products),
        cmocka_unit_test(operations_on_rows),
        cmocka_unit_test(rope_of_whole_and_partial_heads),
        cmocka_unit_test(routing_with_ties_and_large_scores),
        cmocka_unit_test(a_nan_reaches_the_results_that_depend_on_it),
        cmocka_unit_test(the_smallest_types_grow_by_at_most_a_tenth),
        cmocka_unit_test(a_weight_that_is_not_finite_is_refused_by_name),
        cmocka_unit_test(an_id_out_of_range_is_an_error),
        cmocka_unit_test(some_matrices_of_a_stack_are_replaced_and_the_rest_stay),
        cmocka_unit_test(a_gather_stays_within_the_rows_of_this_run),
        cmocka_unit_test(an_operation_that_a_device_has_not_learned_gets_no_offer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
