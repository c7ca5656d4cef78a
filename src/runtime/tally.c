#include "runtime/tally.h"

#include "plan/streaming.h"
#include "runtime/layer_search.h"
#include "runtime/mtp.h"

keel_status tally_layout(const workload *work, engine_layout layout, tally *counted,
                         keel_error *err) {
    return tally_search(work, layout, &work->options->offload, NULL, counted, err);
}

keel_status tally_search(const workload *work, engine_layout layout, const offload_options *asked,
                         fit_problem *rooms, tally *counted, keel_error *err) {
    blueprint print;
    TRY(blueprint_build(work->m, work->options, layout.context, &print, err));
    placing job = {.net = print.pass.net,
                   .devices = work->devices,
                   .asked = asked,
                   .weight_room = weight_room_of(&layout),
                   .plans = print.buckets,
                   .plan_count = print.bucket_count};
    *counted = (tally){0};
    memory_needs *on = counted->choice.on, *all = &counted->choice.needs;
    keel_status status = rooms ? search_layers(&job, rooms, &layout.share, &print.on, on, err)
                               : place_share(&job, &layout.share, &print.on, on, err);
    if (status == KEEL_OK && print.on.streaming)
        layout.streamed_bytes = streamed_bytes(print.on.weights->streaming);
    counted->choice.layout = layout;
    counted->choice.overridden = print.on.overridden;
    if (status == KEEL_OK) counted->in_place = placer_bytes_in_place(&print.on);
    if (status == KEEL_OK) counted->experts = print.on.weights->expert_bytes;
    on[HOST].buffers += print.shape.outputs * output_size(model_describe(work->m)) * sizeof(float);
    on[HOST].buffers += mtp_host_bytes(model_describe(work->m), &print.shape);
    const graph *g = print.pass.graph;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++)
        if (node->is_expert) counted->expert_layers = MAX(counted->expert_layers, node->layer);
    all->context = layout.context;
    for (size_t place = 0; place <= work->devices->gpu_count; place++) {
        memory_needs *own = &on[place];
        if (status == KEEL_OK)
            counted->choice.hot[place] = hot_summarize(print.on.weights->hot, place);
        own->context = layout.context;
        all->weights += own->weights;
        all->kv_cache += own->kv_cache;
        all->buffers += own->buffers;
    }
    blueprint_free(&print);
    return status;
}
