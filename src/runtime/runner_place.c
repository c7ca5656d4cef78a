/* Counts a network's memory from the plan that loading would make, and chooses its devices. */
#include "base/alloc.h"
#include "runtime/choice_report.h"
#include "runtime/runner_parts.h"

memory_room memory_room_of(const device_set *devices, const offload_options *asked) {
    memory_room room = {.devices = devices,
                        .gpu_layers = asked->layers,
                        .require_gpu =
                            gpu_is_required(devices, &(engine_options){.offload = *asked})};
    for (size_t place = 0; place <= devices->gpu_count; place++)
        room.available[place] = memory_available(devices, place, asked->layers != LAYERS_AUTO);
    return room;
}

keel_status runner_count_weights(const runner *run, weight_set **weights, keel_error *err) {
    return run->placed ? weights_create_placed(&run->placed->where, false, weights, err)
                       : weights_create(run->cpu, run->net.graph, false, weights, err);
}

/* The last `layers` on one GPU, and what that takes. */
typedef struct {
    size_t gpu, layers;
    memory_needs on[MAX_PLACES];
} split;

static size_t layer_count(const graph *g) {
    size_t count = 1;
    for (size_t i = 0; i < g->node_count; i++) count = MAX(count, (size_t)g->nodes[i].layer + 1);
    return count;
}

static keel_status place_nodes(runner *run, const device_set *devices, const split *s,
                               keel_error *err) {
    const graph *g = run->net.graph;
    placed_graph_free(run->placed);
    run->placed = NULL;
    if (!s->layers) return KEEL_OK;
    device *listed[MAX_PLACES] = {[HOST] = devices->cpu};
    listed[s->gpu] = device_at(devices, s->gpu);
    uint8_t *places = NEW_ARRAY(uint8_t, g->node_count);
    if (!places) return FAIL_MEMORY(err, "placing the layers");
    size_t first = layer_count(g) - s->layers;
    for (size_t i = 0; i < g->node_count; i++)
        places[i] = (uint8_t)(g->nodes[i].layer >= first ? s->gpu : HOST);
    keel_status status = place_graph(g, listed, places, &run->placed, err);
    mem_free(places);
    return status;
}

/* Leaves the network placed that way. */
static keel_status count(runner *run, const device_set *devices, size_t gpu, size_t layers,
                         split *s, keel_error *err) {
    *s = (split){.gpu = gpu, .layers = layers};
    TRY(place_nodes(run, devices, s, err));
    weight_set *weights;
    TRY(runner_count_weights(run, &weights, err));
    size_t buffers[MAX_PLACES] = {0};
    keel_status status = executable_add_bytes(weights, &run->plan, buffers, err);
    /* Computed weights wait on the host until all are loaded. */
    for (size_t i = 0; i < run->net.weight_count; i++) {
        const graph_value *value = &run->net.graph->values[run->net.weights[i].value];
        if (run->net.weights[i].make) buffers[HOST] += value->rows.fixed * value->stride;
    }
    for (size_t place = 0; place <= devices->gpu_count; place++)
        s->on[place] = (memory_needs){.weights = weights->bytes[place],
                                      .kv_cache = states_bytes(&weights->where, place),
                                      .buffers = buffers[place]};
    weights_free(weights);
    return status;
}

static uint64_t left_on(const memory_room *room, size_t place) {
    uint64_t taken = room->taken[place];
    for (size_t gpu = 1; place == HOST && gpu <= room->devices->gpu_count; gpu++)
        taken += taken_from_host(&device_at(room->devices, gpu)->info, room->taken[gpu]);
    return room->available[place] - MIN(taken, room->available[place]);
}

static uint64_t left_to_cpu(const memory_room *room, const split *s) {
    uint64_t left = left_on(room, HOST);
    if (!s->layers) return left;
    const device_info *gpu = &device_at(room->devices, s->gpu)->info;
    uint64_t before = room->taken[s->gpu], after = before + memory_total(&s->on[s->gpu]);
    return left - MIN(left, taken_from_host(gpu, after) - taken_from_host(gpu, before));
}

static bool gpu_holds(const memory_room *room, const split *s) {
    return !s->layers || (memory_total(&s->on[s->gpu]) <= left_on(room, s->gpu));
}

static bool fits(const memory_room *room, const split *s) {
    return gpu_holds(room, s) && memory_total(&s->on[HOST]) <= left_to_cpu(room, s);
}

static keel_status choose(runner *run, const memory_room *room, split *s, keel_error *err) {
    const device_set *devices = room->devices;
    size_t asked = devices->gpu_count ? MIN(room->gpu_layers, layer_count(run->net.graph)) : 0;
    if (!asked) return count(run, devices, HOST, 0, s, err);
    size_t roomiest = 1;
    for (size_t gpu = 1; gpu <= devices->gpu_count; gpu++) {
        TRY(count(run, devices, gpu, asked, s, err));
        if (fits(room, s)) return KEEL_OK;
        if (left_on(room, gpu) > left_on(room, roomiest)) roomiest = gpu;
    }
    if (room->gpu_layers != LAYERS_AUTO) return count(run, devices, roomiest, asked, s, err);
    size_t fitting = room->require_gpu, too_many = asked;
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        TRY(count(run, devices, roomiest, middle, s, err));
        *(gpu_holds(room, s) ? &fitting : &too_many) = middle;
    }
    return count(run, devices, roomiest, fitting, s, err);
}

static keel_status refuse(const runner *run, const memory_room *room, const split *s,
                          keel_error *err) {
    size_t place = gpu_holds(room, s) ? HOST : s->gpu;
    bool forced = place != HOST && room->gpu_layers != LAYERS_AUTO;
    return FAIL(err, KEEL_ERROR_MEMORY,
                forced ? "lower -ngl, or leave it out, and keel will place what fits"
                       : "free some memory, or use smaller model files or a shorter song",
                "not enough memory on %s: %s needs %s, and %s is available",
                device_at(room->devices, place)->info.name, run->net.title,
                format_needs(&s->on[place]).text,
                format_size(place == HOST ? left_to_cpu(room, s) : left_on(room, place)).text);
}

static keel_status report(const runner *run, const memory_room *room, const split *s,
                          keel_error *err) {
    const placed_graph *placed = run->placed;
    if (placed) report_unsupported(room->devices, placed);
    if (room->require_gpu && !(placed && placed->where.devices[s->gpu]))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use --device cpu",
                    "a GPU was asked for, but none can run any part of %s", run->net.title);
    if (room->devices->gpu_count && room->gpu_layers == LAYERS_AUTO &&
        s->layers < layer_count(run->net.graph))
        log_line(LOG_WARNING,
                 "%s does not fit in GPU memory, so %s of it runs on the CPU, which is slower",
                 run->net.title, s->layers ? "part" : "all");
    size_t place = s->layers ? s->gpu : HOST;
    log_line(LOG_DEBUG, "%s needs %s on %s", run->net.title, format_needs(&s->on[place]).text,
             device_at(room->devices, place)->info.name);
    return KEEL_OK;
}

keel_status runner_place(runner *run, memory_room *room, keel_error *err) {
    runner_unload(run);
    run->cpu = room->devices->cpu;
    split s;
    keel_status status = choose(run, room, &s, err);
    if (status == KEEL_OK)
        status = fits(room, &s) ? report(run, room, &s, err) : refuse(run, room, &s, err);
    if (status != KEEL_OK) run->cpu = NULL;
    TRY(status);
    for (size_t place = 0; place < MAX_PLACES; place++)
        room->taken[place] += memory_total(&s.on[place]);
    return KEEL_OK;
}
