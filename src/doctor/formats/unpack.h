/* Decompression, within limits. */
#pragma once

#include "doctor/formats/gpu_code.h"

/* One piece may unpack to this much, and all those of one section to the second. */
#define MAX_UNPACKED_PIECE (256 * MIB)
#define MAX_UNPACKED_TOTAL ((uint64_t)4 << 30)

typedef enum { PACKED_NOT, PACKED_ZLIB, PACKED_ZSTD, PACKED_LZ4 } packing;

/* Start from {0}. */
typedef struct {
    char *buffer;
    size_t capacity;
    uint64_t total;
    struct ZSTD_DCtx_s *zstd;
    size_t used; /* how many packed bytes the last call of zlib took */
} unpacker;

/* Adds a piece to `u`'s total, as unpack does, and fails past a limit. A reader first counts all
 * its pieces on a spare unpacker, so that a refusal need not wait for gigabytes to be unpacked. */
keel_status unpack_count(unpacker *u, uint64_t size, uint64_t wanted, keel_error *err);

/* `bytes` gets the first `wanted` of the `size` bytes that `packed` claims to hold, and lasts until
 * the next call. */
keel_status unpack(unpacker *u, packing method, slice packed, uint64_t size, uint64_t wanted,
                   slice *bytes, keel_error *err);

/* The size of the zstd frame that `bytes` starts with, found without unpacking; or zero. */
size_t zstd_frame_size(slice bytes);

void unpacker_free(unpacker *u);
