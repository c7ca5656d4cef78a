#include <math.h>

#include "base/alloc.h"
#include "device/devices.h"
#include "support/tiny_model.h"
#include "support/unit.h"

enum { LENGTH = 200 };

typedef struct {
    float rows[LENGTH][TINY_VOCAB];
} all_logits;

static bool keep_row(void *user, size_t index, const float *logits) {
    memcpy(((all_logits *)user)->rows[index], logits, sizeof(float[TINY_VOCAB]));
    return true;
}

static void run_whole(tiny_model *tiny, size_t batch, const token_id *tokens, all_logits *logits) {
    keel_error err;
    engine_options options = tiny_options(LENGTH, batch, 1);
    options.many_logits = true;
    tiny_start(tiny, options);
    CHECK_OK(
        engine_feed(tiny->e, &(engine_chunk){0, tokens, LENGTH, LENGTH}, keep_row, logits, &err));
}

/* Runs the rest of the tokens, and compares the last logits. */
static void check_ending(engine *e, size_t sequence, const token_id *tokens, size_t end,
                         const all_logits *wanted) {
    keel_error err;
    size_t start = engine_length(e, sequence);
    CHECK_OK(engine_feed(e, &(engine_chunk){sequence, tokens + start, end - start, 1}, NULL, NULL,
                         &err));
    assert_memory_equal(engine_logits(e, 0), wanted->rows[end - 1], sizeof wanted->rows[0]);
}

static token_id prompt[LENGTH];
static all_logits wanted, got;

static tiny_model open_with_answers(tiny_kind kind) {
    tiny_model tiny = tiny_open(kind, NULL);
    tiny_prompt(1, prompt, LENGTH);
    run_whole(&tiny, LENGTH, prompt, &wanted);
    return tiny;
}

TEST(the_batch_size_changes_no_logit) {
    const size_t batches[] = {1, 15, 16, 17, 32, 33, TINY_WINDOW + 1};
    for (tiny_kind kind = TINY_DENSE; kind <= TINY_WINDOWED; kind++) {
        tiny_model tiny = open_with_answers(kind);
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            memset(&got, 0, sizeof got);
            run_whole(&tiny, batches[i], prompt, &got);
            assert_memory_equal(&got, &wanted, sizeof got);
        }
        tiny_close(&tiny);
    }
}

TEST(a_cached_prefix_is_reused_only_while_its_window_is_cached) {
    tiny_model tiny = open_with_answers(TINY_WINDOWED);
    tiny_start(&tiny, tiny_options(2 * LENGTH, 16, 1));
    check_ending(tiny.e, 0, prompt, LENGTH, &wanted);
    CHECK(engine_reuse(tiny.e, 0, prompt, LENGTH - 1) == 192);
    check_ending(tiny.e, 0, prompt, LENGTH, &wanted);
    CHECK(engine_reuse(tiny.e, 0, prompt, 170) == 160);
    check_ending(tiny.e, 0, prompt, 171, &wanted);
    CHECK(engine_reuse(tiny.e, 0, prompt, 70) == 0);
    check_ending(tiny.e, 0, prompt, 71, &wanted);
    CHECK(engine_reuse(tiny.e, 0, prompt, 70) == 64);
    check_ending(tiny.e, 0, prompt, 71, &wanted);
    tiny_close(&tiny);
}

static const backend *sound_backend;

static keel_status wait_and_fail(device *dev, keel_error *err) {
    TRY(sound_backend->wait(dev, err));
    return FAIL(err, KEEL_ERROR_ARGUMENT, "try again", "the run failed");
}

static size_t damaged_logit;
static float damage;

static keel_status read_and_damage(device *dev, device_memory from, void *to, keel_error *err) {
    TRY(sound_backend->read(dev, from, to, err));
    ((float *)to)[damaged_logit] = damage;
    return KEEL_OK;
}

TEST(a_failed_step_leaves_the_sequences_as_they_were) {
    keel_error err;
    tiny_model tiny = open_with_answers(TINY_WINDOWED);
    sound_backend = tiny.devices.cpu->info.backend;
    backend faulty = *sound_backend;
    tiny.devices.cpu->info.backend = &faulty;
    tiny_start(&tiny, tiny_options(2 * LENGTH, 100, 2));
    check_ending(tiny.e, 1, prompt, 90, &wanted);
    size_t free_pages = engine_free_pages(tiny.e);
    const engine_chunk others[] = {{1, prompt, 60, 1}, {0, prompt + 3, 40, 1}};

    faulty.wait = wait_and_fail;
    CHECK_FAILS(engine_step(tiny.e, others, 2, &err), KEEL_ERROR_ARGUMENT, "run failed");
    faulty = *sound_backend;
    faulty.read = read_and_damage;
    const float damages[] = {NAN, INFINITY, -INFINITY};
    const size_t places[] = {0, TINY_VOCAB, 2 * TINY_VOCAB - 1};
    for (size_t i = 0; i < 9; i++) {
        damage = damages[i / 3];
        damaged_logit = places[i % 3];
        CHECK_FAILS(engine_step(tiny.e, others, 2, &err), KEEL_ERROR_NUMERIC, "weights do not");
    }
    faulty = *sound_backend;

    CHECK(engine_length(tiny.e, 0) == 0 && engine_length(tiny.e, 1) == 90);
    CHECK(engine_free_pages(tiny.e) == free_pages);
    check_ending(tiny.e, 1, prompt, LENGTH, &wanted);
    tiny_close(&tiny);
}

TEST(a_nan_weight_is_named) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, "blk.0.ffn_up.weight");
    engine_options options = tiny_options(8, 8, 1);
    keel_status status = tiny_try(&tiny, options, &err);
    if (status == KEEL_OK) status = engine_step(tiny.e, &(engine_chunk){0, prompt, 3, 1}, 1, &err);
    CHECK_FAILS(status, KEEL_ERROR_NUMERIC, "blk.0.ffn_up.weight");
    tiny_close(&tiny);
}

TEST(bad_steps_are_refused_whole) {
    keel_error err;
    tiny_model tiny = open_with_answers(TINY_DENSE);
    tiny_start(&tiny, tiny_options(64, 50, 2));
    check_ending(tiny.e, 0, prompt, 60, &wanted);
    const token_id high[] = {1, TINY_VOCAB}, low[] = {-1};
    const struct {
        engine_chunk chunks[2];
        size_t count;
        keel_status status;
        const char *words;
    } cases[] = {
        {{{0, prompt, 5, 1}}, 1, KEEL_ERROR_LIMIT, "has 65 tokens, but the context holds 64"},
        {{{0, high, 2, 1}}, 1, KEEL_ERROR_ARGUMENT, "token id 53"},
        {{{0, prompt, 1, 1}, {1, low, 1, 1}}, 2, KEEL_ERROR_ARGUMENT, "token id -1"},
        {{{0, prompt, 0, 0}}, 1, KEEL_ERROR_ARGUMENT, "empty"},
        {{{2, prompt, 1, 1}}, 1, KEEL_ERROR_ARGUMENT, "no sequence 2"},
        {{{0, prompt, 1, 2}}, 1, KEEL_ERROR_ARGUMENT, "2 rows of logits"},
        {{{0, prompt, 1, 1}, {0, prompt, 1, 1}}, 2, KEEL_ERROR_ARGUMENT, "two chunks"},
        {{{1, prompt, 51, 1}}, 1, KEEL_ERROR_LIMIT, "51 tokens"},
        {{{1, prompt, 3, 3}}, 1, KEEL_ERROR_LIMIT, "3 rows"},
        {{{1, prompt, 33, 1}}, 1, KEEL_ERROR_LIMIT, "together"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(engine_step(tiny.e, cases[i].chunks, cases[i].count, &err), cases[i].status,
                    cases[i].words);
    CHECK_FAILS(engine_feed(tiny.e, &(engine_chunk){1, prompt, 65, 1}, NULL, NULL, &err),
                KEEL_ERROR_LIMIT, "65 tokens");
    CHECK(engine_length(tiny.e, 1) == 0);
    check_ending(tiny.e, 0, prompt, 64, &wanted);
    tiny_close(&tiny);
}

TEST(bad_options_are_refused) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    engine_options options = tiny_options(MAX_CONTEXT + 1, 1, 1);
    CHECK_FAILS(tiny_try(&tiny, options, &err), KEEL_ERROR_LIMIT, "context");
    options = tiny_options(8, 0, 1);
    CHECK_FAILS(tiny_try(&tiny, options, &err), KEEL_ERROR_LIMIT, "batch");
    options = tiny_options(8, 8, MAX_SEQUENCES + 1);
    CHECK_FAILS(tiny_try(&tiny, options, &err), KEEL_ERROR_LIMIT, "sequences");
    options = engine_defaults();
    CHECK_OK(kv_type_named("q8_0", &options.value_type, &err));
    CHECK_FAILS(tiny_try(&tiny, options, &err), KEEL_ERROR_UNSUPPORTED, "head size");
    CHECK_FAILS(kv_type_named("q4_0", &options.key_type, &err), KEEL_ERROR_ARGUMENT, "q4_0");
    device *dev;
    CHECK_FAILS(device_open("abacus", &(device_options){0}, &dev, &err), KEEL_ERROR_ARGUMENT,
                "abacus");
    CHECK(strstr(err.remedy, "reference"));
    tiny_close(&tiny);
}

TEST(each_allocation_may_fail) {
    tiny_model tiny = tiny_open(TINY_WINDOWED, NULL);
    engine_options options = tiny_options(64, 20, 2);
    for (long nth = 1; !tiny.e; nth++) {
        keel_error err;
        mem_fail_nth(nth);
        keel_status status = tiny_try(&tiny, options, &err);
        if (mem_fail_nth(0))
            CHECK(status == KEEL_OK && nth > 50);
        else
            CHECK_FAILS(status, KEEL_ERROR_MEMORY, "");
    }
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_batch_size_changes_no_logit),
        cmocka_unit_test(a_cached_prefix_is_reused_only_while_its_window_is_cached),
        cmocka_unit_test(a_failed_step_leaves_the_sequences_as_they_were),
        cmocka_unit_test(a_nan_weight_is_named),
        cmocka_unit_test(bad_steps_are_refused_whole),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
