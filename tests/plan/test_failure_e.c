/* Failure E: an allocator gave an input's memory to a later result, so that graphs read floats
 * where token ids should be, or gave other results on identical calls. It had three ways in. */
#include "plan/draft.h"
#include "plan/verify.h"
#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

static void check_every_run_gives(const sample *s, device *dev, float wanted) {
    rig r = rig_open(s, dev, NULL);
    for (int run = 0; run < 3; run++) {
        results got = rig_run(&r, s->graph->bounds);
        CHECK_THAT(got.data[0] == wanted, "run %d of %s on %s gives %g, not %g", run, s->label,
                   dev->info.description, got.data[0], wanted);
        results_free(&got);
    }
    rig_close(&r);
}

TEST(failure_e_input_written_once_is_read_by_a_second_run) {
    sample *s = sample_new("(2x)^2");
    value_id x = sample_floats(s, fixed_rows(1), 1);
    *floats_of(s, x) = 1;
    value_id doubled = build_scale(&s->b, x, 2);
    sample_output(s, build_mul(&s->b, doubled, doubled));
    sample_finish(s);
    device *dev;
    FOR_EACH_DEVICE (dev) check_every_run_gives(s, dev, 4);
    sample_free(s);
}

/* a = 2x, b = 3a, c = 5b, and then c + c or c + a. In the first, a dies early. */
static sample *chain(bool keeps_first) {
    sample *s = sample_new("a chain that %s its first result", keeps_first ? "keeps" : "drops");
    value_id x = sample_floats(s, fixed_rows(1), 1);
    *floats_of(s, x) = 1;
    value_id a = build_scale(&s->b, x, 2);
    value_id b = build_scale(&s->b, a, 3);
    value_id c = build_scale(&s->b, b, 5);
    sample_output(s, build_add(&s->b, c, keeps_first ? a : c));
    sample_finish(s);
    return s;
}

TEST(failure_e_plan_is_reused_for_a_graph_with_other_edges) {
    keel_error err;
    sample *drops = chain(false), *keeps = chain(true);
    device *dev;
    FOR_EACH_DEVICE (dev) {
        check_every_run_gives(drops, dev, 60);
        check_every_run_gives(keeps, dev, 32);

        /* Nothing in keel moves a plan to another graph, so do it by force. */
        rig first = rig_load(drops, dev, false), second = rig_load(keeps, dev, false);
        draft d;
        verified_schedule *verified;
        CHECK_OK(draft_plan(&d, first.weights, &(plan_options){.no_fusion = true}, &err));
        CHECK_OK(draft_allocate(&d, first.weights, first.states, &err));
        d.plan.graph = keeps->graph;
        CHECK_FAILS(
            verify_schedule(&d.plan, d.buffers, second.weights, second.states, &verified, &err),
            KEEL_ERROR_INTERNAL, "overwritten");
        draft_free(&d);
        rig_close(&first);
        rig_close(&second);
    }
    sample_free(drops);
    sample_free(keeps);
}

TEST(failure_e_four_byte_input_is_read_only_through_a_view) {
    sample *s = sample_new("an id behind a view");
    value_id id = sample_ids(s, fixed_rows(1), 1, 1), table = sample_weight(s, TYPE_F32, 4, 1);
    value_id view = build_view_cols(&s->b, build_view_rows(&s->b, id, 0, 1), 0, 1);
    value_id x = sample_floats(s, fixed_rows(1), 1);
    *ids_of(s, id) = 2;
    floats_of(s, table)[2] = 100;
    *floats_of(s, x) = 1;
    /* Four-byte results before and after the read, each of which would fit in the id's place. */
    for (int i = 0; i < 3; i++) x = build_add(&s->b, x, x);
    x = build_add(&s->b, build_gather(&s->b, table, view), x);
    x = build_add(&s->b, x, x);
    sample_output(s, build_add(&s->b, x, x));
    sample_finish(s);
    device *dev;
    FOR_EACH_DEVICE (dev) check_every_run_gives(s, dev, 432);
    sample_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failure_e_input_written_once_is_read_by_a_second_run),
        cmocka_unit_test(failure_e_plan_is_reused_for_a_graph_with_other_edges),
        cmocka_unit_test(failure_e_four_byte_input_is_read_only_through_a_view),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
