/* The Windows build has no libelf, so it reads no program, and has nothing to unpack. */
#include "doctor/formats/binary.h"
#include "doctor/formats/unpack.h"

static keel_status refuse(keel_error *err) {
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give what it printed to `keel doctor --log`",
                "on Windows the doctor cannot read programs");
}

keel_status binary_read(slice bytes, binary *file, keel_error *err) {
    (void)bytes, (void)file;
    return refuse(err);
}

keel_status unpack_count(unpacker *u, uint64_t size, uint64_t wanted, keel_error *err) {
    (void)u, (void)size, (void)wanted;
    return refuse(err);
}

keel_status unpack(unpacker *u, packing method, slice packed, uint64_t size, uint64_t wanted,
                   slice *bytes, keel_error *err) {
    (void)method, (void)packed, (void)bytes;
    return unpack_count(u, size, wanted, err);
}

size_t zstd_frame_size(slice bytes) {
    (void)bytes;
    return 0;
}

void unpacker_free(unpacker *u) {
    *u = (unpacker){0};
}
