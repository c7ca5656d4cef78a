#include <string.h>

#include "plan/draft.h"
#include "plan/verify.h"
#include "support/devices.h"
#include "support/hostile_backend.h"
#include "support/layers.h"
#include "support/random_graph.h"
#include "support/rig.h"
#include "support/unit.h"

static void start_draft(draft *d, const rig *r, bool no_reuse) {
    keel_error err;
    plan_options options = {.bounds = r->sample->graph->bounds, .no_reuse = no_reuse};
    CHECK_OK(draft_plan(d, r->weights, &options, &err));
    CHECK_OK(draft_allocate(d, r->weights, r->states, &err));
}

/* A graph with one of everything, on the reference, where step i is node i. Its plan starts with no
 * reuse, so that each corruption is the only fault. */
enum {
    SCALE,
    LEFT,
    RIGHT,
    SUM,
    NARROW,
    REPEAT,
    STORE_KEYS,
    STORE_VALUES,
    ATTEND,
    STORE_AGAIN,
    NODES
};

static struct {
    sample *s;
    rig r;
    draft d;
    value_id x, weight, other_weight, keys, values, view;
    symbol_id tripled;
} fixture;

static int set_up(void **state) {
    (void)state;
    sample *s = fixture.s = sample_new("one of everything");
    builder *b = &s->b;
    sequence_inputs inputs = sample_sequence(s, build_symbol(b, 4));
    fixture.tripled = build_multiple(b, (row_count){0, 0}, 3).symbol;
    attention_context *context = &inputs.context;
    fixture.x = sample_floats(s, (row_count){0, 0}, 32);
    fixture.weight = sample_weight(s, TYPE_F32, 32, 32);
    fixture.other_weight = sample_weight(s, TYPE_F32, 32, 32);
    fixture.keys = context->keys = build_kv_state(b, "keys", TYPE_F32, inputs.pages, 16);
    fixture.values = context->values = build_kv_state(b, "values", TYPE_F32, inputs.pages, 16);
    value_id scaled = build_scale(b, fixture.x, 2);
    value_id left = build_matmul(b, fixture.weight, scaled);
    value_id right = build_matmul(b, fixture.other_weight, scaled);
    value_id sum = build_add(b, left, right);
    value_id narrow = build_scale(b, build_view_cols(b, sum, 0, 16), 3);
    value_id repeat = build_mul(b, narrow, narrow);
    fixture.view = build_view_cols(b, scaled, 16, 16);
    build_store_keys(b, context->keys, repeat, inputs.slots, 16);
    build_store_values(b, context->values, fixture.view, inputs.slots, 16);
    sample_output(s, build_attention(b, repeat, context, &(attention_settings){1, 1, .scale = 1}));
    build_store_values(b, context->values, repeat, inputs.slots, 16);
    sample_finish(s);
    fixture.r = rig_load(s, listed_device(0), false);
    start_draft(&fixture.d, &fixture.r, true);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    draft_free(&fixture.d);
    rig_close(&fixture.r);
    sample_free(fixture.s);
    return 0;
}

static schedule_step *step(int node) {
    return &fixture.d.plan.steps[node];
}

static device_memory *home(value_id value) {
    return &fixture.d.plan.homes[value].memory;
}

static value_id made_by(int node) {
    return fixture.s->graph->nodes[node].result;
}

static device_memory *result(int node) {
    return home(made_by(node));
}

static void move(device_memory *memory, const device_memory *onto, size_t offset) {
    memory->buffer = onto->buffer;
    memory->offset = onto->offset + offset;
}

/* Joins a step to the one before it. */
static void join(int node) {
    step(node - 1)->offer.node_count++;
    step(node - 1)->offer.overwritable = step(node)->offer.overwritable;
    memmove(step(node), step(node + 1),
            (--fixture.d.plan.step_count - (size_t)node) * sizeof *step(0));
}

/* Checks the verdict, where NULL means sound, and then starts from a fresh plan. */
static void check_verdict(int line, const char *words) {
    keel_error err;
    verified_schedule *verified;
    keel_status status = verify_schedule(&fixture.d.plan, fixture.d.buffers, fixture.r.weights,
                                         fixture.r.states, &verified, &err);
    if (words) check_failure(__FILE__, line, status, &err, KEEL_ERROR_INTERNAL, words);
    CHECK_THAT(!verified == !!words, "line %d: %s", line, words ? "a plan was sealed" : err.cause);
    verified_free(verified);
    draft_free(&fixture.d);
    start_draft(&fixture.d, &fixture.r, true);
}

#define REJECTS(words, ...) ((void)(__VA_ARGS__), check_verdict(__LINE__, words))
#define ACCEPTS(...) REJECTS(NULL, __VA_ARGS__)

TEST(sound_changes_are_accepted) {
    ACCEPTS(step(RIGHT)->barrier = true);
    ACCEPTS(move(result(SUM), result(LEFT), 0));
    ACCEPTS(move(result(NARROW), result(RIGHT), 64));
    ACCEPTS(move(&step(LEFT)->scratch, result(SUM), 0));
    ACCEPTS(join(REPEAT), step(NARROW)->offer.hidden_results = 1,
            *result(NARROW) = (device_memory){0});
    ACCEPTS(fixture.d.plan.bounds.of[0] = 1, fixture.d.plan.bounds.of[fixture.tripled] = 3);
}

TEST(a_multiple_keeps_in_step_with_its_symbol) {
    REJECTS("not its multiple", fixture.d.plan.bounds.of[fixture.tripled] = 11);
}

TEST(steps_cover_every_node_once_and_in_order) {
    REJECTS("no step covers node 9", fixture.d.plan.step_count--);
    REJECTS("step 1 does not cover", step(LEFT)->first_node = RIGHT,
            step(RIGHT)->first_node = LEFT);
    REJECTS("step 2 does not cover", step(LEFT)->offer.node_count = 2);
    REJECTS("step 1 does not cover", step(LEFT)->offer.node_count = 0);
    REJECTS("step 9 does not cover", step(NODES - 1)->offer.node_count = 2);
    REJECTS("above the graph's", fixture.d.plan.bounds.of[0]++);
}

TEST(memory_is_whole_aligned_and_in_bounds) {
    REJECTS("has no memory", *result(SUM) = (device_memory){0});
    REJECTS("has 511 bytes and needs 512", result(SUM)->size--);
    REJECTS("has 511 bytes and needs 512", home(fixture.x)->size--);
    REJECTS("needs 4096", home(fixture.keys)->size--);
    REJECTS("needs 4096", home(fixture.weight)->size--);
    REJECTS("not aligned", result(SUM)->offset += 4);
    REJECTS("passes the end", result(SUM)->offset = result(SUM)->buffer->size - 64);
    REJECTS("passes the end", result(SUM)->offset = (size_t)-64);
    REJECTS("passes the end", result(SUM)->size = SIZE_MAX);
    REJECTS("no memory of its own", *home(fixture.view) = *result(SCALE));
    REJECTS("scratch has no memory", step(LEFT)->scratch = (device_memory){0});
    REJECTS("scratch has 128 bytes and needs 129", step(LEFT)->offer.scratch_bytes++);
    REJECTS("scratch is not aligned", step(LEFT)->scratch.offset += 32);
}

TEST(only_temporaries_share_memory) {
    REJECTS("only temporaries", move(result(SUM), home(fixture.x), 0));
    REJECTS("only temporaries", move(result(SCALE), home(fixture.x), 0)); /* in place */
    REJECTS("only temporaries", move(&step(LEFT)->scratch, home(fixture.x), 64));
    REJECTS("only temporaries", move(home(fixture.x), result(RIGHT), 64));
    REJECTS("only temporaries", move(result(ATTEND), result(LEFT), 0));
    REJECTS("only temporaries", move(result(ATTEND), home(fixture.x), 128));
    REJECTS("only temporaries", home(fixture.keys)->size += 64);
    REJECTS("plans share", move(result(SUM), home(fixture.weight), 0));
    REJECTS("plans share", move(&step(LEFT)->scratch, home(fixture.keys), 0));
    REJECTS("not where or as it was loaded", *home(fixture.weight) = *home(fixture.other_weight));
    REJECTS("not where or as it was loaded", fixture.d.plan.homes[fixture.weight].layout.kind++);
    REJECTS("not where it was allocated", *home(fixture.keys) = *home(fixture.values));
}

TEST(a_value_lasts_until_its_last_reader) {
    /* The last reader of the first result sees it through a view, of the other half of each row. */
    REJECTS("step 7 reads scale#0", move(result(NARROW), result(SCALE), 0));
    REJECTS("step 7 reads scale#0", move(result(REPEAT), result(SCALE), 448));
    REJECTS("step 3 reads matmul#1", step(RIGHT)->barrier = true,
            move(&step(RIGHT)->scratch, result(LEFT), 0));
}

TEST(work_between_barriers_is_simultaneous) {
    REJECTS("not yet written", step(SUM)->barrier = false);
    REJECTS("same bytes", move(result(RIGHT), result(LEFT), 0));
    REJECTS("same bytes", step(RIGHT)->scratch = step(LEFT)->scratch);
    REJECTS("same bytes", move(&step(LEFT)->scratch, result(LEFT), 0));
    REJECTS("same bytes", move(&step(RIGHT)->scratch, result(SCALE), 0));
    REJECTS("writes keys", step(ATTEND)->barrier = false);
    REJECTS("writes values", step(STORE_AGAIN)->barrier = false);
}

TEST(in_place_needs_an_offer_and_an_exact_fit) {
    REJECTS("same bytes", move(result(SUM), result(RIGHT), 0));
    REJECTS("same bytes", move(result(SUM), result(LEFT), 0),
            step(SUM)->offer.overwritable = NO_VALUE);
    REJECTS("same bytes", move(result(SUM), result(LEFT), 64));
    REJECTS("same bytes", move(result(NARROW), result(SUM), 0));    /* the operand is a view */
    REJECTS("same bytes", move(result(REPEAT), result(NARROW), 0)); /* it is read twice */
    REJECTS("same bytes", move(result(SUM), result(LEFT), 0), join(RIGHT), join(RIGHT));
    REJECTS("same bytes", move(result(LEFT), result(SCALE), 0),
            step(LEFT)->offer.overwritable = made_by(SCALE));
}

TEST(a_hidden_result_stays_in_its_step) {
    REJECTS("another step hides", step(LEFT)->offer.hidden_results = 1,
            *result(LEFT) = (device_memory){0});
    REJECTS("no memory of its own", step(LEFT)->offer.hidden_results = 1);
    REJECTS("not a temporary", step(ATTEND)->offer.hidden_results = 1);
    REJECTS("not a temporary", step(STORE_KEYS)->offer.hidden_results = 1);
    REJECTS("does not make", step(LEFT)->offer.hidden_results = 2);
}

TEST(a_sealed_plan_is_out_of_its_maker_s_reach) {
    keel_error err;
    verified_schedule *verified;
    CHECK_OK(verify_schedule(&fixture.d.plan, fixture.d.buffers, fixture.r.weights,
                             fixture.r.states, &verified, &err));
    REJECTS("not aligned", result(SUM)->offset++, step(SUM)->barrier = false);
    const schedule *sealed = verified_contents(verified);
    CHECK(sealed->homes[made_by(SUM)].memory.offset == result(SUM)->offset &&
          sealed->steps[SUM].barrier);
    verified_free(verified);
}

static device_memory *pick_memory(sample *s, schedule *plan) {
    for (;;) {
        size_t kind = sample_pick(s, 8);
        device_memory *memory =
            kind == 0 ? &plan->steps[sample_pick(s, plan->step_count)].scratch
            : kind == 1
                ? &plan->homes[sample_pick(s, plan->graph->value_count)].memory
                : &plan->homes[plan->graph->nodes[sample_pick(s, plan->graph->node_count)].result]
                       .memory;
        if (memory->buffer) return memory;
    }
}

/* It leaves alone what only a back end can know: a kernel's need of scratch, and its leave to work
 * in place. */
static void mutate(sample *s, schedule *plan) {
    device_memory *memory = pick_memory(s, plan), *other = pick_memory(s, plan), before = *memory;
    schedule_step *chosen = &plan->steps[sample_pick(s, plan->step_count)];
    size_t kind = sample_pick(s, 12), shift = MEMORY_ALIGNMENT * (1 + sample_pick(s, 4));
    if (kind < 4) move(memory, other, kind == 3 ? shift : 0);
    if (kind == 0) move(other, &before, 0);
    if (kind == 4) memory->offset += shift;
    if (kind == 5) memory->offset -= shift;
    if (kind == 6) memory->size = sample_pick(s, 2 * memory->size + 1);
    if (kind == 7) chosen->offer.hidden_results ^= 1u << sample_pick(s, 3);
    if (kind == 8) chosen->offer.node_count += sample_pick(s, 2) ? 1 : (size_t)-1;
    if (kind > 8) chosen->barrier = !chosen->barrier;
}

/* Two runs, to see harm to inputs and states. */
static results run_sealed(const rig *r, const verified_schedule *verified) {
    keel_error err;
    device *dev = r->weights->where.devices[0];
    const backend *owner = dev->info.backend;
    const schedule *plan = verified_contents(verified);
    const graph *g = plan->graph;
    device_program *program;
    CHECK_OK(owner->compile(dev, verified, &program, &err));
    results made = results_new(r->sample, dev, g->bounds);
    for (int pass = 0; pass < 2; pass++) {
        for (value_id id = 0; (size_t)id < g->value_count; id++) {
            const graph_value *value = &g->values[id];
            device_memory memory = plan->homes[id].memory;
            memory.size = value->root == id ? value_rows(value, &g->bounds) * value->stride : 0;
            if (pass == 0 && value->role == ROLE_INPUT)
                CHECK_OK(owner->write(dev, r->sample->contents[id], memory, &err));
            if (pass == 1 && value->role == ROLE_OUTPUT)
                CHECK_OK(owner->read(dev, memory, result_of(&made, id), &err));
        }
        for (int run = 0; run < 2 && pass == 0; run++)
            CHECK_OK(owner->submit(dev, program, &g->bounds, &err));
    }
    owner->drop(dev, program);
    return made;
}

static bool try_mutant(sample *s, rig *r, const results *wanted) {
    keel_error err;
    draft d;
    verified_schedule *verified;
    states_free(r->states);
    CHECK_OK(states_create(r->weights->where.devices[0], s->graph, &r->states, &err));
    start_draft(&d, r, sample_pick(s, 2));
    for (size_t count = 1 + sample_pick(s, 2); count--;) mutate(s, &d.plan);
    bool accepted =
        verify_schedule(&d.plan, d.buffers, r->weights, r->states, &verified, &err) == KEEL_OK;
    if (accepted)
        check_same_bits(run_sealed(r, verified), wanted, "a mutant that the verifier accepts");
    verified_free(verified);
    draft_free(&d);
    return accepted;
}

TEST(a_mutated_plan_is_rejected_or_gives_the_right_bits) {
    enum { GRAPHS = 500, MUTANTS = 30 };
    device *hostile = open_hostile_device();
    size_t accepted = 0;
    for (unsigned seed = 0; seed < GRAPHS; seed++) {
        sample *s = random_graph(seed);
        rig r = rig_open(s, listed_device(0),
                         &(plan_options){.bounds = s->graph->bounds, .no_reuse = true});
        results wanted = rig_run(&r, s->graph->bounds);
        results_free(&wanted);
        wanted = rig_run(&r, s->graph->bounds);
        rig_close(&r);
        r = rig_load(s, hostile, false);
        for (int i = 0; i < MUTANTS; i++) accepted += try_mutant(s, &r, &wanted);
        rig_close(&r);
        results_free(&wanted);
        sample_free(s);
    }
    CHECK_THAT(accepted > GRAPHS * MUTANTS / 10 && accepted < GRAPHS * MUTANTS / 2,
               "%zu accepted: the mutants should get both verdicts", accepted);
    close_device(hostile);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_changes_are_accepted),
        cmocka_unit_test(a_multiple_keeps_in_step_with_its_symbol),
        cmocka_unit_test(steps_cover_every_node_once_and_in_order),
        cmocka_unit_test(memory_is_whole_aligned_and_in_bounds),
        cmocka_unit_test(only_temporaries_share_memory),
        cmocka_unit_test(a_value_lasts_until_its_last_reader),
        cmocka_unit_test(work_between_barriers_is_simultaneous),
        cmocka_unit_test(in_place_needs_an_offer_and_an_exact_fit),
        cmocka_unit_test(a_hidden_result_stays_in_its_step),
        cmocka_unit_test(a_sealed_plan_is_out_of_its_maker_s_reach),
        cmocka_unit_test(a_mutated_plan_is_rejected_or_gives_the_right_bits),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
