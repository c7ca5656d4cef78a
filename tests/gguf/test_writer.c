#include "base/alloc.h"
#include "gguf/writer.h"
#include "os/file.h"
#include "quant/types.h"
#include "support/unit.h"

static keel_error err;
static const float data[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

/* Two tensors that hold all of `data`, written in pieces. */
static keel_status write_in_pieces(const char *path, size_t piece) {
    gguf_writer *writer;
    TRY(gguf_writer_create(path, &writer, &err));
    gguf_add_string(writer, "name", slice_of("pieces"));
    gguf_add_tensor(writer, slice_of("a"), TYPE_F32, 1, (size_t[]){3});
    gguf_add_tensor(writer, slice_of("b"), TYPE_F32, 2, (size_t[]){3, 3});
    for (size_t at = 0; at < sizeof data; at += piece)
        gguf_writer_write(writer, (const char *)data + at, MIN(piece, sizeof data - at), &err);
    return gguf_writer_commit(writer, &err);
}

TEST(data_may_come_in_pieces_of_any_size) {
    test_path path = scratch_path("pieces");
    for (size_t piece = 1; piece < sizeof data + 11; piece += 11) {
        CHECK_OK(write_in_pieces(path.text, piece));
        gguf_file *file;
        CHECK_OK(gguf_open(path.text, &file, &err));
        assert_memory_equal(gguf_find_tensor(file, "a")->data, data, 3 * sizeof(float));
        assert_memory_equal(gguf_find_tensor(file, "b")->data, data + 3, 9 * sizeof(float));
        gguf_close(file);
    }
}

TEST(a_long_name_of_audio_cpp_finds_its_tensor) {
    test_path path = scratch_path("long names");
    const slice names[] = {slice_of("absent"), slice_of("long"), slice_of("plain")};
    const char *const stored[] = {"plain", "_audiocpp.1", "_audiocpp.2"};
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    gguf_add_array(writer, "audiocpp.tensor_names", GGUF_STRING, names, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(stored); i++)
        gguf_add_tensor(writer, slice_of(stored[i]), TYPE_F32, 1, (size_t[]){4});
    CHECK_OK(gguf_writer_write(writer, data, sizeof data, &err));
    CHECK_OK(gguf_writer_commit(writer, &err));
    gguf_file *file;
    CHECK_OK(gguf_open(path.text, &file, &err));
    CHECK(gguf_find_tensor(file, "long") == gguf_tensor_at(file, 1));
    CHECK(gguf_find_tensor(file, "plain") == gguf_tensor_at(file, 0));
    CHECK(!gguf_find_tensor(file, "absent"));
    gguf_close(file);
}

static gguf_writer *start(void) {
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(scratch_file("kept", "old", 3).text, &writer, &err));
    gguf_add_u32(writer, "key", 1);
    gguf_add_tensor(writer, slice_of("a"), TYPE_F32, 1, (size_t[]){2});
    return writer;
}

static void check_refused(gguf_writer *writer, keel_status status, const char *words) {
    CHECK_FAILS(gguf_writer_commit(writer, &err), status, words);
    file_map kept;
    CHECK_OK(file_map_open(scratch_path("kept").text, &kept, &err));
    CHECK(kept.size == 3);
    file_map_close(&kept);
}

TEST(misuse_is_sticky_and_keeps_the_old_file) {
    check_refused(start(), KEEL_ERROR_INTERNAL, "only 0 of 1 tensors");

    gguf_writer *writer = start();
    gguf_add_u32(writer, "key", 2);
    gguf_add_u32(writer, "sound", 2);
    check_refused(writer, KEEL_ERROR_ARGUMENT, "key twice");

    writer = start();
    gguf_add_u32(writer, "general.alignment", 64);
    check_refused(writer, KEEL_ERROR_ARGUMENT, "key general.alignment");

    writer = start();
    gguf_add_tensor(writer, slice_of("b"), TYPE_Q4_K, 1, (size_t[]){32});
    check_refused(writer, KEEL_ERROR_ARGUMENT, "tensor b");

    writer = start();
    CHECK_FAILS(gguf_writer_write(writer, data, 9, &err), KEEL_ERROR_ARGUMENT, "more data");
    check_refused(writer, KEEL_ERROR_ARGUMENT, "more data");

    writer = start();
    CHECK_OK(gguf_writer_write(writer, data, 8, &err));
    gguf_add_bool(writer, "late", true);
    check_refused(writer, KEEL_ERROR_ARGUMENT, "late comes after data");
}

TEST(writing_survives_each_failed_allocation) {
    test_path path = scratch_path("faults");
    long nth = 0;
    keel_status status;
    do {
        CHECK(!file_exists(path.text));
        mem_fail_nth(++nth);
        status = write_in_pieces(path.text, sizeof data);
        CHECK(status == (mem_fail_nth(0) ? KEEL_OK : KEEL_ERROR_MEMORY));
    } while (status != KEEL_OK);
    CHECK(nth > 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_may_come_in_pieces_of_any_size),
        cmocka_unit_test(a_long_name_of_audio_cpp_finds_its_tensor),
        cmocka_unit_test(misuse_is_sticky_and_keeps_the_old_file),
        cmocka_unit_test(writing_survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
