/* steps MODEL.gguf [ROUNDS]: prints what a step of 2, 4 and 8 tokens costs on the CPU, as a
 * multiple of a step of one. The sizes take turns in one process, so that a ratio's two steps meet
 * the same machine; the figures are medians over the rounds. KEEL_CPU sets the tier. */
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "os/clock.h"
#include "runtime/engine.h"

enum { SIZES = 4, MOST_TOKENS = 1 << (SIZES - 1), DEFAULT_ROUNDS = 15, MOST_ROUNDS = 99 };
/* A token and its draft, with logits for each; or one token for each of several sequences. */
enum { DRAFT, CLIENTS, KINDS };

static keel_status time_step(engine *e, int kind, size_t count, rng *random, double *seconds,
                             keel_error *err) {
    token_id tokens[MOST_TOKENS];
    engine_chunk chunks[MOST_TOKENS];
    size_t each = kind == DRAFT ? count : 1;
    for (size_t i = 0; i < count; i++) {
        tokens[i] = (token_id)rng_below(random, engine_describe(e)->vocab_size);
        chunks[i] =
            (engine_chunk){.sequence = i, .tokens = tokens + i, .count = each, .outputs = each};
    }
    /* A recurrent model finishes a step in the next, so only the second has its own cost. */
    for (int i = 0; i < 2; i++) {
        double start = clock_seconds();
        TRY(engine_step(e, chunks, count / each, err));
        *seconds = clock_seconds() - start;
    }
    for (size_t i = 0; i < count; i++) engine_clear(e, i);
    return KEEL_OK;
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static keel_status print_ratios(engine *e, int kind, size_t rounds, keel_error *err) {
    double figures[SIZES][MOST_ROUNDS];
    rng random = {1};
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < SIZES; turn++) {
            size_t size = round % 2 ? SIZES - 1 - turn : turn;
            TRY(time_step(e, kind, (size_t)1 << size, &random, &figures[size][round], err));
        }
        for (size_t size = 1; size < SIZES; size++) figures[size][round] /= figures[0][round];
    }
    printf("%-8s 1 token: %.1f ms", kind == DRAFT ? "draft" : "clients",
           1e3 * median(figures[0], rounds));
    for (size_t size = 1; size < SIZES; size++)
        printf("   %d: %.2fx", 1 << size, median(figures[size], rounds));
    printf("\n");
    return KEEL_OK;
}

int main(int argc, char **argv) {
    long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : DEFAULT_ROUNDS;
    if (argc < 2 || argc > 3 || rounds < 1 || rounds > MOST_ROUNDS) {
        fprintf(stderr, "usage: steps MODEL.gguf [ROUNDS, up to %d]\n", MOST_ROUNDS);
        return 2;
    }
    engine_options options = engine_defaults();
    options.sequences = MOST_TOKENS;
    options.context = (size_t)MOST_TOKENS * PAGE_TOKENS;
    options.draft = (draft_options){.kinds = DRAFT_NGRAM, .most = MOST_TOKENS - 1};
    keel_error err;
    gguf_file *file = NULL;
    model *m = NULL;
    device_set devices = {0};
    engine *e = NULL;
    keel_status status = gguf_open(argv[1], &file, &err);
    if (status == KEEL_OK) status = model_open(file, &m, &err);
    if (status == KEEL_OK) status = devices_open(&(device_request){.names = "cpu"}, &devices, &err);
    if (status == KEEL_OK) status = engine_create(m, &devices, &options, &e, &err);
    if (status == KEEL_OK) printf("%s\n", devices.cpu->info.description);
    for (int kind = 0; kind < KINDS && status == KEEL_OK; kind++)
        status = print_ratios(e, kind, (size_t)rounds, &err);
    if (status != KEEL_OK) fprintf(stderr, "steps: %s\n", err.cause);
    engine_free(e);
    devices_close(&devices);
    model_close(m);
    gguf_close(file);
    return status != KEEL_OK;
}
