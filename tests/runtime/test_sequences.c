/* Ragged batches, rejected drafts and reused prefixes, on every listed device: see
 * support/devices.h. Each must give the logits of one plain run on the reference. */
#include <math.h>

#include "base/log.h"
#include "base/random.h"
#include "support/devices.h"
#include "support/tiny_model.h"

enum { LENGTH = 100, SEQUENCES = 3, LONGEST_DRAFT = TINY_WINDOW + 5, BATCH = 64 };

/* The sequences share their first page, and then part. */
static token_id prompts[SEQUENCES][LENGTH];
static float wanted[SEQUENCES][LENGTH][TINY_VOCAB];

static bool keep_row(void *user, size_t index, const float *logits) {
    memcpy((float *)user + index * TINY_VOCAB, logits, sizeof(float[TINY_VOCAB]));
    return true;
}

static void start(tiny_model *tiny, size_t context, size_t batch, size_t sequences) {
    engine_options options = tiny_options(context, batch, sequences);
    options.many_logits = true;
    options.snapshots = 8;
    options.draft.kinds = DRAFT_NGRAM;
    options.key_type = options.value_type = TYPE_F32;
    tiny_start(tiny, options);
}

static void work_out_answers(tiny_kind kind) {
    keel_error err;
    tiny_model tiny = tiny_open(kind, NULL);
    start(&tiny, LENGTH, LENGTH, 1);
    for (size_t s = 0; s < SEQUENCES; s++) {
        tiny_prompt(s, prompts[s], LENGTH);
        tiny_prompt(0, prompts[s], PAGE_TOKENS);
        engine_clear(tiny.e, 0);
        CHECK_OK(engine_feed(tiny.e, &(engine_chunk){0, prompts[s], LENGTH, LENGTH}, keep_row,
                             wanted[s], &err));
    }
    tiny_close(&tiny);
}

static void check_row(const float *got, size_t prompt, size_t position) {
    const float *right = wanted[prompt][position];
    double errors = 0, squares = 0;
    for (size_t i = 0; i < TINY_VOCAB; i++) {
        errors += pow((double)got[i] - right[i], 2);
        squares += pow(right[i], 2);
    }
    CHECK_THAT(sqrt(errors / squares) < 1e-4, "token %zu of prompt %zu is off by %g", position,
               prompt, sqrt(errors / squares));
}

/* In one step each sequence runs some of its prompt and then wrong tokens, and keeps the former. */
static void run_drafts(engine *e, rng *random) {
    keel_error err;
    token_id tokens[SEQUENCES][2 * LONGEST_DRAFT];
    engine_chunk chunks[SEQUENCES];
    size_t right[SEQUENCES], count = 0, room = BATCH, first = rng_below(random, SEQUENCES);
    for (size_t n = 0; n < SEQUENCES; n++) {
        size_t s = (first + n) % SEQUENCES, length = engine_length(e, s);
        if (length == LENGTH || !room) continue;
        size_t good = rng_below(random, rng_below(random, 2) ? 4 : LONGEST_DRAFT);
        size_t bad = 1 + rng_below(random, rng_below(random, 4) ? 4 : LONGEST_DRAFT);
        size_t size = MIN(good + bad, MIN(LENGTH - length, room));
        room -= size;
        for (size_t i = 0; i < size; i++)
            tokens[s][i] = (prompts[s][length + i] + (i >= good)) % TINY_VOCAB;
        right[count] = MIN(good, size);
        chunks[count++] = (engine_chunk){s, tokens[s], size, size};
    }
    CHECK_OK(engine_run(e, chunks, count, &err));
    for (size_t i = 0, row = 0; i < count; row += chunks[i++].count)
        for (size_t s = chunks[i].sequence, j = 0; j < right[i]; j++)
            check_row(engine_logits(e, row + j), s, engine_length(e, s) + j);
    engine_accept(e, right);
}

/* Each sequence takes over the pages of another's prompt, and runs the next few tokens. */
static void run_from_prefixes(engine *e) {
    keel_error err;
    engine_chunk chunks[SEQUENCES];
    size_t reused = LENGTH / PAGE_TOKENS * PAGE_TOKENS;
    for (size_t s = 0; s < SEQUENCES; s++) {
        const token_id *prompt = prompts[(s + 1) % SEQUENCES];
        CHECK(engine_reuse(e, s, prompt, LENGTH) == reused);
        chunks[s] = (engine_chunk){s, prompt + reused, 1 + s, 1};
    }
    CHECK_OK(engine_step(e, chunks, SEQUENCES, &err));
    for (size_t s = 0; s < SEQUENCES; s++)
        check_row(engine_logits(e, s), (s + 1) % SEQUENCES, reused + s);
}

static void count_warning(void *user, log_level level, const char *line) {
    if (level != LOG_WARNING) return;
    print_error("%s\n", line);
    ++*(size_t *)user;
}

static void check_devices(tiny_kind kind) {
    work_out_answers(kind);
    device *dev;
    for (size_t index = 1; (dev = open_listed_device(index, 1)); index++) {
        /* A warning would say that the CPU stood in for the device. */
        static size_t warnings;
        log_set_handler(count_warning, &warnings);
        tiny_model tiny = tiny_open(kind, NULL);
        tiny_move_to(&tiny, dev);
        start(&tiny, 2 * SEQUENCES * LENGTH, BATCH, SEQUENCES);
        CHECK(!warnings && (!tiny.devices.gpu_count || engine_offload(tiny.e)->embedding));
        rng random = {index};
        for (size_t s = 0; s < SEQUENCES; s++)
            while (engine_length(tiny.e, s) < LENGTH) run_drafts(tiny.e, &random);
        run_from_prefixes(tiny.e);
        tiny_close(&tiny);
    }
}

TEST(a_convolutions_history_is_kept_apart_rolled_back_and_reused) {
    check_devices(TINY_HYBRID);
}

/* Short chunks are replayed in part. Of a long one it keeps all or nothing. */
TEST(a_recurrent_state_is_kept_apart_rolled_back_and_reused) {
    check_devices(TINY_RECURRENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolutions_history_is_kept_apart_rolled_back_and_reused),
        cmocka_unit_test(a_recurrent_state_is_kept_apart_rolled_back_and_reused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
