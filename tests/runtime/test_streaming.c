/* Streamed experts: when the engine uses them, and that the verifier guards their window. */
#include "backend/reference/reference.h"
#include "graph/builder.h"
#include "plan/executable.h"
#include "plan/place.h"
#include "plan/streaming.h"
#include "runtime/streaming.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/unit.h"

TEST(large_steps_stream_only_while_that_is_faster) {
    stream_costs costs = {0};
    CHECK(should_stream(&costs, 2048) && !should_stream(&costs, 600));
    note_step(&costs, 2048, true, 30);
    note_step(&costs, 600, false, 2);
    CHECK(should_stream(&costs, 2048) && !should_stream(&costs, 600));

    stream_costs slow_link = costs;
    note_step(&slow_link, 2048, true, 8);
    CHECK(!should_stream(&slow_link, 2048));

    note_step(&costs, 2048, true, 1.5);
    note_step(&costs, 1, false, 1);
    CHECK(should_stream(&costs, 600) && !should_stream(&costs, 400));
}

enum { LAYERS = 4, WIDTH = 32 };

TEST(a_turn_that_overwrites_the_one_before_it_is_refused) {
    keel_error err;
    builder b = {0};
    row_count rows = build_symbol(&b, 8);
    value_id x = build_input(&b, "x", TYPE_F32, rows, WIDTH), stacks[LAYERS];
    value_id ids = build_input(&b, "ids", TYPE_I32, rows, 1);
    for (int32_t i = 0; i < LAYERS; i++) {
        stacks[i] = build_weight(&b, "experts", i, TYPE_F32, 2, WIDTH, WIDTH);
        x = build_scale(&b, build_expert_matmul(&b, stacks[i], x, ids), 2);
    }
    build_output(&b, "y", x);
    graph *g;
    CHECK_OK(builder_finish(&b, &g, &err));

    fake_gpu *gpu = open_plain_fake_gpu(0);
    device *devices[MAX_PLACES] = {open_device(&reference_backend, (device_options){0}),
                                   &gpu->base};
    placed_graph *first, *second;
    CHECK_OK(place_graph(g, devices, (uint8_t[]){0, 1, 0, 1, 0, 1, 0, 1}, &first, &err));
    CHECK_OK(place_graph(g, devices, (uint8_t[]){1, 1, 1, 1, 1, 1, 1, 1}, &second, &err));
    weight_set *weights;
    CHECK_OK(weights_create_placed(&first->where, false, &weights, &err));
    CHECK_OK(weights_add_streaming(weights, &second->where, &err));
    weight_set *streaming = weights->streaming;
    CHECK(streaming->bytes[1] * LAYERS == 2 * streamed_bytes(streaming));
    CHECK_OK(weights_reserve(weights, &err));
    state_set *states;
    CHECK_OK(states_create_placed(&second->where, &states, &err));

    executable *exe;
    plan_options options = {.bounds = g->bounds};
    CHECK_OK(executable_reserve(streaming, states, &options, &exe, &err));
    executable_free(exe);
    streaming->offsets[stacks[2]] = streaming->offsets[stacks[1]];
    CHECK_FAILS(executable_reserve(streaming, states, &options, &exe, &err), KEEL_ERROR_INTERNAL,
                "streamed over");
    streaming->offsets[stacks[2]] = streaming->offsets[stacks[0]];
    streaming->streams[stacks[3]].turn = 6;
    CHECK_FAILS(executable_reserve(streaming, states, &options, &exe, &err), KEEL_ERROR_INTERNAL,
                "out of its turn");

    states_free(states);
    weights_free(weights);
    placed_graph_free(first);
    placed_graph_free(second);
    close_device(devices[0]);
    close_device(devices[1]);
    graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_steps_stream_only_while_that_is_faster),
        cmocka_unit_test(a_turn_that_overwrites_the_one_before_it_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
