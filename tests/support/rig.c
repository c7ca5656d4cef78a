#include "support/rig.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "quant/half.h"
#include "support/devices.h"
#include "support/lavapipe.h"
#include "support/unit.h"

rig rig_load_placed(const sample *s, const placement *where, bool prefer_file) {
    keel_error err;
    rig r = {.sample = s, .dev = where->devices[place_of(where, 0)]};
    CHECK_OK(weights_create_placed(where, prefer_file, &r.weights, &err));
    CHECK_OK(weights_load(r.weights, s->sources, (progress_handler){0}, &err));
    CHECK_OK(states_create_placed(where, &r.states, &err));
    return r;
}

rig rig_load(const sample *s, device *dev, bool prefer_file) {
    placement where = placement_on(dev, s->graph);
    return rig_load_placed(s, &where, prefer_file);
}

static bool is_whole(const graph *g, value_id id, value_role role) {
    return g->values[id].role == role && g->values[id].root == id;
}

void rig_plan(rig *r, const plan_options *options) {
    keel_error err;
    const graph *g = r->sample->graph;
    plan_options chosen = options ? *options : (plan_options){.bounds = g->bounds};
    chosen.bounds = graph_with_multiples(g, chosen.bounds);
    executable_free(r->exe);
    CHECK_THAT(executable_create(r->weights, r->states, &chosen, &r->exe, &err) == KEEL_OK,
               "%s on %s: %s", r->sample->label, r->dev->info.description, err.cause);
    for (value_id id = 0; (size_t)id < g->value_count; id++)
        if (is_whole(g, id, ROLE_INPUT))
            CHECK_OK(executable_write(r->exe, id, r->sample->contents[id],
                                      value_rows(&g->values[id], &chosen.bounds), &err));
}

rig rig_open(const sample *s, device *dev, const plan_options *options) {
    rig r = rig_load(s, dev, false);
    rig_plan(&r, options);
    return r;
}

void rig_close(rig *r) {
    executable_free(r->exe);
    states_free(r->states);
    weights_free(r->weights);
}

static size_t numbers_in(const results *made, value_id id) {
    const graph *g = made->sample->graph;
    return is_whole(g, id, ROLE_OUTPUT)
               ? value_rows(&g->values[id], &made->sizes) * g->values[id].cols
               : 0;
}

static size_t numbers_before(const results *made, value_id end) {
    size_t count = 0;
    for (value_id id = 0; id < end; id++) count += numbers_in(made, id);
    return count;
}

results results_new(const sample *s, const device *dev, symbol_sizes sizes) {
    results made = {.sample = s, .dev = dev, .sizes = graph_with_multiples(s->graph, sizes)};
    made.count = numbers_before(&made, (value_id)s->graph->value_count);
    made.data = NEW_ARRAY(float, made.count);
    CHECK(made.data);
    return made;
}

float *result_of(const results *made, value_id output) {
    return made->data + numbers_before(made, output);
}

void results_free(results *made) {
    mem_free(made->data);
}

results rig_run(rig *r, symbol_sizes sizes) {
    keel_error err;
    const graph *g = r->sample->graph;
    results made = results_new(r->sample, r->dev, sizes);
    CHECK_THAT(executable_run(r->exe, &sizes, &err) == KEEL_OK, "%s on %s: %s", r->sample->label,
               made.dev->info.description, err.cause);
    for (value_id id = 0; (size_t)id < g->value_count; id++)
        if (is_whole(g, id, ROLE_OUTPUT))
            CHECK_OK(executable_read(r->exe, id, 0, value_rows(&g->values[id], &made.sizes),
                                     result_of(&made, id), &err));
    return made;
}

results run_once(const sample *s, device *dev) {
    rig r = rig_open(s, dev, NULL);
    results made = rig_run(&r, s->graph->bounds);
    rig_close(&r);
    return made;
}

#define CHECK_RESULTS(condition, got, format, ...)                              \
    CHECK_THAT(condition, "%s, %zu rows, on %s: " format, (got)->sample->label, \
               (got)->sizes.of[0], (got)->dev->info.description, __VA_ARGS__)

void check_same_bits(results got, const results *wanted, const char *what) {
    CHECK(got.count == wanted->count);
    for (size_t i = 0; i < got.count; i++)
        CHECK_RESULTS(bits_of_float(got.data[i]) == bits_of_float(wanted->data[i]), &got,
                      "%s makes number %zu %.9g, not %.9g", what, i, got.data[i], wanted->data[i]);
    results_free(&got);
}

static void check_output(const results *got, const results *wanted, value_id id, double tolerance) {
    const graph_value *value = &got->sample->graph->values[id];
    const float *a = result_of(got, id), *b = result_of(wanted, id);
    size_t count = numbers_in(got, id), worst = 0;
    if (value->type == TYPE_I32) {
        CHECK_RESULTS(!memcmp(a, b, count * sizeof(int32_t)), got, "%s has other ids", value->name);
        return;
    }
    double errors = 0, squares = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK_RESULTS(isnan(b[i]) ? isnan(a[i]) : isfinite(a[i]), got, "%s[%zu][%zu] is %g, not %g",
                      value->name, i / value->cols, i % value->cols, a[i], b[i]);
        if (isnan(b[i])) continue;
        double error = fabs((double)a[i] - b[i]);
        if (error > largest) largest = error, worst = i;
        errors += error * error;
        squares += (double)b[i] * b[i];
    }
    /* A few numbers may all be near zero by chance, though what was summed for them was not. */
    double size = fmax(sqrt(squares / (double)count), count < 32 ? 1 : 0);
    double spread = sqrt(errors / (double)count);
    CHECK_RESULTS(spread <= tolerance * size && largest <= 10 * tolerance * size, got,
                  "%s is off by %.3g where %.3g is allowed; [%zu][%zu] is %.9g, not %.9g",
                  value->name, spread / size, tolerance, worst / value->cols, worst % value->cols,
                  a[worst], b[worst]);
}

void check_close(results got, const results *wanted, double tolerance) {
    CHECK(got.count == wanted->count);
    for (value_id id = 0; (size_t)id < got.sample->graph->value_count; id++)
        if (numbers_in(&got, id)) check_output(&got, wanted, id, tolerance);
    results_free(&got);
}

/* Whether graph.h lets a back end round an attention's softmax to F16, as the GPUs do. */
static bool may_round_attention(const graph *g, const symbol_sizes *bounds) {
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        if (node->op != OP_ATTENTION) continue;
        const graph_value *keys = &g->values[node->operands[ATTENTION_KEYS]];
        if (keys->type != TYPE_F32 && (value_rows(&g->values[node->result], bounds) > 16 ||
                                       keys->cols / node->attention.kv_heads > 256))
            return true;
    }
    return false;
}

/* CUDA's wgmma variant rounds quantized weights to BF16, in plans for more than 16 tokens. A GLU
 * has the errors of two products. */
static double tolerance_on(const device *dev, const graph *g, const symbol_sizes *bounds,
                           double tolerance) {
    if (dev->info.kind != DEVICE_CPU && may_round_attention(g, bounds))
        tolerance = fmax(tolerance, F16_TOLERANCE);
    if (!strstr(dev->info.description, ", wgmma")) return tolerance;
    bool rounds = false, has_glu = false;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        has_glu |= node->op == OP_GLU;
        rounds |= node->op == OP_MATMUL &&
                  type_info_of(g->values[node->operands[0]].type)->decode &&
                  value_rows(&g->values[node->result], bounds) > 16;
    }
    return rounds ? fmax(tolerance, (has_glu ? 2 : 1) * BF16_TOLERANCE) : tolerance;
}

static void check_device(const sample *s, device *dev, const results *wanted, size_t count,
                         double tolerance) {
    for (int prefer_file = 0; prefer_file < 2; prefer_file++) {
        rig r = rig_load(s, dev, prefer_file);
        rig_plan(&r, NULL);
        for (size_t i = 0; i < count; i++)
            check_close(rig_run(&r, wanted[i].sizes), &wanted[i],
                        tolerance_on(dev, s->graph, &s->graph->bounds, tolerance));
        /* A back end may choose other kernels for a smaller bound. */
        for (size_t i = 0; i < count && !prefer_file; i++) {
            if (wanted[i].sizes.of[0] == s->graph->bounds.of[0]) continue;
            rig_plan(&r, &(plan_options){.bounds = wanted[i].sizes});
            check_close(rig_run(&r, wanted[i].sizes), &wanted[i],
                        tolerance_on(dev, s->graph, &wanted[i].sizes, tolerance));
        }
        rig_close(&r);
    }
}

void check_conformance(sample *s, const size_t *counts, size_t count_count, double tolerance) {
    results wanted[16];
    CHECK(count_count <= COUNT_OF(wanted));
    sample_finish(s);
    if (!in_test_share()) {
        sample_free(s);
        return;
    }
    rig r = rig_open(s, listed_device(0),
                     &(plan_options){.bounds = s->graph->bounds, .no_reuse = true});
    for (size_t i = 0; i < count_count; i++) {
        symbol_sizes sizes = s->graph->bounds;
        sizes.of[0] = counts[i];
        wanted[i] = rig_run(&r, sizes);
    }
    rig_close(&r);
    for (size_t i = 1; listed_device(i); i++)
        check_device(s, listed_device(i), wanted, count_count, tolerance);
    for (size_t i = 0; i < count_count; i++) results_free(&wanted[i]);
    sample_free(s);
}

void check_range_is_enforced(const sample *s, value_id input, size_t index, int32_t end) {
    keel_error err;
    const symbol_sizes *bounds = &s->graph->bounds;
    size_t rows = value_rows(&s->graph->values[input], bounds);
    int32_t *ids = ids_of(s, input), sound = ids[index], wrong[] = {end, -1, INT32_MAX, INT32_MIN};
    device *dev;
    FOR_EACH_DEVICE (dev) {
        rig r = rig_open(s, dev, NULL);
        results before = rig_run(&r, *bounds);
        for (size_t i = 0; i < COUNT_OF(wrong); i++) {
            ids[index] = wrong[i];
            CHECK_OK(executable_write(r.exe, input, ids, rows, &err));
            CHECK_RESULTS(executable_run(r.exe, bounds, &err) == KEEL_ERROR_ARGUMENT, &before,
                          "%d in input %d is not refused", wrong[i], input);
        }
        ids[index] = sound;
        CHECK_OK(executable_write(r.exe, input, ids, rows, &err));
        check_same_bits(rig_run(&r, *bounds), &before, "a failed run");
        results_free(&before);
        rig_close(&r);
    }
}
