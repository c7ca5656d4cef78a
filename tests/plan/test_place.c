#include <string.h>

#include "base/alloc.h"
#include "plan/draft.h"
#include "plan/place.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/hostile_backend.h"
#include "support/random_graph.h"
#include "support/rig.h"
#include "support/unit.h"

enum { DEVICES = 3, MOST_NODES = 1024 };

static fake_gpu *gpus[DEVICES];
static device *devices[MAX_PLACES];

static void open_devices(bool hostile) {
    for (int i = 0; i < DEVICES; i++) {
        gpus[i] = hostile ? open_fake_gpu(open_hostile_device(), i) : open_plain_fake_gpu(i);
        devices[i] = &gpus[i]->base;
    }
}

static void close_devices(void) {
    for (int i = 0; i < DEVICES; i++) close_device(devices[i]);
}

static placed_graph *place(const sample *s, const uint8_t *wanted) {
    keel_error err;
    placed_graph *placed;
    CHECK_OK(place_graph(s->graph, devices, wanted, &placed, &err));
    return placed;
}

static placed_graph *place_at_random(sample *s) {
    uint8_t wanted[MOST_NODES];
    CHECK(s->graph->node_count <= MOST_NODES);
    size_t count = 2 + sample_pick(s, DEVICES - 1), stay = 1 + sample_pick(s, 8);
    for (size_t i = 0; i < s->graph->node_count; i++)
        wanted[i] = i && sample_pick(s, stay) ? wanted[i - 1] : (uint8_t)sample_pick(s, count);
    return place(s, wanted);
}

static void check_runs_agree(sample *s, const placement *where) {
    rig one = rig_open(s, listed_device(0), NULL), several = rig_load_placed(s, where, false);
    rig_plan(&several, NULL);
    for (int run = 0; run < 3; run++) {
        symbol_sizes sizes = random_sizes(s);
        results wanted = rig_run(&one, sizes);
        mem_fail_nth(1);
        keel_error err;
        CHECK_OK(executable_run(several.exe, &sizes, &err));
        CHECK(mem_fail_nth(0));
        results_free(&wanted);
        wanted = rig_run(&one, sizes);
        check_same_bits(rig_run(&several, sizes), &wanted, "placement");
        results_free(&wanted);
    }
    rig_close(&one);
    rig_close(&several);
}

TEST(random_graphs_give_the_same_bits_on_several_devices) {
    size_t moved = 0;
    open_devices(true);
    for (unsigned seed = 0; seed < 1200; seed++) {
        sample *s = random_graph(seed);
        for (int i = 1; i < DEVICES; i++)
            gpus[i]->unsupported_ops = seed % 3 ? 0 : 1u << sample_pick(s, OP_COPY);
        placed_graph *placed = place_at_random(s);
        moved += placed->unsupported;
        check_runs_agree(s, &placed->where);
        placed_graph_free(placed);
        sample_free(s);
    }
    CHECK(moved > 100);
    close_devices();
}

/* Two nodes on each of two devices. The second two read an input and a weight that the first two
 * do, and a strided view of their result. */
enum { ROWS = 8, COLS = 32, PRODUCT = 0, SCALE, COPY, SUM, SECOND_PRODUCT };

static struct {
    sample *s;
    value_id x, weight, scaled, view;
    placed_graph *placed;
    rig r;
    draft d;
} crossing;

static const uint8_t crossing_places[] = {1, 1, 2, 2};

static void start_plan(void) {
    keel_error err;
    crossing.placed = place(crossing.s, crossing_places);
    crossing.r = rig_load_placed(crossing.s, &crossing.placed->where, false);
    plan_options options = {.bounds = crossing.s->graph->bounds, .no_reuse = true};
    CHECK_OK(draft_plan(&crossing.d, crossing.r.weights, &options, &err));
    CHECK_OK(draft_allocate(&crossing.d, crossing.r.weights, crossing.r.states, &err));
}

static void end_plan(void) {
    draft_free(&crossing.d);
    rig_close(&crossing.r);
    placed_graph_free(crossing.placed);
}

static int set_up(void **state) {
    (void)state;
    open_devices(false);
    sample *s = crossing.s = sample_new("a crossing");
    crossing.x = sample_floats(s, build_symbol(&s->b, ROWS), COLS);
    crossing.weight = sample_weight(s, TYPE_F32, 2 * COLS, COLS);
    value_id product = build_matmul(&s->b, crossing.weight, crossing.x);
    crossing.scaled = build_scale(&s->b, product, 2);
    crossing.view = build_view_cols(&s->b, crossing.scaled, COLS, COLS);
    value_id sum = build_add(&s->b, crossing.view, crossing.x);
    sample_output(s, build_matmul(&s->b, crossing.weight, sum));
    sample_finish(s);
    start_plan();
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    end_plan();
    sample_free(crossing.s);
    close_devices();
    return 0;
}

TEST(a_strided_view_crosses_as_whole_rows_of_the_current_size) {
    check_runs_agree(crossing.s, &crossing.placed->where);
    CHECK(!crossing.placed->where.devices[HOST] && gpus[HOST]->held == 0);
    CHECK(gpus[1]->weights_loaded == 2 && gpus[2]->weights_loaded == 2);
    rig_plan(&crossing.r, NULL);
    fake_gpu before = *gpus[2];
    results made = rig_run(&crossing.r, (symbol_sizes){{3}});
    results_free(&made);
    CHECK(gpus[2]->bytes_written - before.bytes_written == sizeof(float[3][2 * COLS]));
    CHECK(gpus[2]->submits == before.submits + 1 && gpus[2]->waits == before.waits + 1);
    CHECK(gpus[2]->compiles == before.compiles);
}

TEST(a_node_that_its_device_cannot_run_goes_to_the_host) {
    gpus[2]->unsupported_ops = 1u << OP_MATMUL;
    placed_graph *placed = place(crossing.s, crossing_places);
    CHECK(placed->unsupported == 1 && placed->first_unsupported == 3 && placed->refused_by == 2);
    check_runs_agree(crossing.s, &placed->where);
    CHECK(gpus[HOST]->weights_loaded == 1 && gpus[HOST]->submits > 0);
    placed_graph_free(placed);
}

static graph_node *node(int index) {
    return &crossing.placed->made.nodes[index];
}

static graph_value *value(value_id id) {
    return &crossing.placed->made.values[id];
}

static schedule_step *step(int index) {
    return &crossing.d.plan.steps[index];
}

static device_memory *home(value_id id) {
    return &crossing.d.plan.homes[id].memory;
}

static void join_to_next(int index) {
    step(index)->offer.node_count++;
    memmove(step(index + 1), step(index + 2),
            (--crossing.d.plan.step_count - (size_t)index - 1) * sizeof *step(0));
}

static void check_verdict(int line, const char *words) {
    keel_error err;
    verified_schedule *verified;
    keel_status status = verify_schedule(&crossing.d.plan, crossing.d.buffers, crossing.r.weights,
                                         crossing.r.states, &verified, &err);
    if (words) check_failure(__FILE__, line, status, &err, KEEL_ERROR_INTERNAL, words);
    CHECK(!verified == !!words);
    verified_free(verified);
    end_plan();
    start_plan();
}

#define REJECTS(words, ...) ((void)(__VA_ARGS__), check_verdict(__LINE__, words))

TEST(a_corrupted_placement_is_rejected) {
    REJECTS(NULL, CHECK(node(COPY)->op == OP_COPY));
    REJECTS("on another device", node(SUM)->operands[0] = crossing.view);
    REJECTS("on another device", node(SUM)->operands[1] = crossing.x);
    REJECTS("on another device", node(SECOND_PRODUCT)->operands[0] = crossing.weight);
    REJECTS("than its memory", value(node(SUM)->operands[0])->root = crossing.scaled);
    REJECTS("on no device", crossing.placed->sites[node(SUM)->result].device = HOST);
    REJECTS("is unlike", value(node(COPY)->result)->stride /= 2);
    REJECTS("is unlike", value(node(COPY)->result)->rows = fixed_rows(1));
    REJECTS("is unlike", value(node(SUM)->operands[0])->offset = 0);
    REJECTS("is unlike", value(node(SECOND_PRODUCT)->operands[0])->source++);
    REJECTS("is unlike", value(node(SUM)->operands[1])->role = ROLE_TEMPORARY);
    REJECTS("whole value", node(COPY)->operands[0] = crossing.view);
    REJECTS("whole value", node(COPY)->operands[0] = node(PRODUCT)->result);
    REJECTS("not the next", node(SUM)->operands[1] = node(SUM)->operands[0]);
    REJECTS("not the next", node(SUM)->op = OP_MUL);
    REJECTS("3 nodes of its source's 4", crossing.placed->made.node_count--);
}

TEST(a_corrupted_plan_for_several_devices_is_rejected) {
    /* Room for the view's own numbers, but not for the gaps between its rows. */
    REJECTS("has 1024 bytes and needs 2048", home(node(COPY)->result)->size /= 2);
    REJECTS("not its device's", *home(node(COPY)->result) = *home(crossing.scaled));
    REJECTS("not its device's", *home(node(SUM)->operands[1]) = *home(crossing.x));
    REJECTS("not its device's", step(SECOND_PRODUCT)->scratch = step(PRODUCT)->scratch);
    REJECTS("not where or as", *home(node(SECOND_PRODUCT)->operands[0]) = *home(crossing.weight));
    REJECTS("no barrier", step(COPY)->barrier = false);
    REJECTS("no barrier", step(SUM)->barrier = false);
    REJECTS("one device", join_to_next(SCALE));
    REJECTS("one device", join_to_next(COPY));
    REJECTS("hides a copy", step(COPY)->offer.hidden_results = 1);
    REJECTS("another step hides", step(SCALE)->offer.hidden_results = 1,
            *home(crossing.scaled) = (device_memory){0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_give_the_same_bits_on_several_devices),
#define ON_CROSSING(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
        ON_CROSSING(a_strided_view_crosses_as_whole_rows_of_the_current_size),
        ON_CROSSING(a_node_that_its_device_cannot_run_goes_to_the_host),
        ON_CROSSING(a_corrupted_placement_is_rejected),
        ON_CROSSING(a_corrupted_plan_for_several_devices_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
