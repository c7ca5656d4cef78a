/* A small graph for each family of kernels that the probe's layer does not use. */
#include <math.h>

#include "base/alloc.h"
#include "device/probe/layer.h"
#include "device/probe/trials.h"

enum { COLS = MAX_KEY_SIZE, MOST_RESULTS = 8 * MAX_HEAD_SIZE, EXPERTS = 4, CHOICES = 2, TAPS = 4 };
enum { PROMPT = 34, DRAFT = 3, ACCEPTED = 2, TOKENS = PROMPT + DRAFT + 1, PAGES = 2, BLOCK = 4 };

/* A prompt saves its state, a draft logs its updates, and a token replays some of those. */
static const recurrent_run steps[] = {
    {.count = PROMPT, .slot = -1}, {.count = DRAFT}, {.count = 1, .replay = ACCEPTED}};

typedef struct {
    workload work;
    value_id x, ids, result;
    paged_inputs paged;
    recurrent_context recurrent;
    float given[TOKENS][COLS], got[TOKENS * MOST_RESULTS], wanted[TOKENS * MOST_RESULTS];
} trial;

typedef struct family family;

struct family {
    value_id (*build)(trial *t, const family *f);
    op_kind op;
    tensor_type type; /* of a weight or a cache */
    size_t size;      /* of a head, or of a group of experts */
    bool variation;
};

static value_id columns(trial *t, size_t first, size_t count) {
    return build_view_cols(&t->work.b, t->x, first, count);
}

/* `variation` is the delta rule. */
static value_id scan(trial *t, const family *f) {
    builder *b = &t->work.b;
    scan_settings settings = {.heads = 2, .key_heads = 1, .delta_rule = f->variation};
    value_id gates = columns(t, 0, settings.heads);
    value_id rates = build_mul(b, gates, gates);
    scan_inputs inputs = {.rates = rates, .decays = build_scale(b, rates, -0.1f)};
    inputs.queries = columns(t, f->size, f->size);
    inputs.keys = columns(t, 2 * f->size, f->size);
    inputs.values = columns(t, 3 * f->size, 64);
    return build_scan(b, &inputs, &settings, 1e-6f, &t->recurrent);
}

static value_id convolve(trial *t, const family *f) {
    builder *b = &t->work.b;
    value_id x = columns(t, 0, f->size), bias = workload_gains(&t->work, f->size);
    if (f->op == OP_CONV)
        return build_conv(b, workload_matrix(&t->work, TYPE_F32, f->size, TAPS * f->size), x, bias,
                          &(conv_settings){.taps = TAPS, .dilation = 1, .padding = 2, .phases = 1});
    value_id weights = workload_gains(&t->work, TAPS * f->size);
    if (f->op == OP_CAUSAL_CONV)
        return build_causal_conv(b, x, weights, bias, 1, ACTIVATION_SILU, &t->recurrent);
    attention_context history = t->paged.context;
    history.values = build_kv_state(b, "history", TYPE_F32, PAGES, f->size);
    build_store_values(b, history.values, x, t->paged.slots, f->size);
    return build_short_conv(b, weights, &history, f->size);
}

static value_id choose_blocks(trial *t, const family *f) {
    enum { SIZE = 32 };
    (void)f;
    builder *b = &t->work.b;
    attention_context index = t->paged.context;
    index.values = build_kv_state(b, "index", TYPE_F32, PAGES, SIZE);
    build_store_values(b, index.values, columns(t, 0, SIZE), t->paged.slots, SIZE);
    return build_top_blocks(b, columns(t, SIZE, (size_t)8 * SIZE), &index, BLOCK, 3);
}

/* The widest keys are latent, and `variation` is sparse attention. */
static value_id attend(trial *t, const family *f) {
    builder *b = &t->work.b;
    attention_context context = t->paged.context;
    attention_settings settings = {.heads = 2, .kv_heads = 1, .scale = 0.3f, .causal = true};
    if (f->variation) {
        settings.block_size = BLOCK;
        context.extra = choose_blocks(t, f);
    }
    context.keys = build_kv_state(b, "keys", f->type, PAGES, f->size);
    build_store_keys(b, context.keys, columns(t, 0, f->size), t->paged.slots, f->size);
    if (f->size == MAX_KEY_SIZE) {
        settings.heads = 8;
        settings.scale = 0.02f;
        settings.latent_size = MAX_HEAD_SIZE;
        return build_attention(b, build_repeat(b, t->x, settings.heads), &context, &settings);
    }
    context.values = build_kv_state(b, "values", f->type, PAGES, f->size);
    build_store_values(b, context.values, columns(t, f->size, f->size), t->paged.slots, f->size);
    return build_attention(b, columns(t, 64, 2 * f->size), &context, &settings);
}

static value_id multiply(trial *t, const family *f) {
    builder *b = &t->work.b;
    value_id x = columns(t, 0, 256);
    if (f->op == OP_MATMUL)
        return build_matmul(b, workload_matrix(&t->work, f->type, 32, f->size),
                            build_repeat(b, x, f->size / 256));
    value_id parts =
        build_expert_matmul(b, workload_experts(&t->work, f->type, EXPERTS, 32, 256), x, t->ids);
    return build_weighted_sum(b, parts, build_softmax_at(b, columns(t, 0, EXPERTS), t->ids));
}

static value_id along_rows(trial *t, const family *f) {
    builder *b = &t->work.b;
    value_id x = columns(t, 0, 256), gains = workload_gains(&t->work, 256);
    switch (f->op) {
    case OP_HADAMARD:
        return build_hadamard(b, x, f->size);
    case OP_TOP_K:
        return build_top_k_in_groups(b, x, 8, (group_settings){.count = 256 / f->size, .used = 4});
    case OP_TAKE:
        return build_take(b, x, t->ids, TAKE_SOFTMAX, 0);
    case OP_SUM_HEADS:
        return build_sum_heads(b, x, 256 / f->size);
    case OP_LAYER_NORM:
        return build_layer_norm(b, x, gains, gains, 1e-5f);
    case OP_SNAKE:
        return build_snake(b, x, gains, gains);
    default:
        return build_rms_norm(b, x, gains, 1e-5f);
    }
}

static const family families[] = {
    {.build = scan, .op = OP_SCAN, .size = 128, .variation = true},
    {.build = scan, .op = OP_SCAN, .size = 128},
    {.build = convolve, .op = OP_CAUSAL_CONV, .size = 64},
    {.build = convolve, .op = OP_SHORT_CONV, .size = 64},
    {.build = convolve, .op = OP_CONV, .size = 32},
    {.build = choose_blocks, .op = OP_TOP_BLOCKS},
    {.build = along_rows, .op = OP_HADAMARD, .size = 128},
    {.build = along_rows, .op = OP_TOP_K, .size = 32},
    {.build = along_rows, .op = OP_TAKE},
    {.build = along_rows, .op = OP_SUM_HEADS, .size = 32},
    {.build = along_rows, .op = OP_LAYER_NORM},
    {.build = along_rows, .op = OP_SNAKE},
    {.build = along_rows, .op = OP_RMS_NORM},
    {.build = multiply, .op = OP_EXPERT_MATMUL, .type = TYPE_Q4_K},
    {.build = multiply, .op = OP_MATMUL, .type = TYPE_F32, .size = 256},
    /* So long that blocks share a tile. */
    {.build = multiply, .op = OP_MATMUL, .type = TYPE_Q4_K, .size = 2304},
    {.build = attend, .op = OP_ATTENTION, .type = TYPE_Q4_0, .size = 64, .variation = true},
    {.build = attend, .op = OP_ATTENTION, .type = TYPE_F16, .size = MAX_KEY_SIZE},
};

/* No model runs without these, so a device cannot do without them either. */
static bool is_essential(op_kind op) {
    return op == OP_MATMUL || op == OP_ATTENTION || op == OP_RMS_NORM;
}

static keel_status build_trial(trial *t, const family *f, keel_error *err) {
    builder *b = &t->work.b;
    row_count tokens = build_symbol(b, PROMPT);
    t->x = build_input(b, "x", TYPE_F32, tokens, COLS);
    t->ids = build_input(b, "ids", TYPE_I32, tokens, CHOICES);
    t->paged = paged_inputs_add(b, tokens, PAGES);
    t->recurrent = (recurrent_context){.slots = 1, .log_rows = DRAFT};
    t->recurrent.runs = build_input(b, "runs", TYPE_I32, fixed_rows(1), 5);
    t->recurrent.marks = build_input(b, "marks", TYPE_I32, tokens, 2);
    t->result = f->build(t, f);
    build_output(b, "result", t->result);
    return workload_finish(&t->work, err);
}

static keel_status run_step(const trial *t, executable *plan, const recurrent_run *run,
                            size_t first, float *results, keel_error *err) {
    static const int32_t page_table[PAGES] = {1, 0};
    size_t count = (size_t)run->count;
    recurrent_mark marks[PROMPT];
    int32_t ids[PROMPT][CHOICES];
    for (int32_t i = 0; i < run->count; i++) {
        marks[i] =
            (recurrent_mark){.slot = i + 1 == PROMPT ? 0 : -1, .log = count == DRAFT ? i : -1};
        ids[i][0] = i % EXPERTS;
        ids[i][1] = (i + 1 + i / EXPERTS % 2) % EXPERTS;
    }
    TRY(executable_write(plan, t->x, t->given[first], count, err));
    TRY(executable_write(plan, t->ids, ids, count, err));
    TRY(executable_write(plan, t->recurrent.runs, run, 1, err));
    TRY(executable_write(plan, t->recurrent.marks, marks, count, err));
    TRY(paged_inputs_write(&t->paged, plan, page_table, first, count, err));
    TRY(executable_run(plan, &(symbol_sizes){{count}}, err));
    return executable_read(plan, t->result, 0, count, results, err);
}

static keel_status run_on(const trial *t, device *dev, stage_handler *enter, float *results,
                          keel_error *err) {
    size_t cols = t->work.graph->values[t->result].cols, first = 0;
    loaded_workload loaded = {0};
    keel_status status = workload_load(&t->work, dev, &loaded, err);
    for (size_t i = 0; i < COUNT_OF(steps) && status == KEEL_OK; i++) {
        executable *plan;
        enter(STAGE_COMPILE);
        status = workload_plan(&loaded, (size_t)steps[i].count, &plan, err);
        if (status != KEEL_OK) break;
        enter(STAGE_RUN);
        status = run_step(t, plan, &steps[i], first, results + first * cols, err);
        first += (size_t)steps[i].count;
    }
    workload_unload(&loaded);
    return status;
}

static keel_status compare(const trial *t, keel_error *err) {
    const graph_value *result = &t->work.graph->values[t->result];
    if (result->type == TYPE_F32)
        return workload_compare(t->got, t->wanted, TOKENS, result->cols, err);
    const void *got = t->got, *wanted = t->wanted;
    if (memcmp(got, wanted, TOKENS * result->cols * sizeof(int32_t)) == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC, "", "it chooses wrongly");
}

/* What a device declines will run on the CPU, so it needs no proof. */
static keel_status try_family(trial *t, const family *f, device *dev, device *reference,
                              stage_handler *enter, keel_error *err) {
    TRY(build_trial(t, f, err));
    keel_status status = run_on(t, dev, enter, t->got, err);
    if (status != KEEL_OK) return status == KEEL_ERROR_UNSUPPORTED ? KEEL_OK : status;
    enter(STAGE_COMPARE);
    TRY(run_on(t, reference, stay_in_stage, t->wanted, err));
    return compare(t, err);
}

keel_status trial_families(device *dev, device *reference, stage_handler *enter,
                           suspect_handler *suspect, keel_error *err) {
    trial *t = NEW(trial);
    if (!t) return FAIL_MEMORY(err, "the probe's graphs");
    rng random = {1};
    for (size_t i = 0; i < (size_t)TOKENS * COLS; i++)
        t->given[i / COLS][i % COLS] = (float)(2 * rng_unit(&random) - 1);
    keel_status status = KEEL_OK;
    for (const family *f = families; f < families + COUNT_OF(families) && status == KEEL_OK; f++) {
        suspect(is_essential(f->op) ? 0 : UINT64_C(1) << f->op);
        t->work = (workload){0};
        status = try_family(t, f, dev, reference, enter, err);
        workload_free(&t->work);
        if (status != KEEL_OK) error_prefix(err, "%s", op_name(f->op));
    }
    if (status == KEEL_OK) suspect(0);
    mem_free(t);
    return status;
}
