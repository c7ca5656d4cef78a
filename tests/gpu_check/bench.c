/* The model on one target: its logits beside the CPU's, and then its speed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "device/probe/cache.h"
#include "gpu_check/parts.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/resources.h"
#include "runtime/engine.h"

typedef struct {
    size_t checked_prompt, prompt, long_prompt, generation;
} token_counts;

static const token_counts full = {96, 512, 8192, 128}, small = {20, 32, 64, 2};

/* After the prompt come a small batch and single tokens, since each has its own kernels. */
static const size_t later_steps[] = {5, 1, 1};

enum { CHECKED_ROWS = 1 + COUNT_OF(later_steps), MAX_TOKENS = 8192, RUNS = 3 };

/* A step of up to this many gives logits for each token, as checking a draft needs. */
enum { DRAFT_TOKENS = 8 };

/* The CPU rounds activations to int8, and a GPU may round them otherwise or not at all. A kernel
 * that is wrong gives about 1. */
static const double LOGITS_TOLERANCE = 0.1;

/* That rounding also tips some tokens to other experts. */
static const double EXPERTS_TOLERANCE = 0.4;

typedef struct {
    const token_counts *counts;
    gguf_file *file;
    model *m;
    device_set devices;
    engine *e;
    token_id tokens[MAX_TOKENS];
    float *logits;
    size_t vocab_size;
    file_map wanted;
    int threads; /* of the CPU; zero for all */
} session;

static keel_status load(session *s, const bench_files *files, size_t context, keel_error *err) {
    TRY(gguf_open(files->model, &s->file, err));
    TRY(model_open(s->file, &s->m, err));
    TRY(device_open(NULL, &(device_options){.threads = s->threads}, &s->devices.cpu, err));
    s->vocab_size = model_describe(s->m)->vocab_size;
    s->logits = NEW_ARRAY(float, CHECKED_ROWS * s->vocab_size);
    if (!s->logits) return FAIL_MEMORY(err, "the logits");
    rng random = {1};
    for (size_t i = 0; i < MAX_TOKENS; i++)
        s->tokens[i] = (token_id)rng_below(&random, (uint32_t)s->vocab_size);
    engine_options options = engine_defaults();
    options.context = round_up(context, PAGE_TOKENS);
    options.batch = s->counts->prompt;
    options.many_logits = true;
    if (files->no_expert_cache) options.expert_cache = 0;
    options.offload.require_gpu = s->devices.gpu_count > 0;
    return engine_create(s->m, &s->devices, &options, &s->e, err);
}

static void unload(session *s) {
    file_map_close(&s->wanted);
    mem_free(s->logits);
    engine_free(s->e);
    devices_close(&s->devices);
    model_close(s->m);
    gguf_close(s->file);
}

static double tolerance_of(const session *s) {
    return model_describe(s->m)->experts ? EXPERTS_TOLERANCE : LOGITS_TOLERANCE;
}

static size_t logits_bytes(const session *s) {
    return CHECKED_ROWS * s->vocab_size * sizeof(float);
}

static keel_status compute_logits(session *s, keel_error *err) {
    for (size_t row = 0, done = 0; row < CHECKED_ROWS; row++) {
        size_t count = row ? later_steps[row - 1] : s->counts->checked_prompt;
        TRY(engine_step(s->e, &(engine_chunk){0, s->tokens + done, count, 1}, 1, err));
        memcpy(s->logits + row * s->vocab_size, engine_logits(s->e, 0),
               s->vocab_size * sizeof(float));
        done += count;
    }
    return KEEL_OK;
}

static keel_status write_logits(session *s, const bench_files *files, keel_error *err) {
    if (!file_exists(files->model))
        TRY(write_random_model(files->model, files->kind, files->tiny, err));
    TRY(load(s, files, s->counts->prompt, err));
    TRY(compute_logits(s, err));
    atomic_file *file;
    TRY(atomic_file_create(files->logits, &file, err));
    keel_status status = atomic_file_write(file, s->logits, logits_bytes(s), err);
    if (status == KEEL_OK) return atomic_file_commit(file, err);
    atomic_file_discard(file);
    return status;
}

keel_status bench_prepare(const bench_files *files, keel_error *err) {
    session s = {.counts = files->tiny ? &small : &full};
    keel_status status = write_logits(&s, files, err);
    unload(&s);
    return status;
}

/* The RMS of the difference over that of the CPU's logits, in the worst row. */
static keel_status compare_logits(session *s, const char *path, double *worst, keel_error *err) {
    TRY(compute_logits(s, err));
    TRY(file_map_open(path, &s->wanted, err));
    if (s->wanted.size != logits_bytes(s))
        return FAIL(err, KEEL_ERROR_FORMAT, "run it again", "the model changed during the run");
    const float *wanted = (const float *)s->wanted.data;
    *worst = 0;
    printf("logits: off the CPU's by");
    for (size_t row = 0; row < CHECKED_ROWS; row++) {
        double errors = 0, squares = 0;
        for (size_t i = row * s->vocab_size; i < (row + 1) * s->vocab_size; i++) {
            errors += pow((double)s->logits[i] - wanted[i], 2);
            squares += pow(wanted[i], 2);
        }
        printf("%s %.2f%%", row ? "," : "", 100 * sqrt(errors / squares));
        *worst = fmax(*worst, sqrt(errors / squares));
    }
    printf(" (RMS; %.0f%% is allowed)\n", 100 * tolerance_of(s));
    return KEEL_OK;
}

/* Tokens a second for `count` tokens in steps of `step`, after `depth` tokens that are cached. It
 * is the median of up to RUNS runs; after a second, or `deadline`, no further run starts. */
static keel_status time_tokens(session *s, size_t depth, size_t count, size_t step, double deadline,
                               double *speed, keel_error *err) {
    double speeds[RUNS], enough = fmin(clock_seconds() + 1, deadline);
    int runs = 0;
    do {
        size_t cached = engine_reuse(s->e, 0, s->tokens, depth), done = 0;
        engine_chunk rest = {0, s->tokens + cached, depth - cached, 0};
        if (rest.count) TRY(engine_feed(s->e, &rest, NULL, NULL, err));
        double start = clock_seconds();
        for (; done < count && (!done || clock_seconds() < deadline); done += step)
            TRY(engine_feed(
                s->e, &(engine_chunk){0, s->tokens + done, step, step <= DRAFT_TOKENS ? step : 1},
                NULL, NULL, err));
        speeds[runs++] = (double)done / (clock_seconds() - start);
    } while (runs < RUNS && clock_seconds() < enough);
    double a = speeds[0], b = speeds[runs / 2], c = speeds[runs - 1];
    *speed = runs == RUNS ? fmax(fmin(a, b), fmin(fmax(a, b), c)) : (a + c) / 2;
    return KEEL_OK;
}

/* As the file stores them: all the weights but the experts that it does not use, and an embedding
 * table that is not also the output. */
static double bytes_for_a_token(const session *s) {
    const model_info *info = model_describe(s->m);
    const gguf_tensor *table = gguf_find_tensor(s->file, "token_embd.weight");
    double bytes = gguf_find_tensor(s->file, "output.weight") ? -(double)table->bytes : 0;
    for (size_t i = 0; i < gguf_tensor_count(s->file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(s->file, i);
        bool is_stack = info->experts && memmem(tensor->name.data, tensor->name.size, "_exps.", 6);
        bytes +=
            (double)tensor->bytes * (is_stack ? (double)info->experts_used / info->experts : 1);
    }
    return bytes;
}

static double part_way_to(double deadline) {
    return clock_seconds() + (deadline - clock_seconds()) / 4;
}

static keel_status time_model(session *s, double bandwidth, double deadline, keel_error *err) {
    const token_counts *n = s->counts;
    double prompt, speed;
    TRY(time_tokens(s, 0, n->prompt, n->prompt, part_way_to(deadline), &prompt, err));
    printf("prompt of %zu: %.1f tokens/s\n", n->prompt, prompt);
    TRY(time_tokens(s, 0, n->generation, 1, part_way_to(deadline), &speed, err));
    double rate = speed * bytes_for_a_token(s);
    printf("generation: %.1f tokens/s, which reads %.1f GB/s", speed, rate / 1e9);
    const offload *share = engine_offload(s->e);
    if (offload_layers(share) == offloadable_layers(model_describe(s->m)) && !share->cpu_experts)
        printf(", %.0f%% of the bandwidth", 100 * rate / bandwidth);
    printf("\n");
    for (size_t step = 2; step <= MIN(DRAFT_TOKENS, n->generation); step *= 2) {
        double together;
        TRY(time_tokens(s, 0, n->generation, step, part_way_to(deadline), &together, err));
        printf("a step of %zu tokens: %.2f times as long as a step of one\n", step,
               (double)step * speed / together);
    }
    if (3 * (double)n->long_prompt / prompt > deadline - clock_seconds()) {
        printf("prompt of %zu: left out, as it would pass the time limit\n", n->long_prompt);
        return KEEL_OK;
    }
    TRY(time_tokens(s, 0, n->long_prompt, n->long_prompt, deadline, &speed, err));
    printf("prompt of %zu: %.1f tokens/s\n", n->long_prompt, speed);
    TRY(time_tokens(s, n->long_prompt, n->generation, 1, part_way_to(deadline), &speed, err));
    printf("generation after it: %.1f tokens/s\n", speed);
    return KEEL_OK;
}

static keel_status run(session *s, const bench_files *files, const target *t, double deadline,
                       keel_error *err) {
    static cache_folders cache;
    cache = cache_locate();
    device_options options = {.variant = t->variant, .cache_folder = cache.kernels.text};
    TRY(t->info->backend->open(t->info, &options, s->devices.gpus, err));
    s->devices.gpu_count = 1;
    double bandwidth, error;
    TRY(measure_bandwidth(s->devices.gpus[0], files->tiny, &bandwidth, err));
    printf("bandwidth: %.1f GB/s\n", bandwidth / 1e9);
    uint64_t *free_bytes = &s->devices.gpus[0]->info.free_bytes;
    if (files->small_card) *free_bytes = MIN(*free_bytes, 12 * GIB);
    double start = clock_seconds();
    TRY(load(s, files, s->counts->long_prompt + s->counts->generation, err));
    printf("compiling and loading: %.1f s\n", clock_seconds() - start);
    TRY(compare_logits(s, files->logits, &error, err));
    TRY(time_model(s, bandwidth, deadline, err));
    engine_log_expert_hits(s->e);
    if (error <= tolerance_of(s)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_REPORT, "its logits are not the CPU's");
}

keel_status bench_target(const bench_files *files, const target *t, double deadline,
                         keel_error *err) {
    session s = {.counts = files->tiny ? &small : &full};
    keel_status status = run(&s, files, t, deadline, err);
    unload(&s);
    return status;
}

static keel_status time_threads(session *s, const bench_files *files, double deadline,
                                keel_error *err) {
    size_t prompt = MIN(s->counts->prompt, (size_t)64 * (size_t)s->threads);
    double reading, writing;
    TRY(load(s, files, s->counts->prompt, err));
    TRY(time_tokens(s, 0, prompt, prompt, deadline, &reading, err));
    TRY(time_tokens(s, 0, MIN(s->counts->generation, 16), 1, deadline, &writing, err));
    printf("%d thread%s: prompt of %zu: %.1f tokens/s; generation: %.1f tokens/s, %.1f GB/s\n",
           s->threads, s->threads == 1 ? "" : "s", prompt, reading, writing,
           writing * bytes_for_a_token(s) / 1e9);
    return KEEL_OK;
}

keel_status bench_cpu(const bench_files *files, double deadline, keel_error *err) {
    if (!file_exists(files->model))
        TRY(write_random_model(files->model, files->kind, files->tiny, err));
    for (int threads = 1, cores = usable_cores(); threads < 2 * cores; threads *= 2) {
        session s = {.counts = files->tiny ? &small : &full, .threads = MIN(threads, cores)};
        keel_status status = time_threads(&s, files, deadline, err);
        unload(&s);
        TRY(status);
    }
    return KEEL_OK;
}
