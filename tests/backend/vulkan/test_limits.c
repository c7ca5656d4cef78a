/* A device's limits, on lavapipe: its own, and far smaller ones that stand for other devices'. */
#include <string.h>

#include "backend/vulkan/device.h"
#include "plan/draft.h"
#include "plan/verify.h"
#include "support/devices.h"
#include "support/lavapipe.h"
#include "support/layers.h"
#include "support/rig.h"
#include "support/unit.h"

static vulkan_device *vk;
static device_policy own_policy;
static PFN_vkQueueSubmit real_submit;
static PFN_vkCmdDispatch real_dispatch;
static size_t submits, dispatches;

static VKAPI_ATTR VkResult VKAPI_CALL count_submit(VkQueue queue, uint32_t count,
                                                   const VkSubmitInfo *infos, VkFence fence) {
    submits++;
    return real_submit(queue, count, infos, fence);
}

static VKAPI_ATTR void VKAPI_CALL count_dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y,
                                                 uint32_t z) {
    dispatches++;
    real_dispatch(commands, x, y, z);
}

static int restore_policy(void **state) {
    (void)state;
    vk->policy = own_policy;
    return 0;
}

static results on_reference(const sample *s) {
    return run_once(s, listed_device(0));
}

TEST(an_embedding_table_above_the_binding_limit_is_split) {
    enum { COLS = 2048, TOKENS = 3 };
    size_t rows = 128 * MIB / (COLS * sizeof(float)) + 100;
    if (vk->physical.properties.limits.maxStorageBufferRange > 128 * MIB)
        vk->policy.binding_bytes = 128 * MIB;
    sample *s = sample_new("a table of 129 MiB");
    value_id table = sample_weight(s, TYPE_F32, rows, COLS);
    value_id ids = sample_ids(s, fixed_rows(TOKENS), 1, 1);
    ids_of(s, ids)[1] = (int32_t)rows - 101;
    ids_of(s, ids)[2] = (int32_t)rows - 1;
    value_id x = sample_output(s, build_gather(&s->b, table, ids));
    sample_output(s, build_matmul(&s->b, table, x));
    sample_finish(s);
    results wanted = on_reference(s);
    /* A row's product with itself is far above the others, and so is its error. */
    check_close(run_once(s, &vk->base), &wanted, 3 * FLOAT_TOLERANCE);
    results_free(&wanted);
    sample_free(s);
}

static const layer_shape dense = {TYPE_Q8_0, TYPE_F16, 4, 2, 16, 160, .biases = true};
static const layer_shape sparse = {TYPE_F16, TYPE_F16, 4, 2, 16, 64, .experts = 5};

static sample *decoder_of(const layer_shape *shape, size_t tokens) {
    sample *s = sample_new("a decoder of %s", type_name(shape->type));
    sample_decoder(s, shape, 64, 2, tokens);
    sample_finish(s);
    return s;
}

/* Cutting changes no sum. Attention is kept in one split, since the count of splits would. */
static void check_cut_changes_nothing(const layer_shape *shape, size_t tokens, device_policy cut) {
    sample *s = decoder_of(shape, tokens);
    vk->policy = own_policy;
    vk->policy.busy_groups = cut.busy_groups = 1;
    dispatches = 0;
    results whole = run_once(s, &vk->base), wanted = on_reference(s);
    size_t uncut = dispatches;
    vk->policy = cut;
    check_same_bits(run_once(s, &vk->base), &whole, "a smaller limit");
    CHECK_THAT(dispatches > 2 * uncut, "%s of %zu tokens was not cut", s->label, tokens);
    check_close(whole, &wanted, 3 * INT8_TOLERANCE);
    results_free(&wanted);
    sample_free(s);
}

TEST(values_and_weights_lie_across_blocks_and_go_through_staging) {
    device_policy small = own_policy;
    small.shares_memory = false;
    small.staging_bytes = 3 * KIB;
    for (size_t tokens = 1; tokens < 30; tokens += 28) {
        small.block_bytes = (tokens == 1 ? 5 : 19) * KIB;
        small.binding_bytes = 4 * KIB;
        check_cut_changes_nothing(&dense, tokens, small);
        check_cut_changes_nothing(&sparse, tokens, small);
    }
}

TEST(a_long_prompt_is_cut_into_short_submits) {
    device_policy slow = own_policy;
    slow.submit_work = 1e6;
    check_cut_changes_nothing(&sparse, 150, slow);

    /* No submit holds more than its share of the sums. */
    keel_error err;
    sample *s = sample_new("a large product");
    value_id x = sample_floats(s, fixed_rows(64), 512);
    sample_output(s, build_matmul(&s->b, sample_weight(s, TYPE_F16, 1024, 512), x));
    sample_finish(s);
    vk->policy.submit_work = 2.0 * 64 * 512 * 1024 / 8;
    rig r = rig_open(s, &vk->base, NULL);
    submits = 0;
    CHECK_OK(executable_run(r.exe, &s->graph->bounds, &err));
    CHECK_THAT(submits >= 8, "there were %zu submits", submits);
    rig_close(&r);
    sample_free(s);
}

TEST(a_convolution_is_cut_between_its_rows_and_its_weights) {
    sample *s = sample_new("convolutions in small bindings");
    value_id x = sample_floats(s, build_symbol(&s->b, 90), 16);
    x = sample_conv(s, sample_snake(s, x, 1), 16, (conv_settings){2, 1, 1, 6, 3});
    x = build_add(&s->b, sample_conv(s, x, 16, (conv_settings){7, 9, 27, 1, 0}), x);
    sample_output(s, x);
    sample_finish(s);
    vk->policy.binding_bytes = 5 * KIB;
    vk->policy.block_bytes = 40 * KIB;
    dispatches = 0;
    rig cut = rig_open(s, &vk->base, NULL);
    CHECK_THAT(dispatches > 50, "there were %zu dispatches", dispatches);
    rig reference = rig_open(s, listed_device(0), NULL);
    for (size_t rows = 12; rows <= 90; rows += 13) {
        results wanted = rig_run(&reference, (symbol_sizes){{rows}});
        check_close(rig_run(&cut, wanted.sizes), &wanted, FLOAT_TOLERANCE);
        results_free(&wanted);
    }
    rig_close(&reference);
    rig_close(&cut);
    sample_free(s);
}

TEST(bytes_cross_blocks_both_ways) {
    keel_error err;
    enum { SIZE = 20000 };
    static uint8_t written[SIZE], got[SIZE + 2];
    for (size_t i = 0; i < SIZE; i++) written[i] = (uint8_t)(1 + i % 251);
    const backend *owner = vk->base.info.backend;
    vk->policy.block_bytes = 7 * KIB;
    for (int shares = 0; shares < 2; shares++) {
        vk->policy.shares_memory = shares;
        device_buffer *buffer;
        CHECK_OK(owner->allocate(&vk->base, SIZE + 100, &buffer, &err));
        CHECK_OK(owner->write(&vk->base, written, (device_memory){buffer, 51, SIZE}, &err));
        CHECK_OK(owner->read(&vk->base, (device_memory){buffer, 50, SIZE + 2}, got, &err));
        CHECK(got[0] == 0 && memcmp(got + 1, written, SIZE) == 0 && got[SIZE + 1] == 0);
        owner->release(&vk->base, buffer);
    }
}

TEST(a_state_above_the_binding_limit_is_refused_with_figures) {
    keel_error err;
    sample *s = decoder_of(&dense, 150);
    rig r = rig_load(s, &vk->base, false);
    vk->policy.binding_bytes = 8 * KIB;
    plan_options options = {.bounds = s->graph->bounds};
    CHECK_FAILS(executable_create(r.weights, r.states, &options, &r.exe, &err), KEEL_ERROR_LIMIT,
                "an operand of 12");
    rig_close(&r);
    sample_free(s);
}

TEST(part_of_a_plan_is_refused_if_its_scratch_spans_blocks) {
    keel_error err;
    vk->policy.block_bytes = 19 * KIB;
    sample *s = decoder_of(&dense, 29);
    rig r = rig_load(s, &vk->base, false);
    draft d;
    verified_schedule *whole;
    CHECK_OK(draft_plan(&d, r.weights, &(plan_options){.bounds = s->graph->bounds}, &err));
    CHECK_OK(draft_allocate(&d, r.weights, r.states, &err));
    CHECK_OK(verify_schedule(&d.plan, d.buffers, r.weights, r.states, &whole, &err));
    verified_schedule *part = verified_part(whole, 0, 2);
    CHECK(part);
    device_program *program;
    CHECK_FAILS(vk->base.info.backend->compile(&vk->base, part, &program, &err), KEEL_ERROR_LIMIT,
                "only 19");
    verified_free(part);
    verified_free(whole);
    draft_free(&d);
    rig_close(&r);
    sample_free(s);
}

int main(void) {
    vk = (vulkan_device *)open_lavapipe((device_options){0});
    own_policy = vk->policy;
    real_submit = vk->QueueSubmit;
    real_dispatch = vk->CmdDispatch;
    vk->QueueSubmit = count_submit;
    vk->CmdDispatch = count_dispatch;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(an_embedding_table_above_the_binding_limit_is_split,
                                  restore_policy),
        cmocka_unit_test_teardown(values_and_weights_lie_across_blocks_and_go_through_staging,
                                  restore_policy),
        cmocka_unit_test_teardown(a_long_prompt_is_cut_into_short_submits, restore_policy),
        cmocka_unit_test_teardown(a_convolution_is_cut_between_its_rows_and_its_weights,
                                  restore_policy),
        cmocka_unit_test_teardown(bytes_cross_blocks_both_ways, restore_policy),
        cmocka_unit_test_teardown(a_state_above_the_binding_limit_is_refused_with_figures,
                                  restore_policy),
        cmocka_unit_test_teardown(part_of_a_plan_is_refused_if_its_scratch_spans_blocks,
                                  restore_policy),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_device(&vk->base);
    return failures;
}
