#include "base/alloc.h"
#include "plan/draft.h"
#include "support/devices.h"
#include "support/layers.h"
#include "support/rig.h"
#include "support/unit.h"

static const layer_shape shape = {TYPE_Q8_0,      TYPE_F16,          2, 1, 16, 96,
                                  .biases = true, .head_norms = true};

static sample *small_decoder(size_t layers, decoder *made) {
    sample *s = sample_new("a decoder of %zu layers", layers);
    *made = sample_decoder(s, &shape, 32, layers, 8);
    sample_finish(s);
    return s;
}

static size_t arena_bytes(const sample *s, device *dev, bool no_reuse) {
    keel_error err;
    weight_set *weights;
    draft d;
    CHECK_OK(weights_create(dev, s->graph, false, &weights, &err));
    CHECK_OK(draft_plan(&d, weights,
                        &(plan_options){.bounds = s->graph->bounds, .no_reuse = no_reuse}, &err));
    size_t bytes = d.wanted[BUFFER_ARENA][0].size;
    draft_free(&d);
    weights_free(weights);
    return bytes;
}

TEST(the_arena_does_not_grow_with_the_layers) {
    decoder made;
    sample *few = small_decoder(2, &made), *many = small_decoder(100, &made);
    device *dev;
    FOR_EACH_DEVICE (dev) {
        CHECK(arena_bytes(many, dev, false) <= arena_bytes(few, dev, false) * 3 / 2);
        CHECK(arena_bytes(many, dev, true) > 100 * arena_bytes(many, dev, false));
        rig r = rig_open(many, dev, NULL);
        rig_close(&r);
    }
    sample_free(few);
    sample_free(many);
}

TEST(a_chain_of_in_place_steps_takes_one_block) {
    sample *s = sample_new("a chain");
    value_id x = sample_floats(s, fixed_rows(4), 64);
    for (int i = 0; i < 5; i++) x = build_scale(&s->b, x, 2);
    sample_output(s, x);
    sample_finish(s);
    CHECK(arena_bytes(s, listed_device(0), false) == KIB);
    CHECK(arena_bytes(s, listed_device(0), true) == 4 * KIB);
    sample_free(s);
}

/* The reference, but with a count of what it allocates, and with one operation missing. */
static size_t allocated;
static op_kind missing_op;

static keel_status count_allocation(device *dev, size_t size, device_buffer **buffer,
                                    keel_error *err) {
    allocated += size;
    return listed_device(0)->info.backend->allocate(dev, size, buffer, err);
}

static step_offer offer_all_but_one(device *dev, const graph *g, const weight_layout *layouts,
                                    const symbol_sizes *bounds, size_t first, size_t limit) {
    if (g->nodes[first].op == missing_op) return (step_offer){0};
    return listed_device(0)->info.backend->query_step(dev, g, layouts, bounds, first, limit);
}

static device spy_device(op_kind missing) {
    static backend spy;
    device dev = *listed_device(0);
    spy = *dev.info.backend;
    spy.allocate = count_allocation;
    spy.query_step = offer_all_but_one;
    dev.info.backend = &spy;
    allocated = 0;
    missing_op = missing;
    return dev;
}

TEST(counting_takes_no_device_memory_and_is_exact) {
    keel_error err;
    decoder made;
    sample *s = small_decoder(2, &made);
    device dev = spy_device(OP_COUNT);
    weight_set *weights;
    size_t bytes[MAX_PLACES] = {0};
    plan_options options = {.bounds = {{3}}};
    CHECK_OK(weights_create(&dev, s->graph, false, &weights, &err));
    CHECK_OK(executable_add_bytes(weights, &options, bytes, &err));
    CHECK(allocated == 0);
    rig r = rig_open(s, &dev, &options);
    CHECK(allocated == bytes[0] + weights->bytes[0] + states_bytes(&weights->where, 0));
    rig_close(&r);
    weights_free(weights);
    sample_free(s);
}

TEST(an_unsupported_operation_is_named) {
    keel_error err;
    decoder made;
    sample *s = small_decoder(1, &made);
    device dev = spy_device(OP_GLU);
    rig r = rig_load(s, &dev, false);
    CHECK_FAILS(executable_create(r.weights, r.states, &(plan_options){0}, &r.exe, &err),
                KEEL_ERROR_UNSUPPORTED, "reference cannot run glu");
    rig_close(&r);
    sample_free(s);
}

TEST(sizes_past_the_bounds_are_refused) {
    keel_error err;
    decoder made;
    sample *s = small_decoder(1, &made);
    rig r = rig_load(s, listed_device(0), false);
    float logits[2 * 75];
    const int32_t *ids = ids_of(s, made.ids);
    CHECK_FAILS(
        executable_create(r.weights, r.states, &(plan_options){.bounds = {{9}}}, &r.exe, &err),
        KEEL_ERROR_ARGUMENT, "above its bound of 8");
    rig_plan(&r, &(plan_options){.bounds = {{4}}});
    CHECK_FAILS(executable_read(r.exe, made.logits, 0, 1, logits, &err), KEEL_ERROR_ARGUMENT,
                "no results");
    CHECK_FAILS(executable_write(r.exe, made.ids, ids, 5, &err), KEEL_ERROR_ARGUMENT, "has 4 rows");
    CHECK_FAILS(executable_write(r.exe, made.logits, ids, 1, &err), KEEL_ERROR_ARGUMENT,
                "not an input");
    CHECK_FAILS(executable_write(r.exe, NO_VALUE, ids, 1, &err), KEEL_ERROR_ARGUMENT,
                "not an input");

    results all = rig_run(&r, (symbol_sizes){{3}});
    CHECK_OK(executable_read(r.exe, made.logits, 1, 2, logits, &err));
    assert_memory_equal(logits, all.data + 75, sizeof logits);
    CHECK_FAILS(executable_read(r.exe, made.logits, 2, 2, logits, &err), KEEL_ERROR_ARGUMENT,
                "has 3 rows");
    CHECK_FAILS(executable_read(r.exe, made.ids, 0, 1, logits, &err), KEEL_ERROR_ARGUMENT,
                "not an output");

    CHECK_FAILS(executable_run(r.exe, &(symbol_sizes){{5}}, &err), KEEL_ERROR_ARGUMENT,
                "above its bound of 4");
    CHECK_FAILS(executable_read(r.exe, made.logits, 0, 1, logits, &err), KEEL_ERROR_ARGUMENT,
                "no results");
    results_free(&all);
    rig_close(&r);
    sample_free(s);
}

TEST(plans_of_one_graph_share_its_states) {
    keel_error err;
    decoder made;
    sample *s = small_decoder(2, &made);
    rig prompt = rig_open(s, listed_device(0), NULL), next = prompt;
    results whole = run_once(s, listed_device(0));
    next.exe = NULL;
    rig_plan(&next, &(plan_options){.bounds = {{1}}});
    CHECK_OK(executable_run(prompt.exe, &(symbol_sizes){{7}}, &err));
    const value_id by_token[] = {made.ids, made.inputs.slots, made.inputs.context.positions};
    for (size_t i = 0; i < COUNT_OF(by_token); i++)
        CHECK_OK(executable_write(next.exe, by_token[i], ids_of(s, by_token[i]) + 7, 1, &err));
    results last = rig_run(&next, (symbol_sizes){{1}});
    assert_memory_equal(last.data, whole.data + 7 * last.count, last.count * sizeof(float));
    results_free(&last);
    results_free(&whole);
    executable_free(next.exe);
    rig_close(&prompt);
    sample_free(s);
}

typedef struct {
    uint64_t done, total;
    int calls_left;
} watcher;

static bool watch(void *user, const char *job, uint64_t done, uint64_t total) {
    watcher *w = user;
    CHECK(*job && done >= w->done && done <= total);
    w->done = done;
    w->total = total;
    return --w->calls_left != 0;
}

TEST(loading_reports_progress_and_can_be_cancelled) {
    keel_error err;
    sample *s = sample_new("three weights, one of them unread");
    value_id x = sample_floats(s, fixed_rows(1), 32), first = sample_weight(s, TYPE_Q8_0, 32, 32);
    sample_weight(s, TYPE_F32, 100, 100);
    x = build_matmul(&s->b, first, x);
    sample_output(s, build_matmul(&s->b, sample_weight(s, TYPE_F16, 5, 32), x));
    sample_finish(s);
    rig r = {.sample = s};
    CHECK_OK(weights_create(listed_device(0), s->graph, false, &r.weights, &err));
    CHECK_OK(states_create(listed_device(0), s->graph, &r.states, &err));
    watcher w = {.calls_left = 2};
    progress_handler progress = {watch, &w};
    CHECK_FAILS(weights_load(r.weights, s->sources, progress, &err), KEEL_ERROR_CANCELLED,
                "cancelled");
    CHECK_FAILS(executable_create(r.weights, r.states, &(plan_options){0}, &r.exe, &err),
                KEEL_ERROR_INTERNAL, "loaded weights");

    w = (watcher){0};
    s->sources[first].rows--;
    CHECK_FAILS(weights_load(r.weights, s->sources, progress, &err), KEEL_ERROR_INTERNAL,
                "another type or shape");
    s->sources[first].rows++;
    CHECK_OK(weights_load(r.weights, s->sources, progress, &err));
    CHECK(w.done == w.total && w.total == 32 * 34 + 5 * 64);
    CHECK_FAILS(weights_load(r.weights, s->sources, progress, &err), KEEL_ERROR_INTERNAL,
                "already loaded");
    rig_plan(&r, NULL);
    rig_close(&r);
    sample_free(s);
}

static keel_status do_everything(rig *r, device *dev, keel_error *err) {
    const graph *g = r->sample->graph;
    plan_options options = {.bounds = g->bounds};
    size_t bytes[MAX_PLACES] = {0};
    TRY(weights_create(dev, g, false, &r->weights, err));
    TRY(executable_add_bytes(r->weights, &options, bytes, err));
    TRY(weights_load(r->weights, r->sample->sources, (progress_handler){0}, err));
    TRY(states_create(dev, g, &r->states, err));
    return executable_create(r->weights, r->states, &options, &r->exe, err);
}

TEST(each_allocation_can_fail) {
    keel_error err;
    decoder made;
    sample *s = small_decoder(1, &made);
    device *dev;
    FOR_EACH_DEVICE (dev) {
        bool met_no_fault = false;
        for (long nth = 1; !met_no_fault; nth++) {
            rig r = {.sample = s};
            mem_fail_nth(nth);
            keel_status status = do_everything(&r, dev, &err);
            met_no_fault = mem_fail_nth(0);
            if (met_no_fault)
                CHECK_OK(status);
            else
                CHECK_FAILS(status, KEEL_ERROR_MEMORY, "");
            rig_close(&r);
        }
    }
    sample_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_arena_does_not_grow_with_the_layers),
        cmocka_unit_test(a_chain_of_in_place_steps_takes_one_block),
        cmocka_unit_test(counting_takes_no_device_memory_and_is_exact),
        cmocka_unit_test(an_unsupported_operation_is_named),
        cmocka_unit_test(sizes_past_the_bounds_are_refused),
        cmocka_unit_test(plans_of_one_graph_share_its_states),
        cmocka_unit_test(loading_reports_progress_and_can_be_cancelled),
        cmocka_unit_test(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
