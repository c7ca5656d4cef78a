/* Children, as the probe uses them. This program is its own child. */
#include "os/process.h"

#include <stdio.h>

#include "os/clock.h"
#include "os/tree.h"
#include "support/unit.h"

enum { PATIENCE = 60 };

static keel_error err;

static bool is_locked(const test_path *path) {
    file_lock lock;
    bool taken;
    CHECK_OK(file_lock_try(path->text, &lock, &taken, &err));
    if (taken) file_lock_release(lock);
    return !taken;
}

static process start(const char *conduct, const test_path *message) {
    process child;
    CHECK_OK(process_start(own_program(), conduct, &child, &err));
    process_send(&child, message, sizeof *message);
    return child;
}

/* False if the child ended first. */
static bool wait_for_message(process *child, test_path *message) {
    for (double clock = clock_seconds(), limit = clock + PATIENCE; clock < limit;) {
        bool has_ended = process_has_ended(child);
        if (process_receive(child, message, sizeof *message)) return true;
        /* That may have dropped one of another size. */
        if (has_ended) return process_receive(child, message, sizeof *message);
        processes_tick(&child, 1, &clock);
    }
    test_fail(__FILE__, __LINE__, "the child is silent");
}

static int act_as_child(const char *conduct) {
    test_path message;
    if (!parent_attach(&message, sizeof message)) return 2;
    if (strcmp(conduct, "crash") == 0) {
        fputs("noise\r\nlast words\r\n", stderr);
        fflush(stderr);
        __builtin_trap();
    }
    if (strcmp(conduct, "delegate") == 0) {
        process helper = start("hold", &message);
        CHECK(wait_for_message(&helper, &message));
    }
    if (strcmp(conduct, "hold") == 0)
        CHECK_OK(file_lock_try(message.text, &(file_lock){0}, &(bool){0}, &err));
    parent_send("of another size", 15);
    parent_send(&message, sizeof message);
    if (strcmp(conduct, "echo") != 0) clock_sleep(2 * PATIENCE);
    return 7;
}

TEST(messages_arrive_whole) {
    test_path sent = {"a\r\n\x1a"}, got;
    process child = start("echo", &sent);
    CHECK(wait_for_message(&child, &got) && memcmp(&got, &sent, sizeof got) == 0);
    CHECK(!wait_for_message(&child, &got));
    assert_string_equal(process_stop(&child).how, "exited with status 7");
}

TEST(a_crash_is_described) {
    test_path message = {""};
    process child = start("crash", &message);
    CHECK(!wait_for_message(&child, &message));
    process_ending ending = process_stop(&child);
    assert_string_equal(ending.how, "crashed (exception 0xC000001D)");
    assert_string_equal(ending.last_line, "last words");
}

TEST(a_child_that_hangs_is_ended_with_its_own_children) {
    test_path lock = scratch_path("held");
    process child = start("delegate", &lock);
    CHECK(wait_for_message(&child, &lock) && is_locked(&lock));
    process_stop(&child);
    for (double limit = clock_seconds() + PATIENCE; is_locked(&lock); clock_sleep(0.01))
        CHECK(clock_seconds() < limit);
}

TEST(a_missing_program_is_named) {
    process child;
    CHECK_FAILS(process_start(scratch_path("absent.exe").text, "", &child, &err), KEEL_ERROR_IO,
                "absent.exe");
}

int main(int argc, char **argv) {
    if (argc == 2) return act_as_child(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_whole),
        cmocka_unit_test(a_crash_is_described),
        cmocka_unit_test(a_child_that_hangs_is_ended_with_its_own_children),
        cmocka_unit_test(a_missing_program_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
