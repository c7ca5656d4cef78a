#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "gguf/writer.h"
#include "runtime/runner.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/random_tensor.h"
#include "support/unit.h"

enum { WIDTH = 32, LAYERS = 4, TOKENS = 6, HEAD = 16 };

static gguf_file *file;

/* Qwen3's layers, each with a convolution. The tensors are first declared, then written. */
static int write_model(void **state) {
    (void)state;
    static const struct {
        const char *name;
        size_t dims[3];
    } parts[] = {{"input_layernorm.weight", {WIDTH, 1, 1}},
                 {"self_attn.q_proj.weight", {WIDTH, WIDTH, 1}},
                 {"self_attn.k_proj.weight", {WIDTH, HEAD, 1}},
                 {"self_attn.v_proj.weight", {WIDTH, HEAD, 1}},
                 {"self_attn.o_proj.weight", {WIDTH, WIDTH, 1}},
                 {"self_attn.q_norm.weight", {HEAD, 1, 1}},
                 {"self_attn.k_norm.weight", {HEAD, 1, 1}},
                 {"post_attention_layernorm.weight", {WIDTH, 1, 1}},
                 {"mlp.gate_proj.weight", {WIDTH, 40, 1}},
                 {"mlp.up_proj.weight", {WIDTH, 40, 1}},
                 {"mlp.down_proj.weight", {40, WIDTH, 1}},
                 {"conv.weight", {1, WIDTH, WIDTH}},
                 {"conv.bias", {WIDTH, 1, 1}}};
    keel_error err;
    gguf_writer *writer;
    test_path path = scratch_path("network.gguf");
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    for (size_t i = 0; i < 2 * LAYERS * COUNT_OF(parts); i++) {
        const size_t *dims = parts[i % COUNT_OF(parts)].dims;
        char name[64];
        uint16_t data[WIDTH * 40];
        snprintf(name, sizeof name, "layers.%zu.%s", i / COUNT_OF(parts),
                 parts[i % COUNT_OF(parts)].name);
        random_tensor(TYPE_BF16, dims[2], dims[0] * dims[1], i, data);
        if (i < LAYERS * COUNT_OF(parts))
            gguf_add_tensor(writer, slice_of(name), TYPE_BF16, 3, dims);
        else
            CHECK_OK(gguf_writer_write(writer, data, 2 * dims[0] * dims[1] * dims[2], &err));
    }
    CHECK_OK(gguf_writer_commit(writer, &err));
    CHECK_OK(gguf_open(path.text, &file, &err));
    return 0;
}

static int close_model(void **state) {
    (void)state;
    gguf_close(file);
    return 0;
}

typedef struct {
    runner *run;
    token_layout layout;
    value_id x, y;
} decoder;

static keel_status decoder_create(decoder *d, keel_error *err) {
    TRY(runner_create(file, "the decoder", &d->run, err));
    network *net = &d->run->net;
    row_count tokens = build_symbol(&net->b, TOKENS);
    d->layout = layout_create(net, tokens, 2, TOKENS);
    d->y = d->x = build_input(&net->b, "x", TYPE_F32, tokens, WIDTH);
    qwen_settings settings = {.view.causal = true, .epsilon = 1e-6f};
    settings.rope_table = layer_rope_table(net, d->layout.positions, HEAD, 100);
    for (int i = 0; i < LAYERS; i++) {
        net->b.layer++;
        network_scope(net, "layers.%d.", i);
        settings.store = kv_store_create(net, &d->layout, TYPE_F32, 1, HEAD);
        d->y = qwen_block(net, d->y, &settings);
        d->y = layer_conv(net, "conv", d->y, 1);
    }
    build_output(&net->b, "result", d->y);
    return runner_finish(d->run, err);
}

typedef struct {
    float of[TOKENS][WIDTH];
} rows;

static keel_status decoder_run(decoder *d, token_run run, rows *out, keel_error *err) {
    rows x;
    random_tensor(TYPE_F32, TOKENS, WIDTH, 1, &x);
    TRY(runner_begin(d->run, (symbol_sizes){{run.count}}, err));
    TRY(runner_write_layout(d->run, &d->layout, &run, 1, err));
    TRY(runner_write(d->run, d->x, x.of[run.first], err));
    TRY(runner_run(d->run, err));
    return runner_read(d->run, d->y, 0, run.count, out->of[run.first], err);
}

static keel_status run_whole(decoder *d, memory_room *room, rows *out, keel_error *err) {
    TRY(runner_place(d->run, room, err));
    TRY(runner_load(d->run, (progress_handler){0}, err));
    return decoder_run(d, (token_run){0, 0, TOKENS}, out, err);
}

static memory_room room_on(const device_set *devices, size_t layers) {
    return memory_room_of(devices, &(offload_options){.layers = layers});
}

static rows on_the_reference(void) {
    keel_error err;
    decoder d;
    rows out;
    device_set devices = {.cpu = listed_device(0)};
    memory_room room = room_on(&devices, LAYERS_AUTO);
    CHECK_OK(decoder_create(&d, &err));
    CHECK_OK(run_whole(&d, &room, &out, &err));
    runner_free(d.run);
    return out;
}

static void check_rows(const rows *got, const rows *wanted) {
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t i = 0; i < WIDTH; i++)
            CHECK_THAT(got->of[t][i] == wanted->of[t][i], "[%zu][%zu] is %g, not %g", t, i,
                       got->of[t][i], wanted->of[t][i]);
}

TEST(states_last_from_run_to_run_and_a_network_loads_again) {
    keel_error err;
    decoder d;
    rows got, wanted = on_the_reference();
    device_set devices = {.cpu = listed_device(0)};
    memory_room room = room_on(&devices, LAYERS_AUTO);
    CHECK_OK(decoder_create(&d, &err));
    CHECK_FAILS(runner_load(d.run, (progress_handler){0}, &err), KEEL_ERROR_INTERNAL, "placed");
    CHECK_OK(runner_place(d.run, &room, &err));
    for (size_t sequence = 0; sequence < 2; sequence++) {
        CHECK_FAILS(runner_run(d.run, &err), KEEL_ERROR_INTERNAL, "not loaded");
        CHECK_OK(runner_load(d.run, (progress_handler){0}, &err));
        CHECK_OK(decoder_run(&d, (token_run){sequence, 0, 3}, &got, &err));
        for (size_t t = 3; t < TOKENS; t++)
            CHECK_OK(decoder_run(&d, (token_run){sequence, t, 1}, &got, &err));
        check_rows(&got, &wanted);
        CHECK_FAILS(runner_begin(d.run, (symbol_sizes){{TOKENS + 1}}, &err), KEEL_ERROR_INTERNAL,
                    "fewer rows");
        const token_run unsound[] = {{2, 0, 1}, {0, PAGE_TOKENS, 1}, {0, 0, 2}};
        for (size_t i = 0; i < COUNT_OF(unsound); i++)
            CHECK_FAILS(runner_write_layout(d.run, &d.layout, &unsound[i], 1, &err),
                        KEEL_ERROR_INTERNAL, "do not fit");
        runner_unload(d.run);
    }
    runner_free(d.run);
}

static struct {
    fake_gpu *gpus[2];
    device_set devices;
    decoder d;
    uint64_t whole; /* the bytes of the decoder on one GPU */
} bench;

/* Places, loads and runs the decoder with so many eighths of its size available on each GPU. */
static keel_status run_with(memory_room *room, uint64_t first, uint64_t second, keel_error *err) {
    rows got, wanted = on_the_reference();
    room->available[1] = bench.whole * first / 8;
    room->available[2] = bench.whole * second / 8;
    TRY(run_whole(&bench.d, room, &got, err));
    check_rows(&got, &wanted);
    for (size_t i = 0; i < 2; i++)
        CHECK(bench.gpus[i]->held == room->taken[i + 1] &&
              room->taken[i + 1] <= room->available[i + 1]);
    return KEEL_OK;
}

static int open_gpus(void **state) {
    (void)state;
    keel_error err;
    bench.devices = (device_set){.cpu = listed_device(0), .gpu_count = 2};
    for (int i = 0; i < 2; i++) {
        bench.gpus[i] = open_plain_fake_gpu(i);
        bench.devices.gpus[i] = &bench.gpus[i]->base;
    }
    memory_room room = room_on(&bench.devices, LAYERS_AUTO);
    CHECK_OK(decoder_create(&bench.d, &err));
    CHECK_OK(runner_place(bench.d.run, &room, &err));
    bench.whole = room.taken[1];
    CHECK(bench.whole && !bench.gpus[0]->held);
    return 0;
}

static int close_gpus(void **state) {
    (void)state;
    runner_free(bench.d.run);
    for (int i = 0; i < 2; i++) close_device(bench.devices.gpus[i]);
    return 0;
}

TEST(a_network_goes_where_it_fits_and_takes_what_was_counted) {
    keel_error err;
    const memory_room empty = room_on(&bench.devices, LAYERS_AUTO);
    memory_room room = empty;
    CHECK_OK(run_with(&room, 8, 16, &err));
    CHECK(room.taken[1] == bench.whole);
    CHECK_OK(runner_place(bench.d.run, &room, &err));
    CHECK(room.taken[1] == bench.whole && room.taken[2] == bench.whole);

    room = empty;
    CHECK_OK(run_with(&room, 2, 7, &err));
    CHECK(!room.taken[1] && room.taken[2] > bench.whole / 2);
    room = empty;
    CHECK_OK(run_with(&room, 1, 0, &err));
    CHECK(!room.taken[1] && room.taken[HOST] > bench.whole);

    room = room_on(&bench.devices, 0);
    CHECK_OK(run_with(&room, 8, 8, &err));
    CHECK(!room.taken[1] && !room.taken[2]);
    room = room_on(&bench.devices, 1);
    CHECK_OK(run_with(&room, 8, 8, &err));
    CHECK(room.taken[1] && room.taken[1] < bench.whole / 2);
}

TEST(a_gpu_that_is_too_small_is_filled_to_within_a_layer) {
    keel_error err;
    for (uint64_t eighths = 3; eighths < 8; eighths++) {
        memory_room room = room_on(&bench.devices, LAYERS_AUTO);
        CHECK_OK(run_with(&room, 0, eighths, &err));
        CHECK(room.taken[2] && room.available[2] - room.taken[2] < bench.whole / LAYERS);
    }
}

TEST(a_network_that_does_not_fit_is_refused_with_figures) {
    keel_error err;
    memory_room room = room_on(&bench.devices, LAYERS_ALL);
    CHECK_FAILS(run_with(&room, 7, 2, &err), KEEL_ERROR_MEMORY, "on fake0: the decoder needs");
    CHECK(strstr(err.remedy, "-ngl") && !room.taken[1]);

    room = room_on(&bench.devices, LAYERS_AUTO);
    room.available[HOST] = bench.whole / 2;
    CHECK_FAILS(run_with(&room, 0, 0, &err), KEEL_ERROR_MEMORY, "on reference: the decoder needs");

    bench.devices.is_explicit = true;
    room = room_on(&bench.devices, LAYERS_AUTO);
    CHECK_FAILS(run_with(&room, 1, 0, &err), KEEL_ERROR_MEMORY, "on fake0");
    bench.gpus[0]->unsupported_ops = UINT32_MAX;
    CHECK_FAILS(run_with(&room, 8, 0, &err), KEEL_ERROR_UNSUPPORTED, "a GPU was asked for");
}

TEST(an_integrated_gpu_takes_the_hosts_memory) {
    keel_error err;
    bench.devices.gpu_count = 1;
    bench.gpus[0]->base.info.kind = DEVICE_INTEGRATED;
    memory_room room = room_on(&bench.devices, LAYERS_ALL);
    room.available[HOST] = bench.whole;
    CHECK_FAILS(run_with(&room, 8, 0, &err), KEEL_ERROR_MEMORY, "on reference");
}

TEST(a_gpu_that_overstated_its_memory_is_an_error) {
    keel_error err;
    memory_room room = room_on(&bench.devices, LAYERS_AUTO);
    bench.gpus[0]->capacity = bench.whole - 1;
    CHECK_FAILS(run_with(&room, 8, 0, &err), KEEL_ERROR_MEMORY, "cannot load the decoder");
    CHECK(!bench.gpus[0]->held && !bench.gpus[0]->weights_loaded);
}

static runner *start(void) {
    keel_error err;
    runner *run;
    CHECK_OK(runner_create(file, "the test", &run, &err));
    network_scope(&run->net, "layers.%d.", 0);
    return run;
}

static void check_refused(runner *run, keel_status status, const char *words) {
    keel_error err;
    CHECK_FAILS(runner_finish(run, &err), status, words);
    runner_free(run);
}

#define REFUSES(status, words, call)       \
    do {                                   \
        runner *run = start();             \
        network *net = &run->net;          \
        (void)(call);                      \
        check_refused(run, status, words); \
    } while (0)

TEST(a_tensor_that_is_missing_or_misshapen_is_named) {
    const char *up = "mlp.up_proj.weight";
    REFUSES(KEEL_ERROR_FORMAT, "tensor layers.0.gone is missing", network_side(net, "gone", 0));
    REFUSES(KEEL_ERROR_FORMAT, "shape [40, 32], but the rest of the model calls for [32, 40]",
            network_matrix(net, up, WIDTH, 40));
    REFUSES(KEEL_ERROR_FORMAT, "calls for [1280]", network_vector(net, up, 1280));
    REFUSES(KEEL_ERROR_FORMAT, "has 40 rows", network_matrix_rows(net, up, 40, WIDTH, 39, 2));
    REFUSES(KEEL_ERROR_FORMAT, "has 40 rows", network_matrix_rows(net, up, 40, WIDTH, 40, 1));
    REFUSES(KEEL_ERROR_UNSUPPORTED, "rotates 514", layer_rope_table(net, NO_VALUE, 514, 10));
}

TEST(parts_of_a_projection_and_mixed_rows) {
    keel_error err;
    runner *run = start();
    network *net = &run->net;
    builder *b = &net->b;
    value_id x = build_input(b, "x", TYPE_F32, fixed_rows(2), WIDTH);
    value_id ids = build_input(b, "ids", TYPE_I32, fixed_rows(2), 1);
    value_id shares = build_input(b, "shares", TYPE_F32, fixed_rows(2), 2);
    value_id whole = layer_linear(net, "conv", x), part = layer_linear_part(net, "conv", x, 5, 3);
    value_id mixed = layer_mix_rows(net, x, whole, ids, shares);
    CHECK(network_matrix(net, "conv.weight", WIDTH, WIDTH) == b->made.nodes[0].operands[0]);
    build_output(b, "whole", whole);
    build_output(b, "part", part);
    build_output(b, "mixed", mixed);
    device_set devices = {.cpu = listed_device(0)};
    memory_room room = room_on(&devices, LAYERS_AUTO);
    CHECK_OK(runner_finish(run, &err));
    CHECK_OK(runner_place(run, &room, &err));
    CHECK_OK(runner_load(run, (progress_handler){0}, &err));

    float given[2][WIDTH], wholes[2][WIDTH], parts[2][3], mixes[2][WIDTH];
    random_tensor(TYPE_F32, 2, WIDTH, 1, given);
    CHECK_OK(runner_write(run, x, given, &err));
    CHECK_OK(runner_write(run, ids, (int32_t[]){1, 0}, &err));
    CHECK_OK(runner_write(run, shares, (float[]){0, 1, 1, 0}, &err));
    CHECK_OK(runner_run(run, &err));
    CHECK_OK(runner_read(run, whole, 0, 2, wholes, &err));
    CHECK_OK(runner_read(run, part, 0, 2, parts, &err));
    CHECK_OK(runner_read(run, mixed, 0, 2, mixes, &err));
    for (size_t i = 0; i < 3; i++) CHECK(parts[1][i] == wholes[1][5 + i]);
    for (size_t i = 0; i < WIDTH; i++)
        CHECK(mixes[0][i] == wholes[1][i] && mixes[1][i] == given[1][i]);

    given[1][0] = INFINITY;
    CHECK_OK(runner_write(run, x, given, &err));
    CHECK_OK(runner_run(run, &err));
    CHECK_OK(runner_read(run, part, 0, 1, parts, &err));
    CHECK_FAILS(runner_read(run, part, 0, 2, parts, &err), KEEL_ERROR_NUMERIC, "the test gave a");
    runner_free(run);
}

TEST(each_allocation_can_fail) {
    bool met_no_fault = false;
    for (long nth = 1; !met_no_fault; nth++) {
        keel_error err;
        decoder d;
        rows out;
        memory_room room = room_on(&bench.devices, 2);
        mem_fail_nth(nth);
        keel_status status = decoder_create(&d, &err);
        if (status == KEEL_OK) status = run_whole(&d, &room, &out, &err);
        met_no_fault = mem_fail_nth(0);
        CHECK_THAT(status == (met_no_fault ? KEEL_OK : KEEL_ERROR_MEMORY), "allocation %ld: %s",
                   nth, status == KEEL_OK ? "no error" : err.cause);
        runner_free(d.run);
    }
}

#define WITH_GPUS(test) cmocka_unit_test_setup_teardown(test, open_gpus, close_gpus)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_last_from_run_to_run_and_a_network_loads_again),
        WITH_GPUS(a_network_goes_where_it_fits_and_takes_what_was_counted),
        WITH_GPUS(a_gpu_that_is_too_small_is_filled_to_within_a_layer),
        WITH_GPUS(a_network_that_does_not_fit_is_refused_with_figures),
        WITH_GPUS(an_integrated_gpu_takes_the_hosts_memory),
        WITH_GPUS(a_gpu_that_overstated_its_memory_is_an_error),
        cmocka_unit_test(a_tensor_that_is_missing_or_misshapen_is_named),
        cmocka_unit_test(parts_of_a_projection_and_mixed_rows),
        WITH_GPUS(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, write_model, close_model);
}
