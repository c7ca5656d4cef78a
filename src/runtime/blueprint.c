#include "runtime/blueprint.h"

#include "base/alloc.h"
#include "runtime/kv_cache.h"

_Static_assert(MAX_GPUS + 1 <= MAX_PLACES, "every GPU has a place beside the host");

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

/* `layer` is a node's, and `last` the output's. */
static uint8_t place_of_layer(const offload *share, size_t layer, size_t last) {
    if (layer == 0 && share->embedding) layer = 1;
    size_t end = last - offload_layers(share), place = HOST;
    while (layer > end) end += share->layers[place++];
    return (uint8_t)place;
}

static uint8_t pin_of(const graph_node *node, const uint8_t *pins) {
    for (int j = 0; j < node->operand_count; j++)
        if (pins[node->operands[j]] != NOT_PINNED) return pins[node->operands[j]];
    return NOT_PINNED;
}

/* A node runs where its pinned weight lies. An activation or a sum of experts follows the product
 * before it, so that only the narrow rows cross between devices. */
static void follow_pins(const graph *g, const uint8_t *pins, uint8_t *places) {
    uint8_t pin = NOT_PINNED;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        if (node->op != OP_GLU && node->op != OP_WEIGHTED_SUM) pin = pin_of(node, pins);
        if (pin != NOT_PINNED) places[i] = pin;
    }
}

/* Experts that stay on the CPU keep the nodes up to their sum, so that only a row goes each way.
 * Attention goes where its cache is stored. */
static void choose_places(const graph *g, const offload *share, bool cpu_kv, uint8_t *places) {
    size_t last = g->nodes[g->node_count - 1].layer;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        bool among_experts = node->is_expert && node->layer <= share->cpu_experts;
        bool on_host = among_experts || (cpu_kv && g->values[node->result].role == ROLE_STATE);
        places[i] = on_host ? HOST : place_of_layer(share, node->layer, last);
    }
}

static bool uses_gpu(const blueprint *print, const offload *share) {
    for (size_t place = 1; place < MAX_PLACES; place++)
        if (print->overridden.tensors[place]) return true;
    return offload_layers(share);
}

static keel_status place(blueprint *print, const device_set *devices, const offload_options *asked,
                         const engine_layout *layout, keel_error *err) {
    const graph *g = print->pass.graph;
    print->pins = NEW_ARRAY(uint8_t, g->value_count);
    if (!print->pins) return FAIL_MEMORY(err, "placing the layers");
    TRY(overrides_match(&asked->overrides, devices, g, print->pins, &print->overridden, err));
    uint64_t room = layout->from_file ? layout->weight_room : AMPLE_ROOM;
    if (!uses_gpu(print, &layout->share)) {
        placement where = placement_on(devices->cpu, g);
        return weights_create_within(&where, room, &print->weights, err);
    }
    device *listed[MAX_PLACES] = {0};
    for (size_t i = 0; i <= devices->gpu_count; i++) listed[i] = device_at(devices, i);
    uint8_t *places = NEW_ARRAY(uint8_t, g->node_count);
    if (!places) return FAIL_MEMORY(err, "placing the layers");
    choose_places(g, &layout->share, asked->cpu_kv, places);
    follow_pins(g, print->pins, places);
    keel_status status = place_graph(g, listed, places, &print->placed, err);
    mem_free(places);
    TRY(status);
    return weights_create_within(&print->placed->where, room, &print->weights, err);
}

keel_status blueprint_create(const model *m, const device_set *devices,
                             const engine_options *options, const engine_layout *layout,
                             blueprint *made, keel_error *err) {
    *made = (blueprint){.shape = shape_for(model_describe(m), options, layout->context)};
    TRY(forward_build(m, &made->shape, &made->pass, err));
    choose_buckets(made, options->in_step);
    keel_status status = place(made, devices, &options->offload, layout, err);
    if (status != KEEL_OK) blueprint_free(made);
    return status;
}

void blueprint_free(blueprint *print) {
    weights_free(print->weights);
    placed_graph_free(print->placed);
    mem_free(print->pins);
    forward_free(&print->pass);
    *print = (blueprint){0};
}
