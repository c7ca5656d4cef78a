/* One layer in the weight types of the usual files, fed as a chat would feed it. */
#include <math.h>

#include "base/alloc.h"
#include "device/probe/trials.h"
#include "device/probe/workload.h"

enum { WIDTH = 256, HIDDEN = 768, HEAD_SIZE = 64, KV_WIDTH = 2 * HEAD_SIZE, VOCABULARY = 59 };
enum { NARROW = 64, TOKENS = 65, PAGES = 3, TABLE_PAGES = 19 };

/* Each plan is replayed, with other inputs. These add up to TOKENS. */
static const size_t step_tokens[] = {37, 1, 1, 5, 3, 17, 1};

/* The last token follows repeats of the two pages before it, so that its context is long enough
 * for a GPU to split. */
static const int32_t page_table[TABLE_PAGES] = {2, 0, 2, 2, 2, 2, 2, 2, 2, 0,
                                                0, 0, 0, 0, 0, 0, 0, 0, 1};

static int32_t position_of(size_t token) {
    return (int32_t)(token + 1 < TOKENS ? token : (size_t)(TABLE_PAGES - 1) * PAGE_TOKENS);
}

/* For each token, the RMS of the error over that of the result. Sound kernels that round their
 * inputs to 8 bits reach about half of this. */
static const double TOLERANCE = 0.06;

typedef struct {
    workload work;
    value_id ids, slots, logits;
    attention_context context;
    float got[TOKENS][VOCABULARY], wanted[TOKENS][VOCABULARY];
} layer;

static value_id normalize(workload *work, value_id x) {
    return build_rms_norm(&work->b, x, workload_gains(work, WIDTH), 1e-5f);
}

static value_id attend(layer *l, value_id x) {
    workload *work = &l->work;
    builder *b = &work->b;
    value_id table =
        build_rope_table(b, l->context.positions, workload_gains(work, HEAD_SIZE / 2), 1);
    value_id normed = normalize(work, x);
    value_id q = build_matmul(b, workload_matrix(work, TYPE_Q4_K, WIDTH, WIDTH), normed);
    value_id k = build_matmul(b, workload_matrix(work, TYPE_Q4_K, KV_WIDTH, WIDTH), normed);
    value_id v = build_matmul(b, workload_matrix(work, TYPE_Q6_K, KV_WIDTH, WIDTH), normed);
    q = build_rope(b, q, table, HEAD_SIZE, ROPE_HALVES);
    k = build_rope(b, k, table, HEAD_SIZE, ROPE_HALVES);
    build_store_keys(b, l->context.keys, k, l->slots, HEAD_SIZE);
    build_store_values(b, l->context.values, v, l->slots, HEAD_SIZE);
    attention_settings settings = {WIDTH / HEAD_SIZE, KV_WIDTH / HEAD_SIZE, 1 / sqrtf(HEAD_SIZE),
                                   .causal = true};
    value_id mixed = build_attention(b, q, &l->context, &settings);
    return build_add(b, x, build_matmul(b, workload_matrix(work, TYPE_Q4_0, WIDTH, WIDTH), mixed));
}

static value_id feed_forward(workload *work, value_id x) {
    builder *b = &work->b;
    value_id normed = normalize(work, x);
    value_id gate = build_matmul(b, workload_matrix(work, TYPE_Q4_K, HIDDEN, WIDTH), normed);
    value_id up = build_matmul(b, workload_matrix(work, TYPE_Q4_K, HIDDEN, WIDTH), normed);
    value_id glu = build_glu(b, gate, up, ACTIVATION_SILU);
    return build_add(b, x, build_matmul(b, workload_matrix(work, TYPE_Q6_K, WIDTH, HIDDEN), glu));
}

/* Weights of 16 bits have matrix instructions of their own. */
static value_id through_halves(workload *work, value_id x) {
    builder *b = &work->b;
    value_id narrow = build_matmul(b, workload_matrix(work, TYPE_F16, NARROW, WIDTH), x);
    return build_add(b, x,
                     build_matmul(b, workload_matrix(work, TYPE_BF16, WIDTH, NARROW), narrow));
}

static keel_status build_layer(layer *l, keel_error *err) {
    builder *b = &l->work.b;
    row_count tokens = build_symbol(b, TOKENS);
    l->ids = build_input(b, "ids", TYPE_I32, tokens, 1);
    l->slots = build_input(b, "slots", TYPE_I32, tokens, 1);
    l->context.positions = build_input(b, "positions", TYPE_I32, tokens, 1);
    l->context.sequences = build_input(b, "sequences", TYPE_I32, tokens, 1);
    l->context.lengths = build_input(b, "lengths", TYPE_I32, fixed_rows(1), 1);
    l->context.pages = build_input(b, "pages", TYPE_I32, fixed_rows(1), TABLE_PAGES);
    l->context.keys = build_kv_state(b, "keys", TYPE_F16, PAGES, KV_WIDTH);
    l->context.values = build_kv_state(b, "values", TYPE_F16, PAGES, KV_WIDTH);
    value_id embedding = workload_matrix(&l->work, TYPE_Q8_0, VOCABULARY, WIDTH);
    value_id x = feed_forward(&l->work, attend(l, build_gather(b, embedding, l->ids)));
    x = through_halves(&l->work, x);
    l->logits = build_matmul(b, embedding, normalize(&l->work, x));
    build_output(b, "logits", l->logits);
    return workload_finish(&l->work, err);
}

static keel_status run_step(const layer *l, executable *plan, size_t first, size_t count,
                            float *logits, keel_error *err) {
    int32_t ids[TOKENS], slots[TOKENS], positions[TOKENS],
        length = position_of(first + count - 1) + 1;
    for (size_t i = 0; i < count; i++) {
        int32_t at = positions[i] = position_of(first + i);
        ids[i] = (7 * at + 3) % VOCABULARY;
        slots[i] = page_table[at / PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS;
    }
    TRY(executable_write(plan, l->ids, ids, count, err));
    TRY(executable_write(plan, l->slots, slots, count, err));
    TRY(executable_write(plan, l->context.positions, positions, count, err));
    TRY(executable_write(plan, l->context.lengths, &length, 1, err));
    TRY(executable_write(plan, l->context.pages, page_table, 1, err));
    TRY(executable_run(plan, &(symbol_sizes){{count}}, err));
    return executable_read(plan, l->logits, 0, count, logits, err);
}

static keel_status run_steps(const layer *l, loaded_workload *loaded, stage_handler *enter,
                             float (*logits)[VOCABULARY], keel_error *err) {
    for (size_t i = 0, first = 0; i < COUNT_OF(step_tokens); first += step_tokens[i++]) {
        executable *plan;
        enter(STAGE_COMPILE);
        TRY(workload_plan(loaded, step_tokens[i], &plan, err));
        enter(STAGE_RUN);
        TRY(run_step(l, plan, first, step_tokens[i], logits[first], err));
    }
    return KEEL_OK;
}

static keel_status run_on(const layer *l, device *dev, stage_handler *enter,
                          float (*logits)[VOCABULARY], keel_error *err) {
    loaded_workload loaded = {0};
    keel_status status = workload_load(&l->work, dev, &loaded, err);
    if (status == KEEL_OK) status = run_steps(l, &loaded, enter, logits, err);
    workload_unload(&loaded);
    return status;
}

static keel_status compare(const layer *l, keel_error *err) {
    for (size_t token = 0; token < TOKENS; token++) {
        double errors = 0, squares = 0;
        for (size_t i = 0; i < VOCABULARY; i++) {
            double wanted = l->wanted[token][i], error = l->got[token][i] - wanted;
            errors += error * error;
            squares += wanted * wanted;
        }
        double share = sqrt(errors / squares);
        if (!isfinite(share))
            return FAIL(err, KEEL_ERROR_NUMERIC, "", "token %zu has a NaN or an infinity", token);
        if (share > TOLERANCE)
            return FAIL(err, KEEL_ERROR_NUMERIC, "", "token %zu is off by %.3g%%", token,
                        100 * share);
    }
    return KEEL_OK;
}

static void stay_in_stage(probe_stage stage) {
    (void)stage;
}

static keel_status prove_with(layer *l, device *dev, device *reference, stage_handler *enter,
                              keel_error *err) {
    TRY(build_layer(l, err));
    TRY(run_on(l, dev, enter, l->got, err));
    enter(STAGE_COMPARE);
    TRY(run_on(l, reference, stay_in_stage, l->wanted, err));
    return compare(l, err);
}

keel_status trial_prove(device *dev, device *reference, stage_handler *enter, keel_error *err) {
    layer *l = NEW(layer);
    if (!l) return FAIL_MEMORY(err, "the probe's layer");
    keel_status status = prove_with(l, dev, reference, enter, err);
    workload_free(&l->work);
    mem_free(l);
    return status;
}
