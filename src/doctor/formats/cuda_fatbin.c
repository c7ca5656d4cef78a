/* NVIDIA's fat binaries. Each is a 16-byte header and then entries, whose own headers say all that
 * a list needs. The format is not published: these offsets were checked against nvcc 13's output.
 */
#include <stdio.h>

#include "doctor/formats/unpack.h"

#define FATBIN_MAGIC 0xba55ed50

enum { FATBIN_HEADER = 16, SHORTEST_ENTRY_HEADER = 48 };
enum { KIND_PTX = 1, KIND_CUBIN = 2 };
enum { IN_LZ4 = 0x2000, IN_ZSTD = 0x8000, ONE_CAPABILITY = 0x100000, ONE_FAMILY = 0x200000 };

/* Code with no kernel in it is smaller than the first. The second bounds the search for the
 * toolkit's name. */
#define TINY_CODE (16 * KIB)
#define SMALL_CODE MIB

typedef struct {
    code_target target;
    packing method;
    slice packed;
    uint64_t size;
} entry;

static keel_status cut_short(keel_error *err) {
    return FAIL_DAMAGED(err, "a CUDA fat binary in it is cut short or corrupt");
}

bool is_cuda_fatbin(slice bytes) {
    return little_endian(bytes, 0, 4) == FATBIN_MAGIC;
}

/* Takes the next fat binary, or a run of padding, which leaves `entries` empty. */
static keel_status take_fatbin(slice *rest, slice *entries, keel_error *err) {
    uint64_t header = 0, size = 0;
    while (header < rest->size && !rest->data[header]) header++;
    if (!header) {
        header = little_endian(*rest, 6, 2);
        size = little_endian(*rest, 8, 8);
        if (!is_cuda_fatbin(*rest) || header < FATBIN_HEADER || header > rest->size ||
            size > rest->size - header)
            return cut_short(err);
    }
    *entries = (slice){rest->data + header, size};
    *rest = slice_from(*rest, header + size);
    return KEEL_OK;
}

static code_target target_of(slice header, bool is_ptx) {
    uint64_t flags = little_endian(header, 40, 8);
    code_target target = {.kind = is_ptx ? CODE_PTX : CODE_CUBIN,
                          .capability = (int)little_endian(header, 28, 2),
                          .is_zstd = flags & IN_ZSTD};
    /* Any cubin runs on the rest of its family. */
    if (is_ptx && (flags & ONE_FAMILY)) target.suffix = 'f';
    if (flags & ONE_CAPABILITY) target.suffix = 'a';
    if (is_ptx)
        target.ptx_version =
            (int)(little_endian(header, 26, 2) * 10 + little_endian(header, 24, 2));
    snprintf(target.name, sizeof target.name, "sm_%d%.1s", target.capability,
             (char[]){target.suffix, 0});
    return target;
}

/* Other kinds, such as the link-time IR, leave the target's name empty. */
static keel_status take_entry(slice *rest, entry *e, keel_error *err) {
    uint64_t kind = little_endian(*rest, 0, 2), header_size = little_endian(*rest, 4, 4),
             padded = little_endian(*rest, 8, 8);
    if (header_size < SHORTEST_ENTRY_HEADER || header_size > rest->size ||
        padded > rest->size - header_size)
        return cut_short(err);
    slice header = {rest->data, header_size};
    *e = (entry){.packed = {rest->data + header_size, padded}, .size = padded};
    *rest = slice_from(*rest, header_size + padded);
    if (kind != KIND_PTX && kind != KIND_CUBIN) return KEEL_OK;
    e->target = target_of(header, kind == KIND_PTX);
    uint64_t flags = little_endian(header, 40, 8);
    if (!(flags & (IN_LZ4 | IN_ZSTD))) return KEEL_OK;
    e->method = flags & IN_ZSTD ? PACKED_ZSTD : PACKED_LZ4;
    e->packed.size = little_endian(header, 16, 4);
    e->size = little_endian(header, 56, 8);
    return e->packed.size <= padded ? KEEL_OK : cut_short(err);
}

static keel_status contents_of(const entry *e, unpacker *u, slice *contents, keel_error *err) {
    return unpack(u, e->method, e->packed, e->size, e->size, contents, err);
}

/* Counts what may be unpacked: all the PTX, or else the tiny pieces. */
static keel_status count_pieces(slice bytes, bool is_ptx, keel_error *err) {
    unpacker spare = {0};
    for (slice entries; bytes.size;) {
        TRY(take_fatbin(&bytes, &entries, err));
        for (entry e; entries.size;) {
            TRY(take_entry(&entries, &e, err));
            if (e.method && (is_ptx ? e.target.kind == CODE_PTX : e.size < TINY_CODE))
                TRY(unpack_count(&spare, e.size, e.size, err));
        }
    }
    return KEEL_OK;
}

static keel_status read_fatbin(slice entries, unpacker *u, entry *smallest_cubin, gpu_code *code,
                               keel_error *err) {
    code_group bundle = {.is_cuda = true};
    for (entry e; entries.size;) {
        TRY(take_entry(&entries, &e, err));
        if (!e.target.name[0]) continue;
        if (e.size > MAX_UNPACKED_TOTAL) return contents_of(&e, u, &e.packed, err);
        bool is_cubin = e.target.kind == CODE_CUBIN;
        if (!bundle.targets && e.size < TINY_CODE) {
            slice contents;
            TRY(contents_of(&e, u, &contents, err));
            bundle.is_empty = !slice_has(contents, is_cubin ? ".text." : ".entry");
        }
        if (is_cubin && e.size < smallest_cubin->size) *smallest_cubin = e;
        TRY(code_add_target(code, &e.target, &bundle, err));
    }
    return code_add_bundle(code, &bundle, err);
}

static keel_status read_all(slice bytes, unpacker *u, gpu_code *code, keel_error *err) {
    entry smallest_cubin = {.size = SMALL_CODE};
    TRY(count_pieces(bytes, false, err));
    for (slice entries; bytes.size;) {
        TRY(take_fatbin(&bytes, &entries, err));
        TRY(read_fatbin(entries, u, &smallest_cubin, code, err));
    }
    slice note;
    TRY(contents_of(&smallest_cubin, u, &note, err));
    if (slice_after(note, "Cuda compilation tools, release ", &note))
        take_number(&note, &code->cuda_release);
    return KEEL_OK;
}

keel_status cuda_fatbins_read(slice bytes, gpu_code *code, keel_error *err) {
    unpacker u = {0};
    keel_status status = read_all(bytes, &u, code, err);
    unpacker_free(&u);
    return status;
}

static keel_status visit_all(slice bytes, unpacker *u, ptx_visitor *visit, void *context,
                             keel_error *err) {
    TRY(count_pieces(bytes, true, err));
    for (size_t bundle = 0; bytes.size; bundle++) {
        slice entries, ptx;
        TRY(take_fatbin(&bytes, &entries, err));
        for (entry e; entries.size;) {
            TRY(take_entry(&entries, &e, err));
            if (e.target.kind != CODE_PTX) continue;
            TRY(contents_of(&e, u, &ptx, err));
            visit(context, bundle, ptx);
        }
    }
    return KEEL_OK;
}

keel_status cuda_fatbins_visit_ptx(slice bytes, ptx_visitor *visit, void *context,
                                   keel_error *err) {
    unpacker u = {0};
    keel_status status = visit_all(bytes, &u, visit, context, err);
    unpacker_free(&u);
    return status;
}
