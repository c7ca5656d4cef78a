/* Cases small enough to work out on paper, from the definitions in graph/graph.h. */
#include <math.h>
#include <string.h>

#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

static sample *s;

static value_id filled(value_id id, const void *numbers, size_t bytes) {
    memcpy(s->contents[id], numbers, bytes);
    return id;
}

#define FILLED(id, type, ...) filled(id, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
#define FLOATS(rows, cols, ...) FILLED(sample_floats(s, fixed_rows(rows), cols), float, __VA_ARGS__)
#define IDS(rows, cols, ...) FILLED(sample_ids(s, fixed_rows(rows), cols, 1), int32_t, __VA_ARGS__)

static void check_gives(int line, value_id y, const double *wanted, size_t count) {
    sample_output(s, y);
    sample_finish(s);
    results got = run_once(s, listed_device(0));
    CHECK(got.count == count);
    for (size_t i = 0; i < count; i++) {
        int32_t id;
        memcpy(&id, &got.data[i], sizeof id);
        double number = s->graph->values[y].type == TYPE_I32 ? (double)id : got.data[i];
        CHECK_THAT(fabs(number - wanted[i]) < 1e-5, "line %d: number %zu is %g, not %g", line, i,
                   number, wanted[i]);
    }
    results_free(&got);
    sample_free(s);
}

#define GIVES(y, ...)                 \
    (s = sample_new("by definition"), \
     check_gives(__LINE__, y, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__}))))

static value_id matrices(size_t count, size_t rows) {
    return FILLED(sample_experts(s, TYPE_F32, count, rows, 2), float, 1, 2, 3, 4, 5, 6, 7, 8);
}

TEST(products) {
    GIVES(build_gather(&s->b, matrices(1, 4), IDS(2, 1, 3, 0)), 7, 8, 1, 2);
    GIVES(build_matmul(&s->b, matrices(1, 4), FLOATS(2, 2, 1, 10, -1, 0)), 21, 43, 65, 87, -1, -3,
          -5, -7);
    GIVES(build_expert_matmul(&s->b, matrices(2, 2), FLOATS(1, 2, 1, 10), IDS(1, 2, 1, 0)), 65, 87,
          21, 43);
    GIVES(build_expert_matmul(&s->b, matrices(2, 2), FLOATS(1, 4, 1, 0, 0, 1), IDS(1, 2, 1, 0)), 5,
          7, 2, 4);
    GIVES(build_weighted_sum(&s->b, FLOATS(1, 4, 1, 2, 3, 4), FLOATS(1, 2, 10, 1)), 13, 24);
}

TEST(rows) {
    GIVES(build_rms_norm(&s->b, FLOATS(1, 4, 1, 7, 0, 0), FLOATS(1, 2, 1, 2), 75), 0.1, 1.4, 0, 0);
    GIVES(build_add(&s->b, FLOATS(2, 2, 1, 2, 3, 4), FLOATS(1, 2, 10, 20)), 11, 22, 13, 24);
    GIVES(build_mul(&s->b, FLOATS(2, 1, 2, 3), FLOATS(2, 1, 10, 20)), 20, 60);
    GIVES(build_soft_cap(&s->b, FLOATS(1, 2, 2, -1000), 2), 1.5231883, -2);
    GIVES(build_glu(&s->b, FLOATS(1, 3, 1, -1000, 5), FLOATS(1, 3, 2, 1, 0), ACTIVATION_SILU),
          1.4621172, 0, 0);
    GIVES(build_glu(&s->b, FLOATS(1, 2, 1, -2), FLOATS(1, 2, 1, 10), ACTIVATION_GELU_TANH),
          0.8411920, -0.4540231);
}

TEST(rotations) {
    GIVES(build_rope_table(&s->b, IDS(1, 1, 2), FLOATS(1, 2, M_PI / 4, M_PI / 2), 3), 0, -3, 3, 0);
    /* A quarter turn for the first pair, a half turn for the second, and one column left alone. */
    GIVES(build_rope(&s->b, FLOATS(1, 5, 1, 2, 3, 4, 5), FLOATS(1, 4, 0, -1, 1, 0), 5,
                     ROPE_NEIGHBOURS),
          -2, 1, -3, -4, 5);
    GIVES(build_rope(&s->b, FLOATS(1, 5, 1, 2, 3, 4, 5), FLOATS(1, 4, 0, -1, 1, 0), 5, ROPE_HALVES),
          -3, -2, 1, -4, 5);
}

TEST(routing) {
    GIVES(build_top_k(&s->b, FLOATS(1, 6, 1, 5, NAN, 5, INFINITY, NAN), 5), 2, 5, 4, 1, 3);
    GIVES(build_softmax_at(&s->b, FLOATS(1, 3, 0, 1000, logf(3)), IDS(1, 2, 2, 0)), 0.75, 0.25);
}

/* Three tokens on page 1, with heads of one column. A query of 1 gives them shares of 1, 3 and 4,
 * and a query of 0 equal shares. */
static value_id attend(int32_t position, bool causal, size_t window) {
    builder *b = &s->b;
    attention_context context = {build_kv_state(b, "keys", TYPE_F32, 2, 1),
                                 build_kv_state(b, "values", TYPE_F16, 2, 1),
                                 IDS(1, 1, position),
                                 IDS(1, 1, 1),
                                 IDS(2, 1, 0, 3),
                                 IDS(2, 1, 0, 1),
                                 NO_VALUE};
    value_id slots = IDS(3, 1, PAGE_TOKENS, PAGE_TOKENS + 1, PAGE_TOKENS + 2);
    build_store_keys(b, context.keys, FLOATS(3, 1, 0, logf(9), logf(16)), slots, 1);
    build_store_values(b, context.values, FLOATS(3, 1, 8, 16, 36), slots, 1);
    return build_attention(b, FLOATS(1, 2, 1, 0), &context,
                           &(attention_settings){2, 1, 0.5f, .causal = causal, .window = window});
}

TEST(attention) {
    GIVES(attend(2, true, 0), 25, 20);
    GIVES(attend(1, true, 0), 14, 12);
    GIVES(attend(0, false, 0), 25, 20);
    GIVES(attend(2, true, 2), 192.0 / 7, 26);
    GIVES(attend(0, false, 2), 14, 12);
    GIVES(attend(9, true, 2), 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products), cmocka_unit_test(rows),      cmocka_unit_test(rotations),
        cmocka_unit_test(routing),  cmocka_unit_test(attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
