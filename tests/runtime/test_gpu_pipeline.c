/* A prompt's batches in several GPUs at once: their order, their results and their failures. */
#include "base/alloc.h"
#include "graph/builder.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/hostile_backend.h"
#include "support/tiny_model.h"

enum { GPUS = 3, LAYERS = 3, BATCH = 20, LENGTH = 9 * BATCH + 3 };

static tiny_model tiny;
static fake_gpu *gpus[GPUS];
static token_id prompt[LENGTH];
static float wanted[LENGTH][TINY_VOCAB];
static strbuf trace;

static bool keep_row(void *user, size_t index, const float *logits) {
    (void)user;
    memcpy(wanted[index], logits, sizeof wanted[0]);
    return true;
}

static void open_model(tiny_kind kind) {
    keel_error err;
    tiny = tiny_open(kind, NULL);
    tiny_prompt(3, prompt, LENGTH);
    tiny_start(&tiny, tiny_options(LENGTH, BATCH, 1));
    engine_chunk all = {.tokens = prompt, .count = LENGTH, .outputs = LENGTH};
    CHECK_OK(engine_feed(tiny.e, &all, keep_row, NULL, &err));
    for (int g = 0; g < GPUS; g++) {
        gpus[g] = g == 1 ? open_fake_gpu(open_hostile_device(), g) : open_plain_fake_gpu(g);
        gpus[g]->trace = &trace;
        tiny.devices.gpus[tiny.devices.gpu_count++] = &gpus[g]->base;
    }
}

/* The last `layers` go to as many GPUs, one each. */
static engine_options options_for(size_t layers) {
    engine_options options = tiny_options(3 * LENGTH, BATCH, 2);
    options.offload.layers = layers;
    for (size_t g = 0; g < layers; g++) options.offload.split[g] = 1;
    return options;
}

static keel_status feed(size_t sequence, size_t count, size_t outputs, keel_error *err) {
    engine_chunk chunk = {.sequence = sequence,
                          .tokens = prompt + engine_length(tiny.e, sequence),
                          .count = count,
                          .outputs = outputs};
    return (count > BATCH ? engine_feed(tiny.e, &chunk, NULL, NULL, err)
                          : engine_step(tiny.e, &chunk, 1, err));
}

static void check_last_logits(size_t sequence) {
    assert_memory_equal(engine_logits(tiny.e, 0), wanted[engine_length(tiny.e, sequence) - 1],
                        sizeof wanted[0]);
}

static void check_trace(const char *order) {
    assert_string_equal(trace.size ? trace.data : "", order);
    strbuf_free(&trace);
}

TEST(each_gpu_starts_on_the_next_batch_while_the_later_ones_work) {
    keel_error err;
    open_model(TINY_DENSE);
    tiny_start(&tiny, options_for(LAYERS));
    CHECK_OK(feed(0, 4 * BATCH, 1, &err));
    check_last_logits(0);
    /* Capitals are submits, and the others waits. */
    check_trace("AaBAabCBAabcCBAabcCBbcCc");

    CHECK_OK(feed(0, 1, 1, &err));
    check_trace("AaBbCc");
    CHECK_OK(feed(0, BATCH, 0, &err));
    check_trace("A");
    engine_clear(tiny.e, 0);
    check_trace("aBbCc");
    tiny_close(&tiny);
}

/* Steps of any size, of two sequences, with and without logits. */
static void check_mixed_steps(void) {
    keel_error err;
    for (size_t i = 0; engine_length(tiny.e, 1) + BATCH < LENGTH; i++) {
        size_t sequence = i % 3 != 0, count = i % 7 == 5 ? 2 : BATCH - i % 4, outputs = i % 6 == 4;
        mem_fail_nth(1);
        keel_status status = feed(sequence, count, outputs, &err);
        CHECK(mem_fail_nth(0));
        CHECK_OK(status);
        if (outputs) check_last_logits(sequence);
    }
    for (size_t sequence = 0; sequence < 2; sequence++) {
        CHECK_OK(feed(sequence, LENGTH - engine_length(tiny.e, sequence), 1, &err));
        check_last_logits(sequence);
    }
}

TEST(every_kind_of_model_gives_the_bits_of_one_device_in_the_memory_that_was_counted) {
    keel_error err;
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        open_model(kind);
        for (size_t g = 0; g < GPUS; g++) gpus[g]->trace = NULL;
        for (size_t layers = 2; layers <= LAYERS; layers++) {
            tiny_start(&tiny, options_for(layers));
            check_mixed_steps();
            for (size_t g = 0; g < GPUS; g++)
                CHECK(gpus[g]->held == memory_total(&engine_memory(tiny.e)->on[g + 1]));
            size_t waits = gpus[1]->waits;
            engine_clear(tiny.e, 0);
            CHECK_OK(feed(0, BATCH, 0, &err));
            CHECK(gpus[1]->waits == waits);
        }
        tiny_close(&tiny);
    }
}

TEST(steps_take_turns_where_a_device_has_work_twice) {
    keel_error err;
    open_model(TINY_EXPERTS);
    engine_options options = options_for(LAYERS);
    options.offload.cpu_experts = 1;
    tiny_start(&tiny, options);
    CHECK_OK(feed(0, BATCH, 0, &err));
    check_trace("AaAaBbCc");
    CHECK_OK(feed(0, 2 * BATCH, 1, &err));
    check_last_logits(0);
    tiny_close(&tiny);
    strbuf_free(&trace);
}

/* The logits of a draft depend on the block's cache, and so on every step that it followed. */
static void draft_after_prompt(size_t layers, size_t outputs, float *logits) {
    keel_error err;
    engine_options options = options_for(layers);
    options.draft = (draft_options){.kinds = DRAFT_MTP, .most = 2};
    tiny_start(&tiny, options);
    CHECK_OK(feed(0, 6 * BATCH, outputs, &err));
    if (outputs) check_last_logits(0);
    token_id tokens[LENGTH];
    memcpy(tokens, prompt, sizeof tokens);
    guess next = {.tokens = tokens, .count = 6 * BATCH + 1, .most = 1};
    CHECK_OK(engine_guess(tiny.e, &next, 1, &(double){0}, &err));
    memcpy(logits, engine_logits(tiny.e, 0), sizeof wanted[0]);
}

TEST(an_mtp_block_follows_steps_that_flow) {
    float alone[TINY_VOCAB], got[TINY_VOCAB];
    open_model(TINY_RECURRENT);
    draft_after_prompt(0, 1, alone);
    for (size_t layers = 2; layers <= LAYERS; layers++)
        for (size_t outputs = 0; outputs < 2; outputs++) {
            draft_after_prompt(layers, outputs, got);
            assert_memory_equal(got, alone, sizeof got);
            CHECK(strstr(trace.data, "BA"));
            strbuf_free(&trace);
        }
    tiny_close(&tiny);
}

/* Each run stores a + b in its own row, where b = 3a and a = 2x. */
TEST(a_value_waits_while_the_run_passes_a_stage_that_does_not_need_it) {
    enum { RUNS = 7, WIDTH = 32 };
    keel_error err;
    builder b = {0};
    value_id x = build_input(&b, "x", TYPE_F32, fixed_rows(1), WIDTH);
    value_id row = build_input(&b, "row", TYPE_I32, fixed_rows(1), 1);
    value_id rows = build_kv_state(&b, "rows", TYPE_F32, 1, WIDTH), a = build_scale(&b, x, 2);
    value_id sum = build_add(&b, a, build_scale(&b, a, 3));
    build_store_values(&b, rows, sum, row, WIDTH);
    graph *g;
    CHECK_OK(builder_finish(&b, &g, &err));
    device *devices[MAX_PLACES] = {0};
    for (int i = 1; i <= GPUS; i++) devices[i] = &open_plain_fake_gpu(i)->base;
    placed_graph *placed;
    weight_set *weights;
    state_set *states;
    executable *exe;
    CHECK_OK(place_graph(g, devices, (uint8_t[]){1, 2, 3, 3}, &placed, &err));
    CHECK_OK(weights_create_placed(&placed->where, false, &weights, &err));
    CHECK_OK(weights_load(weights, NULL, (progress_handler){0}, &err));
    CHECK_OK(states_create_placed(&placed->where, &states, &err));
    CHECK_OK(executable_create(weights, states, &(plan_options){.pipelined = true}, &exe, &err));
    for (int32_t run = 0; run < RUNS; run++) {
        CHECK_OK(executable_write(exe, x, (float[WIDTH]){(float)run + 1}, 1, &err));
        CHECK_OK(executable_write(exe, row, &run, 1, &err));
        CHECK_OK(executable_start(exe, &g->bounds, &err));
    }
    CHECK_OK(executable_finish(exe, &err));
    float stored[PAGE_TOKENS][WIDTH];
    CHECK_OK(devices[3]->info.backend->read(devices[3], states->memory[rows], stored, &err));
    for (int run = 0; run < RUNS; run++) CHECK(stored[run][0] == 8 * (float)(run + 1));

    executable_free(exe);
    states_free(states);
    weights_free(weights);
    placed_graph_free(placed);
    for (int i = 1; i <= GPUS; i++) close_device(devices[i]);
    graph_free(g);
}

/* The steps under way were accepted, so no later one may count on them. */
TEST(a_gpu_that_is_lost_at_any_call_fails_every_later_step) {
    keel_error err;
    open_model(TINY_WINDOWED);
    for (size_t g = 0; g < GPUS; g++)
        for (long nth = 1;; nth++) {
            tiny_start(&tiny, options_for(LAYERS));
            gpus[g]->calls_until_lost = nth;
            keel_status status = KEEL_OK;
            for (size_t i = 0; i < 3 && status == KEEL_OK; i++) status = feed(0, BATCH, 0, &err);
            engine_clear(tiny.e, 0);
            if (!gpus[g]->lost) {
                CHECK(nth > 6 && status == KEEL_OK && !engine_device_failure(tiny.e));
                gpus[g]->calls_until_lost = 0;
                break;
            }
            CHECK_FAILS(feed(0, 1, 1, &err), KEEL_ERROR_DEVICE, "was lost");
            for (size_t other = 0; other < GPUS; other++) CHECK(!gpus[other]->is_busy);
            gpus[g]->lost = false;
        }
    tiny_close(&tiny);
    strbuf_free(&trace);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gpu_starts_on_the_next_batch_while_the_later_ones_work),
        cmocka_unit_test(
            every_kind_of_model_gives_the_bits_of_one_device_in_the_memory_that_was_counted),
        cmocka_unit_test(steps_take_turns_where_a_device_has_work_twice),
        cmocka_unit_test(an_mtp_block_follows_steps_that_flow),
        cmocka_unit_test(a_value_waits_while_the_run_passes_a_stage_that_does_not_need_it),
        cmocka_unit_test(a_gpu_that_is_lost_at_any_call_fails_every_later_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
