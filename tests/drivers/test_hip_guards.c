/* The stand-ins for ROCm behave as ROCm does. It starts once in a process, so each case has its
 * own. */
#include "support/unit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/gpu/kernels/tiers.h"
#include "backend/hip/api.h"
#include "drivers/trials.h"

enum { NO_BINARY = 209, LAUNCH_FAILED = 719, COMPILATION = 6, CRASH = -SIGSEGV };

typedef struct {
    const char *machine, *variable, *value;
    const char *target; /* that the kernel is compiled for */
    int tier;
    trial which;
    int outcome; /* the first error, or minus a signal */
} story;

static library *open_library(const char *name) {
    keel_error err;
    library *opened;
    return library_open(name, "build it", &opened, &err) == KEEL_OK ? opened : NULL;
}

static int compile(const story *s, char *code) {
    library *opened = open_library(STAND_INS "/rocm6/libhiprtc.so.6");
    hiprtc_api api;
#define FIND(result, field, name, parameters) \
    api.field = (__typeof__(api.field))library_find(opened, #name);
    HIPRTC_CALLS(FIND)
    char options[3][64];
    snprintf(options[0], sizeof options[0], "--offload-arch=%s", s->target);
    snprintf(options[1], sizeof options[1], "-DGPU_TIER=%d", s->tier);
    snprintf(options[2], sizeof options[2], "-DGPU_CONSTANT_VALUES=%d,0", s->which);
    hiprtc_program *program;
    int error = api.create(&program, "source", "trials.cu", 0, NULL, NULL);
    if (!error)
        error = api.compile(program, 3, (const char *[]){options[0], options[1], options[2]});
    return error ? error : api.code(program, code);
}

static int act_out(const story *s) {
    setenv("KEEL_TEST_GPUS", s->machine, 1);
    if (s->variable) setenv(s->variable, s->value, 1);
    gpu_api api;
    gpu_api_find(open_library(STAND_INS "/rocm6/libamdhip64.so.6"), NAMES_OF_HIP, &api);
    char code[512];
    gpu_stream *stream;
    gpu_module *module;
    gpu_function *function;
    gpu_pointer words;
    int error = api.create_stream(&stream, 0);
    if (!error) error = compile(s, code);
    if (!error) error = api.allocate(&words, 4 * TRIAL_THREADS);
    if (!error) error = api.load_module(&module, code);
    if (!error) error = api.find_function(&function, module, "keel_trials");
    if (!error)
        error = api.launch(function, 1, 1, 1, TRIAL_THREADS, 1, 1, TRIAL_SHARED_BYTES, stream,
                           (void *[]){&words}, NULL);
    return error ? error : api.finish(stream);
}

static void check_stories(const story *stories, size_t count) {
    for (const story *s = stories; s < stories + count; s++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child) {
            signal(SIGSEGV, SIG_DFL);
            _exit(act_out(s) != s->outcome);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child);
        CHECK_THAT(s->outcome < 0 ? WIFSIGNALED(status) && WTERMSIG(status) == -s->outcome
                                  : status == 0,
                   "story %td does not end in %d", s - stories, s->outcome);
    }
}

#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

TEST(failure_a_code_loads_only_for_the_presented_target) {
    const story stories[] = {
        {"gfx1032", .target = "gfx1032"},
        {"gfx1032", OVERRIDE, "10.3.0", "gfx1032", .outcome = NO_BINARY},
        {"gfx1032", OVERRIDE, "10.3.0", .target = "gfx1030"},
        {"gfx1032", OVERRIDE "_1", "10.3.0", .target = "gfx1030"},
        {"gfx1032", OVERRIDE "_0", "10.3.0", .target = "gfx1032"},
        {"gfx90c:xnack-", .target = "gfx90c"},
        {"gfx90c:xnack-", .target = "gfx90c:xnack+", .outcome = NO_BINARY},
    };
    check_stories(stories, COUNT_OF(stories));
}

TEST(a_malformed_or_unknown_override_hides_the_gpu) {
    const char *values[] = {"gfx1100", "11.0", "", "10.3.0 ", "9.0.a", "64.0.0", "10.9.9"};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        check_stories(&(story){"gfx1103", OVERRIDE, values[i], .outcome = GPU_ERROR_NO_DEVICE}, 1);
}

TEST(a_chip_runs_only_its_own_instructions) {
    const story stories[] = {
        {"gfx906", .target = "gfx906", TIER_DOT, TRIAL_DOT, 0},
        {"gfx90c", .target = "gfx90c", TIER_DOT, TRIAL_DOT, COMPILATION},
        {"gfx90c", OVERRIDE, "9.0.6", "gfx906", TIER_DOT, TRIAL_DOT, LAUNCH_FAILED},
        {"gfx1032", .target = "gfx1099", .outcome = CRASH},
    };
    check_stories(stories, COUNT_OF(stories));
}

TEST(a_wave_of_64_passes_a_barrier_as_a_whole) {
    const story stories[] = {
        {"gfx1030", .target = "gfx1030", TIER_PLAIN, TRIAL_HALF_A_WAVE_RETURNS, 0},
        {"gfx906", .target = "gfx906", TIER_PLAIN, TRIAL_HALF_A_WAVE_RETURNS, LAUNCH_FAILED},
    };
    check_stories(stories, COUNT_OF(stories));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failure_a_code_loads_only_for_the_presented_target),
        cmocka_unit_test(a_malformed_or_unknown_override_hides_the_gpu),
        cmocka_unit_test(a_chip_runs_only_its_own_instructions),
        cmocka_unit_test(a_wave_of_64_passes_a_barrier_as_a_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
