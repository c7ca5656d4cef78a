#include "support/unit.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/paths.h"
#include "os/tree.h"

__attribute__((constructor(101))) void redirect_caches(void) {
    const char *folder = getenv("KEEL_TEST_CACHE");
    test_path keel;
    snprintf(keel.text, sizeof keel.text, "%s/keel", folder ? folder : KEEL_TEST_CACHE);
    setenv("KEEL_CACHE", keel.text, 1);
    setenv("MESA_SHADER_CACHE_DIR", folder ? folder : KEEL_TEST_CACHE, 1);
}

void test_fail(const char *file, int line, const char *format, ...) {
    char message[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

void check_failure(const char *file, int line, keel_status got, const keel_error *err,
                   keel_status wanted, const char *words) {
    if (got == KEEL_OK) test_fail(file, line, "expected a failure with \"%s\"", words);
    if (got != wanted || err->status != wanted || !strstr(err->cause, words) || !err->remedy[0])
        test_fail(file, line, "expected status %d with \"%s\"; got %d: %s (%s)", wanted, words, got,
                  err->cause, err->remedy);
}

static char scratch_folder[256];

static void remove_tree(const char *path) {
    strbuf names = {0};
    test_path inner;
    if (!link_read(path, inner.text, sizeof inner.text))
        folder_names(path, &names, &(keel_error){0});
    FOR_EACH_NAME (name, &names) {
        snprintf(inner.text, sizeof inner.text, "%s/%s", path, name);
        remove_tree(inner.text);
    }
    strbuf_free(&names);
    file_discard(path);
    folder_discard(path);
}

static pid_t scratch_owner;

/* A forked child leaves it to its parent. */
static void remove_scratch(void) {
    if (getpid() == scratch_owner) remove_tree(scratch_folder);
}

test_path scratch_path(const char *name) {
    if (!scratch_folder[0]) {
        const char *parent = getenv(ON_WINDOWS ? "TEMP" : "TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/keel test %016" PRIx64,
                 parent ? parent : "/tmp", fresh_bits());
        CHECK_THAT(mkdir(scratch_folder, 0700) == 0, "cannot make %s", scratch_folder);
        scratch_owner = getpid();
        atexit(remove_scratch);
    }
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder, name);
    return path;
}

test_path scratch_file(const char *name, const void *data, size_t size) {
    test_path path = scratch_path(name);
    for (char *cut = path.text + strlen(scratch_folder); (cut = strchr(cut + 1, '/'));) {
        *cut = '\0';
        mkdir(path.text, 0700);
        *cut = '/';
    }
    FILE *file = fopen(path.text, "wb");
    CHECK(file);
    CHECK(size == 0 || fwrite(data, 1, size, file) == size);
    CHECK(fclose(file) == 0);
    return path;
}

test_path shared_path(const char *name) {
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/../shared/%s", KEEL_SOURCE_DIR, name);
    if (!file_exists(path.text)) skip();
    return path;
}
