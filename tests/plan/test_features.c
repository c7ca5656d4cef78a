/* A back end is never given a node that needs a feature which it has not declared. */
#include <string.h>

#include "graph/building.h"
#include "plan/fuse.h"
#include "plan/place.h"
#include "support/devices.h"
#include "support/layers.h"
#include "support/rig.h"
#include "support/unit.h"

#define WITH(name) (wanted == FEATURE(name))

enum { HEAD = 32, COLS = 2 * HEAD, MOST_NODES = 24 };

static tensor_type state_type(feature_set wanted) {
    if (WITH(Q4_0_STATE) || WITH(Q4_1_STATE)) return WITH(Q4_0_STATE) ? TYPE_Q4_0 : TYPE_Q4_1;
    return WITH(F16_STATE) ? TYPE_F16 : WITH(Q8_0_STATE) ? TYPE_Q8_0 : TYPE_F32;
}

static void add_attention(sample *s, value_id x, row_count rows, feature_set wanted) {
    builder *b = &s->b;
    sequence_inputs inputs = sample_sequence(s, rows);
    attention_settings settings = {.heads = 2,
                                   .kv_heads = WITH(GROUPED_QUERIES) ? 1 : 2,
                                   .scale = 1,
                                   .soft_cap = WITH(CAPPED_SCORES) ? 2 : 0,
                                   .causal = !WITH(BIDIRECTIONAL),
                                   .window = WITH(WINDOW) ? 2 : 0,
                                   .latent_size = WITH(LATENT_VALUES) ? HEAD : 0,
                                   .sinks = WITH(SINKS),
                                   .block_size = WITH(CHOSEN_BLOCKS) ? PAGE_TOKENS : 0};
    tensor_type type = state_type(wanted);
    size_t value_size = WITH(UNEQUAL_HEAD_SIZES) ? HEAD / 2 : HEAD;
    size_t key_cols = settings.kv_heads * HEAD, value_cols = settings.kv_heads * value_size;
    attention_context context = inputs.context;
    context.keys = build_kv_state(b, "keys", type, inputs.pages, key_cols);
    context.values = build_kv_state(b, "values", type, inputs.pages, value_cols);
    build_store_keys(b, context.keys, build_view_cols(b, x, 0, key_cols), inputs.slots, HEAD);
    build_store_values(b, context.values, build_view_cols(b, x, 0, value_cols), inputs.slots,
                       value_size);
    if (WITH(SPANS)) context.positions = sample_ids(s, rows, 2, 5);
    context.extra = settings.sinks ? sample_vector(s, 2, 0) : sample_ids(s, rows, 1, 2);
    sample_output(s, build_attention(b, x, &context, &settings));
    size_t size = WITH(WIDE_KEYS) ? MAX_KEY_SIZE : MAX_HEAD_SIZE;
    value_id wide = sample_floats(s, rows, size);
    build_store_keys(b, build_kv_state(b, "wide", TYPE_F32, inputs.pages, size), wide, inputs.slots,
                     size);
}

/* Every operation that has features, in its plainest form but for the one that is wanted. */
static sample *sample_with(feature_set wanted) {
    sample *s = sample_new("a sample with %s", wanted ? feature_words(wanted) : "no feature");
    builder *b = &s->b;
    row_count rows = build_symbol(b, 5);
    value_id x = sample_floats(s, rows, COLS);
    x = build_add(b, x, sample_floats(s, WITH(REPEATED_ROW) ? fixed_rows(1) : rows, COLS));
    x = build_rms_norm(b, x, sample_vector(s, WITH(GROUPED_NORM) ? HEAD : COLS, 1), 1e-6f);
    x = build_rope(b, x, sample_floats(s, rows, WITH(PARTIAL_ROPE) ? HEAD / 2 : HEAD), HEAD,
                   WITH(ROPE_HALVES) ? ROPE_HALVES : ROPE_NEIGHBOURS);
    x = build_mul(b, x, sample_floats(s, rows, WITH(VALUE_PER_HEAD) ? 2 : COLS));
    add_attention(s, x, rows, wanted);
    value_id table = sample_weight(s, TYPE_F32, 1 + WITH(POSITION_AXES), 4);
    sample_output(s,
                  build_rope_table(b, sample_ids(s, rows, 1 + WITH(POSITION_AXES), 9), table, 1));
    sample_output(s, build_gather(b, table, sample_ids(s, rows, 1 + WITH(SEVERAL_IDS), 1)));
    group_settings groups = {4, WITH(EXPERT_GROUPS) ? 3 : 4};
    sample_output(
        s, build_top_k_in_groups(b, sample_floats(s, rows, 100), 64 + WITH(MANY_CHOICES), groups));
    value_id experts = sample_experts(s, TYPE_F32, 3, 4, WITH(EXPERT_INPUTS) ? COLS / 2 : COLS);
    sample_output(s, build_expert_matmul(b, experts, x, sample_ids(s, rows, 2, 3)));
    conv_settings conv = {
        .taps = 2, .dilation = WITH(DILATION) ? 3 : 1, .phases = WITH(TRANSPOSED_CONV) ? 2 : 1};
    sample_output(s, sample_conv(s, x, 4, conv));
    sample_finish(s);
    return s;
}

#define FOR_EACH_FEATURE(feature)                                                     \
    for (feature_set feature = FEATURE(UNLISTED) << 1; !((feature) >> FEATURE_COUNT); \
         (feature) <<= 1)

/* The reference, declaring these features instead of its own. */
static device declaring(feature_set features) {
    static backend changed;
    device dev = *listed_device(0);
    changed = *dev.info.backend;
    changed.features = features;
    dev.info.backend = &changed;
    return dev;
}

static feature_set graph_features(const graph *g) {
    feature_set all = 0;
    for (size_t i = 0; i < g->node_count; i++) all |= node_features(g, &g->nodes[i]);
    return all;
}

static void check_refused(const sample *s, device *dev, feature_set missing) {
    keel_error err;
    rig r = rig_load(s, dev, false);
    CHECK_FAILS(executable_create(r.weights, r.states, &(plan_options){0}, &r.exe, &err),
                KEEL_ERROR_UNSUPPORTED, feature_words(missing));
    rig_close(&r);
}

/* Wants every node on `dev`, with the reference as the host. */
static placed_graph *place_on(const sample *s, device *dev) {
    keel_error err;
    device *devices[MAX_PLACES] = {listed_device(0), dev};
    uint8_t wanted[MOST_NODES];
    memset(wanted, 1, sizeof wanted);
    placed_graph *placed;
    CHECK_OK(place_graph(s->graph, devices, wanted, &placed, &err));
    return placed;
}

static void check_same_as_reference(const sample *s, const placed_graph *placed) {
    results wanted = run_once(s, listed_device(0));
    rig r = rig_load_placed(s, &placed->where, false);
    rig_plan(&r, NULL);
    check_same_bits(rig_run(&r, graph_with_multiples(s->graph, s->graph->bounds)), &wanted,
                    "placement");
    results_free(&wanted);
    rig_close(&r);
}

TEST(a_node_asks_for_just_the_features_that_it_uses) {
    sample *plain = sample_with(0);
    CHECK(graph_features(plain->graph) == 0);
    sample_free(plain);
    FOR_EACH_FEATURE (feature) {
        sample *s = sample_with(feature);
        CHECK_THAT(graph_features(s->graph) == feature, "%s", s->label);
        sample_free(s);
    }
}

TEST(an_undeclared_feature_is_refused_by_name) {
    FOR_EACH_FEATURE (feature) {
        sample *s = sample_with(feature);
        device dev = declaring(~feature);
        check_refused(s, &dev, feature);
        sample_free(s);
    }
}

TEST(an_undeclared_feature_runs_on_the_host) {
    FOR_EACH_FEATURE (feature) {
        sample *s = sample_with(feature);
        device dev = declaring(~feature);
        placed_graph *placed = place_on(s, &dev);
        CHECK_THAT(placed->unsupported > 0, "%s", s->label);
        const graph_node *node = &s->graph->nodes[placed->first_unsupported];
        CHECK(strstr(describe_refusal(&dev, s->graph, node).text, feature_words(feature)));
        check_same_as_reference(s, placed);
        placed_graph_free(placed);
        sample_free(s);
    }
}

static step_offer offer_everything(device *dev, const graph *g, const weight_layout *layouts,
                                   const symbol_sizes *bounds, size_t first, size_t limit) {
    (void)dev, (void)g, (void)layouts, (void)bounds, (void)first;
    return (step_offer){.node_count = limit};
}

TEST(an_undeclared_feature_is_not_fused_into_an_earlier_step) {
    sample *s = sample_with(FEATURE(PARTIAL_ROPE));
    const graph *g = s->graph;
    backend greedy = {.features = FEATURE(PARTIAL_ROPE), .query_step = offer_everything};
    device dev = {.info.backend = &greedy};
    CHECK(offer_at(&dev, g, NULL, &g->bounds, 0, 4).node_count == 4);
    greedy.features = 0;
    CHECK(offer_at(&dev, g, NULL, &g->bounds, 0, 4).node_count == 2);
    sample_free(s);
}

TEST(no_device_takes_a_setting_or_operand_that_is_not_listed) {
    static const graph_node changed[] = {
        {.op = OP_GLU, .operand_count = 2, .factor = 7},
        {.op = OP_GLU, .operand_count = 2, .activation = ACTIVATION_COUNT},
        {.op = OP_GLU, .operand_count = 3},
        {.op = OP_ROPE, .operand_count = 2, .head_size = HEAD, .pairing = ROPE_HALVES + 1},
    };
    for (size_t i = 0; i < COUNT_OF(changed); i++) {
        sample *s = sample_new("unlisted setting %zu", i);
        CHECK(sample_floats(s, fixed_rows(2), HEAD) == 0); /* so it is every operand */
        sample_output(s, builder_add_result(&s->b, changed[i], TYPE_F32, fixed_rows(2), HEAD));
        sample_finish(s);
        device *dev;
        FOR_EACH_DEVICE (dev) check_refused(s, dev, FEATURE(UNLISTED));
        sample_free(s);
    }
}

/* The reference adds the first two, and the others only have to be brought to it. */
TEST(a_node_with_the_most_operands_is_placed_and_verified) {
    keel_error err;
    sample *s = sample_new("the most operands");
    graph_node node = {.op = OP_ADD, .operand_count = MAX_OPERANDS};
    for (int i = 0; i < MAX_OPERANDS; i++)
        node.operands[i] = build_scale(&s->b, sample_floats(s, fixed_rows(2), HEAD), 2);
    sample_output(s, builder_add_result(&s->b, node, TYPE_F32, fixed_rows(2), HEAD));
    sample_finish(s);
    device dev = declaring(FEATURE(UNLISTED)), *devices[MAX_PLACES] = {listed_device(0), &dev};
    placed_graph *placed;
    CHECK_OK(place_graph(s->graph, devices, (uint8_t[MAX_OPERANDS + 1]){[MAX_OPERANDS] = 1},
                         &placed, &err));
    CHECK(!placed->unsupported && placed->made.node_count == 2 * MAX_OPERANDS + 1);
    results wanted = run_once(s, &dev);
    rig r = rig_load_placed(s, &placed->where, false);
    rig_plan(&r, NULL);
    check_same_bits(rig_run(&r, s->graph->bounds), &wanted, "placement");
    results_free(&wanted);
    rig_close(&r);
    placed_graph_free(placed);
    sample_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_node_asks_for_just_the_features_that_it_uses),
        cmocka_unit_test(an_undeclared_feature_is_refused_by_name),
        cmocka_unit_test(an_undeclared_feature_runs_on_the_host),
        cmocka_unit_test(an_undeclared_feature_is_not_fused_into_an_earlier_step),
        cmocka_unit_test(no_device_takes_a_setting_or_operand_that_is_not_listed),
        cmocka_unit_test(a_node_with_the_most_operands_is_placed_and_verified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
