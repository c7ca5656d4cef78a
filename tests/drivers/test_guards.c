/* The stand-in for CUDA catches the mistakes that it is there to catch. */
#include "support/unit.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/gpu/api.h"
#include "drivers/trials.h"

static gpu_api api;
static int (*retain_context)(void **context, int device), (*release_context)(int device);
static int (*set_context)(void *context);

static gpu_stream *stream;
static gpu_pointer words;
static uint32_t *pinned;

enum { BYTES = 4 * TRIAL_THREADS, POISON = -1 };

static int open_driver(void **state) {
    (void)state;
    keel_error err;
    library *opened;
    setenv("KEEL_TEST_GPUS", "driver=11040 sm_61 memory=1M sm_90", 1);
    CHECK_OK(library_open(STAND_INS "/cuda/libcuda.so.1", "build it", &opened, &err));
    CHECK(!gpu_api_find(opened, NAMES_OF_CUDA, &api) && api.has_graphs);
    CHECK(!library_find(opened, "cuLaunchKernelEx"));
    retain_context = (int (*)(void **, int))library_find(opened, "cuDevicePrimaryCtxRetain");
    release_context = (int (*)(int))library_find(opened, "cuDevicePrimaryCtxRelease");
    set_context = (int (*)(void *))library_find(opened, "cuCtxSetCurrent");
    CHECK(api.allocate(&words, BYTES) == 3);
    return ((int (*)(unsigned))library_find(opened, "cuInit"))(0);
}

/* A fresh context, in which word i holds i. */
static void start(void) {
    void *context;
    if (stream) CHECK(!release_context(0));
    CHECK(!retain_context(&context, 0) && !set_context(context));
    CHECK(!api.create_stream(&stream, GPU_STREAM_NON_BLOCKING));
    CHECK(!api.allocate(&words, BYTES) && !api.pin((void **)&pinned, BYTES, 0));
    for (uint32_t i = 0; i < TRIAL_THREADS; i++) pinned[i] = i;
    CHECK(!api.upload(words, pinned, BYTES, stream));
}

static int load(trial which, const char *directives, gpu_module **module) {
    char text[256];
    snprintf(text, sizeof text, "// keel trials plain %d\n%s\n.entry keel_trials", which,
             directives);
    return api.load_module(module, text);
}

static int launch_as(trial which, unsigned blocks_y, unsigned threads, unsigned shared_bytes) {
    gpu_module *module;
    gpu_function *function;
    CHECK(!load(which, ".version 6.0\n.target sm_50", &module));
    CHECK(!api.find_function(&function, module, "keel_trials"));
    void *parameters[] = {&(trial_arguments){words}};
    return api.launch(function, 1, blocks_y, 1, threads, 1, 1, shared_bytes, stream, parameters,
                      NULL);
}

static void launch(trial which) {
    CHECK(!launch_as(which, 1, TRIAL_THREADS, TRIAL_SHARED_BYTES));
}

static int read_back(void) {
    CHECK(!api.download(pinned, words, BYTES, stream));
    return api.finish(stream);
}

static int run(trial which) {
    start();
    launch(which);
    return read_back();
}

static int count_poisoned(void) {
    int count = 0;
    for (int i = 0; i < TRIAL_THREADS; i++) count += pinned[i] == (uint32_t)POISON;
    return count;
}

TEST(sound_kernels_give_right_results) {
    CHECK(!run(TRIAL_REVERSE));
    for (uint32_t i = 0; i < TRIAL_THREADS; i++) CHECK(pinned[i] == TRIAL_THREADS - 1 - i);
    CHECK(!run(TRIAL_SUM_WARP));
    for (uint32_t i = 0; i < TRIAL_THREADS; i++) CHECK(pinned[i] == i / 32 * 1024 + 496);
    CHECK(!run(TRIAL_COPY));
    for (uint32_t i = 0; i < TRIAL_THREADS; i++) CHECK(pinned[i] == i / 4 * 4);
}

TEST(a_missing_barrier_or_wait_gives_wrong_results) {
    CHECK(!run(TRIAL_COPY_WITH_NO_WAIT) && count_poisoned() == TRIAL_THREADS);
    const trial races[] = {TRIAL_REVERSE_WITH_NO_BARRIER, TRIAL_SWAP_WITH_NO_WARP_BARRIER};
    for (size_t i = 0; i < COUNT_OF(races); i++) {
        int first_lost = 0;
        for (int round = 0; round < 20; round++) {
            CHECK(!run(races[i]) && count_poisoned() == TRIAL_THREADS / 2);
            first_lost += pinned[0] == (uint32_t)POISON;
        }
        CHECK_THAT(first_lost > 0 && first_lost < 20, "the order of threads never varies");
    }
}

TEST(a_broken_rule_is_an_error_that_stays) {
    const int errors[][2] = {
        {TRIAL_LOAD_PAST_END, 700},  {TRIAL_STORE_BEFORE_START, 700}, {TRIAL_MISALIGNED_LOAD, 716},
        {TRIAL_SHARE_PAST_END, 700}, {TRIAL_TWO_BARRIERS, 719},       {TRIAL_HALF_A_SHUFFLE, 719},
        {TRIAL_EARLY_STORE, 719},    {TRIAL_EARLY_RETURN, 719},
    };
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        assert_int_equal(run((trial)errors[i][0]), errors[i][1]);
        assert_int_equal(api.allocate(&words, 1), errors[i][1]);
    }
}

TEST(an_early_load_may_read_only_what_no_running_kernel_wrote) {
    CHECK(!run(TRIAL_EARLY_LOAD));
    launch(TRIAL_REVERSE);
    launch(TRIAL_EARLY_LOAD);
    CHECK(read_back() == 719);
}

TEST(copies_happen_when_they_are_waited_for) {
    start();
    pinned[0] = 99;
    CHECK(!api.fill(words + 4, 7, 4, stream) && !api.download(pinned, words, BYTES, stream));
    CHECK(pinned[1] == 1);
    CHECK(!api.finish(stream));
    CHECK(pinned[0] == 99 && pinned[1] == 0x07070707);
}

TEST(calls_keep_to_their_limits) {
    start();
    gpu_pointer more;
    CHECK(launch_as(TRIAL_SUM_WARP, 65536, TRIAL_THREADS, 0) == 1);
    CHECK(launch_as(TRIAL_SUM_WARP, 0, TRIAL_THREADS, 0) == 1);
    CHECK(launch_as(TRIAL_SUM_WARP, 1, TRIAL_THREADS + 32, 0) == 1);
    CHECK(launch_as(TRIAL_SUM_WARP, 1, TRIAL_THREADS, 48 * 1024 + 1) == 1);
    CHECK(api.upload(words + 1, pinned, BYTES, stream) == 1);
    CHECK(api.allocate(&more, 1 << 20) == GPU_ERROR_OUT_OF_MEMORY);
    CHECK(api.release(words + 4) == 1);
    CHECK(!api.destroy_stream(stream) && api.finish(stream) == 400);
}

TEST(code_must_suit_the_driver_and_the_chip) {
    start();
    gpu_module *module;
    gpu_function *function;
    CHECK(load(0, ".version 7.5\n.target sm_50", &module) == 222);
    CHECK(load(0, ".version 7.0\n.target sm_80", &module) == 218);
    CHECK(load(0, ".version 7.0\n.target sm_50\ndp4a.s32.s32", &module) == 218);
    CHECK(!load(0, ".version 7.4\n.target sm_61\ndp4a.s32.s32", &module));
    CHECK(api.find_function(&function, module, "keel_norm") == 500);
}

TEST(a_graph_runs_when_replayed_and_not_when_captured) {
    start();
    gpu_graph *graph;
    gpu_replay *replay;
    CHECK(!api.begin_capture(stream, GPU_CAPTURE_THREAD_LOCAL));
    launch(TRIAL_REVERSE);
    CHECK(!api.end_capture(stream, &graph) && !api.instantiate(&replay, graph, 0));
    CHECK(!api.destroy_graph(graph));
    CHECK(!read_back() && pinned[0] == 0);
    CHECK(!api.replay(replay, stream));
    CHECK(!read_back() && pinned[0] == TRIAL_THREADS - 1);

    gpu_pointer more;
    CHECK(api.end_capture(stream, &graph) == 401);
    CHECK(!api.begin_capture(stream, GPU_CAPTURE_THREAD_LOCAL));
    CHECK(api.allocate(&more, 4) == 900 && api.finish(stream) == 900);
    CHECK(api.end_capture(stream, &graph) == 901 && !graph);
}

static void *finish_elsewhere(void *error) {
    *(int *)error = api.finish(stream);
    return NULL;
}

TEST(a_context_belongs_to_one_thread_and_one_device) {
    start();
    pthread_t thread;
    int error = 0;
    CHECK(!pthread_create(&thread, NULL, finish_elsewhere, &error) && !pthread_join(thread, NULL));
    CHECK(error == 201);

    void *other;
    gpu_stream *its_stream;
    CHECK(!retain_context(&other, 1) && !set_context(other) && !api.create_stream(&its_stream, 0));
    CHECK(api.finish(stream) == 400 && api.fill(words, 0, 4, its_stream) == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_kernels_give_right_results),
        cmocka_unit_test(a_missing_barrier_or_wait_gives_wrong_results),
        cmocka_unit_test(a_broken_rule_is_an_error_that_stays),
        cmocka_unit_test(an_early_load_may_read_only_what_no_running_kernel_wrote),
        cmocka_unit_test(copies_happen_when_they_are_waited_for),
        cmocka_unit_test(calls_keep_to_their_limits),
        cmocka_unit_test(code_must_suit_the_driver_and_the_chip),
        cmocka_unit_test(a_graph_runs_when_replayed_and_not_when_captured),
        cmocka_unit_test(a_context_belongs_to_one_thread_and_one_device),
    };
    return cmocka_run_group_tests(tests, open_driver, NULL);
}
