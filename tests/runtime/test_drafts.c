/* The parts that choose drafts, against pretend clocks. test_batcher.c checks the answers. */
#include <math.h>

#include "base/random.h"
#include "runtime/drafter.h"
#include "support/tiny_model.h"

enum { LONGEST = 4000 };

static token_id text[LONGEST + MAX_DRAFT];

static size_t draft_after(const token_id *start, size_t count, float *chances) {
    ngram_index index;
    memcpy(text, start, count * sizeof *text);
    CHECK(ngram_init(&index, count, LONGEST));
    size_t length = ngram_draft(&index, text, count, 4, chances);
    ngram_free(&index);
    return length;
}

TEST(an_ngram_draft_copies_the_longest_match) {
    float weak[4], strong[4];
    CHECK(draft_after((token_id[]){1, 2, 3, 4, 2}, 5, weak) == 0);
    CHECK(draft_after((token_id[]){1, 2, -7, 1, 2}, 5, weak) == 0);
    CHECK(draft_after((token_id[]){1, 2, 3, 1, 2}, 5, weak) == 4);
    assert_memory_equal(text + 5, ((token_id[]){3, 1, 2, 3}), sizeof(token_id[4]));
    CHECK(draft_after((token_id[]){8, 9, 1, 2, 5, 6, 1, 2, 7, 8, 9, 1, 2}, 13, strong) == 4);
    assert_memory_equal(text + 13, ((token_id[]){5, 6, 1, 2}), sizeof(token_id[4]));
    CHECK(strong[0] > weak[0] && strong[3] < strong[0]);
}

typedef double cost_curve(size_t tokens);

static double memory_bound(size_t tokens) {
    return MAX(1, 0.14 * (double)round_up(tokens, 4));
}

static double compute_bound(size_t tokens) {
    return (double)tokens;
}

static double with_a_cliff(size_t tokens) {
    return tokens == 1 ? 1 : 2 + 0.1 * (double)tokens;
}

TEST(step_costs_are_learned_through_noise_and_drift) {
    cost_curve *const curves[] = {memory_bound, compute_bound, with_a_cliff};
    for (size_t c = 0; c < COUNT_OF(curves); c++) {
        step_costs costs;
        costs_init(&costs);
        rng random = {c};
        for (size_t i = 0; i < 600; i++) {
            size_t tokens = 1 + rng_below(&random, 2) * rng_below(&random, 12);
            double noise = rng_below(&random, 30) ? 1 + 0.05 * rng_unit(&random) : 10;
            costs_add(&costs, tokens, curves[c](tokens) * noise * (1 + (double)i / 600));
        }
        for (size_t tokens = 2; tokens <= 12; tokens++) {
            double ratio = costs_seconds(&costs, tokens) / costs_seconds(&costs, 1);
            CHECK_THAT(fabs(ratio / curves[c](tokens) - 1) < 0.2, "curve %zu at %zu: %g", c, tokens,
                       ratio);
        }
    }
}

/* How much faster a text comes with n-gram drafts. Its second half repeats its first, but for one
 * token in `run`. */
static double speed_up(cost_curve *cost, size_t run) {
    static token_id truth[LONGEST];
    rng random = {run};
    for (size_t i = 0; i < LONGEST; i++)
        truth[i] = i >= LONGEST / 2 && rng_below(&random, run) ? truth[i - LONGEST / 2]
                                                               : (token_id)rng_below(&random, 300);
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    engine_options options = tiny_options(64, 64, 1);
    options.draft.kinds = DRAFT_ANY;
    tiny_start(&tiny, options);
    static drafter d;
    drafter_init(&d, tiny.e);
    draft_record record = {0};
    size_t count = LONGEST / 2;
    CHECK(drafter_open(&d, &record, count, LONGEST));
    double seconds = 0;
    while (count < LONGEST) {
        memcpy(text, truth, count * sizeof *text);
        guess g = {0, text, count, MIN(MAX_DRAFT, LONGEST - count - 1), 0};
        drafter_propose(&d, &g, (draft_record *[]){&record}, 1, MAX_DRAFT);
        size_t right = 0;
        while (right < g.length && text[count + right] == truth[count + right]) right++;
        drafter_note_step(&d, 1 + g.length, cost(1 + g.length));
        seconds += cost(1 + g.length);
        count += 1 + right;
    }
    drafter_close(&record);
    tiny_close(&tiny);
    return LONGEST / 2.0 / seconds;
}

TEST(drafts_are_as_long_as_pays) {
    const struct {
        cost_curve *cost;
        size_t run;
        double least;
    } cases[] = {{memory_bound, 100, 5.3}, {memory_bound, 8, 2.2},  {memory_bound, 1, 0.99},
                 {with_a_cliff, 100, 3.8}, {with_a_cliff, 2, 0.98}, {compute_bound, 100, 0.98},
                 {compute_bound, 3, 0.98}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double gain = speed_up(cases[i].cost, cases[i].run);
        CHECK_THAT(gain >= cases[i].least, "case %zu: %g", i, gain);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_ngram_draft_copies_the_longest_match),
        cmocka_unit_test(step_costs_are_learned_through_noise_and_drift),
        cmocka_unit_test(drafts_are_as_long_as_pays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
