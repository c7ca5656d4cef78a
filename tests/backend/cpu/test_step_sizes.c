/* The size of a step chooses its kernels, and drafts rely on that changing nothing. */
#include <string.h>

#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

/* Past every threshold in matmul_run.c, with several pieces and chunks to a panel. */
enum { TOKENS = 44, ROWS = 35, COLS = 1280 };

static void check_every_size(const sample *s, device *dev, value_id output) {
    rig r = rig_open(s, dev, NULL);
    results all = rig_run(&r, (symbol_sizes){{TOKENS}});
    for (size_t tokens = 1; tokens < TOKENS; tokens += tokens < 17 ? 1 : 11) {
        results some = rig_run(&r, (symbol_sizes){{tokens}});
        if (memcmp((const void *)result_of(&some, output), result_of(&all, output),
                   tokens * ROWS * sizeof(float)) != 0)
            fail_msg("%s: %s differs in a step of %zu", dev->info.description, s->label, tokens);
        results_free(&some);
    }
    results_free(&all);
    rig_close(&r);
}

TEST(a_token_has_the_same_bits_in_a_step_of_any_size) {
    static const tensor_type types[] = {TYPE_Q4_0,   TYPE_Q8_0,    TYPE_Q4_K, TYPE_Q6_K,
                                        TYPE_IQ4_XS, TYPE_IQ2_XXS, TYPE_F16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        sample *s = sample_new("a product by %s", type_name(types[i]));
        value_id x = sample_floats(s, build_symbol(&s->b, TOKENS), COLS);
        value_id output =
            sample_output(s, build_matmul(&s->b, sample_weight(s, types[i], ROWS, COLS), x));
        sample_finish(s);
        for (size_t d = 1; listed_device(d); d++) check_every_size(s, listed_device(d), output);
        sample_free(s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_has_the_same_bits_in_a_step_of_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
