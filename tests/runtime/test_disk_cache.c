/* Each `run` is a new process's engine, on every listed device: see support/devices.h. */
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/tree.h"
#include "runtime/disk_cache.h"
#include "support/devices.h"
#include "support/tiny_model.h"

enum { LENGTH = 300, REUSED = LENGTH / PAGE_TOKENS * PAGE_TOKENS };

static token_id prompt[LENGTH];
static float logits[TINY_VOCAB];
static test_path folder;

typedef struct {
    uint32_t scope;
    const char *const *keys; /* by scope, from 1 */
    tensor_type type;
    uint64_t size;
} settings;

static const settings usual = {.type = TYPE_F16, .size = GIB};

static slice key_of(const void *keys, uint32_t scope) {
    return slice_of(((const char *const *)keys)[scope - 1]);
}

/* Returns how many tokens were reused. */
static size_t run(tiny_model *tiny, settings s, size_t length) {
    keel_error err;
    engine_options options = tiny_options(2 * LENGTH, 64, 1);
    options.key_type = s.type;
    tiny_start(tiny, options);
    disk_cache *cache;
    disk_cache_options wanted = {folder.text, s.size, s.keys ? key_of : NULL, s.keys};
    CHECK_OK(disk_cache_open(tiny->e, &wanted, &cache, &err));
    engine_set_scope(tiny->e, 0, s.scope);
    size_t reused = engine_reuse(tiny->e, 0, prompt, length - 1);
    engine_mark(tiny->e, 0, length - 1, SNAPSHOT_END);
    engine_chunk rest = {.tokens = prompt + reused, .count = length - reused, .outputs = 1};
    CHECK_OK(engine_feed(tiny->e, &rest, NULL, NULL, &err));
    memcpy(logits, engine_logits(tiny->e, 0), sizeof logits);
    disk_cache_close(cache);
    return reused;
}

static size_t run_as_before(tiny_model *tiny) {
    float before[TINY_VOCAB];
    memcpy(before, logits, sizeof before);
    size_t reused = run(tiny, usual, LENGTH);
    /* A GPU may round a short step in another way. */
    float limit = tiny->devices.gpu_count ? 5e-3f : 0;
    for (size_t i = 0; i < TINY_VOCAB; i++)
        CHECK_THAT(fabsf(logits[i] - before[i]) <= limit, "%g became %g", before[i], logits[i]);
    return reused;
}

static void start_afresh(void) {
    static int count;
    char name[32];
    snprintf(name, sizeof name, "cache/%d", count++);
    folder = scratch_path(name);
    tiny_prompt(1, prompt, LENGTH);
}

/* The path of one of the folder's files, or NULL past the last. */
static const char *file_at(size_t index) {
    static char path[2048];
    keel_error err;
    strbuf names = {0};
    CHECK_OK(folder_names(folder.text, &names, &err));
    path[0] = '\0';
    FOR_EACH_NAME (name, &names)
        if (index-- == 0) snprintf(path, sizeof path, "%s/%s", folder.text, name);
    strbuf_free(&names);
    return path[0] ? path : NULL;
}

TEST(a_restart_reuses_the_prompt_and_gives_the_same_logits) {
    for (tiny_kind kind = TINY_DENSE; kind < TINY_KINDS; kind++) {
        device *dev;
        for (size_t index = 1; (dev = open_listed_device(index, 1)); index++) {
            start_afresh();
            tiny_model tiny = tiny_open(kind, NULL);
            tiny_move_to(&tiny, dev);
            CHECK(run(&tiny, usual, 100) == 0);
            CHECK(run(&tiny, usual, LENGTH) == 96);
            start_afresh();
            CHECK(run_as_before(&tiny) == 0);
            CHECK(run_as_before(&tiny) == REUSED);
            /* The first to part from it finds where, and the next starts there. */
            prompt[200] ^= 1;
            CHECK(run(&tiny, usual, LENGTH) == (kind < TINY_HYBRID ? 192 : 0));
            prompt[201] ^= 1;
            CHECK(run(&tiny, usual, LENGTH) == 192);
            tiny_close(&tiny);
        }
    }
}

TEST(keys_settings_and_models_share_nothing) {
    start_afresh();
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    settings first = usual, second = usual, unnamed = usual, wider = usual;
    first.keys = (const char *[]){"one", "two"};
    second.keys = (const char *[]){"two", "one"};
    first.scope = second.scope = unnamed.scope = 1;
    wider.type = TYPE_F32;
    CHECK(run(&tiny, unnamed, LENGTH) == 0 && !file_at(0));
    CHECK(run(&tiny, first, LENGTH) == 0);
    CHECK(run(&tiny, second, LENGTH) == 0);
    CHECK(run(&tiny, usual, LENGTH) == 0);
    CHECK(run(&tiny, wider, LENGTH) == 0);
    second.scope = 2;
    CHECK(run(&tiny, second, LENGTH) == REUSED);
    /* A new file might differ only in weights that few tokens use. */
    tiny_model again = tiny_open(TINY_DENSE, NULL);
    CHECK(run(&again, usual, LENGTH) == 0);
    tiny_close(&again);
    tiny_close(&tiny);
}

static void damage(const char *path, size_t way) {
    FILE *file = fopen(path, "r+");
    CHECK(file && fseek(file, 70, SEEK_SET) == 0);
    int byte = fgetc(file);
    if (way == 0) CHECK(fseek(file, 70, SEEK_SET) == 0 && fputc(byte ^ 1, file) != EOF);
    CHECK(fclose(file) == 0);
    if (way == 1) CHECK(truncate(path, 100) == 0);
    if (way == 2) CHECK(unlink(path) == 0);
}

TEST(a_damaged_file_is_computed_and_written_again) {
    for (tiny_kind kind = TINY_EXPERTS; kind < TINY_KINDS; kind++) {
        tiny_model tiny = tiny_open(kind, NULL);
        for (size_t i = 0; i < REUSED / PAGE_TOKENS + (kind >= TINY_HYBRID); i++) {
            start_afresh();
            run(&tiny, usual, LENGTH);
            damage(file_at(i), i % 3);
            CHECK(run_as_before(&tiny) < REUSED);
            CHECK(run_as_before(&tiny) == REUSED);
        }
        tiny_close(&tiny);
    }
}

TEST(the_files_are_private_and_stay_under_the_limit) {
    keel_error err;
    start_afresh();
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    settings small = usual;
    small.size = 50000; /* a page has 2 KiB */
    run(&tiny, small, LENGTH);
    struct stat facts;
    CHECK(stat(folder.text, &facts) == 0 && (facts.st_mode & 077) == 0);
    CHECK(stat(file_at(0), &facts) == 0 && (facts.st_mode & 077) == 0);
    char own[2048];
    snprintf(own, sizeof own, "%s/notes.page", folder.text);
    CHECK_OK(file_write(own, &(slice){"mine", 4}, 1, &err));
    for (uint64_t seed = 2; seed < 9; seed++) {
        tiny_prompt(seed, prompt, LENGTH);
        run(&tiny, small, LENGTH);
        uint64_t used = 0;
        for (size_t i = 0; file_at(i) && stat(file_at(i), &facts) == 0; i++)
            used += (uint64_t)facts.st_size;
        CHECK(used <= small.size && used > REUSED * 64);
    }
    CHECK(file_exists(own));
    /* Prompts lose their ends first. */
    CHECK(run(&tiny, small, LENGTH) >= 2 * PAGE_TOKENS);
    disk_cache *cache;
    CHECK_FAILS(disk_cache_open(tiny.e, &(disk_cache_options){.folder = own}, &cache, &err),
                KEEL_ERROR_IO, "notes.page");
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_reuses_the_prompt_and_gives_the_same_logits),
        cmocka_unit_test(keys_settings_and_models_share_nothing),
        cmocka_unit_test(a_damaged_file_is_computed_and_written_again),
        cmocka_unit_test(the_files_are_private_and_stay_under_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
