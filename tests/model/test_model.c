#include "base/alloc.h"
#include "support/tiny_model.h"
#include "support/unit.h"

static const forward_shape SHAPE = {8, 2, 1, 1, {1, 1}, TYPE_F16, .value_type = TYPE_F16};

static void check_ops(tiny_kind kind, size_t first, const op_kind *ops, size_t count) {
    keel_error err;
    tiny_model tiny = tiny_open(kind, NULL);
    forward_pass pass;
    CHECK_OK(forward_build(tiny.m, &SHAPE, &pass, &err));
    CHECK(pass.graph->node_count >= first + count);
    for (size_t i = 0; i < count; i++)
        assert_string_equal(op_name(pass.graph->nodes[first + i].op), op_name(ops[i]));
    forward_free(&pass);
    tiny_close(&tiny);
}

TEST(a_layer_is_in_the_order_that_back_ends_fuse) {
    const op_kind gemma[] = {
        OP_ROPE_TABLE, OP_ROPE_TABLE, OP_GATHER,     OP_SCALE,        OP_RMS_NORM,
        OP_MATMUL,     OP_MATMUL,     OP_MATMUL,     OP_RMS_NORM,     OP_RMS_NORM,
        OP_ROPE,       OP_ROPE,       OP_STORE_KEYS, OP_STORE_VALUES, OP_ATTENTION,
        OP_MATMUL,     OP_RMS_NORM,   OP_ADD,        OP_RMS_NORM,     OP_MATMUL,
        OP_MATMUL,     OP_GLU,        OP_MATMUL,     OP_RMS_NORM,     OP_ADD};
    check_ops(TINY_WINDOWED, 0, gemma, COUNT_OF(gemma));
    const op_kind experts[] = {
        OP_RMS_NORM,      OP_MATMUL, OP_TOP_K,         OP_SOFTMAX_AT,   OP_EXPERT_MATMUL,
        OP_EXPERT_MATMUL, OP_GLU,    OP_EXPERT_MATMUL, OP_WEIGHTED_SUM, OP_ADD};
    check_ops(TINY_EXPERTS, 13, experts, COUNT_OF(experts));
}

TEST(the_experts_nodes_are_tagged) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_EXPERTS, NULL);
    forward_pass pass;
    CHECK_OK(forward_build(tiny.m, &SHAPE, &pass, &err));
    for (size_t i = 0; i < pass.graph->node_count; i++) {
        const graph_node *node = &pass.graph->nodes[i];
        CHECK(node->is_expert ==
              (node->op == OP_EXPERT_MATMUL || node->op == OP_GLU || node->op == OP_WEIGHTED_SUM));
    }
    forward_free(&pass);
    tiny_close(&tiny);
}

TEST(a_model_lists_its_caches) {
    tiny_model tiny = tiny_open(TINY_WINDOWED, NULL);
    const model_info *info = model_describe(tiny.m);
    CHECK(info->cache_count == 2 && info->window == TINY_WINDOW);
    CHECK(info->caches[0].pool == POOL_WINDOW && info->caches[0].window == TINY_WINDOW);
    CHECK(info->caches[1].pool == POOL_FULL && info->caches[1].window == 0);
    CHECK(info->caches[1].kv_heads == 1 && info->caches[1].head_size == 8);
    tiny_close(&tiny);
}

TEST(each_allocation_may_fail) {
    tiny_model tiny = tiny_open(TINY_EXPERTS, NULL);
    for (long nth = 1;; nth++) {
        keel_error err;
        model *m;
        mem_fail_nth(nth);
        keel_status status = model_open(tiny.file, &m, &err);
        model_close(m);
        if (mem_fail_nth(0)) {
            CHECK(status == KEEL_OK && nth > 20);
            break;
        }
        CHECK_FAILS(status, KEEL_ERROR_MEMORY, "out of memory");
    }
    tiny_close(&tiny);
}

TEST(a_scan_names_the_damaged_tensor) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_EXPERTS, "blk.1.ffn_up.2.weight");
    CHECK_FAILS(model_check_weights(tiny.m, &err), KEEL_ERROR_NUMERIC, "blk.1.ffn_up.2.weight");
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_is_in_the_order_that_back_ends_fuse),
        cmocka_unit_test(the_experts_nodes_are_tagged),
        cmocka_unit_test(a_model_lists_its_caches),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(a_scan_names_the_damaged_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
