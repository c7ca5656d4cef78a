#include "support/unit.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/sampler.h"
#include "text/shortlist.h"

enum { SIZE = 205 };

static keel_error err;

static sampler *create(sampler_options options, size_t size) {
    sampler *chooser;
    CHECK_OK(sampler_create(&options, size, &chooser, &err));
    return chooser;
}

static token_id pick(sampler *chooser, const float *logits) {
    token_id token;
    CHECK_OK(sampler_sample(chooser, logits, &token, &err));
    return token;
}

/* Greedy, top-k, top-p alone, and nothing cut: each reads the logits in its own way. */
enum { PATHS = 4 };

static sampler_options path_options(int path) {
    sampler_options options = sampler_defaults();
    if (path == 0) options.temperature = 0;
    if (path >= 2) options.top_k = 0, options.min_p = 0;
    if (path == 3) options.top_p = 1;
    return options;
}

TEST(any_nan_or_infinity_is_an_error_even_for_a_banned_token) {
    const float faults[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (int path = 0; path < PATHS; path++) {
        sampler_options options = path_options(path);
        options.banned = &(token_id){100};
        options.banned_count = 1;
        sampler *chooser = create(options, SIZE);
        for (size_t i = 0; i < SIZE * COUNT_OF(faults); i++) {
            float logits[SIZE] = {9};
            logits[i % SIZE] = faults[i / SIZE];
            token_id token;
            CHECK_FAILS(sampler_sample(chooser, logits, &token, &err), KEEL_ERROR_NUMERIC,
                        isnan(faults[i / SIZE]) ? "NaN" : "infinity");
        }
        sampler_free(chooser);
    }
}

TEST(biases_add_up_and_a_ban_outweighs_them) {
    float logits[SIZE] = {[3] = 1000, [7] = 50};
    const logit_bias biases[] = {{9, 40}, {3, FLT_MAX}, {9, 40}, {3, FLT_MAX}};
    for (int path = 0; path < PATHS; path++) {
        sampler_options options = path_options(path);
        options.biases = biases;
        options.bias_count = COUNT_OF(biases);
        options.banned = &(token_id){3};
        options.banned_count = 1;
        sampler *chooser = create(options, SIZE);
        CHECK(pick(chooser, logits) == 9);
        sampler_forget(chooser);
        CHECK(pick(chooser, logits) == 9);
        sampler_free(chooser);
    }
}

TEST(extreme_values_still_give_the_best_token) {
    float logits[SIZE];
    for (size_t i = 0; i < SIZE; i++) logits[i] = i == 77 ? FLT_MAX : -FLT_MAX;
    for (int i = 0; i < PATHS * 3; i++) {
        sampler_options options = path_options(i % PATHS);
        if (i / PATHS == 1) options.temperature = FLT_TRUE_MIN, options.top_p = 0;
        if (i / PATHS == 2) options.repeat_penalty = FLT_MIN, options.min_p = 1;
        sampler *chooser = create(options, SIZE);
        sampler_accept(chooser, 77);
        CHECK(pick(chooser, logits) == 77);
        sampler_free(chooser);
    }
}

static token_id best_after_penalties(const float *logits, const token_id *seen, size_t count) {
    token_id best = 0;
    float best_logit = -INFINITY;
    for (token_id id = 0; id < SIZE; id++) {
        float logit = logits[id], times = 0;
        for (size_t i = 0; i < count; i++) times += (float)(seen[i] == id);
        if (times > 0) logit = (logit > 0 ? logit / 2 : logit * 2) - times * 0.5f + 8;
        if (logit > best_logit) best = id, best_logit = logit;
    }
    return best;
}

/* The logits are small integers, so there are many ties. */
TEST(penalties_follow_the_window_and_ties_go_to_the_lowest_id) {
    const int32_t windows[] = {-1, 0, 1, 2, 17};
    rng random = {1};
    for (size_t w = 0; w < COUNT_OF(windows); w++) {
        sampler *chooser = create((sampler_options){.repeat_last_n = windows[w],
                                                    .repeat_penalty = 2,
                                                    .frequency_penalty = 0.5f,
                                                    .presence_penalty = -8},
                                  SIZE);
        token_id history[100];
        for (size_t step = 0; step < 4 * COUNT_OF(history); step++) {
            size_t count = step % COUNT_OF(history), seen = MIN(count, (size_t)windows[w]);
            if (count == 0) sampler_forget(chooser);
            float logits[SIZE];
            for (size_t i = 0; i < SIZE; i++) logits[i] = (float)rng_below(&random, 20) - 10;
            CHECK(pick(chooser, logits) ==
                  best_after_penalties(logits, history + count - seen, seen));
            history[count] = (token_id)rng_below(&random, 25) * 8;
            sampler_accept(chooser, history[count]);
            sampler_accept(chooser, step % 2 ? NO_TOKEN : SIZE);
        }
        sampler_free(chooser);
    }
}

static int falling(const void *a, const void *b) {
    const choice *left = a, *right = b;
    if (left->logit != right->logit) return left->logit > right->logit ? -1 : 1;
    return left->token - right->token;
}

TEST(a_shortlist_is_the_start_of_the_sorted_list) {
    static const uint32_t none_skipped[SIZE];
    rng random = {2};
    for (uint32_t round = 0; round < 600; round++) {
        float logits[SIZE], slope = (float)(round % 3) - 1;
        choice sorted[SIZE], items[SIZE];
        for (token_id id = 0; id < SIZE; id++) {
            logits[id] = slope * (float)id + (float)rng_below(&random, 1 + round / 3);
            sorted[id] = (choice){logits[id], id, 1};
        }
        qsort(sorted, SIZE, sizeof *sorted, falling);
        size_t wanted = 1 + rng_below(&random, round % 2 ? 10 : SIZE);
        shortlist list = {.items = items};
        CHECK(shortlist_gather(&list, logits, none_skipped, SIZE, wanted, -FLT_MAX) == NO_TOKEN);
        shortlist_keep(&list, (double)wanted);
        CHECK(list.count == wanted);
        qsort(items, wanted, sizeof *items, falling);
        for (size_t i = 0; i < wanted; i++) CHECK(items[i].token == sorted[i].token);
    }
}

TEST(the_sum_of_weights_matches_libm) {
    for (int step = 0; step < 1000; step++) {
        float logits[SIZE];
        uint32_t skipped[SIZE] = {[5] = 1, [SIZE - 1] = 1};
        double wanted = 0;
        for (size_t i = 0; i < SIZE; i++) {
            logits[i] = skipped[i] ? 500 : -0.05f * (float)step - (float)(i * i) / 100;
            if (!skipped[i]) wanted += exp((double)logits[i]);
        }
        CHECK(fabs(sum_of_weights(logits, (token_mask){0}, skipped, SIZE, 0) / wanted - 1) < 1e-6);
    }
}

TEST(a_seed_fixes_the_tokens) {
    float logits[SIZE] = {0};
    sampler_options options = sampler_defaults();
    sampler *first = create(options, SIZE), *same = create(options, SIZE);
    options.seed = 1;
    sampler *other = create(options, SIZE);
    int differences = 0;
    for (int i = 0; i < 100; i++) {
        token_id token = pick(first, logits);
        CHECK(pick(same, logits) == token);
        differences += pick(other, logits) != token;
    }
    CHECK(differences > 80);
    sampler_free(first);
    sampler_free(same);
    sampler_free(other);
}

#define CHECK_REFUSED(words, ...)                                                                 \
    do {                                                                                          \
        sampler_options o = sampler_defaults();                                                   \
        __VA_ARGS__;                                                                              \
        CHECK_FAILS(sampler_create(&o, 1, &(sampler *){NULL}, &err), KEEL_ERROR_ARGUMENT, words); \
    } while (0)

TEST(options_out_of_range_are_refused) {
    CHECK_REFUSED("temperature", o.temperature = NAN);
    CHECK_REFUSED("top-p cannot be 1.5", o.top_p = 1.5f);
    CHECK_REFUSED("top-p", o.top_p = NAN);
    CHECK_REFUSED("min-p", o.min_p = -0.1f);
    CHECK_REFUSED("repeat-last-n", o.repeat_last_n = -2);
    CHECK_REFUSED("repeat-last-n", o.repeat_last_n = INT32_MAX);
    CHECK_REFUSED("repeat penalty", o.repeat_penalty = 0);
    CHECK_REFUSED("frequency", o.frequency_penalty = INFINITY);
    CHECK_REFUSED("presence", o.presence_penalty = NAN);
    CHECK_REFUSED("bias", o.biases = &(logit_bias){0, INFINITY}, o.bias_count = 1);
    CHECK_REFUSED("token 1", o.biases = &(logit_bias){1, 0}, o.bias_count = 1);
    CHECK_REFUSED("no token is left", o.banned = &(token_id){0}, o.banned_count = 1);
}

TEST(only_creating_allocates) {
    for (int path = 0; path < PATHS; path++) {
        sampler_options options = path_options(path);
        options.repeat_penalty = 1.1f;
        sampler *chooser;
        for (long nth = 1;; nth++) {
            mem_fail_nth(nth);
            if (sampler_create(&options, SIZE, &chooser, &err) == KEEL_OK) break;
            CHECK(err.status == KEEL_ERROR_MEMORY);
        }
        for (int i = 0; i < 100; i++) sampler_accept(chooser, pick(chooser, (float[SIZE]){0}));
        CHECK(mem_fail_nth(0));
        sampler_free(chooser);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_nan_or_infinity_is_an_error_even_for_a_banned_token),
        cmocka_unit_test(biases_add_up_and_a_ban_outweighs_them),
        cmocka_unit_test(extreme_values_still_give_the_best_token),
        cmocka_unit_test(penalties_follow_the_window_and_ties_go_to_the_lowest_id),
        cmocka_unit_test(a_shortlist_is_the_start_of_the_sorted_list),
        cmocka_unit_test(the_sum_of_weights_matches_libm),
        cmocka_unit_test(a_seed_fixes_the_tokens),
        cmocka_unit_test(options_out_of_range_are_refused),
        cmocka_unit_test(only_creating_allocates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
