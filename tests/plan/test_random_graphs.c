#include <math.h>

#include "support/devices.h"
#include "support/hostile_backend.h"
#include "support/random_graph.h"
#include "support/rig.h"
#include "support/unit.h"

enum { RUNS = 3 };

/* Runs the sample several times, with inputs written once, on a plan with no reuse and on one with
 * it. With no tolerance, both give the same bits. */
static void compare(unsigned seed, device *plain, device *reusing, bool no_fusion,
                    double tolerance) {
    sample *s = random_graph(seed);
    symbol_sizes bounds = sample_pick(s, 4) ? s->graph->bounds : random_sizes(s);
    rig apart = rig_open(s, plain, &(plan_options){bounds, no_fusion, .no_reuse = true});
    rig shared = rig_open(s, reusing, &(plan_options){bounds, no_fusion, .no_reuse = false});
    for (int run = 0; run < RUNS; run++) {
        symbol_sizes sizes = random_sizes(s);
        for (size_t i = 0; i < MAX_SYMBOLS; i++) sizes.of[i] = MIN(sizes.of[i], bounds.of[i]);
        results wanted = rig_run(&apart, sizes);
        for (size_t i = 0; i < wanted.count; i++)
            CHECK_THAT(isfinite(wanted.data[i]), "%s gives %g, which would hide poison", s->label,
                       wanted.data[i]);
        if (tolerance > 0)
            check_close(rig_run(&shared, sizes), &wanted, tolerance);
        else
            check_same_bits(rig_run(&shared, sizes), &wanted, "reuse");
        results_free(&wanted);
    }
    rig_close(&apart);
    rig_close(&shared);
    sample_free(s);
}

TEST(reuse_changes_no_bit_with_dead_memory_poisoned) {
    device *hostile = open_hostile_device();
    for (unsigned seed = 0; seed < 3000; seed++)
        compare(seed, listed_device(0), hostile, seed % 5 == 0, 0);
    close_device(hostile);
}

TEST(reuse_changes_no_bit_on_any_device) {
    device *dev;
    FOR_EACH_DEVICE (dev)
        for (unsigned i = 0; i < 400; i++)
            compare(10000 * (unsigned)(dev_index + 1) + i, dev, dev, i % 5 == 0, 0);
}

/* Twenty nodes in a row may each magnify the error of the one before. */
TEST(every_device_agrees_with_the_reference) {
    for (size_t i = 1; listed_device(i); i++)
        for (unsigned seed = 1000 * (unsigned)i; seed < 1000 * i + 600; seed++)
            if (random_graph_is_float(seed))
                compare(seed, listed_device(0), listed_device(i), false, 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reuse_changes_no_bit_with_dead_memory_poisoned),
        cmocka_unit_test(reuse_changes_no_bit_on_any_device),
        cmocka_unit_test(every_device_agrees_with_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
