#pragma once

#include "base/error.h"

typedef struct {
    const char *devices, *variants, *parts; /* lists with commas; NULL for all */
    const char *report, *model, *chat_model, *draft_model, *music_models, *llama_bench;
    double limit; /* seconds for conformance, and again for the benchmark */
    size_t jobs;  /* zero for the default */
    bool force, tiny, help;
} check_options;

extern const char check_usage[];

keel_status parse_check_options(char **words, check_options *options, keel_error *err);

bool is_listed(const char *list, const char *name);

/* The first item of `list` that `is_known` denies is KEEL_ERROR_ARGUMENT. */
typedef bool name_test(const void *user, const char *name);
keel_status check_list(const char *list, const char *what, name_test *is_known, const void *user,
                       keel_error *err);
