/* Each parser on a sound sample, then on every truncation and on seeded corruptions of it. */
#include <elf.h>
#include <lz4.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/random.h"
#include "doctor/diagnosis.h"
#include "doctor/formats/loader_cache.h"
#include "doctor/formats/unpack.h"
#include "support/unit.h"

#define PTX \
    ".entry k() { /* a */ movmatrix.sync.aligned.m8n8.trans.b16 %r1; // b\n lop3.b32 \"c\" }"

static keel_error err;
static gpu_code code;

static void put(strbuf *out, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++) strbuf_putc(out, (char)(i < 8 ? value >> 8 * i : 0));
}

static strbuf packed(packing method, slice raw) {
    static char room[64 * KIB];
    uLongf size = sizeof room;
    if (method == PACKED_ZLIB) compress((Bytef *)room, &size, (const Bytef *)raw.data, raw.size);
    if (method == PACKED_ZSTD) size = ZSTD_compress(room, sizeof room, raw.data, raw.size, 1);
    if (method == PACKED_LZ4)
        size = LZ4_compress_default(raw.data, room, (int)raw.size, sizeof room);
    strbuf out = {0};
    strbuf_append(&out, method ? room : raw.data, method ? size : raw.size);
    return out;
}

/* Version zero is a plain bundle. */
static void add_bundle(strbuf *out, int version, packing method, size_t code_size) {
    static const char id[] = "hipv4-amdgcn-amd-amdhsa--gfx906:xnack-";
    strbuf raw = {0};
    strbuf_puts(&raw, "__CLANG_OFFLOAD_BUNDLE__");
    uint64_t fields[] = {1, 56 + strlen(id), code_size, strlen(id)};
    for (size_t i = 0; i < COUNT_OF(fields); i++) put(&raw, fields[i], 8);
    strbuf_puts(&raw, id);
    put(&raw, 1, code_size);
    strbuf body = packed(method, strbuf_slice(&raw));
    size_t width = version == 3 ? 8 : 4;
    if (version) {
        strbuf_puts(out, "CCOB");
        put(out, version | (method == PACKED_ZSTD) << 16, 4);
        if (version > 1) put(out, 16 + 2 * width + body.size, width);
        put(out, raw.size, width);
        put(out, 0x1234, 8);
    }
    strbuf_append(out, body.data, body.size);
    strbuf_free(&raw);
    strbuf_free(&body);
}

static void add_fatbin(strbuf *out, packing method, uint64_t claimed_size) {
    strbuf body = packed(method, slice_of(PTX));
    uint64_t flags = method == PACKED_ZSTD ? 0x8000 : method == PACKED_LZ4 ? 0x2000 : 0;
    uint64_t fields[][2] = {{0xba55ed50, 4},  {1, 2},  {16, 2},        {64 + body.size, 8},
                            {1, 4},           {64, 4}, {body.size, 8}, {body.size, 8},
                            {7, 2},           {8, 2},  {80, 12},       {flags, 16},
                            {claimed_size, 8}};
    for (size_t i = 0; i < COUNT_OF(fields); i++) put(out, fields[i][0], fields[i][1]);
    strbuf_append(out, body.data, body.size);
    strbuf_free(&body);
}

typedef keel_status parser(slice bytes);

/* An exact copy, so that the sanitizer sees any read past the end. */
static keel_status parse_copy(parser *parse, slice bytes, rng *random) {
    char *copy = malloc(MAX(bytes.size, 1));
    CHECK(copy);
    memcpy(copy, bytes.data, bytes.size);
    for (uint32_t count = random ? 1 + rng_below(random, 4) : 0; count; count--)
        copy[rng_below(random, bytes.size)] =
            (char)(rng_below(random, 3) ? rng_next(random) : 0xff);
    err = (keel_error){0};
    keel_status status = parse((slice){copy, bytes.size});
    CHECK(status == KEEL_OK || (err.cause[0] && err.remedy[0]));
    free(copy);
    return status;
}

/* Returns how many truncations passed for sound. */
static size_t mangle(parser *parse, slice sample, int rounds) {
    CHECK_OK(parse_copy(parse, sample, NULL));
    rng random = {sample.size};
    for (int round = 0; round < rounds; round++) parse_copy(parse, sample, &random);
    size_t passed = 0;
    for (size_t size = 1; size < sample.size; size++)
        passed += parse_copy(parse, (slice){sample.data, size}, NULL) == KEEL_OK;
    return passed;
}

static keel_status parse_bundles(slice bytes) {
    code = (gpu_code){0};
    return hip_bundles_read(bytes, &code, &err);
}

TEST(bundles_of_every_version_and_method) {
    for (int kind = 1; kind < 8; kind++) {
        packing method = kind == 1 ? PACKED_NOT : kind % 2 ? PACKED_ZSTD : PACKED_ZLIB;
        strbuf bytes = {0};
        add_bundle(&bytes, kind / 2, method, 40);
        CHECK_THAT(mangle(parse_bundles, strbuf_slice(&bytes), 1500) == 0, "kind %d", kind);
        add_bundle(&bytes, kind / 2, method, kind == 1 ? 9 : 300 * KIB);
        put(&bytes, 0, 100);
        add_bundle(&bytes, 0, PACKED_NOT, 1);
        CHECK_OK(parse_bundles(strbuf_slice(&bytes)));
        CHECK(code.hip_bundles == 3 && code.target_count == 1 && code.targets[0].count == 3);
        assert_string_equal(code.targets[0].name, "gfx906:xnack-");
        strbuf_free(&bytes);
    }
}

static zluda_gaps gaps;

static keel_status parse_fatbins(slice bytes) {
    code = (gpu_code){0};
    TRY(cuda_fatbins_read(bytes, &code, &err));
    return zluda_scan_fatbins(bytes, "", &gaps, &err);
}

TEST(fat_binaries_with_every_method) {
    static const packing methods[] = {PACKED_NOT, PACKED_LZ4, PACKED_ZSTD};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        strbuf bytes = {0};
        add_fatbin(&bytes, methods[i], strlen(PTX));
        CHECK(mangle(parse_fatbins, strbuf_slice(&bytes), 1500) == 0);
        put(&bytes, 0, 5);
        add_fatbin(&bytes, methods[i], strlen(PTX));
        CHECK_OK(parse_fatbins(strbuf_slice(&bytes)));
        CHECK(code.cuda_bundles == 2 && code.targets[0].ptx_version == 87 && gaps.bundles == 2);
        assert_string_equal(gaps.instructions, "movmatrix.sync.aligned.m8n8.trans.b16 lop3.b32");
        strbuf_free(&bytes);
    }
}

TEST(decompression_has_limits) {
    strbuf bytes = {0};
    add_fatbin(&bytes, PACKED_LZ4, MAX_UNPACKED_PIECE + 1);
    CHECK_FAILS(parse_fatbins(strbuf_slice(&bytes)), KEEL_ERROR_LIMIT, "limit of 256.0 MiB");
    strbuf_truncate(&bytes, 0);
    add_bundle(&bytes, 3, PACKED_ZSTD, 1);
    bytes.data[21] = 1; /* in the size that it claims to unpack to */
    CHECK_FAILS(parse_bundles(strbuf_slice(&bytes)), KEEL_ERROR_LIMIT, "limit of 4.00 GiB");
    strbuf_free(&bytes);
    unpacker spent = {.total = MAX_UNPACKED_TOTAL};
    slice out;
    CHECK_FAILS(unpack(&spent, PACKED_LZ4, slice_of("x"), 1, 1, &out, &err), KEEL_ERROR_LIMIT,
                "4.00");
}

static keel_status parse_ptx(slice bytes) {
    char list[16] = "", forms[64];
    zluda_matrix_forms(bytes, forms, sizeof forms);
    zluda_scan_ptx(bytes, forms, list, sizeof list);
    CHECK(strlen(list) < sizeof list);
    return KEEL_OK;
}

TEST(ptx_and_zludas_names) {
    static const char sample[] = PTX " mma.a.b __zluda_ptx_impl_activemask__zluda_ptx_impl_mma_a_b";
    char forms[64];
    zluda_matrix_forms(slice_of(sample), forms, sizeof forms);
    CHECK(!zluda_lacks(slice_of("mma.a.b"), forms) && zluda_lacks(slice_of("mma.a.c"), forms));
    mangle(parse_ptx, slice_of(sample), 3000);
}

typedef struct {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    Elf64_Dyn dynamic[4];
    char strings[40], code[8];
    Elf64_Shdr sections[3];
} tiny_elf;

#define PLACE(member) offsetof(tiny_elf, member)

static const tiny_elf elf_sample = {
    {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
     ET_DYN,
     EM_X86_64,
     EV_CURRENT,
     0,
     PLACE(segments),
     PLACE(sections),
     0,
     sizeof(Elf64_Ehdr),
     sizeof(Elf64_Phdr),
     2,
     sizeof(Elf64_Shdr),
     3,
     1},
    {{PT_LOAD, .p_vaddr = 4096, .p_filesz = PLACE(sections)},
     {PT_DYNAMIC, .p_offset = PLACE(dynamic), .p_filesz = 4 * sizeof(Elf64_Dyn)}},
    {{DT_NEEDED, {1}}, {DT_RUNPATH, {9}}, {DT_STRTAB, {4096 + PLACE(strings)}}},
    "\0liba.so\0$ORIGIN\0.hip_fatbin",
    "",
    {{0},
     {0, SHT_STRTAB, .sh_offset = PLACE(strings), .sh_size = 40},
     {17, SHT_PROGBITS, .sh_offset = PLACE(code), .sh_size = 8}}};

static keel_status parse_elf(slice bytes) {
    binary file;
    TRY(binary_read(bytes, &file, &err));
    for (size_t i = 0; i < file.needed_count; i++)
        CHECK(file.needed[i] + strlen(file.needed[i]) < bytes.data + bytes.size);
    hip_bundles_read(file.hip_code, &code, &err);
    return KEEL_OK;
}

TEST(elf_files) {
    slice bytes = {(const char *)&elf_sample, sizeof elf_sample};
    binary file;
    CHECK_OK(binary_read(bytes, &file, &err));
    CHECK(file.needed_count == 1 && file.hip_code.size == 8 && !file.is_program);
    assert_string_equal(file.needed[0], "liba.so");
    assert_string_equal(file.runpath, "$ORIGIN");
    CHECK(mangle(parse_elf, bytes, 10000) == 0);
}

static keel_status parse_cache(slice bytes) {
    const char *name, *path;
    for (size_t i = 0; loader_cache_entry(bytes, i, &name, &path); i++)
        if (strcmp(name, "liba.so") == 0 && strcmp(path, "/x/liba.so") == 0) return KEEL_OK;
    return FAIL(&err, KEEL_ERROR_FORMAT, "none", "not found");
}

TEST(loader_caches_old_and_new) {
    for (int has_old = 0; has_old < 2; has_old++) {
        strbuf bytes = {0};
        if (has_old) strbuf_append(&bytes, "ld.so-1.7.0\0\1\0\0\0old entry, pad..", 32);
        strbuf_puts(&bytes, "glibc-ld.so.cache1.1");
        put(&bytes, 1, 32);
        put(&bytes, 75, 4);
        put(&bytes, 72, 16);
        strbuf_append(&bytes, "/x/liba.so", 11);
        CHECK(mangle(parse_cache, strbuf_slice(&bytes), 3000) == 0);
        strbuf_free(&bytes);
    }
}

static const char log_sample[] =
    "export HSA_OVERRIDE_GFX_VERSION=\"10.3.0\" GPU_TARGETS='gfx1032;gxf906'\n"
    "HSA_OVERRIDE_GFX_VERSION_1 x is invalid\n liba.so => not found\n"
    "inference compute compute=gfx1032 name=\"RX 6600\"\nDriver Version: 550.1\n"
    "amdgpu is not supported types:[gfx1030] gpu_type=gfx1032\n"
    "Device 0: RX 6600, gfx1030 (\nDevice 1: A, compute capability 8.6\n\033[1mcurrent device: 1\n"
    "invalid device function\nUnrecognized statement \"mma.a\"\nSIGSEGV";

static size_t errors_found;

static void check_and_free(findings *list) {
    errors_found = count_findings(list, SEVERITY_ERROR);
    for (size_t i = 0; i < list->count; i++)
        for (const char *at = strbuf_string(&list->items[i].fix); *at; at++)
            CHECK((unsigned char)*at >= ' ' || *at == '\n');
    findings_free(list);
}

static keel_status parse_log(slice bytes) {
    log_facts facts;
    findings list = {0};
    log_parse(bytes, &facts);
    check_log(&list, &facts);
    check_and_free(&list);
    return KEEL_OK;
}

TEST(logs) {
    mangle(parse_log, slice_of(log_sample), 1500);
    CHECK(errors_found >= 4);
}

static const char saved_sample[] =
    "{\"format\":\"keel doctor host\",\"version\":1,\"sees_devices\":true,\"amd_gpus\":[{\"chip\":"
    "\"gfx1010\",\"node\":1,\"render\":\"denied\",\"unique_id\":\"f\"}],\"device_nodes\":[{"
    "\"path\":"
    "\"/dev/kfd\",\"state\":\"withheld\"}],\"libcuda\":{\"kind\":\"stub\",\"source\":\"RPATH\"},"
    "\"nvidia_gpus\":[{}],\"probed\":[{\"failed\":true,\"failure\":\"hung\"}],\"variables\":{"
    "\"HSA_OVERRIDE_GFX_VERSION\":\"10.3.0\",\"HIP_VISIBLE_DEVICES\":\"0,GPU-0\"}}";

static keel_status parse_saved(slice bytes) {
    host_facts *host = NEW(host_facts);
    CHECK(host);
    findings list = {0};
    keel_status status = host_parse(bytes, host, &err);
    if (status == KEEL_OK) check_host_and_program(&list, host, NULL);
    check_and_free(&list);
    host_facts_free(host);
    return status;
}

TEST(saved_hosts) {
    CHECK_OK(parse_saved(slice_of(saved_sample)));
    CHECK(errors_found == 4);
    CHECK(mangle(parse_saved, slice_of(saved_sample), 1500) == 0);
}

TEST(each_allocation_may_fail) {
    static const char node[] = "simd_count 4\ngfx_target_version 100302\n";
    strbuf bytes = {0};
    add_bundle(&bytes, 2, PACKED_ZSTD, 1);
    scratch_file("root/sys/class/kfd/kfd/topology/nodes/1/properties", node, strlen(node));
    scratch_file("bin/libggml-hip.so", &elf_sample, sizeof elf_sample);
    test_path subjects[] = {scratch_file("code", bytes.data, bytes.size), scratch_path("bin")},
              root = scratch_path("root"), saved = scratch_path("saved.json"),
              log = scratch_file("log", log_sample, strlen(log_sample));
    strbuf_free(&bytes);
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        doctor_request request = {subjects[i].text, log.text, root.text, saved.text, .force = true};
        long nth = 0;
        for (bool is_done = false; !is_done;) {
            diagnosis *d = NULL;
            mem_fail_nth(++nth);
            keel_status status = diagnose(&request, &d, &err);
            is_done = mem_fail_nth(0);
            CHECK_THAT(status == KEEL_OK ? diagnosis_has_errors(d) : status == KEEL_ERROR_MEMORY,
                       "allocation %ld: %s", nth, err.cause);
            diagnosis_free(d);
        }
        CHECK(nth > 20);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bundles_of_every_version_and_method),
        cmocka_unit_test(fat_binaries_with_every_method),
        cmocka_unit_test(decompression_has_limits),
        cmocka_unit_test(ptx_and_zludas_names),
        cmocka_unit_test(elf_files),
        cmocka_unit_test(loader_caches_old_and_new),
        cmocka_unit_test(logs),
        cmocka_unit_test(saved_hosts),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
