/* llama-bench's work: random tokens, no sampling, and logits only where generation needs them. */
#include "base/alloc.h"
#include "base/random.h"
#include "cli/adjust.h"
#include "cli/bench_drafts.h"
#include "cli/bench_report.h"
#include "cli/console.h"
#include "cli/parse.h"
#include "os/clock.h"

typedef struct {
    const cli_options *options;
    loaded_model loaded;
    bench_report report;
    bench_test tests[3 * MAX_LIST_ITEMS]; /* with no depth or sequences yet */
    size_t test_count;
    size_t longest; /* tokens in one sequence, in any test */
    token_id *tokens;
    double *seconds;
    double depth_speed;
    rng random;
    batcher *drafting; /* only with --spec-acceptance */
} benchmark;

static size_t largest(const number_list *list) {
    int64_t most = 0;
    for (size_t i = 0; i < list->count; i++) most = MAX(most, list->items[i]);
    return (size_t)most;
}

static void add_test(benchmark *b, int64_t prompt, int64_t generation) {
    if (prompt + generation == 0) return;
    b->tests[b->test_count++] =
        (bench_test){.prompt = (size_t)prompt, .generation = (size_t)generation};
    if (!prompt) b->tests[b->test_count - 1].acceptance = b->options->model.draft.acceptance;
    size_t length = (size_t)(prompt + generation) + largest(&b->options->bench.depths);
    b->longest = MAX(b->longest, length);
}

static void list_tests(benchmark *b) {
    const bench_flags *flags = &b->options->bench;
    for (size_t i = 0; i < flags->prompts.count; i++) add_test(b, flags->prompts.items[i], 0);
    for (size_t i = 0; i < flags->generations.count; i++)
        add_test(b, 0, flags->generations.items[i]);
    for (size_t i = 0; i < flags->pairs.count; i += 2)
        add_test(b, flags->pairs.items[i], flags->pairs.items[i + 1]);
}

static void draw_tokens(benchmark *b, rng *random, size_t count) {
    uint32_t vocab_size = model_describe(b->loaded.model)->vocab_size;
    for (size_t i = 0; i < count; i++) b->tokens[i] = (token_id)rng_below(random, vocab_size);
}

/* Each sequence's depth is the same tokens every time, so that only the first fill computes it. */
static keel_status fill_depth(benchmark *b, const bench_test *test, keel_error *err) {
    engine *e = b->loaded.engine;
    for (size_t sequence = 0; sequence < engine_describe(e)->sequences; sequence++)
        engine_clear(e, sequence);
    for (size_t sequence = 0; test->depth && sequence < test->sequences; sequence++) {
        draw_tokens(b, &(rng){mix_bits(sequence + 1)}, test->depth);
        size_t cached = engine_reuse(e, sequence, b->tokens, test->depth);
        engine_chunk rest = {sequence, b->tokens + cached, test->depth - cached, 0};
        double start = clock_seconds();
        if (rest.count) TRY(engine_feed(e, &rest, NULL, NULL, err));
        if (!cached) b->depth_speed = (double)test->depth / (clock_seconds() - start);
    }
    return KEEL_OK;
}

/* As in the batcher, the sequences go round a pipeline in a group for each stage. */
static keel_status generate(benchmark *b, const bench_test *test, const engine_chunk *chunks,
                            keel_error *err) {
    engine *e = b->loaded.engine;
    size_t size = MAX(ceil_div(test->sequences, engine_describe(e)->stages), 1);
    size_t groups = ceil_div(test->sequences, size), steps = test->generation * groups;
    for (size_t started = 0; started < steps || engine_in_flight(e);) {
        for (; started < steps && engine_in_flight(e) < groups; started++) {
            size_t first = started % groups * size;
            draw_tokens(b, &b->random, test->sequences);
            TRY(engine_start(e, chunks + first, MIN(size, test->sequences - first), true, err));
        }
        TRY(engine_finish(e, err));
        engine_accept(e, NULL);
    }
    return KEEL_OK;
}

static keel_status run_once(benchmark *b, const bench_test *test, double *seconds,
                            keel_error *err) {
    engine *e = b->loaded.engine;
    if (test->acceptance > 0) {
        draw_tokens(b, &(rng){1}, test->depth + 1);
        return time_drafted(b->drafting, engine_describe(e)->vocab_size, b->tokens, test->depth + 1,
                            test->sequences, test->generation, seconds, err);
    }
    TRY(fill_depth(b, test, err));
    double start = clock_seconds();
    engine_chunk chunks[MAX_SEQUENCES];
    for (size_t sequence = 0; sequence < test->sequences; sequence++) {
        chunks[sequence] = (engine_chunk){sequence, b->tokens + sequence, 1, 1};
        if (!test->prompt) continue;
        draw_tokens(b, &b->random, test->prompt);
        TRY(engine_feed(e, &(engine_chunk){sequence, b->tokens, test->prompt, 1}, NULL, NULL, err));
    }
    TRY(generate(b, test, chunks, err));
    *seconds = clock_seconds() - start;
    return KEEL_OK;
}

static keel_status run_test(benchmark *b, const model_flags *settings, bench_test test,
                            keel_error *err) {
    const bench_flags *flags = &b->options->bench;
    b->depth_speed = 0;
    /* Drafts take some steps to find their length. */
    size_t first_tokens = MIN(test.generation, test.acceptance > 0 ? PAGE_TOKENS : 1);
    bench_test warm_up = {test.prompt, first_tokens, 0, test.sequences, test.acceptance};
    if (!flags->no_warmup) TRY(run_once(b, &warm_up, b->seconds, err));
    for (size_t i = 0; i < (size_t)flags->repetitions; i++) {
        progress_count(name_test(&test).text, i, (size_t)flags->repetitions, "runs");
        TRY(run_once(b, &test, &b->seconds[i], err));
    }
    progress_end();
    return report_add(&b->report,
                      &(bench_result){&b->loaded, settings, test, b->seconds, b->depth_speed}, err);
}

/* Takes the next digit of `number`, in a base of the list's length. */
static int64_t pick(const number_list *list, size_t *number) {
    int64_t item = list->items[*number % list->count];
    *number /= list->count;
    return item;
}

/* One engine, large enough for every test, serves them all. */
static keel_status run_tests(benchmark *b, const model_flags *settings, keel_error *err) {
    const bench_flags *flags = &b->options->bench;
    engine_options wanted = engine_options_from(settings);
    wanted.sequences = largest(&flags->sequences);
    wanted.context = wanted.sequences * round_up(b->longest, PAGE_TOKENS);
    if (wanted.batch < wanted.sequences)
        return FAIL_USAGE(err, "raise -b and -ub, or lower -npl",
                          "a step of %zu tokens cannot serve %zu sequences", wanted.batch,
                          wanted.sequences);
    batcher_free(b->drafting);
    b->drafting = NULL;
    if (settings->draft.acceptance > 0) wanted.context += wanted.sequences * PAGE_TOKENS;
    wanted.snapshots = SNAPSHOTS_AUTO;
    TRY(load_engine(settings, wanted, &b->loaded, err));
    if (settings->draft.acceptance > 0) {
        if (!engine_drafts(b->loaded.engine)->kinds)
            return FAIL_USAGE(err, "use a model with an MTP block, or give -md",
                              "--spec-acceptance has no drafts to accept");
        TRY(batcher_create(b->loaded.engine, &b->drafting, err));
    }
    for (size_t i = 0; i < b->test_count * flags->sequences.count * flags->depths.count; i++) {
        bench_test test = b->tests[i % b->test_count];
        size_t number = i / b->test_count;
        test.sequences = (size_t)pick(&flags->sequences, &number);
        test.depth = (size_t)pick(&flags->depths, &number);
        TRY(run_test(b, settings, test, err));
    }
    return KEEL_OK;
}

static keel_status run_all(benchmark *b, keel_error *err) {
    const bench_flags *flags = &b->options->bench;
    list_tests(b);
    if (!b->test_count)
        return FAIL_USAGE(err, "give -p or -n a count above 0", "there is nothing to measure");
    b->tokens = NEW_ARRAY(token_id, MAX(b->longest + 1, MAX_SEQUENCES));
    b->seconds = NEW_ARRAY(double, (size_t)flags->repetitions);
    if (!b->tokens || !b->seconds) return FAIL_MEMORY(err, "the benchmark");
    TRY(open_model_file(b->options, &b->loaded.file, err));
    TRY(open_adjusted_model(&b->options->model.adjust, b->loaded.file, &b->loaded.model, err));
    TRY(load_drafts(&b->options->model, NULL, &b->loaded, err));
    for (size_t i = 0;; i++) {
        model_flags settings = b->options->model;
        size_t number = i;
        settings.threads = pick(&flags->threads, &number);
        settings.value_type = pick(&flags->value_types, &number);
        settings.key_type = pick(&flags->key_types, &number);
        settings.micro_batch = pick(&flags->micro_batches, &number);
        settings.batch = pick(&flags->batches, &number);
        settings.gpu_layers = pick(&flags->gpu_layers, &number);
        settings.cpu_expert_layers = pick(&flags->cpu_expert_layers, &number);
        if (number) return report_finish(&b->report, err);
        TRY(run_tests(b, &settings, err));
    }
}

keel_status bench_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    benchmark b = {.options = options, .report = {.flags = &options->bench}};
    keel_status status = run_all(&b, err);
    report_free(&b.report);
    batcher_free(b.drafting);
    mem_free(b.seconds);
    mem_free(b.tokens);
    unload(&b.loaded);
    return status;
}
