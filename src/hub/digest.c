#include "hub/digest.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <stdio.h>
#include <string.h>

static digest digest_of_kind(const struct nettle_hash *kind) {
    digest hash = {.kind = kind};
    kind->init(&hash.state);
    return hash;
}

digest digest_sha256(void) {
    return digest_of_kind(&nettle_sha256);
}

digest digest_git_blob(uint64_t size) {
    digest hash = digest_of_kind(&nettle_sha1);
    char header[32];
    digest_add(&hash, header, (size_t)snprintf(header, sizeof header, "blob %" PRIu64, size) + 1);
    return hash;
}

void digest_add(digest *hash, const void *data, size_t size) {
    hash->kind->update(&hash->state, size, data);
}

hex_digest digest_finish(digest hash) {
    uint8_t bytes[SHA256_DIGEST_SIZE];
    hash.kind->digest(&hash.state, hash.kind->digest_size, bytes);
    hex_digest out = {""};
    base16_encode_update(out.text, hash.kind->digest_size, bytes);
    return out;
}

bool is_hex_digest(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}
