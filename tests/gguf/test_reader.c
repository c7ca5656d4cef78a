/* Damaged and foreign files. tests/program/test_gguf.py reads other programs' sound ones. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "os/file.h"
#include "quant/types.h"
#include "support/unit.h"

static keel_error err;
static uint8_t sample[4096], copy[2 * sizeof sample];
static size_t sample_size;

enum { FIRST_BYTES = 2 * 18, LAST_BYTES = 64 };

/* Where the fields lie, from the end of the sample's names. */
enum { DIM_COUNT = 0, DIM_0 = 4, DIM_1 = 12, TYPE = 20, OFFSET = 24 };
enum { KIND = 0, ITEM_KIND = 4, ITEM_COUNT = 8, FIRST_LENGTH = 16 };

static int make_sample(void **state __attribute__((unused))) {
    static const uint8_t data[FIRST_BYTES + LAST_BYTES];
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(scratch_path("sample").text, &writer, &err));
    gguf_add_u32(writer, "general.alignmenX", 32);
    gguf_add_string(writer, "key.a", slice_of("text"));
    gguf_add_array(writer, "key.b", GGUF_STRING, (slice[]){{"one", 3}, {"", 0}}, 2);
    gguf_add_array(writer, "key.c", GGUF_F32, (float[]){1, 2}, 2);
    gguf_add_tensor(writer, slice_of("tensor.a"), TYPE_Q4_0, 2, (size_t[]){32, 2});
    gguf_add_tensor(writer, slice_of("tensor.b"), TYPE_F32, 2, (size_t[]){4, 4});
    CHECK_OK(gguf_writer_write(writer, data, sizeof data, &err));
    CHECK_OK(gguf_writer_commit(writer, &err));
    file_map map;
    CHECK_OK(file_map_open(scratch_path("sample").text, &map, &err));
    memcpy(sample, map.data, sample_size = map.size);
    file_map_close(&map);
    return 0;
}

static void check_within(const void *data, size_t size, const uint8_t *start, size_t whole) {
    size_t at = (size_t)((const uint8_t *)data - start);
    CHECK(at <= whole && size <= whole - at);
}

/* Sanitizers do not watch a mapping, so this checks the bounds itself. */
static void check_contents(const gguf_file *file) {
    size_t size = gguf_total_bytes(file), keys = gguf_value_count(file);
    if (keys == 0) return;
    const uint8_t *start = (const uint8_t *)gguf_value_at(file, 0)->key.data - 32;
    for (size_t i = 0; i < keys; i++) {
        const gguf_value *value = gguf_value_at(file, i);
        check_within(value->data, value->bytes, start, size);
        CHECK(gguf_format_value(value).text[0]);
        for (size_t n = 0, position = 0; value->kind == GGUF_STRING && n < value->count; n++) {
            slice string = gguf_next_string(value, &position);
            check_within(string.data, string.size, value->data, value->bytes);
        }
    }
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        check_within(tensor->data, tensor->bytes, start, size);
        if (gguf_check_type(file, tensor, &err) == KEEL_OK)
            CHECK(tensor->bytes == type_row_bytes(tensor->type, tensor->weights));
    }
}

static keel_status try_path(const char *path) {
    gguf_file *file;
    TRY(gguf_open(path, &file, &err));
    if (gguf_shard_count(file) == 1) check_contents(file);
    gguf_close(file);
    return KEEL_OK;
}

static keel_status try_bytes(const void *data, size_t size) {
    unlink(scratch_path("tried").text); /* some file systems flush a file that is overwritten */
    return try_path(scratch_file("tried", data, size).text);
}

static size_t after(const char *name) {
    const uint8_t *found = memmem(sample, sample_size, name, strlen(name));
    CHECK(found);
    return (size_t)(found - sample) + strlen(name);
}

static keel_status try_patched(size_t at, uint64_t value, size_t width) {
    memcpy(copy, sample, sample_size);
    memcpy(copy + at, &value, width);
    return try_bytes(copy, sample_size);
}

TEST(foreign_files_are_named) {
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
        {"\xef\xbb\xbf\r\n<!DOCTYPE html>", "HTML"},
        {"<html lang=en>", "HTML"},
        {"lmgg....", "legacy GGML"},
        {"fmgg....", "legacy GGMF"},
        {"tjgg....", "legacy GGJT"},
        {"PK\3\4", "PyTorch"},
        {" ", "not a GGUF file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_FAILS(try_bytes(cases[i][0], strlen(cases[i][0])), KEEL_ERROR_FORMAT, cases[i][1]);
        CHECK(strstr(err.cause, scratch_path("tried").text));
    }
    CHECK_FAILS(try_path(scratch_path("").text), KEEL_ERROR_FORMAT, "a folder, not");
    CHECK_FAILS(try_path(scratch_path("absent").text), KEEL_ERROR_IO, "cannot open");
}

TEST(every_truncation_gives_the_sizes) {
    for (size_t size = 1; size < sample_size; size++) {
        CHECK_FAILS(try_bytes(sample, size), KEEL_ERROR_FORMAT, "truncated");
        char sizes[80];
        if (size < after("tensor.b") + OFFSET + 8)
            snprintf(sizes, sizeof sizes, "found %zu bytes, expected at least", size);
        else
            snprintf(sizes, sizeof sizes, "found %zu bytes, expected %zu", size, sample_size);
        CHECK_THAT(strstr(err.cause, sizes), "%s", err.cause);
    }
    test_path piece = scratch_file("a.gguf.part1of2", sample, sample_size / 2);
    CHECK_FAILS(try_path(piece.text), KEEL_ERROR_FORMAT, "truncated");
    CHECK(strstr(err.remedy, "with cat"));
}

TEST(each_damaged_field_is_named) {
    size_t key = after("key.b"), first = after("tensor.a"), last = after("tensor.b");
    const struct {
        size_t at, width;
        uint64_t value;
        keel_status status;
        const char *words;
    } cases[] = {
        {4, 4, 1, KEEL_ERROR_UNSUPPORTED, "GGUF version 1,"},
        {4, 4, 4, KEEL_ERROR_UNSUPPORTED, "GGUF version 4,"},
        {8, 8, GGUF_MAX_TENSORS + 1, KEEL_ERROR_LIMIT, "1048577 tensors"},
        {8, 8, GGUF_MAX_TENSORS, KEEL_ERROR_FORMAT, "truncated"},
        {16, 8, UINT64_MAX, KEEL_ERROR_LIMIT, "keys"},
        {24, 8, 0, KEEL_ERROR_FORMAT, "is empty"},
        {24, 8, GGUF_MAX_NAME_BYTES + 1, KEEL_ERROR_LIMIT, "bytes in a name"},
        {key - 1, 1, 'a', KEEL_ERROR_FORMAT, "key key.a appears twice"},
        {key + KIND, 4, 13, KEEL_ERROR_FORMAT, "key key.b: unknown value type 13"},
        {key + ITEM_KIND, 4, GGUF_ARRAY, KEEL_ERROR_UNSUPPORTED, "arrays of arrays"},
        {key + ITEM_COUNT, 8, 1ull << 61, KEEL_ERROR_LIMIT, "items in an array"},
        {key + FIRST_LENGTH, 8, UINT64_MAX, KEEL_ERROR_FORMAT, "impossible size"},
        {last - 1, 1, 'a', KEEL_ERROR_FORMAT, "tensor tensor.a appears twice"},
        {first + DIM_COUNT, 4, 5, KEEL_ERROR_FORMAT, "tensor.a has 5 dimensions"},
        {first + DIM_0, 8, 33, KEEL_ERROR_FORMAT, "tensor.a has the shape [33, 2"},
        {first + DIM_1, 8, 0, KEEL_ERROR_FORMAT, "tensor.a has the shape [32, 0"},
        {first + DIM_1, 8, (1ull << 59) + 1, KEEL_ERROR_FORMAT, "impossible for Q4_0"},
        {last + DIM_1, 8, (1ull << 60) - 1, KEEL_ERROR_FORMAT, "impossible for F32"},
        {last + OFFSET, 8, 72, KEEL_ERROR_FORMAT, "not aligned"},
        {last + OFFSET, 8, 32, KEEL_ERROR_FORMAT, "tensor.a and tensor.b overlap"},
        {last + OFFSET, 8, UINT64_MAX - 31, KEEL_ERROR_FORMAT, "which is impossible"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(try_patched(cases[i].at, cases[i].value, cases[i].width), cases[i].status,
                    cases[i].words);
}

TEST(the_alignment_is_checked) {
    static const uint32_t wrong[] = {0, 4, 24, 1u << 31};
    size_t at = after("general.alignmenX");
    memcpy(copy, sample, sample_size);
    copy[at - 1] = 't';
    CHECK_OK(try_bytes(copy, sample_size));
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        memcpy(copy + at + 4, &wrong[i], 4);
        CHECK_FAILS(try_bytes(copy, sample_size), KEEL_ERROR_FORMAT, "key general.alignment is");
    }
}

TEST(an_unsupported_type_stops_only_its_use) {
    const struct {
        uint32_t type;
        const char *words;
    } cases[] = {{24, "unsupported type I8 in tensor tensor.b"}, {999, "type number 999 in"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_OK(try_patched(after("tensor.b") + TYPE, cases[i].type, 4));
        gguf_file *file;
        CHECK_OK(gguf_open(scratch_path("tried").text, &file, &err));
        CHECK_OK(gguf_check_type(file, gguf_find_tensor(file, "tensor.a"), &err));
        CHECK_FAILS(gguf_check_type(file, gguf_find_tensor(file, "tensor.b"), &err),
                    KEEL_ERROR_UNSUPPORTED, cases[i].words);
        gguf_close(file);
    }
}

static void count_warning(void *user, log_level level, const char *line) {
    *(int *)user += level == LOG_WARNING && strstr(line, "3 bytes after its contents");
}

TEST(bytes_after_the_end_are_reported) {
    memcpy(copy, sample, sample_size);
    memcpy(copy + sample_size, sample, sample_size);
    CHECK_FAILS(try_bytes(copy, 2 * sample_size), KEEL_ERROR_FORMAT, "joined with cat");
    int warnings = 0;
    log_set_handler(count_warning, &warnings);
    keel_status status = try_bytes(copy, sample_size + 3);
    log_set_handler(NULL, NULL);
    CHECK(status == KEEL_OK && warnings == 1);
}

TEST(mutated_files_are_refused_or_stay_in_bounds) {
    enum { TRIALS = 5000 };
    rng generator = {3};
    int opened = 0;
    uint32_t header = (uint32_t)(after("tensor.b") + OFFSET + 8);
    for (int trial = 0; trial < TRIALS; trial++) {
        memcpy(copy, sample, sample_size);
        for (int change = 0; change <= trial % 3; change++)
            copy[rng_below(&generator, header)] =
                (uint8_t)rng_below(&generator, trial % 2 ? 256 : 16);
        keel_status status = try_bytes(copy, sample_size);
        opened += status == KEEL_OK;
        CHECK(status == KEEL_OK ||
              (status == err.status && status != KEEL_ERROR_MEMORY && err.remedy[0]));
    }
    CHECK(opened > 0 && opened < TRIALS);
}

static test_path write_shard(const char *name, uint16_t index, uint16_t count, int32_t tensors,
                             const char *tensor) {
    test_path path = scratch_path(name);
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    gguf_add_value(writer, "split.no", GGUF_U16, &index);
    gguf_add_value(writer, "split.count", GGUF_U16, &count);
    gguf_add_value(writer, "split.tensors.count", GGUF_I32, &tensors);
    if (tensor) gguf_add_tensor(writer, slice_of(tensor), TYPE_F32, 1, (size_t[]){1});
    if (tensor) CHECK_OK(gguf_writer_write(writer, &(float){1}, sizeof(float), &err));
    CHECK_OK(gguf_writer_commit(writer, &err));
    return path;
}

#define FIRST "set-00001-of-00002.gguf"
#define SECOND "set-00002-of-00002.gguf"

TEST(shards_must_be_of_one_set) {
    test_path first = write_shard(FIRST, 0, 2, 2, "a");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_IO, "shard 2 of 2 is missing");
    write_shard(SECOND, 0, 2, 2, "b");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, SECOND " is from another set");
    write_shard(SECOND, 1, 3, 2, "b");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, SECOND " is from another set");
    write_shard(SECOND, 1, 2, 3, "b");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, SECOND " is from another set");
    write_shard(SECOND, 1, 2, 2, NULL);
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, "hold 1 tensors, not 2");
    write_shard(SECOND, 1, 2, 2, "a");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, "tensor a appears twice");
    write_shard(SECOND, 2, 2, 2, "b");
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, "key split.no is 2");
    scratch_file(SECOND, sample, 40);
    CHECK_FAILS(try_path(first.text), KEEL_ERROR_FORMAT, SECOND ": the file is truncated");
    CHECK_FAILS(try_path(write_shard("renamed.gguf", 1, 2, 2, "b").text), KEEL_ERROR_FORMAT,
                "must end in -00002-of-00002.gguf");
}

TEST(opening_survives_each_failed_allocation) {
    write_shard(FIRST, 0, 2, 2, "a");
    test_path second = write_shard(SECOND, 1, 2, 2, "b");
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = try_path(second.text);
        if (mem_fail_nth(0)) {
            CHECK(status == KEEL_OK && nth > 1);
            break;
        }
        CHECK_FAILS(status, KEEL_ERROR_MEMORY, "out of memory");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(foreign_files_are_named),
        cmocka_unit_test(every_truncation_gives_the_sizes),
        cmocka_unit_test(each_damaged_field_is_named),
        cmocka_unit_test(the_alignment_is_checked),
        cmocka_unit_test(an_unsupported_type_stops_only_its_use),
        cmocka_unit_test(bytes_after_the_end_are_reported),
        cmocka_unit_test(mutated_files_are_refused_or_stay_in_bounds),
        cmocka_unit_test(shards_must_be_of_one_set),
        cmocka_unit_test(opening_survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, make_sample, NULL);
}
