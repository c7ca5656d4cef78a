#include "drivers/runtime/pretence.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static word_list driver_words;
static pretended_gpu all_gpus[MAX_PRETENDED_GPUS];
static size_t gpu_count;

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* NULL if the word has another key. */
static const char *value_in(const char *word, const char *key) {
    if (!starts_with(word, key)) return NULL;
    const char *rest = word + strlen(key);
    return *rest == '=' ? rest + 1 : *rest ? NULL : rest;
}

static bool is_known(const char *word) {
    static const char *const keys[] = {
        "name",    "memory",  "processors",  "integrated",  "driver",     "seed",
        "log",     "count",   "fail",        "lose",        "crash",      "spin",
        "missing", "largest", "drop",        "miscompute",  "idle_above", "idle_for",
        "bus",     "wsl",     "stale_above", "cooperative", "crowded",    "spills"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (value_in(word, keys[i])) return true;
    return false;
}

static void take_words(char *text) {
    char *rest;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        word_list *list = gpu_count ? &all_gpus[gpu_count - 1].own : &driver_words;
        bool is_chip = starts_with(word, "sm_") || starts_with(word, "gfx");
        if (is_chip && gpu_count < MAX_PRETENDED_GPUS) {
            all_gpus[gpu_count++].chip = word;
        } else if (is_known(word) && list->count < MAX_WORDS) {
            list->words[list->count++] = word;
        } else {
            fprintf(stderr, "stand-in: KEEL_TEST_GPUS has a word too many: %s\n", word);
            abort();
        }
    }
}

__attribute__((constructor)) static void read_description(void) {
    static char text[4096];
    const char *given = getenv("KEEL_TEST_GPUS");
    snprintf(text, sizeof text, "%s", given ? given : "sm_90 gfx1100");
    take_words(text);
}

size_t pretended_gpus(const char *prefix, const pretended_gpu **gpus) {
    size_t count = 0;
    for (size_t i = 0; i < gpu_count; i++)
        if (starts_with(all_gpus[i].chip, prefix)) gpus[count++] = &all_gpus[i];
    return count;
}

const char *pretended(const pretended_gpu *gpu, const char *key, size_t index) {
    const word_list *lists[] = {gpu ? &gpu->own : NULL, &driver_words};
    for (size_t i = gpu ? 0 : 1; i < 2; i++)
        for (size_t j = 0; j < lists[i]->count; j++) {
            const char *value = value_in(lists[i]->words[j], key);
            if (value && index-- == 0) return value;
        }
    return NULL;
}

bool pretends(const pretended_gpu *gpu, const char *key, const char *value) {
    const char *given;
    for (size_t i = 0; (given = pretended(gpu, key, i)); i++)
        if (strcmp(given, value) == 0) return true;
    return false;
}

uint64_t pretended_number(const pretended_gpu *gpu, const char *key, uint64_t usual) {
    const char *given = pretended(gpu, key, 0);
    if (!given) return usual;
    char *suffix;
    uint64_t number = strtoull(given, &suffix, 10);
    return number << (*suffix == 'K' ? 10 : *suffix == 'M' ? 20 : *suffix == 'G' ? 30 : 0);
}

static uint64_t count_call(const char *call) {
    static struct {
        const char *name;
        uint64_t count;
    } calls[64];
    size_t i = 0;
    while (calls[i].name && strcmp(calls[i].name, call) != 0) i++;
    calls[i].name = call;
    return ++calls[i].count;
}

static bool is_due(const pretended_gpu *gpu, const char *fault, const char *call, uint64_t count) {
    const char *given;
    for (size_t i = 0; (given = pretended(gpu, fault, i)); i++) {
        if (!starts_with(given, call)) continue;
        const char *rest = given + strlen(call);
        if (!*rest || (*rest == ':' && count >= strtoull(rest + 1, NULL, 10))) return true;
    }
    return false;
}

call_fate fate_of_call(const pretended_gpu *gpu, const char *call) {
    uint64_t count = count_call(call);
    log_event("%s %s", call, gpu ? gpu->chip : "-");
    if (is_due(gpu, "crash", call, count)) raise(SIGSEGV);
    for (volatile bool spins = is_due(gpu, "spin", call, count); spins;) continue;
    if (is_due(gpu, "lose", call, count)) return CALL_LOSES_DEVICE;
    return is_due(gpu, "fail", call, count) ? CALL_FAILS : CALL_WORKS;
}

void log_event(const char *format, ...) {
    const char *path = pretended(NULL, "log", 0);
    FILE *log = path ? fopen(path, "ae") : NULL;
    if (!log) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log, format, arguments);
    va_end(arguments);
    fputc('\n', log);
    fclose(log);
}
