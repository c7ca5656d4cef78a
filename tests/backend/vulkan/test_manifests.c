/* Finding drivers, and meeting those that cannot work. None of this needs a real one. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/vulkan/vulkan.h"
#include "base/alloc.h"
#include "base/strbuf.h"
#include "support/unit.h"

static driver_info drivers[32];

static test_path write_manifest(const char *name, const char *fields) {
    char text[2048];
    snprintf(text, sizeof text,
             "\xef\xbb\xbf{\"file_format_version\": \"1.0.1\",\r\n\"ICD\": {%s}}", fields);
    return scratch_file(name, text, strlen(text));
}

/* Its library is missing, and has a name of its own. */
static test_path add_driver(const char *folder, const char *name) {
    char path[256], fields[256];
    snprintf(path, sizeof path, "%s/%s.json", folder, name);
    snprintf(fields, sizeof fields, "\"library_path\": \"libkeel_test_%s.so\"", name);
    return write_manifest(path, fields);
}

/* Only the drivers in the scratch folder count, since /etc is always searched. */
static void check_listed(const char *wanted) {
    keel_error err;
    size_t count;
    CHECK_OK(vulkan_backend.list_drivers(drivers, COUNT_OF(drivers), &count, &err));
    strbuf names = {0};
    for (size_t i = 0; i < count; i++)
        if (strstr(drivers[i].manifest, scratch_path("").text))
            strbuf_printf(&names, "%s%s", names.size ? " " : "", drivers[i].name);
    CHECK_THAT(strcmp(strbuf_string(&names), wanted) == 0, "listed '%s', not '%s'",
               strbuf_string(&names), wanted);
    strbuf_free(&names);
}

static void set_folder(const char *variable, const char *name) {
    setenv(variable, scratch_path(name).text, 1);
}

static int start_afresh(void **state) {
    (void)state;
    static const char *const variables[] = {"VK_DRIVER_FILES",
                                            "VK_ICD_FILENAMES",
                                            "VK_ADD_DRIVER_FILES",
                                            "VK_LOADER_DRIVERS_SELECT",
                                            "VK_LOADER_DRIVERS_DISABLE",
                                            "XDG_CONFIG_HOME",
                                            "XDG_DATA_HOME"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) unsetenv(variables[i]);
    set_folder("HOME", "nowhere");
    set_folder("XDG_CONFIG_DIRS", "nowhere");
    set_folder("XDG_DATA_DIRS", "nowhere");
    return 0;
}

TEST(folders_and_variables_follow_the_loaders_order) {
    check_listed("");
    add_driver("home/.config/vulkan/icd.d", "user");
    add_driver("home/.local/share/vulkan/icd.d", "local");
    add_driver("xdg/vulkan/icd.d", "site");
    add_driver("share/vulkan/icd.d", "b");
    add_driver("share/vulkan/icd.d", "a");
    add_driver("share/vulkan/icd.d", "site"); /* the same library again */
    scratch_file("share/vulkan/icd.d/notes.txt", "{}", 2);
    set_folder("HOME", "home");
    set_folder("XDG_CONFIG_DIRS", "xdg");
    set_folder("XDG_DATA_DIRS", "share");
    check_listed("user site local a b");
    set_folder("XDG_DATA_HOME", "nowhere");
    setenv("VK_ADD_DRIVER_FILES", add_driver("extra", "added").text, 1);
    check_listed("added user site a b");

    setenv("VK_LOADER_DRIVERS_DISABLE", "A*,*ite.json", 1);
    check_listed("user b");
    setenv("VK_LOADER_DRIVERS_SELECT", "a.json,*ser*", 1);
    check_listed("user a");
    unsetenv("VK_LOADER_DRIVERS_SELECT");
    unsetenv("VK_LOADER_DRIVERS_DISABLE");

    set_folder("VK_ICD_FILENAMES", "extra");
    check_listed("added");
    char two[2100];
    snprintf(two, sizeof two, "%s::%s", add_driver("one", "z").text, add_driver("two", "y").text);
    setenv("VK_DRIVER_FILES", two, 1);
    check_listed("z y");
}

TEST(damaged_manifests_and_foreign_libraries_are_left_out) {
    static const uint8_t elf32[64] = {0x7f, 'E', 'L', 'F', 1};
    scratch_file("odd/lib/i386.so", elf32, sizeof elf32);
    scratch_file("odd/cut.json", "{\"ICD\": {", 9);
    write_manifest("odd/nameless.json", "\"library_path\": 7");
    write_manifest("odd/i386.json", "\"library_path\": \"lib/i386.so\"");
    write_manifest("odd/narrow.json", "\"library_path\": \"a.so\", \"library_arch\": \"32\"");
    write_manifest("odd/relative.json", "\"library_path\": \"./lib/missing.so\"");
    set_folder("VK_DRIVER_FILES", "odd");
    check_listed("relative");
    CHECK(strcmp(drivers[0].library, scratch_path("odd/./lib/missing.so").text) == 0);
}

TEST(a_library_that_is_missing_or_no_driver_is_named) {
    keel_error err;
    device_info found;
    size_t count;
    write_manifest("wrong/a.json", "\"library_path\": \"libkeel_test_absent.so\"");
    write_manifest("wrong/b.json", "\"library_path\": \"libm.so.6\"");
    set_folder("VK_DRIVER_FILES", "wrong");
    check_listed("a b");
    CHECK_FAILS(vulkan_backend.enumerate(&drivers[0], &found, 1, &count, &err), KEEL_ERROR_DEVICE,
                "cannot load libkeel_test_absent.so");
    CHECK_THAT(drivers[1].library[0] == '/', "%s was not located", drivers[1].library);
    CHECK_FAILS(vulkan_backend.enumerate(&drivers[1], &found, 1, &count, &err), KEEL_ERROR_DEVICE,
                "libm.so.6 is not a Vulkan driver");
}

TEST(listing_fails_whole_when_memory_does) {
    keel_error err;
    size_t count;
    add_driver("tight", "a");
    add_driver("tight", "b");
    set_folder("VK_DRIVER_FILES", "tight");
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = vulkan_backend.list_drivers(drivers, 2, &count, &err);
        if (mem_fail_nth(0)) break;
        CHECK(status == KEEL_ERROR_MEMORY);
    }
    CHECK(count == 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(folders_and_variables_follow_the_loaders_order, start_afresh),
        cmocka_unit_test_setup(damaged_manifests_and_foreign_libraries_are_left_out, start_afresh),
        cmocka_unit_test_setup(a_library_that_is_missing_or_no_driver_is_named, start_afresh),
        cmocka_unit_test_setup(listing_fails_whole_when_memory_does, start_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
