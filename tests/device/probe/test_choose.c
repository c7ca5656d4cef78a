/* The probe from end to end, with real children and fake drivers. */
#include "device/probe/choose.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/process.h"
#include "os/tree.h"
#include "support/fake_drivers.h"
#include "support/unit.h"

static keel_error err;
static gpu_hardware hardware;
static device_request request;
static device_set set;
static int cache_number;
static char said[4096]; /* by the last choice: a line for each warning or note */

static void keep_line(void *user, log_level level, const char *line) {
    (void)user;
    size_t used = strlen(said);
    if (level != LOG_DEBUG)
        snprintf(said + used, sizeof said - used, "%s%s\n", level == LOG_WARNING ? "warning: " : "",
                 line);
}

static int start_afresh(void **state) {
    (void)state;
    char name[32];
    snprintf(name, sizeof name, "cache %d", ++cache_number);
    setenv("KEEL_CACHE", scratch_path(name).text, 1);
    setenv("KEEL_PROBE_TIMEOUT", "300", 1);
    devices_close(&set);
    remove_fake_drivers();
    hardware = (gpu_hardware){0};
    request = (device_request){.threads = 1, .helper = own_program()};
    return 0;
}

static keel_status choose(const char *names) {
    devices_close(&set);
    said[0] = '\0';
    request.names = names;
    return choose_devices(&fake_registry, &hardware, &request, &set, &err);
}

static void check_chosen(const char *names, const char *wanted) {
    CHECK_OK(choose(names));
    char got[256] = "";
    for (size_t i = 0; i < set.gpu_count; i++)
        snprintf(got + strlen(got), sizeof got - strlen(got), "%s ", set.gpus[i]->info.name);
    snprintf(got + strlen(got), sizeof got - strlen(got), "%s", set.cpu->info.name);
    CHECK_THAT(strcmp(got, wanted) == 0, "chose \"%s\", not \"%s\"\n%s", got, wanted, said);
}

static void check_calls(size_t listed, size_t opened) {
    fake_calls calls = take_fake_calls();
    CHECK_THAT(calls.listed == listed && calls.opened == opened,
               "listed %zu and opened %zu, not %zu and %zu", calls.listed, calls.opened, listed,
               opened);
}

/* Opening is counted once in the child that proves the device, and once here. */
static void check_start(size_t listed, bool proven) {
    check_chosen(NULL, "vulkan0 cpu");
    check_calls(listed, 1 + proven);
}

static void check_one_line(const char *words) {
    CHECK_THAT(strstr(said, words) && strchr(said, '\n')[1] == '\0', "no lone \"%s\" in: %s", words,
               said);
}

static void check_no_children(void) {
    CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}

TEST(a_machine_with_no_gpu_is_silent_and_then_loads_nothing) {
    install_fake_driver("a", "empty meet");
    install_fake_driver("b", "software meet");
    for (int start = 0; start < 2; start++) {
        check_chosen(NULL, "cpu");
        CHECK(!said[0] && !set.is_explicit);
        check_calls(start ? 0 : 2, 0);
    }
    check_no_children();
    set_fake_conduct("a", "");
    set_fake_conduct("b", "software");
    hardware.stamp++;
    check_start(2, true);
}

TEST(a_gpu_that_no_driver_offers_is_mentioned_and_looked_for_each_time) {
    install_fake_driver("a", "empty");
    hardware = (gpu_hardware){1, "/dev/dxg", ""};
    check_chosen(NULL, "cpu");
    check_one_line("no driver offers the GPU at /dev/dxg");
    hardware = (gpu_hardware){1, "/dev/kfd", "/dev/kfd"};
    check_chosen(NULL, "cpu");
    check_one_line("warning: this user may not open the GPU at /dev/kfd");
    check_calls(2, 0);
}

TEST(a_pass_lasts_until_what_it_depends_on_changes) {
    install_fake_driver("a", "");
    check_start(1, true);
    setenv("IRRELEVANT", "1", 1);
    check_start(0, false);
    hardware.stamp++;
    check_start(1, false);
    setenv("FAKE_SETTING_X", "1", 1);
    check_start(1, true);
    unsetenv("FAKE_SETTING_X");
    check_start(0, false);
    scratch_file("a", "updated", 7);
    check_start(1, true);
    set_fake_conduct("a", "shared");
    hardware.stamp++;
    check_start(1, true);

    char script[1200], program[1024];
    CHECK(own_module(program, sizeof program));
    int size = snprintf(script, sizeof script, "#!/bin/sh\nexec '%s' \"$@\"\n", program);
    test_path other_build = scratch_file("other build", script, (size_t)size);
    CHECK(chmod(other_build.text, 0700) == 0);
    request.helper = other_build.text;
    check_start(1, true);
}

TEST(a_damaged_or_unwritable_cache_is_an_empty_one) {
    install_fake_driver("a", "empty");
    check_chosen(NULL, "cpu");
    strbuf folder = {0}, name = {0}, bytes = {0};
    strbuf_printf(&folder, "%s/probes/", getenv("KEEL_CACHE"));
    CHECK_OK(folder_names(folder.data, &name, &err));
    strbuf_puts(&folder, name.data);
    set_fake_conduct("a", "software");
    hardware.stamp++;
    check_chosen(NULL, "cpu");
    CHECK_OK(file_read(folder.data, MIB, &bytes, &err));
    check_calls(2, 0);
    const char *record = folder.data + strlen(scratch_path("").text);
    const size_t places[] = {0, 20, 44, 64, bytes.size - 1};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        scratch_file(record, bytes.data, places[i]);
        check_chosen(NULL, "cpu");
        bytes.data[places[i]] ^= 1;
        scratch_file(record, bytes.data, bytes.size);
        bytes.data[places[i]] ^= 1;
        check_chosen(NULL, "cpu");
        check_calls(2, 0);
    }
    strbuf_free(&folder), strbuf_free(&name), strbuf_free(&bytes);

    set_fake_conduct("a", "");
    setenv("KEEL_CACHE", scratch_file("not a folder", "", 0).text, 1);
    check_start(1, true);
    check_start(1, true);
    CHECK(!said[0]);
}

TEST(small_faults_in_results_are_caught) {
    static const char *const faults[][2] = {
        {"nan", "token 36 has a NaN"}, {"drift", "token 37 is off"}, {"stale", "token 38 is off"}};
    install_fake_driver("a", "");
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        set_fake_conduct("a", faults[i][0]);
        check_chosen(NULL, "cpu");
        check_one_line(faults[i][1]);
        check_one_line("computed wrong values at the compare stage");
        check_calls(i == 0, 2);
    }
}

TEST(plainer_kernels_take_over_and_are_remembered) {
    install_fake_driver("a", "fast-crash");
    for (int start = 0; start < 2; start++) {
        check_chosen(NULL, "vulkan0 cpu");
        CHECK(strcmp(set.gpus[0]->info.description, "plain") == 0);
        check_one_line("runs its plain kernels, since its fast ones fail");
        check_calls(!start, start ? 1 : 3);
    }
}

TEST(a_first_variant_that_is_slower_gives_way_without_a_warning) {
    static const char *const cases[][2] = {{"timed slow-plain", "fast"},
                                           {"timed slow-fast", "plain"},
                                           {"timed slow-fast plain-nan", "fast"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_afresh(NULL);
        install_fake_driver("a", cases[i][0]);
        for (int start = 0; start < 2; start++) {
            take_fake_calls();
            check_chosen(i % 2 ? "vulkan0" : NULL, "vulkan0 cpu");
            assert_string_equal(set.gpus[0]->info.description, cases[i][1]);
            CHECK(!said[0]);
        }
        check_calls(0, 1);
    }
}

TEST(of_two_drivers_for_one_card_the_faster_is_used) {
    install_fake_driver("a", "shared rival slow-fast");
    install_fake_driver("b", "shared rival");
    check_chosen(NULL, "vulkan1 cpu");
    take_fake_calls();
    check_chosen(NULL, "vulkan1 cpu");
    check_calls(0, 1);
}

TEST(a_rival_driver_that_fails_is_tried_once) {
    install_fake_driver("a", "shared rival");
    install_fake_driver("b", "shared rival nan");
    check_chosen(NULL, "vulkan0 cpu");
    check_one_line("vulkan1 (fake) is not used");
    take_fake_calls();
    check_start(0, false);
    CHECK(!said[0]);
}

TEST(a_second_way_is_taken_only_where_it_helps) {
    static const struct {
        const char *conduct, *variant; /* NULL if the GPU is not used */
        bool takes_second_way;
    } cases[] = {
        {"two-ways", "fast", false},
        {"two-ways 1:empty", "fast", true},
        {"two-ways 1:crash", "fast", true},
        {"two-ways 1:fast-crash", "fast", true},
        {"two-ways fast-crash", "plain", false},
        {"two-ways fast-crash 1:nan", "plain", true},
        {"two-ways 1:fast-crash 2:empty", "plain", false},
        {"two-ways busy", NULL, false},
        {"1:busy", NULL, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_afresh(NULL);
        install_fake_driver("a", cases[i].conduct);
        check_chosen(NULL, cases[i].variant ? "vulkan0 cpu" : "cpu");
        if (!cases[i].variant) continue;
        take_fake_calls();
        check_chosen("vulkan0", "vulkan0 cpu");
        check_calls(0, 1);
        assert_string_equal(set.gpus[0]->info.description, cases[i].variant);
        CHECK_THAT(!strstr(said, "vulkan0: second way") != cases[i].takes_second_way, "%s",
                   cases[i].conduct);
    }
}

TEST(a_lack_of_memory_is_not_blamed_on_the_kernels) {
    install_fake_driver("a", "busy");
    check_chosen(NULL, "cpu");
    check_one_line("ran out of memory at the allocate stage");
    check_calls(1, 1);
    set_fake_conduct("a", "");
    check_start(0, true);
    CHECK(strcmp(set.gpus[0]->info.description, "fast") == 0);
}

TEST(one_card_counts_once_and_its_other_api_takes_over) {
    install_fake_driver("a", "shared");
    install_fake_driver("cuda", "shared");
    check_chosen(NULL, "cuda0 cpu");
    check_calls(2, 2);
    CHECK_FAILS(choose("ROCm12"), KEEL_ERROR_DEVICE, "no device named hip12 here");
    CHECK_FAILS(choose("vulkan0,cuda0"), KEEL_ERROR_DEVICE, "the same card");
    set_fake_conduct("cuda", "shared busy");
    check_chosen(NULL, "vulkan0 cpu");
    check_one_line("warning: cuda0 (fake) is not used");
    CHECK_FAILS(choose("cuda0"), KEEL_ERROR_DEVICE, "cannot use cuda0");
}

TEST(the_main_gpu_comes_first_or_alone) {
    install_fake_driver("a", "");
    install_fake_driver("b", "");
    install_fake_driver("c", "");
    request.main_gpu = 2;
    check_chosen(NULL, "vulkan2 vulkan0 vulkan1 cpu");
    check_chosen("vulkan1,vulkan0", "vulkan1 vulkan0 cpu");
    check_one_line("warning: --main-gpu 2 has no effect: 2 GPUs");
    request.only_main_gpu = true;
    take_fake_calls();
    check_chosen(NULL, "vulkan2 cpu");
    check_calls(0, 1);
    check_chosen("vulkan2,vulkan0,vulkan1", "vulkan1 cpu");
    CHECK_FAILS(choose("vulkan1,vulkan0"), KEEL_ERROR_ARGUMENT, "--main-gpu cannot be 2");
}

TEST(named_devices_never_fall_back) {
    install_fake_driver("a", "software");
    install_fake_driver("b", "crash");
    install_fake_driver("c", "");
    check_chosen("none", "cpu");
    check_chosen("CPU", "cpu");
    check_chosen("reference", "reference");
    check_calls(0, 0);
    check_chosen("Vulkan2, vulkan0,cpu", "vulkan2 vulkan0 cpu");
    CHECK(set.is_explicit && strstr(said, "vulkan2 is no GPU") && strstr(said, "vulkan1 (b)"));
    CHECK_FAILS(choose("vulkan0,vulkan1"), KEEL_ERROR_DEVICE, "crashed (Aborted)");
    CHECK(!set.cpu && !set.gpu_count);
    CHECK_FAILS(choose("hip0"), KEEL_ERROR_DEVICE, "no device named hip0");
    CHECK(strstr(err.remedy, "cpu, vulkan0 (fake), vulkan2 (fake)"));
    static const char *const mistakes[] = {"",         "vulkan",      "vulkan0x",
                                           "vulkan0,", "abacus0",     "vulkan0,Vulkan0",
                                           "none,cpu", "vulkan0,auto"};
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        CHECK_FAILS(choose(mistakes[i]), KEEL_ERROR_ARGUMENT, "");
    request.require_gpu = true;
    check_chosen("auto", "vulkan0 cpu");
    CHECK_FAILS(choose("cpu"), KEEL_ERROR_ARGUMENT, "--require-gpu");
}

static bool is_alive(long id) {
    char path[64], status[512] = "";
    snprintf(path, sizeof path, "/proc/%ld/stat", id);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool alive = fgets(status, sizeof status, file) && !strstr(status, ") Z ");
    fclose(file);
    return alive;
}

/* The deadline grows until a busy machine gets as far as the hang. */
TEST(a_driver_that_hangs_is_killed_with_its_children) {
    install_fake_driver("a", "hang");
    static const char *const deadlines[] = {"0.3", "3", "30", "300"};
    const char *words = NULL;
    for (size_t i = 0; !words && i < COUNT_OF(deadlines); i++) {
        setenv("KEEL_PROBE_TIMEOUT", deadlines[i], 1);
        check_chosen(NULL, "cpu");
        check_one_line("hung for");
        words = strstr(said, "\"?[2Jchild ");
    }
    CHECK(words);
    check_no_children();
    long id = strtol(strchr(words, ' '), NULL, 10);
    for (double limit = clock_seconds() + 300; is_alive(id); clock_sleep(0.01))
        CHECK(clock_seconds() < limit);
    setenv("KEEL_PROBE_TIMEOUT", "soon", 1);
    CHECK_FAILS(choose(NULL), KEEL_ERROR_ARGUMENT, "KEEL_PROBE_TIMEOUT");
}

static bool cancel(void *user, const char *job, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    CHECK(strstr(job, "probing a: load"));
    return false;
}

TEST(the_probe_can_be_cancelled) {
    install_fake_driver("a", "hang");
    request.progress.report = cancel;
    CHECK_FAILS(choose(NULL), KEEL_ERROR_CANCELLED, "cancelled");
    check_no_children();
}

TEST(a_missing_or_wrong_helper_costs_one_warning) {
    setenv("PATH", "", 1); /* where keel may be installed */
    install_fake_driver("a", "");
    install_fake_driver("b", "");
    static const char *const helpers[][2] = {{NULL, "bin/keel: No such file"},
                                             {"/bin/false", "status 1 without answering"}};
    for (size_t i = 0; i < COUNT_OF(helpers); i++) {
        request.helper = helpers[i][0];
        check_chosen(NULL, "cpu");
        check_one_line(helpers[i][1]);
        CHECK_FAILS(choose("vulkan0"), KEEL_ERROR_DEVICE, helpers[i][1]);
    }
    check_no_children();
}

static void die_in_a_child(bool inside_the_driver) {
    devices_close(&set);
    pid_t child = fork();
    if (child == 0) {
        device_buffer *buffer;
        if (choose(NULL) == KEEL_OK && inside_the_driver)
            set.gpus[0]->info.backend->allocate(set.gpus[0], 1, &buffer, &err);
        raise(SIGKILL);
    }
    CHECK(waitpid(child, NULL, 0) == child);
    take_fake_calls();
}

TEST(dying_or_failing_inside_a_driver_brings_a_new_probe) {
    install_fake_driver("a", "");
    check_start(1, true);
    set_fake_conduct("a", "die");
    char name[64];
    snprintf(name, sizeof name, "cache %d/running/notes.txt", cache_number);
    test_path not_ours = scratch_file(name, "!", 1);
    die_in_a_child(false);
    check_start(0, false);
    CHECK(!said[0] && file_exists(not_ours.text));
    die_in_a_child(true);
    set_fake_conduct("a", "");
    check_start(1, true);
    check_one_line("warning: last time, keel died inside the vulkan driver /");
    check_start(0, false);
    CHECK(!said[0]);

    set_fake_conduct("a", "lose");
    device_buffer *buffer;
    CHECK_FAILS(set.gpus[0]->info.backend->allocate(set.gpus[0], 1, &buffer, &err),
                KEEL_ERROR_DEVICE, "lost");
    set_fake_conduct("a", "");
    check_start(1, true);
}

static void *choose_on_a_thread(void *gpus) {
    keel_error own;
    device_set mine;
    if (choose_devices(&fake_registry, &hardware, &request, &mine, &own) == KEEL_OK)
        *(size_t *)gpus = mine.gpu_count;
    devices_close(&mine);
    return NULL;
}

TEST(a_threaded_host_that_ignores_its_children_can_probe) {
    install_fake_driver("a", "");
    install_fake_driver("b", "crash");
    log_set_handler(NULL, NULL);
    signal(SIGCHLD, SIG_IGN);
    pthread_t threads[3];
    size_t gpus[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, choose_on_a_thread, &gpus[i]) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    signal(SIGCHLD, SIG_DFL);
    log_set_handler(keep_line, NULL);
    for (size_t i = 0; i < COUNT_OF(threads); i++) CHECK(gpus[i] == 1);
}

TEST(each_allocation_may_fail) {
    for (long nth = 1;; nth++) {
        start_afresh(NULL);
        install_fake_driver("a", "");
        mem_fail_nth(nth);
        keel_status status = choose(NULL);
        bool unmet = mem_fail_nth(0);
        CHECK(status == KEEL_OK ? set.gpu_count == 1 || strstr(said, "memory")
                                : status == KEEL_ERROR_MEMORY && !set.cpu);
        check_no_children();
        if (unmet) break;
    }
}

#define CASE(name) cmocka_unit_test_setup(name, start_afresh)

int main(int argc, char **argv) {
    if (serve_fake_probe(argc, argv)) return 0;
    log_set_handler(keep_line, NULL);
    const struct CMUnitTest tests[] = {
        CASE(a_machine_with_no_gpu_is_silent_and_then_loads_nothing),
        CASE(a_gpu_that_no_driver_offers_is_mentioned_and_looked_for_each_time),
        CASE(a_pass_lasts_until_what_it_depends_on_changes),
        CASE(a_damaged_or_unwritable_cache_is_an_empty_one),
        CASE(small_faults_in_results_are_caught),
        CASE(plainer_kernels_take_over_and_are_remembered),
        CASE(a_first_variant_that_is_slower_gives_way_without_a_warning),
        CASE(of_two_drivers_for_one_card_the_faster_is_used),
        CASE(a_rival_driver_that_fails_is_tried_once),
        CASE(a_second_way_is_taken_only_where_it_helps),
        CASE(a_lack_of_memory_is_not_blamed_on_the_kernels),
        CASE(one_card_counts_once_and_its_other_api_takes_over),
        CASE(the_main_gpu_comes_first_or_alone),
        CASE(named_devices_never_fall_back),
        CASE(a_driver_that_hangs_is_killed_with_its_children),
        CASE(the_probe_can_be_cancelled),
        CASE(a_missing_or_wrong_helper_costs_one_warning),
        CASE(dying_or_failing_inside_a_driver_brings_a_new_probe),
        CASE(a_threaded_host_that_ignores_its_children_can_probe),
        CASE(each_allocation_may_fail),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    devices_close(&set);
    return failed;
}
