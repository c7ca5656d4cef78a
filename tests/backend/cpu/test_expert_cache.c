/* Experts that do not fit in memory. */
#include <string.h>

#include "backend/cpu/cpu.h"
#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

enum { EXPERTS = 12, CHOICES = 2, WIDTH = 256, INNER = 96, TOKENS = 23 };

typedef struct {
    sample *s;
    value_id ids, weights[3];
    size_t bytes;
} layer;

static layer make_layer(void) {
    sample *s = sample_new("a layer of experts");
    row_count tokens = build_symbol(&s->b, TOKENS);
    layer made = {s,
                  sample_ids(s, tokens, CHOICES, EXPERTS),
                  {sample_experts(s, TYPE_Q4_K, EXPERTS, INNER, WIDTH),
                   sample_experts(s, TYPE_IQ2_XS, EXPERTS, INNER, WIDTH),
                   sample_experts(s, TYPE_Q5_0, EXPERTS, WIDTH, INNER)},
                  0};
    value_id x = sample_floats(s, tokens, WIDTH);
    value_id gate = build_expert_matmul(&s->b, made.weights[0], x, made.ids);
    value_id up = build_expert_matmul(&s->b, made.weights[1], x, made.ids);
    value_id inner = build_glu(&s->b, gate, up, ACTIVATION_SILU);
    sample_output(s, build_expert_matmul(&s->b, made.weights[2], inner, made.ids));
    sample_finish(s);
    for (size_t i = 0; i < COUNT_OF(made.weights); i++) {
        const graph_value *weight = &s->graph->values[made.weights[i]];
        made.bytes += EXPERTS * weight->rows.fixed * weight->stride;
    }
    return made;
}

static rig load_within(const sample *s, device *dev, uint64_t room) {
    keel_error err;
    rig r = {.sample = s, .dev = dev};
    placement where = placement_on(dev, s->graph);
    CHECK_OK(weights_create_within(&where, room, &r.weights, &err));
    CHECK_OK(weights_load(r.weights, s->sources, (progress_handler){0}, &err));
    CHECK_OK(states_create_placed(&where, &r.states, &err));
    return r;
}

static results run(rig *r, size_t tokens) {
    rig_plan(r, NULL);
    return rig_run(r, (symbol_sizes){{tokens}});
}

TEST(any_share_of_the_experts_gives_the_same_bits_within_its_room) {
    device *dev = open_device(&cpu_backend, (device_options){.threads = 2});
    layer l = make_layer();
    rig whole = rig_load(l.s, dev, false), none = rig_load(l.s, dev, true);
    for (size_t eighths = 1; eighths < 8; eighths += 3) {
        size_t room = l.bytes * eighths / 8;
        rig part = load_within(l.s, dev, room);
        size_t taken = part.weights->bytes[HOST] - none.weights->bytes[HOST];
        CHECK(taken <= room && taken + l.bytes / EXPERTS > room);
        for (size_t step = 0; step < 40; step++) {
            for (size_t i = 0; i < TOKENS * CHOICES; i++)
                ids_of(l.s, l.ids)[i] = (int32_t)sample_pick(l.s, EXPERTS);
            size_t tokens = step % 8 == 7 ? TOKENS : 1 + step % 3;
            results wanted = run(&whole, tokens);
            check_same_bits(run(&part, tokens), &wanted, "caching experts");
            results_free(&wanted);
        }
        rig_close(&part);
    }
    rig_close(&whole);
    rig_close(&none);
    sample_free(l.s);
    close_device(dev);
}

static results run_with(const layer *l, rig *r, int32_t first, int32_t second) {
    ids_of(l->s, l->ids)[0] = first;
    ids_of(l->s, l->ids)[1] = second;
    return run(r, 1);
}

/* Once the file is wiped, only an expert that was kept still gives its result. */
TEST(the_most_used_experts_outlast_a_pass_through_all_the_others) {
    device *dev = open_device(&cpu_backend, (device_options){.threads = 2});
    layer l = make_layer();
    rig part = load_within(l.s, dev, l.bytes * 2 / 5);
    results wanted = run_with(&l, &part, 10, 11);
    for (int32_t step = 0; step < 8; step++) {
        results got = step < 3 ? run_with(&l, &part, 10, 11)
                               : run_with(&l, &part, 2 * step - 6, 2 * step - 5);
        results_free(&got);
    }
    for (size_t i = 0; i < COUNT_OF(l.weights); i++) {
        const graph_value *weight = &l.s->graph->values[l.weights[i]];
        memset(l.s->contents[l.weights[i]], 0, EXPERTS * weight->rows.fixed * weight->stride);
    }
    check_same_bits(run_with(&l, &part, 10, 11), &wanted, "wiping the file");
    results_free(&wanted);
    rig_close(&part);
    sample_free(l.s);
    close_device(dev);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_share_of_the_experts_gives_the_same_bits_within_its_room),
        cmocka_unit_test(the_most_used_experts_outlast_a_pass_through_all_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
