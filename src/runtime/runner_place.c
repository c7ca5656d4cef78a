/* Chooses one GPU for a network, and keeps count of the networks that are loaded together. */
#include "runtime/choice_report.h"
#include "runtime/layer_search.h"
#include "runtime/runner.h"

memory_room memory_room_of(const device_set *devices, const offload_options *asked) {
    memory_room room = {.devices = devices,
                        .gpu_layers = asked->layers,
                        .require_gpu =
                            gpu_is_required(devices, &(engine_options){.offload = *asked})};
    for (size_t place = 0; place <= devices->gpu_count; place++)
        room.available[place] = memory_available(devices, place, asked->layers != LAYERS_AUTO);
    return room;
}

/* The last `layers` on one GPU, and what that takes. */
typedef struct {
    size_t gpu, layers;
    memory_needs on[MAX_PLACES];
} split;

/* Here layer 0 is a layer like any other. */
static size_t layer_count(const graph *g) {
    return placer_last_layer(g) + 1;
}

static placing placing_of(const runner *run, const device_set *devices) {
    static const offload_options as_many_as_fit = {.layers = LAYERS_AUTO};
    return (placing){&run->net, devices, &as_many_as_fit, AMPLE_ROOM, &run->plan, 1};
}

/* Leaves the network placed that way. */
static keel_status count(runner *run, const device_set *devices, size_t gpu, size_t layers,
                         split *s, keel_error *err) {
    *s = (split){.gpu = gpu, .layers = layers};
    size_t all = layer_count(run->net.graph);
    run->share = (offload){.embedding = layers == all};
    if (layers) run->share.layers[gpu - 1] = MAX(MIN(layers, all - 1), 1);
    placing job = placing_of(run, devices);
    return place_share(&job, &run->share, &run->on, s->on, err);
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

static keel_status layers_that_fit(runner *run, const memory_room *room, size_t gpu, size_t *layers,
                                   keel_error *err) {
    device_set alone = {
        .gpus = {device_at(room->devices, gpu)}, .gpu_count = 1, .cpu = room->devices->cpu};
    placing job = placing_of(run, &alone);
    fit_problem problem = {.gpus = {{.room = left_on(room, gpu)}}, .gpu_count = 1};
    offload share;
    memory_needs on[MAX_PLACES];
    TRY(search_layers(&job, &problem, &share, &run->on, on, err));
    *layers = memory_total(&on[1]) <= left_on(room, gpu) ? share.layers[0] : 0;
    return KEEL_OK;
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
    size_t fitting;
    TRY(layers_that_fit(run, room, roomiest, &fitting, err));
    return count(run, devices, roomiest, MAX(MIN(fitting, asked - 1), room->require_gpu), s, err);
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
    if (run->on.placed) report_unsupported(room->devices, run->on.placed);
    if (room->require_gpu && !placer_uses_gpu(&run->on))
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
    split s;
    keel_status status = choose(run, room, &s, err);
    if (status == KEEL_OK)
        status = fits(room, &s) ? report(run, room, &s, err) : refuse(run, room, &s, err);
    placed_network_free(&run->on);
    run->devices = status == KEEL_OK ? *room->devices : (device_set){0};
    TRY(status);
    memcpy(run->needs, s.on, sizeof run->needs);
    for (size_t place = 0; place < MAX_PLACES; place++)
        room->taken[place] += memory_total(&s.on[place]);
    return KEEL_OK;
}
