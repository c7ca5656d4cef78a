#include <stdio.h>

#include "base/alloc.h"
#include "runtime/memory.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/hostile_backend.h"
#include "support/tiny_model.h"
#include "support/unit.h"

enum { LAYERS = 3, LENGTH = 48, PROMPT = 45, BATCH = 20, MODEST = 4096 };

static tiny_model tiny;
static fake_gpu *gpus[3];
static token_id prompt[LENGTH];
static float wanted[LENGTH][TINY_VOCAB];
static char warnings[8192], notes[8192];

static void keep_line(void *user, log_level level, const char *line) {
    (void)user;
    char *lines = level == LOG_WARNING ? warnings : notes;
    snprintf(lines + strlen(lines), sizeof notes - strlen(lines), "%s\n", line);
}

static engine_options options_for(size_t layers) {
    engine_options options = tiny_options(LENGTH, BATCH, 1);
    options.offload.layers = layers;
    return options;
}

static keel_status try_start(engine_options options, keel_error *err) {
    *warnings = *notes = '\0';
    return tiny_try(&tiny, options, err);
}

static keel_status feed_to(size_t end, keel_error *err) {
    size_t start = engine_length(tiny.e, 0);
    return engine_feed(tiny.e, &(engine_chunk){0, prompt + start, end - start, 1}, NULL, NULL, err);
}

/* A prompt in steps of each size of plan, then single tokens. */
static void check_logits(void) {
    keel_error err;
    for (size_t end = PROMPT; end <= LENGTH; end++) {
        mem_fail_nth(1);
        CHECK_OK(feed_to(end, &err));
        CHECK(mem_fail_nth(0));
        assert_memory_equal(engine_logits(tiny.e, 0), wanted[end - 1], sizeof wanted[0]);
    }
}

/* Returns the layers on GPUs. */
static size_t check_runs(engine_options options) {
    keel_error err;
    CHECK_OK(try_start(options, &err));
    check_logits();
    return offload_layers(engine_offload(tiny.e));
}

static void open_model(tiny_kind kind, int gpu_count) {
    keel_error err;
    tiny = tiny_open(kind, NULL);
    tiny_prompt(2, prompt, LENGTH);
    tiny_start(&tiny, options_for(0));
    for (size_t end = 1; end <= LENGTH; end++) {
        CHECK_OK(feed_to(end, &err));
        memcpy(wanted[end - 1], engine_logits(tiny.e, 0), sizeof wanted[0]);
    }
    for (int g = 0; g < gpu_count; g++) {
        gpus[g] = g == 1 ? open_fake_gpu(open_hostile_device(), g) : open_plain_fake_gpu(g);
        tiny.devices.gpus[tiny.devices.gpu_count++] = &gpus[g]->base;
    }
}

static memory_choice choice_for(engine_options options) {
    keel_error err;
    memory_choice choice;
    CHECK_OK(memory_choose(tiny.m, &tiny.devices, &options, NULL, &choice, &err));
    return choice;
}

static uint64_t gpu_needs(size_t layers, size_t context) {
    engine_options options = options_for(layers);
    options.context = context;
    gpus[0]->base.info.free_bytes = GIB;
    memory_choice choice = choice_for(options);
    return memory_total(&choice.on[1]);
}

/* An eighth is kept back. */
static void leave_usable(uint64_t bytes) {
    gpus[0]->base.info.free_bytes = bytes + bytes / 7;
}

static void check_offload(size_t layers, const double *split, size_t cpu_experts) {
    engine_options options = options_for(layers);
    memcpy(options.offload.split, split, sizeof(double[3]));
    options.offload.cpu_experts = cpu_experts;
    CHECK(check_runs(options) == MIN(layers, LAYERS) && !*warnings);
    memory_choice choice = choice_for(options);
    for (size_t g = 0; g < 3; g++) {
        CHECK(gpus[g]->held == memory_total(&choice.on[g + 1]));
        CHECK(!gpus[g]->held == !engine_offload(tiny.e)->layers[g]);
    }
}

TEST(every_offload_gives_the_logits_of_one_device) {
    const double splits[][3] = {{0}, {1, 1}, {1, 2}, {0, 1}, {1, 1, 1}, {2, 0, 1}};
    for (tiny_kind kind = TINY_DENSE; kind <= TINY_WINDOWED; kind++) {
        open_model(kind, 3);
        for (size_t layers = 0; layers <= LAYERS + 1; layers++)
            for (size_t i = 0; i < COUNT_OF(splits); i++)
                for (size_t experts = 0; experts < (kind == TINY_EXPERTS ? LAYERS : 1); experts++)
                    check_offload(layers, splits[i], experts);
        tiny_close(&tiny);
    }
}

TEST(a_model_wholly_on_one_gpu_costs_one_submit_and_one_wait) {
    keel_error err;
    for (tiny_kind kind = TINY_DENSE; kind <= TINY_WINDOWED; kind++) {
        open_model(kind, 2);
        CHECK_OK(try_start(options_for(LAYERS_AUTO), &err));
        CHECK(strstr(notes, "layers: 3 on fake0 (") && strstr(notes, ", 0 on reference") &&
              !*warnings);
        CHECK(choice_for(options_for(LAYERS_AUTO)).on[HOST].weights == 0);
        size_t compiles = gpus[0]->compiles;
        for (size_t end = 1; end < 4; end++) {
            CHECK_OK(feed_to(end, &err));
            CHECK(gpus[0]->submits == end && gpus[0]->waits == end);
        }
        CHECK(gpus[0]->compiles == compiles && gpus[1]->held == 0);
        tiny_close(&tiny);
    }
}

TEST(the_last_layers_go_first_with_their_weights_and_caches) {
    open_model(TINY_EXPERTS, 1);
    memory_choice one = choice_for(options_for(1)), two = choice_for(options_for(2));
    CHECK(one.on[1].kv_cache == 0 && one.on[1].weights >= sizeof(float[TINY_VOCAB][12]));
    CHECK(two.on[1].kv_cache == two.on[HOST].kv_cache);
    engine_options options = options_for(LAYERS_ALL);
    options.offload.cpu_experts = 1;
    check_runs(options);
    CHECK(choice_for(options).on[HOST].weights == 3 * sizeof(float[3][20][12]));
    CHECK(strstr(notes, "0 and the experts of 1 on reference"));
    tiny_close(&tiny);
}

TEST(a_tied_embedding_has_a_layout_on_each_device) {
    open_model(TINY_WINDOWED, 1);
    engine_free(tiny.e);
    tiny.e = NULL;
    close_device(tiny.devices.cpu);
    tiny.devices.cpu = open_listed_device(1, 1);
    keel_error err;
    CHECK_OK(try_start(options_for(1), &err));
    CHECK(gpus[0]->weights_loaded == 2);
    CHECK_OK(feed_to(PROMPT, &err));
    for (size_t i = 0; i < TINY_VOCAB; i++)
        assert_float_equal(engine_logits(tiny.e, 0)[i], wanted[PROMPT - 1][i], 0.02);
    tiny_close(&tiny);
}

TEST(what_is_chosen_fits_and_grows_with_the_memory) {
    for (tiny_kind kind = TINY_DENSE; kind <= TINY_WINDOWED; kind++) {
        open_model(kind, 1);
        uint64_t whole = gpu_needs(LAYERS, LENGTH);
        size_t last = 0, seen = 0;
        for (uint64_t part = 1; part <= 40; part++) {
            gpus[0]->capacity = whole * part / 40;
            leave_usable(gpus[0]->capacity);
            size_t layers = check_runs(options_for(LAYERS_AUTO));
            bool all = layers == LAYERS && !engine_offload(tiny.e)->cpu_experts;
            CHECK(layers >= last && !strstr(warnings, "trying again"));
            CHECK(!strstr(warnings, "does not fit in GPU memory") == all);
            last = layers;
            seen |= 1u << layers;
        }
        CHECK(seen == 15 && engine_offload(tiny.e)->embedding);
        tiny_close(&tiny);
    }
}

TEST(the_context_shrinks_to_4096_before_layers_leave) {
    open_model(TINY_DENSE, 1);
    engine_options options = tiny_options(0, BATCH, 1);
    const size_t contexts[] = {TINY_CONTEXT, 6144, MODEST};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        leave_usable(gpu_needs(LAYERS, contexts[i]));
        engine_layout layout = choice_for(options).layout;
        CHECK(layout.context == contexts[i] && layout.share.layers[0] == LAYERS);
    }
    leave_usable(gpu_needs(LAYERS, 3072));
    engine_layout layout = choice_for(options).layout;
    CHECK(layout.context == MODEST && layout.share.layers[0] == LAYERS - 1);
    options.offload.layers = LAYERS_ALL;
    CHECK(choice_for(options).layout.context == 3072);
    tiny_close(&tiny);
}

TEST(what_was_asked_for_and_cannot_fit_is_refused_with_figures) {
    keel_error err;
    open_model(TINY_DENSE, 1);
    engine_options options = options_for(LAYERS_ALL);
    options.context = MODEST;
    gpus[0]->base.info.free_bytes = gpu_needs(LAYERS, 1024);
    CHECK_FAILS(try_start(options, &err), KEEL_ERROR_MEMORY, "not enough memory on fake0");
    CHECK(strstr(err.cause, "KV cache 256") && strstr(err.remedy, "-c 1024"));
    gpus[0]->base.info.free_bytes = 100;
    CHECK_FAILS(try_start(options_for(1), &err), KEEL_ERROR_MEMORY, "fake0");
    CHECK(strstr(err.remedy, "-ngl"));

    options = options_for(LAYERS_AUTO);
    CHECK(check_runs(options) == 0 && strstr(warnings, "all of it runs on the CPU"));
    options.offload.require_gpu = true;
    CHECK_FAILS(try_start(options, &err), KEEL_ERROR_MEMORY, "fake0");
    options.offload.layers = 0;
    CHECK_FAILS(try_start(options, &err), KEEL_ERROR_ARGUMENT, "-ngl 0");
    tiny.devices.is_explicit = true;
    CHECK_FAILS(try_start(options_for(LAYERS_AUTO), &err), KEEL_ERROR_MEMORY, "fake0");
    CHECK(check_runs(options_for(0)) == 0 && gpus[0]->weights_loaded == 0);
    tiny_close(&tiny);
}

static memory_choice choice_at(size_t context) {
    return choice_for(tiny_options(context, BATCH, 1));
}

TEST(an_integrated_gpu_shares_the_host_s_memory) {
    open_model(TINY_DENSE, 1);
    engine_options options = tiny_options(0, BATCH, 1);
    uint64_t host = gpu_needs(LAYERS, 6144) + KIB;
    tiny.devices.cpu->info.free_bytes = host + host / 15;
    CHECK(choice_for(options).layout.context == TINY_CONTEXT);
    gpus[0]->base.info.kind = DEVICE_INTEGRATED;
    CHECK(choice_for(options).layout.context == MODEST);
    CHECK(choice_at(6144).layout.share.layers[0] == LAYERS);

    /* A context that keel chooses leaves as much as its cache takes. */
    host += choice_at(6144).on[1].kv_cache;
    tiny.devices.cpu->info.free_bytes = host + host / 15;
    CHECK(choice_for(options).layout.context == 6144);
    options.offload.layers = 2;
    memory_choice choice = choice_for(options);
    CHECK(memory_total(&choice.needs) + choice.on[1].kv_cache <= host);
    CHECK(choice.layout.context > 6144);
    tiny_close(&tiny);
}

TEST(what_the_firmware_sets_aside_is_not_the_host_s) {
    open_model(TINY_DENSE, 1);
    engine_options options = tiny_options(0, BATCH, 1);
    uint64_t whole = gpu_needs(LAYERS, TINY_CONTEXT);
    tiny.devices.cpu->info.free_bytes = whole / 8;
    device_info *gpu = &gpus[0]->base.info;
    gpu->kind = DEVICE_INTEGRATED;
    CHECK(choice_for(options).layout.context < MODEST);
    gpu->dedicated_bytes = whole;
    engine_layout layout = choice_for(options).layout;
    CHECK(layout.context == TINY_CONTEXT && layout.share.layers[0] == LAYERS);
    options.set_aside[1] = whole;
    CHECK(choice_for(options).layout.context < MODEST);
    tiny_close(&tiny);
}

static engine_options overriding(size_t layers, const char *rules) {
    engine_options options = options_for(layers);
    options.offload.overrides = (override_list){{rules}, 1};
    return options;
}

static void check_counted(engine_options options) {
    check_runs(options);
    CHECK_THAT(!*warnings, "%s", warnings);
    memory_choice choice = choice_for(options);
    for (size_t g = 0; g < tiny.devices.gpu_count; g++)
        CHECK(gpus[g]->held == memory_total(&choice.on[g + 1]));
}

TEST(overridden_tensors_and_caches_give_the_same_logits_and_are_counted) {
    static const char *const rules[] = {"ffn_.*=CPU",
                                        "ffn_(up|down)=cpu",
                                        "attn_k=Fake1",
                                        "norm=fake1;.=CPU",
                                        "^(output|token)=CPU",
                                        ".=fake1",
                                        "blk\\.\\d{1,2}\\.ffn_gate=fake1,blk\\.0=fake0,"};
    for (tiny_kind kind = TINY_DENSE; kind <= TINY_WINDOWED; kind++) {
        open_model(kind, 2);
        for (size_t i = 0; i < COUNT_OF(rules); i++)
            for (size_t layers = 0; layers <= LAYERS; layers++) {
                engine_options options = overriding(layers, rules[i]);
                options.offload.cpu_kv = (i + layers) % 2;
                check_counted(options);
            }
        tiny_close(&tiny);
    }
}

TEST(overriding_the_experts_is_the_same_as_keeping_them_on_the_cpu) {
    open_model(TINY_EXPERTS, 1);
    engine_options kept = options_for(LAYERS_ALL);
    kept.offload.cpu_experts = LAYERS_ALL;
    memory_choice wanted_choice = choice_for(kept);
    leave_usable(memory_total(&wanted_choice.on[1]));
    for (int is_auto = 0; is_auto < 2; is_auto++) {
        engine_options options = overriding(is_auto ? LAYERS_AUTO : 99, ".ffn_.*_exps.=CPU");
        check_counted(options);
        CHECK(strstr(notes, "-ot puts 6 tensors on reference"));
        memory_choice got = choice_for(options);
        assert_memory_equal(got.on, wanted_choice.on, sizeof got.on);
    }
    tiny_close(&tiny);
}

TEST(layers_make_way_for_what_is_pinned_to_a_gpu) {
    keel_error err;
    open_model(TINY_DENSE, 1);
    uint64_t whole = gpu_needs(LAYERS, LENGTH);
    size_t made_way = 0;
    for (uint64_t part = 40; part >= 30; part--) {
        leave_usable(gpus[0]->capacity = whole * part / 40);
        size_t usual = check_runs(options_for(LAYERS_AUTO));
        made_way += check_runs(overriding(LAYERS_AUTO, "blk.0.ffn=fake0")) < usual;
        CHECK(!strstr(warnings, "trying again"));
    }
    CHECK(made_way);
    leave_usable(whole / 4);
    CHECK_FAILS(try_start(overriding(1, ".=fake0"), &err), KEEL_ERROR_MEMORY, "on fake0");
    CHECK(strstr(err.remedy, "-ot"));
    tiny_close(&tiny);
}

TEST(the_kv_cache_may_stay_on_the_cpu) {
    open_model(TINY_WINDOWED, 1);
    engine_options options = options_for(LAYERS_AUTO);
    memory_choice usual = choice_for(options);
    options.offload.cpu_kv = true;
    memory_choice kept = choice_for(options);
    CHECK(kept.on[1].kv_cache == 0 && kept.on[HOST].kv_cache == usual.on[1].kv_cache);
    CHECK(kept.on[1].weights == usual.on[1].weights);
    tiny_close(&tiny);
}

TEST(a_bad_override_is_refused_and_an_idle_one_is_named) {
    keel_error err;
    open_model(TINY_DENSE, 1);
    static const char *const bad[][2] = {
        {"exps", "cannot be 'exps'"}, {"=CPU", "cannot be"}, {"a=CPU,(=CPU", "the pattern '('"}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(try_start(overriding(1, bad[i][0]), &err), KEEL_ERROR_ARGUMENT, bad[i][1]);
    CHECK_FAILS(try_start(overriding(1, "a=CUDA0"), &err), KEEL_ERROR_DEVICE, "'CUDA0'");
    CHECK(strstr(err.remedy, "cpu, fake0"));
    check_runs(overriding(LAYERS, "attn=CPU,exps=CPU"));
    CHECK(strstr(warnings, "'exps' matches no tensor"));
    tiny_close(&tiny);
}

TEST(each_device_allocation_may_fail) {
    keel_error err;
    open_model(TINY_WINDOWED, 2);
    tiny.devices.is_explicit = true;
    for (size_t g = 0; g < 2; g++) {
        /* Weights, the KV cache, and two buffers for each of three plans. */
        for (long nth = 1; nth <= 8; nth++) {
            gpus[g]->failing_allocation = nth;
            gpus[0]->weights_loaded = gpus[1]->weights_loaded = 0;
            CHECK_FAILS(try_start(options_for(LAYERS_ALL), &err), KEEL_ERROR_MEMORY, "KV cache");
            CHECK(strstr(err.cause, gpus[g]->base.info.name) == err.cause);
            CHECK(!gpus[0]->held && !gpus[1]->held && !gpus[0]->weights_loaded);
            gpus[g]->failing_allocation = nth;
            CHECK(check_runs(options_for(LAYERS_AUTO)) == LAYERS && gpus[1 - g]->held);
            CHECK(strstr(warnings, "trying again") && strstr(warnings, gpus[g]->base.info.name));
        }
    }
    tiny_close(&tiny);
}

TEST(a_gpu_that_holds_less_than_it_says_gets_less) {
    keel_error err;
    open_model(TINY_DENSE, 1);
    gpus[0]->capacity = gpu_needs(LAYERS, LENGTH) * 7 / 8;
    size_t layers = check_runs(options_for(LAYERS_AUTO));
    CHECK(layers > 0 && layers < LAYERS && strstr(warnings, "could not hold"));
    gpus[0]->capacity = 0;
    CHECK(check_runs(options_for(LAYERS_AUTO)) == 0 && strstr(warnings, "all of it runs"));
    tiny.devices.is_explicit = true;
    CHECK_FAILS(try_start(options_for(LAYERS_AUTO), &err), KEEL_ERROR_MEMORY, "fake0");
    tiny_close(&tiny);
}

TEST(each_host_allocation_may_fail) {
    open_model(TINY_EXPERTS, 2);
    engine_options options = options_for(LAYERS_ALL);
    options.offload.cpu_experts = options.offload.split[0] = options.offload.split[1] = 1;
    keel_status status = KEEL_ERROR_MEMORY;
    for (long nth = 1; status != KEEL_OK; nth++) {
        keel_error err;
        mem_fail_nth(nth);
        status = try_start(options, &err);
        mem_fail_nth(0);
        if (status != KEEL_OK) CHECK_FAILS(status, KEEL_ERROR_MEMORY, "");
        CHECK(status != KEEL_OK || nth > 100);
    }
    check_logits();
    tiny_close(&tiny);
}

TEST(what_a_gpu_cannot_run_the_cpu_does_with_a_warning) {
    keel_error err;
    open_model(TINY_EXPERTS, 1);
    const op_kind ops[] = {OP_GATHER, OP_MATMUL, OP_STORE_VALUES, OP_ATTENTION, OP_EXPERT_MATMUL};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        gpus[0]->unsupported_ops = 1u << ops[i];
        check_runs(options_for(LAYERS_AUTO));
        CHECK(strstr(warnings, "fake0 cannot run") && strstr(warnings, op_name(ops[i])));
    }
    gpus[0]->unsupported_ops = UINT32_MAX;
    check_runs(options_for(LAYERS_AUTO));
    tiny.devices.is_explicit = true;
    CHECK_FAILS(try_start(options_for(LAYERS_AUTO), &err), KEEL_ERROR_UNSUPPORTED, "any part");
    tiny_close(&tiny);
}

TEST(a_lost_device_fails_the_step_and_every_later_one) {
    keel_error err;
    open_model(TINY_WINDOWED, 1);
    for (long nth = 1;; nth++) {
        gpus[0]->lost = false;
        CHECK_OK(try_start(options_for(2), &err));
        CHECK_OK(feed_to(PAGE_TOKENS, &err));
        size_t free_pages = engine_free_pages(tiny.e);
        CHECK(!engine_device_failure(tiny.e));
        gpus[0]->calls_until_lost = nth;
        if (feed_to(PROMPT, &err) == KEEL_OK) {
            CHECK(nth > 5 && !gpus[0]->lost);
            break;
        }
        CHECK_FAILS(feed_to(PROMPT, &err), KEEL_ERROR_DEVICE, "fake0 was lost");
        CHECK(engine_length(tiny.e, 0) == PAGE_TOKENS && engine_free_pages(tiny.e) == free_pages);
        assert_string_equal(engine_device_failure(tiny.e)->cause, err.cause);
    }
    tiny_close(&tiny);
}

int main(void) {
    log_set_handler(keep_line, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_offload_gives_the_logits_of_one_device),
        cmocka_unit_test(a_model_wholly_on_one_gpu_costs_one_submit_and_one_wait),
        cmocka_unit_test(the_last_layers_go_first_with_their_weights_and_caches),
        cmocka_unit_test(a_tied_embedding_has_a_layout_on_each_device),
        cmocka_unit_test(what_is_chosen_fits_and_grows_with_the_memory),
        cmocka_unit_test(the_context_shrinks_to_4096_before_layers_leave),
        cmocka_unit_test(what_was_asked_for_and_cannot_fit_is_refused_with_figures),
        cmocka_unit_test(an_integrated_gpu_shares_the_host_s_memory),
        cmocka_unit_test(what_the_firmware_sets_aside_is_not_the_host_s),
        cmocka_unit_test(overridden_tensors_and_caches_give_the_same_logits_and_are_counted),
        cmocka_unit_test(overriding_the_experts_is_the_same_as_keeping_them_on_the_cpu),
        cmocka_unit_test(layers_make_way_for_what_is_pinned_to_a_gpu),
        cmocka_unit_test(the_kv_cache_may_stay_on_the_cpu),
        cmocka_unit_test(a_bad_override_is_refused_and_an_idle_one_is_named),
        cmocka_unit_test(each_device_allocation_may_fail),
        cmocka_unit_test(a_gpu_that_holds_less_than_it_says_gets_less),
        cmocka_unit_test(each_host_allocation_may_fail),
        cmocka_unit_test(what_a_gpu_cannot_run_the_cpu_does_with_a_warning),
        cmocka_unit_test(a_lost_device_fails_the_step_and_every_later_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
