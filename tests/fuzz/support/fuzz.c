#include "fuzz/support/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

keel_error last_error;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* libFuzzer seldom cuts an input short, which is what finds a read past the end. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    if (seed % 16 == 0 && size > 1) return MIN(1 + seed / 16 % (size - 1), room);
    return LLVMFuzzerMutate(data, size, room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_object_seed(1);
    last_error = (keel_error){0};
    fuzz_one((slice){(const char *)data, size});
    remove_files();
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\nthe last error: %s\n", file, line, what, last_error.cause);
    abort();
}

static bool is_printable(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ') return false;
    return true;
}

bool passed(keel_status status) {
    if (status == KEEL_OK) return true;
    MUST(status == last_error.status && status != KEEL_ERROR_INTERNAL &&
         status != KEEL_ERROR_MEMORY);
    MUST(last_error.cause[0] && last_error.remedy[0] && is_printable(last_error.cause) &&
         is_printable(last_error.remedy));
    return false;
}

slice take_until(slice *rest, const char *separator) {
    const char *at = memmem(rest->data, rest->size, separator, strlen(separator));
    slice taken = {rest->data, at ? (size_t)(at - rest->data) : rest->size};
    size_t used = taken.size + (at ? strlen(separator) : 0);
    *rest = (slice){rest->data + used, rest->size - used};
    return taken;
}

uint8_t take_byte(slice *rest) {
    if (!rest->size) return 0;
    rest->size--;
    return (uint8_t)*rest->data++;
}

slice exact_copy(slice bytes) {
    char *copy = malloc(MAX(bytes.size, 1));
    MUST(copy);
    if (bytes.size) memcpy(copy, bytes.data, bytes.size);
    return (slice){copy, bytes.size};
}

void free_copy(slice copy) {
    free((void *)copy.data);
}

json_t *load_json(slice text) {
    return json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}
