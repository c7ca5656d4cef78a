#include "runtime/placer.h"

#include "base/alloc.h"
#include "nn/network.h"
#include "plan/hot_experts.h"
#include "plan/streaming.h"
#include "runtime/streaming.h"

_Static_assert(MAX_GPUS + 1 <= MAX_PLACES, "every GPU has a place beside the host");

size_t placer_last_layer(const graph *g) {
    size_t last = 0;
    for (size_t i = 0; i < g->node_count; i++) last = MAX(last, g->nodes[i].layer);
    return last;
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

/* A node runs where its pinned weight lies. A gate, and the experts' other work, follow the product
 * before them, so that only the narrow rows cross between devices. */
static void follow_pins(const graph *g, const uint8_t *pins, uint8_t *places) {
    uint8_t pin = NOT_PINNED;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        bool follows = node->op == OP_GLU || (node->is_expert && !op_is_product(node->op));
        if (!follows || pin_of(node, pins) != NOT_PINNED) pin = pin_of(node, pins);
        if (pin != NOT_PINNED) places[i] = pin;
    }
}

/* Experts that stay on the CPU keep the nodes up to their sum, so that only a row goes each way.
 * Attention goes where its cache is stored. */
static void choose_places(const graph *g, const offload *share, bool cpu_kv, uint8_t *places) {
    size_t last = MAX(placer_last_layer(g), 1);
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        bool among_experts = node->is_expert && node->layer <= share->cpu_experts;
        bool fills_cache = op_is_store(node->op) || op_is_recurrent(node->op);
        bool on_host = among_experts || (cpu_kv && fills_cache);
        places[i] = on_host ? HOST : place_of_layer(share, node->layer, last);
    }
}

static bool wants_gpu(const placed_network *made, const offload *share) {
    for (size_t place = 1; place < MAX_PLACES; place++)
        if (made->overridden.tensors[place]) return true;
    return offload_layers(share);
}

/* By layer: the place that may take copies of its experts while the model runs, or HOST. A weight
 * that is computed does not outlast the loading, and only the model's own file, from which its
 * first weight comes, is watched for changes. NULL if out of memory. */
static uint8_t *find_expert_homes(const network *net, device *const *listed, const offload *share) {
    const graph *g = net->graph;
    size_t last = MAX(placer_last_layer(g), 1);
    uint8_t *homes = NEW_ARRAY(uint8_t, last + 1);
    if (!homes) return NULL;
    for (size_t layer = 0; layer <= last; layer++) {
        uint8_t home = place_of_layer(share, layer, last);
        homes[layer] = listed[home]->info.kind == DEVICE_DISCRETE ? home : HOST;
    }
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        if (!node->is_expert || node->op != OP_EXPERT_MATMUL) continue;
        const network_weight *stack = &net->weights[g->values[node->operands[0]].source];
        if (stack->make || stack->file != net->weights->file) homes[node->layer] = HOST;
    }
    return homes;
}

/* `places` are those of the first placement. */
static keel_status place_streaming(placed_network *made, device *const *listed,
                                   const uint8_t *homes, uint8_t *places, keel_error *err) {
    const graph *g = made->net->graph;
    size_t moved = 0;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        if (!node->is_expert || places[i] != HOST || homes[node->layer] == HOST ||
            value_rows(&g->values[node->result], &g->bounds) < STREAM_TRIAL_TOKENS)
            continue;
        places[i] = homes[node->layer];
        moved++;
    }
    if (!moved) return KEEL_OK;
    TRY(place_graph(g, listed, places, &made->streaming, err));
    made->streaming->where.culprit = &made->placed->culprit;
    return weights_add_streaming(made->weights, &made->streaming->where, err);
}

static keel_status lend_experts(placed_network *made, device *const *listed, bool streams,
                                const offload *share, uint8_t *places, keel_error *err) {
    size_t slots[MAX_PLACES] = {0}, any_slots = 0;
    for (size_t g = 0; g < MAX_GPUS; g++) any_slots |= slots[g + 1] = share->expert_slots[g];
    if (!streams && !any_slots) return KEEL_OK;
    uint8_t *homes = find_expert_homes(made->net, listed, share);
    if (!homes) return FAIL_MEMORY(err, "placing the layers");
    keel_status status = streams ? place_streaming(made, listed, homes, places, err) : KEEL_OK;
    if (status == KEEL_OK && any_slots)
        status = weights_add_hot(made->weights, listed, homes, slots, err);
    mem_free(homes);
    return status;
}

static keel_status place(placed_network *made, const device_set *devices,
                         const offload_options *asked, const offload *share, uint64_t room,
                         keel_error *err) {
    const graph *g = made->net->graph;
    made->pins = NEW_ARRAY(uint8_t, g->value_count);
    if (!made->pins) return FAIL_MEMORY(err, "placing the layers");
    TRY(overrides_match(&asked->overrides, devices, g, made->pins, &made->overridden, err));
    if (!wants_gpu(made, share)) {
        placement where = placement_on(devices->cpu, g);
        return weights_create_within(&where, room, &made->weights, err);
    }
    device *listed[MAX_PLACES] = {0};
    for (size_t i = 0; i <= devices->gpu_count; i++) listed[i] = device_at(devices, i);
    uint8_t *places = NEW_ARRAY(uint8_t, g->node_count);
    if (!places) return FAIL_MEMORY(err, "placing the layers");
    choose_places(g, share, asked->cpu_kv, places);
    follow_pins(g, made->pins, places);
    keel_status status = place_graph(g, listed, places, &made->placed, err);
    if (status == KEEL_OK)
        status = weights_create_within(&made->placed->where, room, &made->weights, err);
    if (status == KEEL_OK) status = lend_experts(made, listed, asked->streams, share, places, err);
    mem_free(places);
    return status;
}

keel_status placer_place(const network *net, const device_set *devices,
                         const offload_options *asked, const offload *share, uint64_t weight_room,
                         placed_network *made, keel_error *err) {
    *made = (placed_network){.net = net};
    keel_status status = place(made, devices, asked, share, weight_room, err);
    if (status != KEEL_OK) placed_network_free(made);
    return status;
}

void placed_network_free(placed_network *made) {
    weights_free(made->weights);
    placed_graph_free(made->placed);
    placed_graph_free(made->streaming);
    mem_free(made->pins);
    *made = (placed_network){0};
}

bool placer_uses_gpu(const placed_network *made) {
    for (size_t place = 1; made->placed && place < MAX_PLACES; place++)
        if (made->placed->where.devices[place]) return true;
    return false;
}

/* Weights are never requantized, so a layout that is smaller than the file's leaves the rest there.
 */
uint64_t placer_bytes_in_place(const placed_network *made) {
    const weight_set *weights = made->weights;
    const graph *g = weights->where.graph;
    uint64_t bytes = 0;
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        const graph_value *value = &g->values[id];
        if (value->role != ROLE_WEIGHT || place_of(&weights->where, id) != HOST) continue;
        size_t stored = value->matrices * value->rows.fixed * value->stride;
        bytes += stored - MIN(stored, weights->layouts[id].bytes);
    }
    return bytes;
}

keel_status placer_count(const placed_network *made, const plan_options *plans, size_t plan_count,
                         memory_needs *on, keel_error *err) {
    size_t buffers[MAX_PLACES] = {0};
    for (size_t i = 0; i < plan_count; i++)
        TRY(executable_add_bytes(made->weights, &plans[i], buffers, err));
    const weight_set *streaming = made->weights->streaming;
    if (streaming) TRY(executable_add_bytes(streaming, &plans[plan_count - 1], buffers, err));
    for (size_t place = 0; streaming && place < MAX_PLACES; place++)
        buffers[place] += streaming->bytes[place];
    const hot_experts *hot = made->weights->hot;
    for (size_t place = 0; hot && place < MAX_PLACES; place++)
        buffers[place] += hot->weights->bytes[place];
    /* Computed weights wait on the host until all are loaded. */
    const network *net = made->net;
    for (size_t i = 0; i < net->weight_count; i++) {
        const graph_value *value = &net->graph->values[net->weights[i].value];
        if (net->weights[i].make)
            buffers[HOST] += value->matrices * value->rows.fixed * value->stride;
    }
    for (size_t place = 0; place < MAX_PLACES; place++)
        on[place] = (memory_needs){.weights = made->weights->bytes[place],
                                   .kv_cache = states_bytes(&made->weights->where, place),
                                   .buffers = buffers[place]};
    on[HOST].weights += placer_bytes_in_place(made);
    return KEEL_OK;
}
