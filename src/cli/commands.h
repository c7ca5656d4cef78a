#pragma once

#include "base/error.h"
#include "cli/options.h"

/* One bit for each command, so that a flag can name all that take it. */
enum {
    RUN = 1 << 0,
    TOKENIZE = 1 << 1,
    PERPLEXITY = 1 << 2,
    BENCH = 1 << 3,
    INSPECT = 1 << 4,
    CONVERT = 1 << 5,
    DEVICES = 1 << 6,
    SERVE = 1 << 7,
    KERNELS = 1 << 8,
    MUSIC = 1 << 9,
    DOCTOR = 1 << 10,
    LIST = 1 << 11,
    PULL = 1 << 12,
    REMOVE = 1 << 13,
    EMBED = 1 << 14,

    GENERATE = RUN | SERVE,
    COMPUTE = GENERATE | PERPLEXITY | BENCH,
    ONE_CONTEXT = GENERATE | PERPLEXITY | INSPECT,
    MODEL = COMPUTE | EMBED | TOKENIZE | INSPECT | KERNELS,
    ALL = MODEL | MUSIC | CONVERT | DEVICES | DOCTOR | LIST | PULL | REMOVE,
};

/* KEEL_ERROR_ARGUMENT is a usage error. */
typedef keel_status command_main(const cli_options *options, keel_error *err);

typedef struct {
    const char *name;
    unsigned bit;
    command_main *main;
    size_t max_operands;
    const char *usage, *summary, *example;
    const char *known_as; /* other programs' words for it, to suggest it by */
} command;

extern const command commands[];
extern const size_t command_count;

command_main run_main, music_main, tokenize_main, perplexity_main, bench_main, inspect_main,
    convert_main, devices_main, doctor_main, kernels_main, serve_main, list_main, pull_main,
    remove_main, embed_main;
