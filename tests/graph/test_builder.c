#include <math.h>

#include "base/alloc.h"
#include "graph/builder.h"
#include "support/unit.h"

static builder state_of_builder, *const b = &state_of_builder;
static const row_count T = {0, 0}, S = {1, 0};

static void start(void) {
    build_symbol(b, 10);
    build_symbol(b, 3);
}

static value_id floats(row_count rows, size_t cols) {
    return build_input(b, "x", TYPE_F32, rows, cols);
}

static value_id ids(row_count rows, size_t cols) {
    return build_input(b, "ids", TYPE_I32, rows, cols);
}

static value_id weight(tensor_type type, size_t matrices, size_t rows, size_t cols) {
    return build_weight(b, "w", 0, type, matrices, rows, cols);
}

static value_id kv(tensor_type type, size_t pages, size_t cols) {
    return build_kv_state(b, "kv", type, pages, cols);
}

static void check_refused(int line, keel_status status, const char *words) {
    keel_error err;
    graph *g;
    check_failure(__FILE__, line, builder_finish(b, &g, &err), &err, status, words);
    CHECK(!g);
}

#define REFUSES(words, ...) \
    (start(), (void)(__VA_ARGS__), check_refused(__LINE__, KEEL_ERROR_ARGUMENT, words))
#define TOO_LARGE(...) \
    (start(), (void)(__VA_ARGS__), check_refused(__LINE__, KEEL_ERROR_LIMIT, "too large"))

TEST(views_outputs_and_readers_are_recorded) {
    keel_error err;
    graph *g;
    start();
    value_id x = floats(fixed_rows(5), 64), w = weight(TYPE_Q8_0, 1, 20, 64);
    value_id y = build_matmul(b, w, x);
    value_id view = build_view_rows(b, build_view_cols(b, y, 3, 7), 2, 2);
    build_add(b, view, view);
    build_output(b, "y", y);
    CHECK_OK(builder_finish(b, &g, &err));
    const graph_value *v = &g->values[view];
    CHECK(v->root == y && v->role == ROLE_OUTPUT && v->producer == 0);
    CHECK(v->offset == 2 * 80 + 12 && v->stride == 80 && v->rows.fixed == 2 && v->cols == 7);
    CHECK(g->values[y].readers == 2 && g->values[x].readers == 1 && g->values[x].producer == -1);
    CHECK(g->values[w].stride == 68 && g->node_count == 2 && g->bounds.of[1] == 3);
    graph_free(g);
}

TEST(the_first_error_is_sticky_and_gives_the_shapes) {
    start();
    value_id x = floats(T, 48), bad = build_matmul(b, weight(TYPE_Q8_0, 1, 4, 32), x);
    CHECK(bad == NO_VALUE && build_scale(b, x, 2) == NO_VALUE && floats(T, 1) == NO_VALUE);
    CHECK(build_view_cols(b, bad, 0, 1) == NO_VALUE && build_add(b, bad, x) == NO_VALUE);
    build_output(b, "y", bad);
    check_refused(
        __LINE__, KEEL_ERROR_ARGUMENT,
        "matmul needs a weight [N, K] and F32 [T, K]; got w Q8_0 [4, 32], x F32 [up to 10, 48]");
}

TEST(values_are_checked) {
    REFUSES("above zero", floats(T, 0));
    REFUSES("above zero", floats(fixed_rows(0), 1));
    REFUSES("above zero", weight(TYPE_F32, 0, 1, 1));
    REFUSES("whole blocks", weight(TYPE_Q4_K, 1, 1, 288));
    REFUSES("keel knows", weight((tensor_type)4, 1, 1, 32));
    REFUSES("real numbers", weight(TYPE_I32, 1, 1, 1));
    REFUSES("F32 or I32", build_input(b, "x", TYPE_F16, T, 1));
    REFUSES("F32, F16, Q8_0", kv(TYPE_Q5_0, 1, 32));
    REFUSES("symbol of this graph", floats((row_count){2, 0}, 1));
    REFUSES("fewer symbols", start(), start(), start(), start());
    REFUSES("values of this graph", build_scale(b, NO_VALUE, 1));
    REFUSES("values of this graph", build_store_keys(b, 99, floats(T, 8), ids(T, 1), 8));
    REFUSES("whole result", build_output(b, "y", floats(T, 1)));
    REFUSES("whole result",
            build_output(b, "y", build_view_cols(b, build_scale(b, floats(T, 2), 1), 0, 1)));
    REFUSES("neither a weight", build_view_cols(b, weight(TYPE_F32, 1, 1, 4), 0, 1));
    REFUSES("neither a weight", build_view_rows(b, kv(TYPE_F32, 1, 4), 0, 1));
    REFUSES("columns inside", build_view_cols(b, floats(T, 4), 2, 3));
    REFUSES("columns inside", build_view_cols(b, floats(T, 4), SIZE_MAX, 2));
    REFUSES("fixed count", build_view_rows(b, floats(T, 4), 0, 1));
    REFUSES("fixed count", build_view_rows(b, floats(fixed_rows(2), 4), 2, 1));
}

TEST(sizes_cannot_overflow) {
    TOO_LARGE(floats(T, (size_t)INT32_MAX + 1));
    TOO_LARGE(floats(build_symbol(b, SIZE_MAX), 1));
    TOO_LARGE(kv(TYPE_F16, SIZE_MAX / PAGE_TOKENS + 2, 1));
    TOO_LARGE(weight(TYPE_F32, 1 << 30, 1 << 30, 1 << 30));
    TOO_LARGE(floats(fixed_rows(1 << 30), 1 << 29), floats(fixed_rows(1 << 30), 1 << 29));
    TOO_LARGE(build_expert_matmul(b, weight(TYPE_F32, 2, 1 << 30, 1), floats(T, 1), ids(T, 2)));
}

TEST(each_operation_checks_its_shapes) {
    const row_count one = fixed_rows(1);
    REFUSES("gather", build_gather(b, weight(TYPE_F32, 2, 4, 4), ids(T, 1)));
    REFUSES("gather", build_gather(b, kv(TYPE_F32, 1, 4), ids(T, 1)));
    REFUSES("gather", build_gather(b, floats(T, 4), floats(T, 1)));
    REFUSES("matmul", build_matmul(b, floats(one, 4), floats(T, 4)));
    REFUSES("matmul", build_matmul(b, weight(TYPE_F32, 1, 4, 4), ids(T, 4)));
    REFUSES("dividing C", build_rms_norm(b, floats(T, 10), floats(one, 4), 0));
    REFUSES("dividing C", build_rms_norm(b, floats(T, 4), weight(TYPE_F16, 1, 1, 4), 0));
    REFUSES("epsilon", build_rms_norm(b, floats(T, 4), floats(one, 4), NAN));
    REFUSES("add", build_add(b, floats(T, 4), floats(S, 4)));
    REFUSES("add", build_add(b, floats(one, 4), floats(T, 4)));
    REFUSES("mul", build_mul(b, floats(T, 4), floats(T, 5)));
    REFUSES("glu", build_glu(b, floats(T, 4), floats(one, 4), ACTIVATION_SILU));
    REFUSES("finite factor", build_scale(b, floats(T, 4), INFINITY));
    REFUSES("above zero", build_soft_cap(b, floats(T, 4), 0));
    REFUSES("rope_table", build_rope_table(b, ids(T, 1), floats(T, 4), 1));
    REFUSES("whole heads", build_rope(b, floats(T, 12), floats(T, 8), 8, ROPE_HALVES));
    REFUSES("whole heads", build_rope(b, floats(T, 12), floats(T, 8), 0, ROPE_HALVES));
    REFUSES("whole heads", build_rope(b, floats(T, 514), floats(T, 8), 514, ROPE_HALVES));
    REFUSES("R even", build_rope(b, floats(T, 8), floats(T, 10), 8, ROPE_HALVES));
    REFUSES("R even", build_rope(b, floats(T, 8), floats(T, 7), 8, ROPE_HALVES));
    REFUSES("KV states", build_store_keys(b, kv(TYPE_Q8_0, 1, 160), floats(T, 160), ids(T, 1), 80));
    REFUSES("KV states", build_store_keys(b, floats(T, 8), floats(T, 8), ids(T, 1), 8));
    REFUSES("as wide as", build_store_values(b, kv(TYPE_F16, 1, 8), floats(T, 16), ids(T, 1), 8));
    REFUSES("as wide as", build_store_values(b, kv(TYPE_F16, 1, 8), floats(T, 8), ids(S, 1), 8));
    REFUSES("top_k", build_top_k(b, floats(T, 4), 5));
    REFUSES("top_k", build_top_k(b, floats(T, 100), MAX_TOP_K + 1));
    REFUSES("softmax_at", build_softmax_at(b, floats(T, 4), ids(S, 2)));
    REFUSES("expert_matmul",
            build_expert_matmul(b, weight(TYPE_F32, 3, 4, 4), floats(T, 12), ids(T, 2)));
    REFUSES("weighted_sum", build_weighted_sum(b, floats(T, 10), floats(T, 3)));
}

static value_id conv(size_t rows, size_t cols, size_t bias, conv_settings settings) {
    value_id w = weight(TYPE_F32, 1, rows, cols), x = floats(T, 4);
    return build_conv(b, w, x, floats(fixed_rows(1), bias), &settings);
}

TEST(the_operations_of_audio_networks_check_their_shapes) {
    const row_count one = fixed_rows(1);
    REFUSES("layer_norm", build_layer_norm(b, floats(T, 4), floats(one, 2), floats(one, 4), 0));
    REFUSES("epsilon", build_layer_norm(b, floats(T, 4), floats(one, 4), floats(one, 4), -1));
    REFUSES("snake", build_snake(b, floats(T, 4), floats(one, 4), floats(T, 4)));
    REFUSES("activate", build_activate(b, ids(T, 4), ACTIVATION_SILU));
    REFUSES("taps * K", conv(6, 8, 6, (conv_settings){3, 1, 1, 1, 0}));
    REFUSES("taps * K", conv(7, 8, 3, (conv_settings){2, 1, 1, 2, 1}));
    REFUSES("taps * K", conv(6, 8, 6, (conv_settings){2, 1, 1, 2, 1}));
    REFUSES("an F32 weight", build_conv(b, weight(TYPE_F16, 1, 4, 4), floats(T, 4), floats(one, 4),
                                        &(conv_settings){1, 1, 0, 1, 0}));
    const conv_settings unsound[] = {{0, 1, 0, 1, 0},
                                     {3, 0, 0, 1, 0},
                                     {3, MAX_CONV_REACH / 2 + 1, 0, 1, 0},
                                     {3, SIZE_MAX / 2 + 1, 0, 1, 0},
                                     {3, 1, 3, 1, 0},
                                     {3, 1, 1, 0, 0},
                                     {3, 1, 1, 2, 2}};
    for (size_t i = 0; i < COUNT_OF(unsound); i++) REFUSES("a reach", conv(6, 12, 6, unsound[i]));
}

TEST(equal_multiples_of_a_symbol_are_one_row_count) {
    keel_error err;
    graph *g;
    start();
    row_count doubled = build_multiple(b, T, 2), sixfold = build_multiple(b, doubled, 3);
    CHECK(build_multiple(b, T, 6).symbol == sixfold.symbol);
    CHECK(build_multiple(b, T, 1).symbol == T.symbol);
    CHECK(build_multiple(b, fixed_rows(5), 3).fixed == 15);
    row_count other = build_multiple(b, S, 2);
    build_add(b, conv(6, 8, 3, (conv_settings){2, 1, 1, 2, 1}), floats(doubled, 3));
    CHECK_OK(builder_finish(b, &g, &err));
    CHECK(g->bounds.of[sixfold.symbol] == 60);
    symbol_sizes sizes = graph_with_multiples(g, (symbol_sizes){{7, 2, 99}});
    CHECK(sizes.of[doubled.symbol] == 14 && sizes.of[sixfold.symbol] == 42 &&
          sizes.of[other.symbol] == 4);
    graph_free(g);

    REFUSES("above zero", build_multiple(b, T, 0));
    REFUSES("symbol of this graph", build_multiple(b, (row_count){2, 0}, 2));
    TOO_LARGE(floats(build_multiple(b, T, SIZE_MAX / 2 + 1), 1));
}

static attention_context context;
static attention_settings settings;

static void prepare(void) {
    context = (attention_context){kv(TYPE_F16, 2, 16), kv(TYPE_F16, 2, 24), ids(T, 1), ids(T, 1),
                                  ids(S, 1),           ids(S, 5),           NO_VALUE};
    settings = (attention_settings){4, 2, .scale = 1};
}

static value_id attend(void) {
    return build_attention(b, floats(T, 32), &context, &settings);
}

#define REFUSES_ATTENTION(words, ...) REFUSES(words, prepare(), __VA_ARGS__, attend())

TEST(attention_checks_its_operands) {
    REFUSES_ATTENTION("count of KV heads", settings.kv_heads = 0);
    REFUSES_ATTENTION("count of KV heads", settings.heads = 3);
    REFUSES_ATTENTION("F32 queries", settings.heads = 2);
    REFUSES_ATTENTION("finite scale", settings.scale = NAN);
    REFUSES_ATTENTION("window", settings.window = SIZE_MAX);
    REFUSES_ATTENTION("as many pages", context.values = kv(TYPE_F16, 3, 24));
    REFUSES_ATTENTION("positions", context.positions = ids(S, 1));
    REFUSES_ATTENTION("lengths", context.pages = ids(T, 5));
    REFUSES_ATTENTION("one use", context.values = context.keys);
    REFUSES_ATTENTION("one use", build_store_values(b, context.keys, floats(T, 16), ids(T, 1), 8));
    REFUSES_ATTENTION("one head size",
                      build_store_keys(b, context.keys, floats(T, 16), ids(T, 1), 16));
    REFUSES_ATTENTION("store_keys needs", attend(),
                      build_store_keys(b, context.values, floats(T, 24), ids(T, 1), 12));
}

TEST(latent_values_sinks_and_blocks_are_checked) {
    REFUSES_ATTENTION("latent size", settings.latent_size = 9);
    REFUSES_ATTENTION("values of this graph", settings.sinks = true);
    REFUSES_ATTENTION("sinks", settings.sinks = true, context.extra = floats(fixed_rows(1), 2));
    REFUSES_ATTENTION("positions", context.positions = ids(T, 2));
    REFUSES_ATTENTION("causal", settings.block_size = 4, context.extra = ids(T, 2));
    REFUSES_ATTENTION("bits", settings.block_size = 4, settings.causal = true,
                      context.extra = ids(T, 1));
    REFUSES("divides a page", prepare(), build_top_blocks(b, floats(T, 48), &context, 3, 2));
    REFUSES("whole heads", prepare(), build_top_blocks(b, floats(T, 40), &context, 4, 2));
    REFUSES("one head", prepare(), attend(), build_top_blocks(b, floats(T, 48), &context, 4, 2));
}

TEST(the_operations_on_heads_and_routers_check_their_shapes) {
    REFUSES("mul", build_mul(b, floats(T, 4), floats(T, 3)));
    REFUSES("glu", build_glu(b, floats(T, 4), floats(T, 2), ACTIVATION_SILU));
    REFUSES("inside a head", build_slice_heads(b, floats(T, 12), 3, 2, 3));
    REFUSES("inside a head", build_slice_heads(b, floats(T, 12), 3, SIZE_MAX, 2));
    REFUSES("whole heads", build_slice_heads(b, floats(T, 12), 0, 0, 1));
    REFUSES("below 2^31", build_repeat(b, floats(T, 2), SIZE_MAX / 2 + 2));
    REFUSES("whole heads", build_concat(b, floats(T, 4), floats(T, 3), 2));
    REFUSES("same rows", build_concat(b, floats(T, 4), floats(S, 4), 2));
    REFUSES("whole heads", build_sum_heads(b, floats(T, 4), 3));
    REFUSES("power of two", build_hadamard(b, floats(T, 96), 96));
    REFUSES("period", build_position_scale(b, ids(T, 1), 1, 0));
    REFUSES("[A, R / 2]", build_rope_table(b, ids(T, 3), floats(fixed_rows(2), 4), 1));
    REFUSES("equal groups", build_top_k_in_groups(b, floats(T, 12), 2, (group_settings){5, 1}));
    REFUSES("equal groups", build_top_k_in_groups(b, floats(T, 12), 4, (group_settings){4, 1}));
    REFUSES("equal groups", build_top_k_in_groups(b, floats(T, 12), 1, (group_settings){0, 1}));
    REFUSES("take", build_take(b, floats(S, 4), ids(T, 2), TAKE_PLAIN, 0));
}

static recurrent_context runs;
static scan_inputs scanned;

static void prepare_runs(void) {
    runs = (recurrent_context){ids(S, 5), ids(T, 2), 2, 2};
    scanned = (scan_inputs){floats(T, 6), floats(T, 6), floats(T, 20), floats(T, 4), floats(T, 4)};
}

#define REFUSES_SCAN(words, key_heads, ...)     \
    REFUSES(words, prepare_runs(), __VA_ARGS__, \
            build_scan(b, &scanned, &(scan_settings){4, key_heads, true, false}, 0, &runs))
#define REFUSES_CONV(words, weights, bias, dilation)                                           \
    REFUSES(words, prepare_runs(),                                                             \
            build_causal_conv(b, floats(T, 4), floats(fixed_rows(1), weights), bias, dilation, \
                              ACTIVATION_SILU, &runs))

TEST(recurrent_operations_check_their_operands) {
    REFUSES_SCAN("runs", 2, runs.runs = ids(S, 4));
    REFUSES_SCAN("marks", 2, runs.marks = ids(S, 2));
    REFUSES_SCAN("above zero", 2, runs.slots = 0);
    REFUSES_SCAN("key heads", 3, runs.slots = 1);
    REFUSES_SCAN("one shape", 2, scanned.queries = floats(T, 8));
    REFUSES_SCAN("keel supports", 2, scanned.values = floats(T, 4 * (MAX_SCAN_SIZE + 1)));
    REFUSES_SCAN("rates", 2, scanned.rates = floats(T, 2));
    REFUSES_CONV("taps * C", 9, NO_VALUE, 1);
    REFUSES_CONV("bias", 8, floats(T, 4), 1);
    REFUSES_CONV("two or more", 4, NO_VALUE, 1);
    REFUSES_CONV("reach", 16, NO_VALUE, 22);
}

TEST(each_allocation_can_fail) {
    bool met_no_fault = false;
    for (long nth = 1; !met_no_fault; nth++) {
        keel_error err;
        graph *g;
        mem_fail_nth(nth);
        start();
        prepare();
        value_id y = attend();
        for (int i = 0; i < 40; i++) y = build_scale(b, build_view_cols(b, y, 0, 48), 2);
        keel_status status = builder_finish(b, &g, &err);
        met_no_fault = mem_fail_nth(0);
        if (met_no_fault)
            CHECK_OK(status);
        else
            CHECK_FAILS(status, KEEL_ERROR_MEMORY, "the graph");
        graph_free(g);
    }
}

TEST(every_operation_has_a_name) {
    for (op_kind op = 0; op < OP_COUNT; op++) CHECK_THAT(op_name(op), "operation %d has none", op);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_has_a_name),
        cmocka_unit_test(views_outputs_and_readers_are_recorded),
        cmocka_unit_test(the_first_error_is_sticky_and_gives_the_shapes),
        cmocka_unit_test(values_are_checked),
        cmocka_unit_test(sizes_cannot_overflow),
        cmocka_unit_test(each_operation_checks_its_shapes),
        cmocka_unit_test(the_operations_of_audio_networks_check_their_shapes),
        cmocka_unit_test(equal_multiples_of_a_symbol_are_one_row_count),
        cmocka_unit_test(attention_checks_its_operands),
        cmocka_unit_test(latent_values_sinks_and_blocks_are_checked),
        cmocka_unit_test(the_operations_on_heads_and_routers_check_their_shapes),
        cmocka_unit_test(recurrent_operations_check_their_operands),
        cmocka_unit_test(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
