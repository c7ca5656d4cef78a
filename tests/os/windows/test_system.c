/* What Windows does otherwise. The other tests of os/ cover POSIX. */
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text_file.h"
#include "os/calendar.h"
#include "os/environment.h"
#include "os/file.h"
#include "os/file_watch.h"
#include "os/library.h"
#include "os/private_file.h"
#include "os/tree.h"
#include "support/unit.h"

static keel_error err;

static void check_holds(const char *path, const char *text) {
    strbuf contents = {0};
    CHECK_OK(file_read(path, MIB, &contents, &err));
    assert_string_equal(strbuf_string(&contents), text);
    strbuf_free(&contents);
}

static void put(const char *path, const char *text) {
    CHECK_OK(make_parent_folders(path, &err));
    CHECK_OK(file_write(path, (slice[]){slice_of(text)}, 1, &err));
}

static size_t count_names(const char *folder) {
    strbuf names = {0};
    size_t count = 0;
    CHECK_OK(folder_names(folder, &names, &err));
    FOR_EACH_NAME (name, &names) count++;
    strbuf_free(&names);
    return count;
}

TEST(paths_may_be_long_and_in_any_script) {
    char name[600];
    snprintf(name, sizeof name, "%0200d/キール 🚢\\%0200d/é.txt", 1, 2);
    test_path path = scratch_path(name);
    put(path.text, "a\r\nb\n\x1a");
    check_holds(path.text, "a\r\nb\n\x1a");
    assert_string_equal(base_name(path.text), "é.txt");
    strbuf names = {0};
    *strstr(path.text, "/キ") = '\0';
    CHECK_OK(folder_names(path.text, &names, &err));
    assert_string_equal(names.data, "キール 🚢");
    strbuf_free(&names);
}

TEST(an_output_replaces_a_file_only_when_whole_and_allowed) {
    test_path path = scratch_path("atomic/out"), folder = scratch_path("atomic");
    put(path.text, "old");
    atomic_file *file;
    CHECK_OK(output_file_create(path.text, true, &file, &err));
    CHECK_OK(atomic_file_write(file, "new", 3, &err));
    atomic_file_discard(file);
    check_holds(path.text, "old");
    CHECK(count_names(folder.text) == 1);
    CHECK_FAILS(output_file_write(path.text, false, (slice[]){slice_of("new")}, 1, &err),
                KEEL_ERROR_IO, "appeared");
    check_holds(path.text, "old");
    CHECK(count_names(folder.text) == 2);
    CHECK_OK(output_file_write(path.text, true, (slice[]){slice_of("new")}, 1, &err));
    check_holds(path.text, "new");
    CHECK_FAILS(output_file_check("NUL", true, &err), KEEL_ERROR_IO, "device");
}

TEST(a_lock_has_one_holder) {
    test_path path = scratch_path("lock");
    file_lock first, second;
    bool taken;
    CHECK(file_lock_try(path.text, &first, &taken, &err) == KEEL_OK && taken);
    CHECK(file_lock_try(path.text, &second, &taken, &err) == KEEL_OK && !taken);
    file_lock_release(first);
    CHECK(file_lock_try(path.text, &second, &taken, &err) == KEEL_OK && taken);
    file_lock_release(second);
}

TEST(a_watched_file_cannot_be_written) {
    test_path path = scratch_file("model", "abc", 3);
    file_map map;
    file_watch *watch = NULL;
    CHECK_OK(file_map_open(path.text, &map, &err));
    CHECK(file_watch_add(&watch, path.text, map));
    CHECK(!fopen(path.text, "r+b") && !file_watch_saw_change(watch));
    file_watch_free(watch);
    file_map_close(&map);
}

TEST(a_private_file_reads_back) {
    test_path path = scratch_path("private/file");
    private_file file;
    char text[4] = "";
    CHECK_OK(private_folder_make(scratch_path("private").text, &err));
    CHECK_OK(private_file_create(path.text, &file, &err));
    CHECK_OK(private_file_write(&file, "abc", 3, &err));
    private_file_close(&file);
    CHECK(private_file_open(path.text, &file) && private_file_read(&file, text, 3));
    CHECK(strcmp(text, "abc") == 0 && !private_file_read(&file, text, 1));
    private_file_close(&file);
    file_facts facts;
    CHECK(file_set_modified(path.text, 1234567890) && file_examine(path.text, &facts));
    CHECK(facts.modified == 1234567890);
}

TEST(no_library_comes_from_the_current_folder) {
    char path[PATH_MAX], before[PATH_MAX];
    scratch_file("planted.dll", "MZ", 2);
    CHECK(getcwd(before, sizeof before) && chdir(scratch_path("").text) == 0);
    CHECK(library_locate("planted.dll", path, sizeof path) == LIBRARY_MISSING);
    CHECK(library_locate("kernel32.dll", path, sizeof path) == LIBRARY_FOUND);
    CHECK(chdir(before) == 0);
}

TEST(variables_are_utf8) {
    CHECK(environment_set("KEEL_TEST_TEXT", "Зоя 🚢"));
    assert_string_equal(getenv("KEEL_TEST_TEXT"), "Зоя 🚢");
    CHECK(environment_set("KEEL_TEST_TEXT", NULL) && !getenv("KEEL_TEST_TEXT"));
}

TEST(memmem_finds_what_a_plain_search_does) {
    for (uint64_t seed = 0; seed < 200000; seed++) {
        char text[32], word[8];
        uint64_t bits = mix_bits(seed), more = mix_bits(bits);
        size_t size = bits % 33, word_size = 1 + more % 8, at = 0;
        for (size_t i = 0; i < 32; i++) text[i] = "abac"[bits >> (8 + i) & (seed % 2 ? 1 : 3)];
        for (size_t i = 0; i < 8; i++) word[i] = "abac"[more >> (8 + i) & (seed % 2 ? 1 : 3)];
        while (at + word_size <= size && memcmp(text + at, word, word_size) != 0) at++;
        CHECK(memmem(text, size, word, word_size) == (at + word_size <= size ? text + at : NULL));
    }
}

TEST(the_other_stand_ins_for_glibc) {
    CHECK(strverscmp("card2", "card10") < 0 && strverscmp("a19", "a100") < 0);
    CHECK(strverscmp("b", "a9") > 0 && strverscmp("a1", "a1") == 0);
    CHECK(name_matches("*.CORP.*m", "a.corp.com") && !name_matches("a?", "a"));
    char date[64];
    CHECK(calendar_format_now("%F %e%%", date, sizeof date) && strlen(date) == 14);
    strbuf text = {0};
    strbuf_append(&text, "\xfe\xff\0a\xd8\x3d\xde\xa2", 8);
    CHECK_OK(text_file_decode("it", &text, &err));
    assert_string_equal(text.data, "a🚢");
    strbuf_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_may_be_long_and_in_any_script),
        cmocka_unit_test(an_output_replaces_a_file_only_when_whole_and_allowed),
        cmocka_unit_test(a_lock_has_one_holder),
        cmocka_unit_test(a_watched_file_cannot_be_written),
        cmocka_unit_test(a_private_file_reads_back),
        cmocka_unit_test(no_library_comes_from_the_current_folder),
        cmocka_unit_test(variables_are_utf8),
        cmocka_unit_test(memmem_finds_what_a_plain_search_does),
        cmocka_unit_test(the_other_stand_ins_for_glibc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
