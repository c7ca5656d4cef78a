#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file_watch.h"
#include "support/unit.h"

typedef struct {
    test_path path;
    file_map map;
    file_watch *watch;
} watched;

/* The file is dated long ago, so that any write gives it another time. */
static const struct timespec long_ago[2] = {{1000, 0}, {1000, 0}};

static watched start(const char *name) {
    keel_error err;
    unlink(scratch_path(name).text);
    watched w = {.path = scratch_file(name, "hello", 5)};
    CHECK(utimensat(AT_FDCWD, w.path.text, long_ago, 0) == 0);
    CHECK_OK(file_map_open(w.path.text, &w.map, &err));
    CHECK(w.map.data);
    CHECK(file_watch_add(&w.watch, w.path.text, w.map) && !file_watch_saw_change(w.watch));
    return w;
}

static void guard_briefly(const watched *w) {
    file_guard guard;
    file_guard_enter(&guard, w->watch);
    file_guard_leave(&guard);
}

static void stop(watched *w, bool has_changed) {
    for (int i = 0; i < 2; i++) CHECK(file_watch_saw_change(w->watch) == has_changed);
    file_watch_free(w->watch);
    file_map_close(&w->map);
}

TEST(a_write_is_seen_though_its_time_is_put_back) {
    for (int is_guarded_first = 0; is_guarded_first < 2; is_guarded_first++) {
        watched w = start("model");
        if (is_guarded_first) guard_briefly(&w);
        clock_sleep(0.02); /* some file systems' times move in ticks */
        int file = open(w.path.text, O_WRONLY);
        CHECK(write(file, "j", 1) == 1 && futimens(file, long_ago) == 0);
        close(file);
        guard_briefly(&w);
        stop(&w, true);
    }
}

TEST(a_write_through_a_mapping_is_seen) {
    watched w = start("model");
    guard_briefly(&w);
    int file = open(w.path.text, O_RDWR);
    char *bytes = mmap(NULL, 5, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(bytes != MAP_FAILED);
    *bytes = 'j';
    munmap(bytes, 5);
    close(file);
    stop(&w, true);
}

TEST(other_names_and_modes_are_no_change) {
    watched w = start("model");
    test_path other = scratch_path("other");
    CHECK(chmod(w.path.text, 0400) == 0 && link(w.path.text, other.text) == 0);
    guard_briefly(&w);
    CHECK(unlink(other.text) == 0 && chmod(w.path.text, 0644) == 0);
    CHECK(link(w.path.text, other.text) == 0 && unlink(other.text) == 0);
    CHECK(!file_watch_saw_change(w.watch) && link(w.path.text, other.text) == 0);
    CHECK(rename(scratch_file("new", "goodbye", 7).text, w.path.text) == 0);
    CHECK(unlink(other.text) == 0 && !file_watch_saw_change(w.watch));
    CHECK(unlink(w.path.text) == 0 && w.map.data[0] == 'h');
    stop(&w, false);
}

static sigjmp_buf escape;

static void on_own_fault(int number) {
    siglongjmp(escape, number);
}

static uint8_t first_byte(const watched *w) {
    return *(const volatile uint8_t *)w->map.data;
}

TEST(a_guard_survives_its_own_faults_and_passes_others_on) {
    static watched guarded, other;
    static file_guard guard;
    guarded = start("guarded");
    other = start("unguarded");
    signal(SIGBUS, on_own_fault);
    file_guard_enter(&guard, guarded.watch);
    CHECK(truncate(guarded.path.text, 0) == 0 && truncate(other.path.text, 0) == 0);
    if (sigsetjmp(escape, 1)) fail();
    CHECK(first_byte(&guarded) == 0);
    if (!sigsetjmp(escape, 1)) fail_msg("read %d from past the end", first_byte(&other));
    file_guard_leave(&guard);
    CHECK(signal(SIGBUS, SIG_DFL) == on_own_fault);
    stop(&guarded, true);
    stop(&other, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_is_seen_though_its_time_is_put_back),
        cmocka_unit_test(a_write_through_a_mapping_is_seen),
        cmocka_unit_test(other_names_and_modes_are_no_change),
        cmocka_unit_test(a_guard_survives_its_own_faults_and_passes_others_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
