#include "device/probe/layer.h"

#include <math.h>

enum { MOST_TOKENS = 128 };

paged_inputs paged_inputs_add(builder *b, row_count tokens, size_t table_pages) {
    paged_inputs made = {.slots = build_input(b, "slots", TYPE_I32, tokens, 1)};
    made.context.positions = build_input(b, "positions", TYPE_I32, tokens, 1);
    made.context.sequences = build_input(b, "sequences", TYPE_I32, tokens, 1);
    made.context.lengths = build_input(b, "lengths", TYPE_I32, fixed_rows(1), 1);
    made.context.pages = build_input(b, "pages", TYPE_I32, fixed_rows(1), table_pages);
    return made;
}

keel_status paged_inputs_write(const paged_inputs *inputs, executable *plan, const int32_t *table,
                               size_t first, size_t count, keel_error *err) {
    int32_t slots[MOST_TOKENS], positions[MOST_TOKENS], length = (int32_t)(first + count);
    for (size_t i = 0; i < count; i++) {
        int32_t at = positions[i] = (int32_t)(first + i);
        slots[i] = table[at / PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS;
    }
    TRY(executable_write(plan, inputs->slots, slots, count, err));
    TRY(executable_write(plan, inputs->context.positions, positions, count, err));
    TRY(executable_write(plan, inputs->context.lengths, &length, 1, err));
    return executable_write(plan, inputs->context.pages, table, 1, err);
}

typedef struct {
    value_id table, gains[2], q, k, v, out, gate, up, down;
} layer_weights;

static value_id attend(builder *b, const layer_shape *shape, const layer_weights *w,
                       const paged_inputs *inputs, value_id x) {
    size_t size = shape->head_size;
    attention_context context = inputs->context;
    context.keys = build_kv_state(b, "keys", TYPE_F16, shape->pages, shape->kv_width);
    context.values = build_kv_state(b, "values", TYPE_F16, shape->pages, shape->kv_width);
    value_id normed = build_rms_norm(b, x, w->gains[0], 1e-5f);
    value_id q = build_matmul(b, w->q, normed);
    value_id k = build_matmul(b, w->k, normed);
    value_id v = build_matmul(b, w->v, normed);
    q = build_rope(b, q, w->table, size, ROPE_HALVES);
    k = build_rope(b, k, w->table, size, ROPE_HALVES);
    build_store_keys(b, context.keys, k, inputs->slots, size);
    build_store_values(b, context.values, v, inputs->slots, size);
    attention_settings settings = {.heads = shape->width / size,
                                   .kv_heads = shape->kv_width / size,
                                   .scale = 1 / sqrtf((float)size),
                                   .causal = true};
    value_id mixed = build_attention(b, q, &context, &settings);
    return build_add(b, x, build_matmul(b, w->out, mixed));
}

static value_id feed_forward(builder *b, const layer_weights *w, value_id x) {
    value_id normed = build_rms_norm(b, x, w->gains[1], 1e-5f);
    value_id gate = build_matmul(b, w->gate, normed);
    value_id up = build_matmul(b, w->up, normed);
    value_id glu = build_glu(b, gate, up, ACTIVATION_SILU);
    return build_add(b, x, build_matmul(b, w->down, glu));
}

value_id layers_add(workload *work, const layer_shape *shape, size_t count,
                    const paged_inputs *inputs, value_id x) {
    builder *b = &work->b;
    size_t width = shape->width;
    layer_weights w;
    w.table = build_rope_table(b, inputs->context.positions,
                               workload_gains(work, shape->head_size / 2), 1);
    w.gains[0] = workload_gains(work, width);
    w.q = workload_matrix(work, TYPE_Q4_K, width, width);
    w.k = workload_matrix(work, TYPE_Q4_K, shape->kv_width, width);
    w.v = workload_matrix(work, TYPE_Q6_K, shape->kv_width, width);
    w.out = workload_matrix(work, TYPE_Q4_0, width, width);
    w.gains[1] = workload_gains(work, width);
    w.gate = workload_matrix(work, TYPE_Q4_K, shape->hidden, width);
    w.up = workload_matrix(work, TYPE_Q4_K, shape->hidden, width);
    w.down = workload_matrix(work, TYPE_Q6_K, width, shape->hidden);
    for (size_t i = 0; i < count; i++) x = feed_forward(b, &w, attend(b, shape, &w, inputs, x));
    return x;
}
