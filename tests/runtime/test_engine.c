#include <math.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/random.h"
#include "device/devices.h"
#include "support/posix_only.h"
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
    for (tiny_kind kind = TINY_DENSE; kind < TINY_KINDS; kind++) {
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
    engine_options options = tiny_options(2 * LENGTH, 16, 1);
    options.snapshots = 0;
    tiny_start(&tiny, options);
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

enum { DRAFTERS = 3, LONGEST_DRAFT = TINY_WINDOW + 5 };

/* Each sequence runs some of the prompt and then wrong tokens, and keeps only the former. */
static void run_drafts(engine *e, rng *random) {
    keel_error err;
    token_id tokens[DRAFTERS][2 * LONGEST_DRAFT];
    engine_chunk chunks[DRAFTERS];
    size_t right[DRAFTERS], before[DRAFTERS], count = 0, room = engine_describe(e)->outputs;
    for (size_t s = 0; s < DRAFTERS; s++) {
        size_t start = engine_length(e, s);
        if (start == LENGTH || !room) continue;
        size_t good = rng_below(random, rng_below(random, 4) ? 4 : LONGEST_DRAFT);
        size_t bad = 1 + rng_below(random, LONGEST_DRAFT),
               size = MIN(good + bad, MIN(LENGTH - start, room));
        room -= size;
        for (size_t i = 0; i < size; i++)
            tokens[s][i] = (prompt[start + i] + (i >= good)) % TINY_VOCAB;
        right[count] = MIN(good, size);
        before[count] = start;
        chunks[count++] = (engine_chunk){s, tokens[s], size, size};
    }
    CHECK_OK(engine_run(e, chunks, count, &err));
    for (size_t i = 0, row = 0; i < count; row += chunks[i++].count) {
        CHECK(engine_length(e, chunks[i].sequence) == before[i]);
        assert_memory_equal(engine_logits(e, row), wanted.rows[before[i]],
                            right[i] * sizeof wanted.rows[0]);
    }
    engine_accept(e, right);
    for (size_t i = 0; i < count; i++)
        CHECK(engine_length(e, chunks[i].sequence) == before[i] + right[i]);
}

TEST(a_rejected_draft_changes_no_logit) {
    keel_error err;
    for (size_t i = 0; i < 6; i++) {
        tiny_model tiny =
            tiny_open((tiny_kind[]){TINY_DENSE, TINY_HYBRID, TINY_WINDOWED}[i % 3], NULL);
        device *reference = tiny.devices.cpu, *cpu;
        CHECK_OK(device_open("cpu", &(device_options){.threads = 1}, &cpu, &err));
        if (i >= 3) tiny.devices.cpu = cpu;
        tiny_prompt(1, prompt, LENGTH);
        run_whole(&tiny, LENGTH, prompt, &wanted);
        engine_options options = tiny_options(DRAFTERS * LENGTH, 128, DRAFTERS);
        options.many_logits = true;
        tiny_start(&tiny, options);
        size_t pages = engine_free_pages(tiny.e);
        rng random = {i};
        for (size_t s = 0; s < DRAFTERS; s++)
            while (engine_length(tiny.e, s) < LENGTH) run_drafts(tiny.e, &random);
        CHECK(engine_reuse(tiny.e, 0, prompt, LENGTH - 1) == 192);
        check_ending(tiny.e, 0, prompt, LENGTH, &wanted);
        for (size_t s = 0; s < DRAFTERS; s++) engine_clear(tiny.e, s);
        CHECK(engine_free_pages(tiny.e) == pages);
        tiny_close(&tiny);
        device_close(i >= 3 ? reference : cpu);
    }
}

TEST(only_accepted_tokens_can_be_reused) {
    keel_error err;
    tiny_model tiny = open_with_answers(TINY_WINDOWED);
    tiny_start(&tiny, tiny_options(2 * LENGTH, 100, 2));
    const engine_chunk chunk = {0, prompt, 100, 1};
    CHECK_OK(engine_run(tiny.e, &chunk, 1, &err));
    CHECK(engine_reuse(tiny.e, 1, prompt, 100) == 0);
    CHECK_FAILS(engine_run(tiny.e, &chunk, 1, &err), KEEL_ERROR_INTERNAL, "accepted");
    engine_accept(tiny.e, (size_t[]){95});
    CHECK(engine_reuse(tiny.e, 1, prompt, 100) == 64);
    check_ending(tiny.e, 1, prompt, 100, &wanted);
    tiny_close(&tiny);
}

static const backend *sound_backend;

static keel_status wait_and_fail(device *dev, keel_error *err) {
    TRY(sound_backend->wait(dev, err));
    return FAIL(err, KEEL_ERROR_ARGUMENT, "try again", "the run failed");
}

static keel_status refuse_to_write(device *dev, const void *from, device_memory to,
                                   keel_error *err) {
    TRY(sound_backend->write(dev, from, to, err));
    return FAIL(err, KEEL_ERROR_ARGUMENT, "try again", "the write failed");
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

/* A NaN comes after the replay of the last step's tokens, and a failed write before it. */
TEST(a_failed_step_keeps_a_recurrent_state_or_says_that_it_is_lost) {
    keel_error err;
    tiny_model tiny = open_with_answers(TINY_RECURRENT);
    sound_backend = tiny.devices.cpu->info.backend;
    backend faulty = *sound_backend;
    tiny.devices.cpu->info.backend = &faulty;
    tiny_start(&tiny, tiny_options(2 * LENGTH, 100, 1));
    damage = NAN;
    damaged_logit = 0;
    for (size_t end = 30; end < 38; end++) {
        check_ending(tiny.e, 0, prompt, end, &wanted);
        if (end % 2)
            faulty.read = read_and_damage;
        else
            faulty.write = refuse_to_write;
        CHECK(engine_step(tiny.e, &(engine_chunk){0, prompt, end % 3 ? 1 : 50, 1}, 1, &err) !=
              KEEL_OK);
        faulty = *sound_backend;
    }
    check_ending(tiny.e, 0, prompt, 38, &wanted);
    faulty.wait = wait_and_fail;
    CHECK_FAILS(engine_step(tiny.e, &(engine_chunk){0, prompt, 1, 1}, 1, &err), KEEL_ERROR_ARGUMENT,
                "run failed");
    faulty = *sound_backend;
    CHECK_FAILS(engine_health(tiny.e, &err), KEEL_ERROR_ARGUMENT, "run failed");
    tiny_close(&tiny);
}

static const char *shrinking_path;

static keel_status shrink_and_write(device *dev, const void *from, device_memory to,
                                    keel_error *err) {
    CHECK(truncate(shrinking_path, 0) == 0);
    return sound_backend->write(dev, from, to, err);
}

/* The CPU back end looks embeddings up in the file. */
TEST(a_file_that_shrinks_inside_a_step_is_an_error) {
    POSIX_ONLY();
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    device_close(tiny.devices.cpu);
    CHECK_OK(device_open("cpu", &(device_options){.threads = 2}, &tiny.devices.cpu, &err));
    sound_backend = tiny.devices.cpu->info.backend;
    backend faulty = *sound_backend;
    tiny.devices.cpu->info.backend = &faulty;
    tiny_start(&tiny, tiny_options(64, 64, 1));
    CHECK_OK(engine_health(tiny.e, &err));
    shrinking_path = gguf_path(tiny.file);
    faulty.write = shrink_and_write;
    for (int i = 0; i < 2; i++)
        CHECK_FAILS(engine_step(tiny.e, &(engine_chunk){0, prompt, 40, 1}, 1, &err), KEEL_ERROR_IO,
                    "was changed");
    CHECK_FAILS(engine_health(tiny.e, &err), KEEL_ERROR_IO, shrinking_path);
    CHECK(engine_length(tiny.e, 0) == 0);
    CHECK_FAILS(tiny_try(&tiny, tiny_options(64, 64, 1), &err), KEEL_ERROR_IO, "was changed");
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
    CHECK_FAILS(kv_type_named("q2_k", &options.key_type, &err), KEEL_ERROR_ARGUMENT, "q2_k");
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
        cmocka_unit_test(a_rejected_draft_changes_no_logit),
        cmocka_unit_test(only_accepted_tokens_can_be_reused),
        cmocka_unit_test(a_failed_step_leaves_the_sequences_as_they_were),
        cmocka_unit_test(a_failed_step_keeps_a_recurrent_state_or_says_that_it_is_lost),
        cmocka_unit_test(a_file_that_shrinks_inside_a_step_is_an_error),
        cmocka_unit_test(a_nan_weight_is_named),
        cmocka_unit_test(bad_steps_are_refused_whole),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
