#include "doctor/formats/unpack.h"

#include <limits.h>
#include <lz4.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"

static bool from_zlib(unpacker *u, slice packed, size_t wanted, bool is_whole) {
    z_stream stream = {.next_in = (Bytef *)packed.data,
                       .avail_in = (uInt)MIN(packed.size, UINT_MAX),
                       .next_out = (Bytef *)u->buffer,
                       .avail_out = (uInt)wanted};
    if (inflateInit(&stream) != Z_OK) return false;
    int result = inflate(&stream, Z_NO_FLUSH);
    inflateEnd(&stream);
    u->used = stream.total_in;
    return !stream.avail_out && result == (is_whole ? Z_STREAM_END : Z_OK);
}

static bool from_zstd(unpacker *u, slice packed, size_t wanted, uint64_t size) {
    unsigned long long claimed = ZSTD_getFrameContentSize(packed.data, packed.size);
    if (claimed != size && claimed != ZSTD_CONTENTSIZE_UNKNOWN) return false;
    if (wanted == size)
        return ZSTD_decompressDCtx(u->zstd, u->buffer, wanted, packed.data,
                                   zstd_frame_size(packed)) == wanted;
    /* zstd's own limit on the window, 128 MiB, bounds what this allocates. */
    ZSTD_inBuffer in = {packed.data, packed.size, 0};
    ZSTD_outBuffer out = {u->buffer, wanted, 0};
    ZSTD_DCtx_reset(u->zstd, ZSTD_reset_session_only);
    return !ZSTD_isError(ZSTD_decompressStream(u->zstd, &out, &in)) && out.pos == wanted;
}

static bool from_lz4(unpacker *u, slice packed, int wanted) {
    return packed.size <= INT_MAX &&
           LZ4_decompress_safe_partial(packed.data, u->buffer, (int)packed.size, wanted, wanted) ==
               wanted;
}

static keel_status past_limit(const char *what, uint64_t limit, keel_error *err) {
    return FAIL(err, KEEL_ERROR_LIMIT, "list it with the vendor's tools",
                "%s unpacks to more than the limit of %s", what, format_size(limit).text);
}

keel_status unpack_count(unpacker *u, uint64_t size, uint64_t wanted, keel_error *err) {
    wanted = MIN(wanted, size);
    if (wanted > MAX_UNPACKED_PIECE)
        return past_limit("a piece of its GPU code", MAX_UNPACKED_PIECE, err);
    u->total += wanted;
    if (u->total > MAX_UNPACKED_TOTAL || size > MAX_UNPACKED_TOTAL)
        return past_limit("its GPU code", MAX_UNPACKED_TOTAL, err);
    return KEEL_OK;
}

keel_status unpack(unpacker *u, packing method, slice packed, uint64_t size, uint64_t wanted,
                   slice *bytes, keel_error *err) {
    if (method == PACKED_NOT) {
        *bytes = packed;
        return KEEL_OK;
    }
    TRY(unpack_count(u, size, wanted, err));
    wanted = MIN(wanted, size);
    if (method == PACKED_ZSTD && !u->zstd) u->zstd = ZSTD_createDCtx();
    if (!RESERVE(u->buffer, u->capacity, wanted) || (method == PACKED_ZSTD && !u->zstd))
        return FAIL_MEMORY(err, "GPU code");
    bool is_sound = method == PACKED_ZLIB   ? from_zlib(u, packed, wanted, wanted == size)
                    : method == PACKED_ZSTD ? from_zstd(u, packed, wanted, size)
                                            : from_lz4(u, packed, (int)wanted);
    if (!is_sound) return FAIL_DAMAGED(err, "its compressed GPU code is corrupt");
    *bytes = (slice){u->buffer, wanted};
    return KEEL_OK;
}

size_t zstd_frame_size(slice bytes) {
    size_t size = ZSTD_findFrameCompressedSize(bytes.data, bytes.size);
    return ZSTD_isError(size) ? 0 : size;
}

void unpacker_free(unpacker *u) {
    mem_free(u->buffer);
    ZSTD_freeDCtx(u->zstd);
    *u = (unpacker){0};
}
