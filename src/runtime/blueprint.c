#include "runtime/blueprint.h"

#include "runtime/kv_cache.h"

/* A row of logits can take 1 MiB, so even with many_logits a step gives only so many. */
enum { MANY_OUTPUTS = 128, SMALL_BATCH = 16 };

static forward_shape shape_for(const model_info *info, const engine_options *options,
                               size_t context) {
    forward_shape shape = {.tokens = MIN(options->batch, context),
                           .sequences = options->sequences,
                           .key_type = options->key_type,
                           .value_type = options->value_type};
    size_t outputs = MAX(options->sequences, options->many_logits ? (size_t)MANY_OUTPUTS : 1);
    shape.outputs = MIN(outputs, shape.tokens);
    kv_choose_pages(context, info->window, &shape);
    return shape;
}

static void choose_buckets(blueprint *print, bool in_step) {
    size_t least = in_step ? MIN(print->shape.sequences, SMALL_BATCH - 1) : 1;
    const size_t sizes[MAX_BUCKETS] = {least, SMALL_BATCH, print->shape.tokens};
    size_t tokens = 0;
    while (tokens < print->shape.tokens) {
        tokens = MIN(sizes[print->bucket_count], print->shape.tokens);
        symbol_sizes *bounds = &print->buckets[print->bucket_count++].bounds;
        bounds->of[print->pass.token_symbol] = tokens;
        bounds->of[print->pass.output_symbol] = MIN(tokens, print->shape.outputs);
    }
}

keel_status blueprint_build(const model *m, const engine_options *options, size_t context,
                            blueprint *made, keel_error *err) {
    *made = (blueprint){.shape = shape_for(model_describe(m), options, context)};
    TRY(forward_build(m, &made->shape, &made->pass, err));
    choose_buckets(made, options->in_step);
    return KEEL_OK;
}

keel_status blueprint_create(const model *m, const device_set *devices,
                             const engine_options *options, const engine_layout *layout,
                             blueprint *made, keel_error *err) {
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
