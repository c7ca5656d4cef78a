/* The two hashes by which the Hub names files (FIPS 180-4). */
#pragma once

#include "base/common.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    char text[SHA256_DIGITS + 1];
} hex_digest;

typedef struct {
    void (*compress)(uint32_t *state, const uint8_t *block);
    int digits;
    uint32_t state[8];
    uint64_t size;
    uint8_t pending[64];
} digest;

/* Uses the fastest code that `features`, a mask from cpu_features(), allows. */
digest digest_sha256(unsigned features);

/* The SHA-1 that git gives a file of `size` bytes. */
digest digest_git_blob(uint64_t size);

void digest_add(digest *hash, const void *data, size_t size);
hex_digest digest_finish(digest hash);

/* Whether `text` is exactly this many lower-case hexadecimal digits. */
bool is_hex_digest(const char *text, size_t digits);
