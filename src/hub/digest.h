/* The two hashes by which the Hub names files. */
#pragma once

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "base/common.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    char text[SHA256_DIGITS + 1];
} hex_digest;

typedef struct {
    const struct nettle_hash *kind;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
} digest;

digest digest_sha256(void);

/* The SHA-1 that git gives a file of `size` bytes. */
digest digest_git_blob(uint64_t size);

void digest_add(digest *hash, const void *data, size_t size);
hex_digest digest_finish(digest hash);

/* Whether `text` is exactly this many lower-case hexadecimal digits. */
bool is_hex_digest(const char *text, size_t digits);

static inline bool is_file_hash(const char *text) {
    return is_hex_digest(text, SHA256_DIGITS) || is_hex_digest(text, SHA1_DIGITS);
}
