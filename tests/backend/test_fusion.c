/* What each pattern takes under each limit. The conformance suite checks the results. */
#include "backend/fusion.h"
#include "support/layers.h"
#include "support/unit.h"

enum { COLS = 32, HEAD = 16 };

static sample *s;
static builder *b;
static row_count rows;
static value_id x;

static int set_up(void **state) {
    (void)state;
    s = sample_new("a pattern");
    b = &s->b;
    rows = build_symbol(b, 5);
    x = sample_floats(s, rows, COLS);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    sample_finish(s);
    sample_free(s);
    return 0;
}

static fusion_window from(size_t first) {
    return (fusion_window){&b->made, &b->made.nodes[first], b->made.node_count - first};
}

#define CHECK_TAKES(match, count, hidden) \
    CHECK((match).fused.node_count == (count) && (match).fused.hidden_results == (hidden))
#define PRODUCTS(first, ...) match_products(from(first), &(product_limits){__VA_ARGS__})
#define HEADS(first, ...) match_heads(from(first), &(heads_limits){__VA_ARGS__})
#define CONV(first, ...) match_conv(from(first), &(conv_limits){__VA_ARGS__})

static value_id product_of(value_id input, tensor_type type) {
    return build_matmul(b, sample_weight(s, type, COLS, COLS), input);
}

static value_id norm_of(value_id input, size_t group) {
    return build_rms_norm(b, input, sample_vector(s, group, 1), 1e-6f);
}

TEST(a_norm_a_pair_and_a_glu) {
    value_id normed = norm_of(x, COLS), gate = product_of(normed, TYPE_F32);
    build_glu(b, gate, product_of(normed, TYPE_F16), ACTIVATION_SILU);
    CHECK_TAKES(PRODUCTS(0, 3, .norm = true, .gated_pair_of_two_types = true), 4, 0x7);
    CHECK_TAKES(PRODUCTS(0, 3, .norm = true), 3, 0x1);
    CHECK_TAKES(PRODUCTS(0, 1, .norm = true), 0, 0);
    CHECK_TAKES(PRODUCTS(0, 3, .norm_before_experts = true), 0, 0);
    CHECK_TAKES(PRODUCTS(1, 3, .only_gated_pairs = true), 1, 0);
    CHECK_TAKES(PRODUCTS(2, 3, .norm = true), 1, 0);
    product_match match = PRODUCTS(2, 1, .earlier_gate = true);
    CHECK_TAKES(match, 2, 0x1);
    CHECK(match.gate == gate);
    build_output(b, "gate", gate);
    CHECK_TAKES(PRODUCTS(0, 3, .norm = true, .gated_pair_of_two_types = true), 3, 0x1);
}

static bool takes_f32(const void *context, const product_match *so_far, const graph_value *weight) {
    (void)context, (void)so_far;
    return weight->type == TYPE_F32;
}

TEST(several_products_with_biases) {
    value_id made[3];
    for (int i = 0; i < 3; i++) made[i] = product_of(x, i < 2 ? TYPE_F32 : TYPE_F16);
    for (int i = 0; i < 3; i++) build_add(b, made[i], sample_vector(s, COLS, 0));
    CHECK_TAKES(PRODUCTS(0, 3, .several_addends = true), 6, 0x7);
    CHECK_TAKES(PRODUCTS(0, 3, .norm = true), 3, 0);
    CHECK_TAKES(PRODUCTS(0, 3, .takes_weight = takes_f32), 2, 0);
    CHECK_TAKES(PRODUCTS(2, 3, .takes_weight = takes_f32), 0, 0);
}

TEST(an_addend_must_be_made_before_the_step) {
    value_id first = product_of(x, TYPE_F32);
    build_add(b, first, product_of(x, TYPE_F32));
    CHECK_TAKES(PRODUCTS(0, 3, .several_addends = true), 2, 0);
    product_match match = PRODUCTS(1, 3, .norm = true);
    CHECK_TAKES(match, 2, 0x1);
    CHECK(overwritable_addend(from(1), match.fused, match.products->addend) == first);
}

TEST(a_residual_that_the_product_reads_is_not_overwritten) {
    build_add(b, x, product_of(x, TYPE_F32));
    addend_match match = match_addend(from(0));
    CHECK(match.addend == x && overwritable_addend(from(0), match.fused, x) == NO_VALUE);
}

TEST(one_row_that_is_added_to_many_is_made_first) {
    build_add(b, x, product_of(sample_floats(s, fixed_rows(1), COLS), TYPE_F32));
    CHECK_TAKES(match_addend(from(0)), 1, 0);
}

TEST(a_norm_and_an_addend_around_experts) {
    value_id experts = sample_experts(s, TYPE_F32, 3, COLS / 2, COLS),
             ids = sample_ids(s, rows, 2, 3);
    build_add(b, build_expert_matmul(b, experts, norm_of(x, COLS), ids), x);
    CHECK_TAKES(PRODUCTS(0, 3, .norm_before_experts = true, .addend_after_experts = true), 3, 0x3);
    CHECK_TAKES(PRODUCTS(0, 3, .norm_before_experts = true), 2, 0x1);
    CHECK_TAKES(PRODUCTS(0, 3, .norm = true), 0, 0);
}

TEST(interleaved_chains_on_heads) {
    value_id table = sample_floats(s, rows, HEAD), slots = sample_sequence(s, rows).slots;
    value_id queries = norm_of(x, HEAD), keys = norm_of(x, HEAD);
    build_rope(b, queries, table, HEAD, ROPE_HALVES);
    keys = build_rope(b, keys, table, HEAD, ROPE_HALVES);
    build_store_keys(b, build_kv_state(b, "keys", TYPE_F16, 1, COLS), keys, slots, HEAD);
    value_id values = norm_of(x, HEAD);
    build_store_values(b, build_kv_state(b, "values", TYPE_F16, 1, COLS), values, slots, HEAD);
    CHECK_TAKES(HEADS(0, 3, .norm = true, .chained_values = true), 7, 0x2b);
    CHECK_TAKES(HEADS(0, 3, .norm = true), 6, 0xb);
    CHECK_TAKES(HEADS(0, 2, .norm = true), 5, 0xb);
    CHECK_TAKES(HEADS(0, .max_chains = 3), 0, 0);
    CHECK_TAKES(HEADS(3, .max_chains = 1), 2, 0x1);
}

TEST(a_convolution_between_snakes) {
    conv_settings settings = {.taps = 1, .dilation = 1, .phases = 1};
    value_id sum = build_add(b, sample_conv(s, sample_snake(s, x, 1), COLS, settings), x);
    sample_snake(s, sum, 1);
    CHECK_TAKES(CONV(0, .snake_before = true), 3, 0x3);
    CHECK_TAKES(CONV(0, .snake_after = true), 0, 0);
    CHECK_TAKES(CONV(1, .snake_after = true), 3, 0x3);
    build_output(b, "sum", sum);
    conv_match match = CONV(1, .snake_after = true);
    CHECK_TAKES(match, 3, 0x1);
    CHECK(match.sum == sum);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(a_norm_a_pair_and_a_glu),
        CASE(several_products_with_biases),
        CASE(an_addend_must_be_made_before_the_step),
        CASE(a_residual_that_the_product_reads_is_not_overwritten),
        CASE(one_row_that_is_added_to_many_is_made_first),
        CASE(a_norm_and_an_addend_around_experts),
        CASE(interleaved_chains_on_heads),
        CASE(a_convolution_between_snakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
