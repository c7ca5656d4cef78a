/* Clang's offload bundles. A plain one is a magic string, a count and a table of entries; a
 * compressed one (CCOB) has a header of its own around that. Zeros pad one to the next. */
#include "doctor/formats/unpack.h"

#define PLAIN_MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define PACKED_MAGIC "CCOB"

enum { TABLE_START = 32, ENTRY_FIELDS = 24, MAX_ENTRIES = 256 };

/* Of a large bundle only the start is unpacked, which holds the table. A small one is unpacked
 * whole, which also checks it. */
#define HEAD_SIZE (256 * KIB)

static const size_t header_sizes[] = {0, 20, 24, 32}; /* by version */

static keel_status cut_short(keel_error *err) {
    return FAIL_DAMAGED(err, "a HIP bundle in it is cut short or corrupt");
}

/* "hipv4-amdgcn-amd-amdhsa--gfx906:xnack-". The triple's fourth field may be left out. */
static keel_status add_entry(slice id, gpu_code *code, code_group *bundle, keel_error *err) {
    slice name;
    if (take_text(&id, "host")) return KEEL_OK;
    if (!slice_after(id, "-amdhsa-", &name)) return cut_short(err);
    if (!take_text(&name, "-")) take_text(&name, "unknown-");
    code_target target = {.kind = CODE_HIP};
    if (!name.size || name.size >= sizeof target.name ||
        slice_while(name, LETTERS DIGITS ":+-_").size < name.size)
        return FAIL_DAMAGED(err, "a HIP bundle in it has a target whose name is corrupt");
    COPY(target.name, name);
    return code_add_target(code, &target, bundle, err);
}

/* `head` is the start of the `size` bytes that the bundle may take up. */
static keel_status read_table(slice head, uint64_t size, gpu_code *code, size_t *used,
                              keel_error *err) {
    uint64_t count = little_endian(head, TABLE_START - 8, 8);
    if (!slice_starts_with(head, slice_of(PLAIN_MAGIC)) || head.size < TABLE_START)
        return cut_short(err);
    if (count > MAX_ENTRIES)
        return FAIL_DAMAGED(err, "a HIP bundle in it has more entries than the limit of %d",
                            MAX_ENTRIES);
    code_group bundle = {0};
    size_t at = TABLE_START;
    for (*used = at; count; count--) {
        uint64_t offset = little_endian(head, at, 8), bytes = little_endian(head, at + 8, 8),
                 id_size = little_endian(head, at + 16, 8);
        at += ENTRY_FIELDS;
        if (at > head.size || id_size > head.size - at || offset > size || bytes > size - offset)
            return cut_short(err);
        TRY(add_entry((slice){head.data + at, id_size}, code, &bundle, err));
        at += id_size;
        *used = MAX(*used, MAX(at, offset + bytes));
    }
    return code_add_bundle(code, &bundle, err);
}

/* Up to what looks like the next compressed bundle, which is near enough for counting them. */
static size_t bytes_before_packed(slice bytes) {
    for (slice rest = bytes; slice_after(rest, PACKED_MAGIC, &rest);) {
        uint64_t version = little_endian(rest, 0, 2), method = little_endian(rest, 2, 2);
        if (version && version < COUNT_OF(header_sizes) && method <= 1)
            return bytes.size - rest.size - strlen(PACKED_MAGIC);
    }
    return bytes.size;
}

static keel_status read_packed(slice bytes, unpacker *u, bool only_counts, gpu_code *code,
                               size_t *used, keel_error *err) {
    uint64_t version = little_endian(bytes, 4, 2), method = little_endian(bytes, 6, 2);
    if (!version) return cut_short(err);
    if (version >= COUNT_OF(header_sizes) || method > 1)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "list it with `llvm-objdump --offloading`",
                    "a HIP bundle in it has compression version %u and method %u, which keel "
                    "does not know",
                    (unsigned)version, (unsigned)method);
    size_t header = header_sizes[version], width = version == 3 ? 8 : 4;
    uint64_t total = version == 1 ? bytes.size : little_endian(bytes, 8, width),
             size = little_endian(bytes, version == 1 ? 8 : 8 + width, width);
    if (total > bytes.size || total <= header) return cut_short(err);
    slice packed = {bytes.data + header, total - header}, head;
    /* Version 1 does not say where it ends, and zlib's end is found only by unpacking. */
    bool is_zlib = method == 0, is_whole = is_zlib && version == 1;
    size_t frame = is_zlib ? 0 : zstd_frame_size(packed);
    if (!is_zlib && !frame) return cut_short(err);
    uint64_t wanted = is_whole ? size : HEAD_SIZE;
    *used = version == 1 && !is_zlib ? header + frame : total;
    if (only_counts) {
        TRY(unpack_count(u, size, wanted, err));
        if (is_whole) *used = header + bytes_before_packed(packed);
        return KEEL_OK;
    }
    TRY(unpack(u, is_zlib ? PACKED_ZLIB : PACKED_ZSTD, packed, size, wanted, &head, err));
    if (is_whole) *used = header + u->used;
    return read_table(head, size, code, &(size_t){0}, err);
}

bool is_hip_bundle(slice bytes) {
    return starts_with_any(bytes, PLAIN_MAGIC " " PACKED_MAGIC);
}

static keel_status read_all(slice bytes, bool only_counts, gpu_code *code, keel_error *err) {
    unpacker u = {0};
    keel_status status = KEEL_OK;
    for (size_t used = 0; status == KEEL_OK && bytes.size; bytes = slice_from(bytes, used)) {
        if (!bytes.data[0])
            for (used = 1; used < bytes.size && !bytes.data[used];) used++;
        else if (slice_starts_with(bytes, slice_of(PACKED_MAGIC)))
            status = read_packed(bytes, &u, only_counts, code, &used, err);
        else
            status = read_table(bytes, bytes.size, code, &used, err);
    }
    unpacker_free(&u);
    return status;
}

keel_status hip_bundles_read(slice bytes, gpu_code *code, keel_error *err) {
    gpu_code spare = {0};
    TRY(read_all(bytes, true, &spare, err));
    return read_all(bytes, false, code, err);
}
