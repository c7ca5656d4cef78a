/* One layer in the weight types of the usual files, fed as a chat would feed it. */
#include "base/alloc.h"
#include "device/probe/layer.h"
#include "device/probe/trials.h"

enum { WIDTH = 256, VOCABULARY = 59 };
enum { NARROW = 64, TOKENS = 65, TABLE_PAGES = 19 };

static const layer_shape shape = {
    .width = WIDTH, .hidden = 768, .head_size = 64, .kv_width = 128, .pages = 3};

/* Each plan is replayed, with other inputs. These add up to TOKENS. */
static const size_t step_tokens[] = {37, 1, 1, 5, 3, 17, 1};

/* The last token follows repeats of the two pages before it, so that its context is long enough
 * for a GPU to split. */
static const int32_t page_table[TABLE_PAGES] = {2, 0, 2, 2, 2, 2, 2, 2, 2, 0,
                                                0, 0, 0, 0, 0, 0, 0, 0, 1};

static size_t position_of(size_t token) {
    return token + 1 < TOKENS ? token : (size_t)(TABLE_PAGES - 1) * PAGE_TOKENS;
}

typedef struct {
    workload work;
    value_id ids, logits;
    paged_inputs paged;
    float got[TOKENS][VOCABULARY], wanted[TOKENS][VOCABULARY];
} layer;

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
    l->paged = paged_inputs_add(b, tokens, TABLE_PAGES);
    value_id embedding = workload_matrix(&l->work, TYPE_Q8_0, VOCABULARY, WIDTH);
    value_id x = layers_add(&l->work, &shape, 1, &l->paged, build_gather(b, embedding, l->ids));
    x = through_halves(&l->work, x);
    x = build_rms_norm(b, x, workload_gains(&l->work, WIDTH), 1e-5f);
    l->logits = build_matmul(b, embedding, x);
    build_output(b, "logits", l->logits);
    return workload_finish(&l->work, err);
}

static keel_status run_step(const layer *l, executable *plan, size_t first, size_t count,
                            float *logits, keel_error *err) {
    int32_t ids[TOKENS];
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)((7 * position_of(first + i) + 3) % VOCABULARY);
    TRY(executable_write(plan, l->ids, ids, count, err));
    TRY(paged_inputs_write(&l->paged, plan, page_table, position_of(first), count, err));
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

static keel_status prove_with(layer *l, device *dev, device *reference, stage_handler *enter,
                              keel_error *err) {
    TRY(build_layer(l, err));
    TRY(run_on(l, dev, enter, l->got, err));
    enter(STAGE_COMPARE);
    TRY(run_on(l, reference, stay_in_stage, l->wanted, err));
    return workload_compare(l->got, l->wanted, TOKENS, VOCABULARY, err);
}

keel_status trial_prove(device *dev, device *reference, stage_handler *enter, keel_error *err) {
    layer *l = NEW(layer);
    if (!l) return FAIL_MEMORY(err, "the probe's layer");
    keel_status status = prove_with(l, dev, reference, enter, err);
    workload_free(&l->work);
    mem_free(l);
    return status;
}
