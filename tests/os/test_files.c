#include "support/unit.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/pages.h"
#include "os/tree.h"
#include "support/posix_only.h"

static bool holds(const char *path, const char *wanted) {
    keel_error err;
    strbuf contents = {0};
    CHECK_OK(file_read(path, KIB, &contents, &err));
    bool same = slice_is(strbuf_slice(&contents), wanted);
    strbuf_free(&contents);
    return same;
}

static bool has_only(const char *folder, const char *name) {
    keel_error err;
    strbuf names = {0};
    CHECK_OK(folder_names(scratch_path(folder).text, &names, &err));
    bool same = slice_equal(strbuf_slice(&names), (slice){name, strlen(name) + 1});
    strbuf_free(&names);
    return same;
}

TEST(a_mapped_file_stays_readable_after_advice) {
    keel_error err;
    file_map map;
    CHECK_OK(file_map_open(scratch_file("mapped", "hello", 5).text, &map, &err));
    file_map_will_read(map.data + 1, 3);
    file_map_done_with(map.data + 1, 3);
    CHECK(map.size == 5 && memcmp(map.data, "hello", 5) == 0);
    file_map_close(&map);
    CHECK_OK(file_map_open(scratch_file("empty", "", 0).text, &map, &err));
    CHECK(!map.data && !map.size);
}

TEST(what_is_no_ordinary_file_is_refused) {
    keel_error err;
    file_map map;
    atomic_file *file;
    CHECK_FAILS(file_map_open(scratch_path("").text, &map, &err), KEEL_ERROR_IO, "a folder");
    CHECK_FAILS(file_map_open(scratch_path("absent").text, &map, &err), KEEL_ERROR_IO, "No such");
    if (ON_WINDOWS) return;
    test_path pipe = scratch_path("pipe");
    CHECK(mkfifo(pipe.text, 0600) == 0);
    CHECK_FAILS(file_map_open(pipe.text, &map, &err), KEEL_ERROR_IO, "a pipe");
    CHECK_FAILS(atomic_file_create(pipe.text, &file, &err), KEEL_ERROR_IO, "a pipe");
}

TEST(what_could_not_be_committed_is_refused_at_the_start) {
    POSIX_ONLY();
    keel_error err;
    char name[300] = "", stream[32];
    CHECK_FAILS(output_file_check(name, true, &err), KEEL_ERROR_IO, "No such");
    memset(name, 'a', 255);
    CHECK_OK(file_write(scratch_path(name).text, &(slice){"a", 1}, 1, &err));
    FILE *held = fopen(scratch_path(name).text, "r");
    name[255] = 'a';
    CHECK_FAILS(output_file_check(scratch_path(name).text, true, &err), KEEL_ERROR_IO, "too long");
    CHECK(held);
    snprintf(stream, sizeof stream, "/proc/self/fd/%d", fileno(held));
    CHECK_OK(link_create(stream, scratch_path("stdout").text, &err));
    CHECK_FAILS(output_file_check(scratch_path("stdout").text, true, &err), KEEL_ERROR_IO,
                "a device");
    fclose(held);
}

TEST(reading_appends_up_to_its_limit) {
    static const char ZEROS[40000];
    keel_error err;
    strbuf contents = {0};
    test_path path = scratch_file("zeros", ZEROS, sizeof ZEROS);
    strbuf_puts(&contents, "a");
    CHECK_OK(file_read(path.text, sizeof ZEROS, &contents, &err));
    CHECK(contents.size == sizeof ZEROS + 1 && contents.data[0] == 'a');
    CHECK_FAILS(file_read(path.text, sizeof ZEROS - 1, &contents, &err), KEEL_ERROR_LIMIT, "limit");
    strbuf_free(&contents);
    mem_fail_nth(1);
    CHECK_FAILS(file_read(path.text, MIB, &contents, &err), KEEL_ERROR_MEMORY, "zeros");
}

TEST(an_atomic_file_replaces_the_old_only_when_committed) {
    keel_error err;
    atomic_file *file;
    test_path path = scratch_file("atomic/file", "old", 3);
    for (long nth = 1; nth <= 3; nth++) {
        mem_fail_nth(nth);
        CHECK_FAILS(atomic_file_create(path.text, &file, &err), KEEL_ERROR_MEMORY, "atomic/file");
    }
    for (int commit = 0; commit <= 1; commit++) {
        CHECK_OK(atomic_file_create(path.text, &file, &err));
        CHECK_OK(atomic_file_write(file, "new", 3, &err));
        CHECK(holds(path.text, "old"));
        if (commit)
            CHECK_OK(atomic_file_commit(file, &err));
        else
            atomic_file_discard(file);
        CHECK(holds(path.text, commit ? "new" : "old") && has_only("atomic", "file"));
    }
}

TEST(a_commit_that_fails_leaves_no_draft) {
    keel_error err;
    atomic_file *file;
    test_path path = scratch_path("blocked/file");
    CHECK_OK(make_parent_folders(path.text, &err));
    CHECK_OK(atomic_file_create(path.text, &file, &err));
    CHECK(mkdir(path.text, 0700) == 0);
    CHECK_FAILS(atomic_file_commit(file, &err), KEEL_ERROR_IO, "cannot write");
    CHECK(has_only("blocked", "file") && file_is_folder(path.text));
}

TEST(a_file_that_appears_during_the_work_survives_and_so_does_the_work) {
    keel_error err;
    atomic_file *file;
    test_path path = scratch_path("race/file");
    CHECK_OK(make_parent_folders(path.text, &err));
    CHECK_OK(output_file_check(path.text, false, &err));
    CHECK_OK(output_file_create(path.text, false, &file, &err));
    CHECK_OK(atomic_file_write(file, "ours", 4, &err));
    scratch_file("race/file", "theirs", 6);
    CHECK_FAILS(atomic_file_commit(file, &err), KEEL_ERROR_IO, "appeared");
    char *kept = strstr(err.remedy, scratch_path("race").text);
    CHECK(kept);
    *strrchr(kept, ':') = '\0';
    CHECK(holds(path.text, "theirs") && holds(kept, "ours"));
}

TEST(an_output_goes_through_links_even_to_a_file_that_is_not_there) {
    POSIX_ONLY();
    keel_error err;
    test_path first = scratch_path("first"), target = scratch_path("links/target");
    CHECK_OK(make_parent_folders(target.text, &err));
    CHECK_OK(link_create("links/second", first.text, &err));
    CHECK_OK(link_create("target", scratch_path("links/second").text, &err));
    CHECK_OK(output_file_write(first.text, false, &(slice){"a", 1}, 1, &err));
    CHECK(holds(target.text, "a") && file_is_same(first.text, target.text));
    CHECK_FAILS(output_file_check(first.text, false, &err), KEEL_ERROR_IO, "already exists");
    CHECK_OK(link_create("loop", scratch_path("loop").text, &err));
    CHECK_FAILS(output_file_check(scratch_path("loop").text, true, &err), KEEL_ERROR_IO, "levels");
}

TEST(a_link_is_replaced_and_followed) {
    POSIX_ONLY();
    keel_error err;
    test_path a = scratch_file("a", "same", 4), b = scratch_file("b", "same", 4);
    test_path link = scratch_path("link");
    CHECK_OK(link_create("b", link.text, &err));
    CHECK_OK(link_create("a", link.text, &err));
    CHECK(file_is_same(link.text, a.text) && !file_is_same(a.text, b.text));
    char target[2];
    CHECK(link_read(link.text, target, 2) && strcmp(target, "a") == 0);
    CHECK(!link_read(link.text, target, 1) && !link_read(a.text, target, 2));
    CHECK_FAILS(make_parent_folders(scratch_path("a/b/c").text, &err), KEEL_ERROR_IO, "a/b");
}

TEST(a_lock_has_one_holder_at_a_time) {
    keel_error err;
    test_path path = scratch_path("lock");
    file_lock first, second;
    bool taken;
    CHECK(file_lock_try(path.text, &first, &taken, &err) == KEEL_OK && taken);
    CHECK(file_lock_try(path.text, &second, &taken, &err) == KEEL_OK && !taken);
    file_lock_release(first);
    CHECK(file_lock_try(path.text, &second, &taken, &err) == KEEL_OK && taken);
    file_lock_release(second);
}

TEST(pages_are_zeroed_and_aligned_on_both_sides_of_a_huge_page) {
    static const size_t SIZES[] = {1, 2 * MIB - 1, 2 * MIB, 4 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        mem_fail_nth(1);
        CHECK(!pages_allocate(SIZES[i]));
        uint8_t *data = pages_allocate(SIZES[i]);
        CHECK(data && (uintptr_t)data % 64 == 0 && !data[0] && !data[SIZES[i] - 1]);
        memset(data, 1, SIZES[i]);
        pages_free(data, SIZES[i]);
    }
    CHECK(!pages_allocate(SIZE_MAX));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mapped_file_stays_readable_after_advice),
        cmocka_unit_test(what_is_no_ordinary_file_is_refused),
        cmocka_unit_test(what_could_not_be_committed_is_refused_at_the_start),
        cmocka_unit_test(reading_appends_up_to_its_limit),
        cmocka_unit_test(an_atomic_file_replaces_the_old_only_when_committed),
        cmocka_unit_test(a_commit_that_fails_leaves_no_draft),
        cmocka_unit_test(a_file_that_appears_during_the_work_survives_and_so_does_the_work),
        cmocka_unit_test(an_output_goes_through_links_even_to_a_file_that_is_not_there),
        cmocka_unit_test(a_link_is_replaced_and_followed),
        cmocka_unit_test(a_lock_has_one_holder_at_a_time),
        cmocka_unit_test(pages_are_zeroed_and_aligned_on_both_sides_of_a_huge_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
