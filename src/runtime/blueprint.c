#include "runtime/blueprint.h"

#include "runtime/kv_cache.h"
#include "runtime/streaming.h"

/* A row of logits can take 1 MiB, so even with many_logits a step gives only so many. */
enum { MANY_OUTPUTS = 128, SMALL_BATCH = 16 };

/* A row of the recurrent states' logs can take 3 MiB, so the sequences share so many. */
enum { LOG_ROWS = 64, LEAST_LOG_DEPTH = 4 };

/* The number of snapshots that keel chooses. Their budget grows with the context, so that it
 * shrinks where memory is short. */
enum { LEAST_SNAPSHOTS = 4, MOST_SNAPSHOTS = 32, BUDGET_PER_TOKEN = 64 * 1024 };
#define LARGEST_BUDGET (2 * GIB)

static size_t longest_draft(const model_info *info, const engine_options *options) {
    size_t most =
        usable_draft_kinds(&options->draft, info) ? MIN(options->draft.most, MAX_DRAFT) : 0;
    if (!model_has_pool(info, POOL_RECURRENT)) return most;
    return MIN(most, MIN(MAX(LOG_ROWS / options->sequences, LEAST_LOG_DEPTH), SMALL_BATCH) - 1);
}

bool cache_written_by(const forward_pass *pass, const graph_node *node, value_id *state,
                      pool_kind *pool) {
    if (op_is_store(node->op)) {
        *state = node->result;
        *pool = node->operands[1] == pass->inputs.slots[POOL_WINDOW] ? POOL_WINDOW : POOL_FULL;
        return true;
    }
    if (!op_is_recurrent(node->op)) return false;
    *state = node->operands[RECURRENT_SLOTS];
    *pool = POOL_RECURRENT;
    return true;
}

uint64_t snapshot_bytes(const forward_pass *pass, size_t window) {
    const size_t rows[] = {[POOL_WINDOW] = round_up(window, PAGE_TOKENS), [POOL_RECURRENT] = 1};
    const graph *g = pass->graph;
    uint64_t bytes = 0;
    for (size_t i = 0; i < g->node_count; i++) {
        value_id state;
        pool_kind pool;
        if (cache_written_by(pass, &g->nodes[i], &state, &pool))
            bytes += rows[pool] * g->values[state].stride;
    }
    return bytes;
}

static keel_status count_snapshots(const model *m, const engine_options *options, size_t context,
                                   size_t *count, keel_error *err) {
    const model_info *info = model_describe(m);
    bool has_use = info->window || model_has_pool(info, POOL_RECURRENT);
    *count = has_use ? options->snapshots : 0;
    if (*count != SNAPSHOTS_AUTO) return KEEL_OK;
    forward_shape shape = smallest_shape(info);
    shape.key_type = options->key_type;
    shape.value_type = options->value_type;
    shape.mtp_tokens = shape.mtp_outputs = 0;
    forward_pass pass;
    TRY(forward_build(m, &shape, &pass, err));
    uint64_t budget = MIN((uint64_t)context * BUDGET_PER_TOKEN, LARGEST_BUDGET);
    uint64_t each = snapshot_bytes(&pass, info->window), fitting = each ? budget / each : 0;
    forward_free(&pass);
    *count = MIN(MAX(fitting, LEAST_SNAPSHOTS), MIN(MOST_SNAPSHOTS, context / PAGE_TOKENS));
    return KEEL_OK;
}

static keel_status choose_shape(const model *m, const engine_options *options, size_t context,
                                blueprint *print, keel_error *err) {
    const model_info *info = model_describe(m);
    forward_shape *shape = &print->shape;
    /* A picture that is seen whole takes one step, beside a token of each other sequence. */
    bool is_whole = options->picture_tokens && info->pictures.seen_whole;
    size_t batch = MAX(options->batch, is_whole ? options->picture_tokens + options->sequences : 0);
    *shape = (forward_shape){.tokens = MIN(batch, context),
                             .picture_tokens = options->picture_tokens,
                             .sequences = options->sequences,
                             .key_type = options->key_type,
                             .value_type = options->value_type,
                             .stage = options->stage};
    print->longest_draft = MIN(longest_draft(info, options), shape->tokens - 1);
    size_t outputs = options->sequences + print->longest_draft;
    shape->outputs = MIN(MAX(outputs, options->many_logits ? MANY_OUTPUTS : 1), shape->tokens);
    if (print->longest_draft && usable_draft_kinds(&options->draft, info) & DRAFT_MTP) {
        shape->mtp_tokens = shape->tokens;
        shape->mtp_outputs = MIN(shape->sequences, shape->tokens);
    }
    TRY(count_snapshots(m, options, context, &shape->snapshots, err));
    kv_choose_pages(context, info->window, shape);
    if (model_has_pool(info, POOL_RECURRENT))
        slots_choose(shape, print->longest_draft + 1, shape->snapshots);
    return KEEL_OK;
}

static void choose_buckets(blueprint *print, bool in_step) {
    size_t least = in_step ? MIN(print->shape.sequences, SMALL_BATCH - 1) : 1;
    const size_t sizes[MAX_BUCKETS] = {least, SMALL_BATCH, print->shape.tokens};
    size_t tokens = 0;
    while (tokens < print->shape.tokens) {
        tokens = MIN(sizes[print->bucket_count], print->shape.tokens);
        plan_options *bucket = &print->buckets[print->bucket_count++];
        bucket->pipelined = tokens > SMALL_BATCH;
        symbol_sizes *bounds = &bucket->bounds;
        bounds->of[print->pass.token_symbol] = tokens;
        bounds->of[print->pass.output_symbol] = MIN(tokens, print->shape.outputs);
        if (!print->shape.mtp_tokens) continue;
        bucket->sequel = print->pass.mtp.token_symbol;
        bounds->of[print->pass.mtp.token_symbol] = tokens;
        bounds->of[print->pass.mtp.output_symbol] = MIN(tokens, print->shape.mtp_outputs);
    }
}

keel_status blueprint_build(const model *m, const engine_options *options, size_t context,
                            blueprint *made, keel_error *err) {
    *made = (blueprint){0};
    TRY(choose_shape(m, options, context, made, err));
    TRY(forward_build(m, &made->shape, &made->pass, err));
    choose_buckets(made, options->in_step);
    return KEEL_OK;
}

keel_status blueprint_create(const model *m, const device_set *devices,
                             const engine_options *options, const engine_layout *layout,
                             blueprint *made, keel_error *err) {
    engine_options streaming = streaming_options(options);
    if (layout->streamed_bytes) options = &streaming;
    TRY(blueprint_build(m, options, layout->context, made, err));
    keel_status status = placer_place(made->pass.net, devices, &options->offload, &layout->share,
                                      weight_room_of(layout), &made->on, err);
    if (status != KEEL_OK) blueprint_free(made);
    return status;
}

void blueprint_free(blueprint *print) {
    placed_network_free(&print->on);
    forward_free(&print->pass);
    *print = (blueprint){0};
}
