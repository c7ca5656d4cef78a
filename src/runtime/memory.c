#include "runtime/memory.h"

#include <stdio.h>

#include "runtime/hot_sizes.h"
#include "runtime/streaming.h"

enum {
    CONTEXT_STEP = 256,  /* a context that keel chooses is a multiple of this */
    LEAST_CONTEXT = 512, /* and at least this, unless the model's own is less */
    /* and at most this, where more would push weights off a GPU or out of memory */
    MODEST_CONTEXT = 4096,
    FROM_FILE_RATIO = 2,  /* weights above this many times the memory are too slow to use */
    EXPERTS_DISCOUNT = 4, /* where experts count for one part in so many, as a token reads few */
    /* Weights that do not fit give up one part in so many of the memory to a context that keel
     * chooses, and one to the pages of the file that are being read. */
    FROM_FILE_PARTS = 16,
};

typedef struct {
    workload work;
    uint64_t available[MAX_PLACES];
    offload_options asked;
    bool whole; /* nothing more may stay on the CPU than is asked */
    bool from_file;
} budget;

needs_text format_needs(const memory_needs *needs) {
    needs_text made;
    snprintf(made.text, sizeof made.text, "%s (weights %s, KV cache %s, buffers %s)",
             format_size(memory_total(needs)).text, format_size(needs->weights).text,
             format_size(needs->kv_cache).text, format_size(needs->buffers).text);
    return made;
}

/* What the caller has set aside on a GPU uses up its dedicated part first. */
static uint64_t host_bytes_for(const budget *b, size_t place, uint64_t bytes) {
    const device_info *gpu = &device_at(b->work.devices, place)->info;
    uint64_t aside = b->work.options->set_aside[place];
    return taken_from_host(gpu, aside + bytes) - taken_from_host(gpu, aside);
}

static gpu_room room_on(const budget *b, size_t place) {
    uint64_t room = b->available[place], shared = host_bytes_for(b, place, room);
    return (gpu_room){.room = room, .in_host = shared > 0, .dedicated = room - shared};
}

static uint64_t excess(const budget *b, const tally *t, size_t place) {
    uint64_t total = memory_total(&t->choice.on[place]);
    return total - MIN(total, b->available[place]);
}

/* The first GPU that is given too much, or else HOST. */
static size_t overfull_gpu(const budget *b, const tally *t) {
    for (size_t place = 1; place <= b->work.devices->gpu_count; place++)
        if (excess(b, t, place)) return place;
    return HOST;
}

/* What is left to the CPU by the GPUs whose memory is the host's. */
static uint64_t left_to_cpu(const budget *b, const tally *t) {
    uint64_t left = b->available[HOST];
    for (size_t place = 1; place <= b->work.devices->gpu_count; place++)
        left -= MIN(left, host_bytes_for(b, place, memory_total(&t->choice.on[place])));
    return left;
}

/* The CPU's KV cache takes memory only as it fills, but a GPU's is all taken at once, and cannot be
 * swapped. So a context that keel chooses leaves a desktop as much as such a cache takes from it.
 */
static uint64_t kept_for_desktop(const budget *b, const tally *t) {
    if (b->work.options->context || t->choice.layout.context <= MODEST_CONTEXT) return 0;
    uint64_t kept = 0;
    for (size_t place = 1; place <= b->work.devices->gpu_count; place++) {
        const memory_needs *own = &t->choice.on[place];
        kept += MIN(own->kv_cache, host_bytes_for(b, place, memory_total(own)));
    }
    return kept;
}

static bool fits(const budget *b, const tally *t) {
    const memory_needs *host = &t->choice.on[HOST];
    uint64_t left = left_to_cpu(b, t);
    if (overfull_gpu(b, t) != HOST || (b->whole && !t->choice.layout.share.embedding)) return false;
    if (!b->from_file) return memory_total(host) + kept_for_desktop(b, t) <= left;
    bool could_shrink = !b->work.options->context && host->context > LEAST_CONTEXT;
    if (could_shrink && host->kv_cache > left / FROM_FILE_PARTS) return false;
    uint64_t counted = host->weights - t->experts + t->experts / EXPERTS_DISCOUNT;
    return memory_total(host) - t->in_place <= left && counted / FROM_FILE_RATIO <= left;
}

static keel_status count(const budget *b, size_t context, tally *t, keel_error *err) {
    const device_set *devices = b->work.devices;
    engine_layout layout = {.context = context, .from_file = b->from_file};
    if (!devices->gpu_count || !b->asked.layers) return tally_layout(&b->work, layout, t, err);

    fit_problem problem = {.gpu_count = devices->gpu_count,
                           .host_room = b->available[HOST],
                           .spread = devices->is_explicit};
    for (size_t g = 0; g < devices->gpu_count; g++) problem.gpus[g] = room_on(b, g + 1);
    return tally_search(&b->work, layout, &b->asked, &problem, t, err);
}

/* The largest context from `least` to `most` that fits. If none does, the tally at `least`. */
static keel_status find_largest(const budget *b, size_t least, size_t most, tally *best,
                                keel_error *err) {
    TRY(count(b, most, best, err));
    if (least == most || fits(b, best)) return KEEL_OK;
    TRY(count(b, least, best, err));
    if (!fits(b, best)) return KEEL_OK;
    size_t fitting = least / CONTEXT_STEP, too_many = ceil_div(most, CONTEXT_STEP);
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        tally t;
        TRY(count(b, middle * CONTEXT_STEP, &t, err));
        if (fits(b, &t)) {
            fitting = middle;
            *best = t;
        } else {
            too_many = middle;
        }
    }
    return KEEL_OK;
}

static keel_status refuse(const budget *b, const tally *t, keel_error *err) {
    size_t place = overfull_gpu(b, t), context = t->choice.layout.context;
    uint64_t available = place == HOST ? left_to_cpu(b, t) : b->available[place];
    tally smaller;
    TRY(find_largest(b, MIN(CONTEXT_STEP, context), context, &smaller, err));
    error_set(err, KEEL_ERROR_MEMORY, "free some memory, or lower the batch size with -ub",
              "not enough memory on %s: with a context of %zu tokens %s needs %s, and %s is "
              "available",
              device_at(b->work.devices, place)->info.name, context,
              offload_layers(&t->choice.layout.share) ? "its share of the model" : "the model",
              format_needs(&t->choice.on[place]).text, format_size(available).text);
    const engine_options *options = b->work.options;
    const memory_needs *least = &smaller.choice.on[place];
    uint64_t rest = least->kv_cache + least->buffers;
    bool smallest_cache = type_info_of(options->key_type)->scheme.block_weights > 1 &&
                          type_info_of(options->value_type)->scheme.block_weights > 1;
    if (fits(b, &smaller))
        error_remedy(err, "a context of %zu tokens would fit: use -c %zu%s", least->context,
                     least->context,
                     smallest_cache ? "" : ", or shrink the KV cache with -ctk q8_0 -ctv q8_0");
    else if (place != HOST && t->choice.overridden.tensors[place])
        error_remedy(err, "put fewer tensors there with -ot, or fewer layers with -ngl");
    else if (place != HOST && b->asked.layers != LAYERS_AUTO)
        error_remedy(err, "lower -ngl, or leave it out, and keel will place what fits");
    else if (rest < available)
        error_remedy(err,
                     "weights of up to %s would fit: use a smaller model or quantization, or free "
                     "some memory",
                     format_size(available - rest).text);
    return KEEL_ERROR_MEMORY;
}

static size_t largest_context(const model *m, const engine_options *options) {
    return options->context ? options->context
                            : MIN(model_describe(m)->trained_context, MAX_CONTEXT);
}

keel_status memory_count(const model *m, device *cpu, const engine_options *options,
                         memory_needs *needs, keel_error *err) {
    TRY(engine_options_check(options, model_describe(m), err));
    engine_options alone = *options;
    alone.offload.overrides.count = 0;
    tally t;
    TRY(tally_layout(&(workload){m, &(device_set){.cpu = cpu}, &alone},
                     (engine_layout){.context = largest_context(m, options)}, &t, err));
    *needs = t.choice.needs;
    return KEEL_OK;
}

uint64_t memory_available(const device_set *devices, size_t place, bool no_choice) {
    uint64_t free_bytes = device_at(devices, place)->info.free_bytes;
    uint64_t margin = place == HOST ? MIN(free_bytes / 16, 256 * MIB)
                      : no_choice   ? 0
                                    : MIN(free_bytes / 8, 512 * MIB);
    return free_bytes - margin;
}

static void find_available(budget *b, const uint64_t *caps, bool no_choice) {
    for (size_t place = 0; place <= b->work.devices->gpu_count; place++) {
        uint64_t room = memory_available(b->work.devices, place, no_choice);
        room -= MIN(room, b->work.options->set_aside[place]);
        b->available[place] = MIN(room, caps ? caps[place] : UINT64_MAX);
    }
}

/* `t` has all the weights in the file. Those that there is room for are loaded instead. */
static keel_status load_what_fits(const budget *b, tally *t, keel_error *err) {
    uint64_t left = left_to_cpu(b, t);
    uint64_t taken = memory_total(&t->choice.on[HOST]) - t->in_place + left / FROM_FILE_PARTS;
    engine_layout layout = t->choice.layout;
    layout.weight_room = left - MIN(left, taken);
    return tally_layout(&b->work, layout, t, err);
}

/* Tries the layouts from fastest to slowest. If none fits, `t` is the tally to explain that by. */
static keel_status search(const budget *b, tally *t, bool *found, keel_error *err) {
    const engine_options *options = b->work.options;
    size_t most = largest_context(b->work.m, options);
    size_t least = options->context ? most : MIN(most, LEAST_CONTEXT);
    size_t modest = options->context ? most : MIN(most, MODEST_CONTEXT);
    *found = true;
    if (b->work.devices->gpu_count &&
        b->asked.layers >= offloadable_layers(model_describe(b->work.m))) {
        budget whole = *b;
        whole.whole = true;
        whole.asked.layers = LAYERS_ALL;
        TRY(find_largest(&whole, modest, most, t, err));
        if (fits(&whole, t)) return KEEL_OK;
        most = modest;
    }
    TRY(find_largest(b, least, most, t, err));
    if (fits(b, t)) return KEEL_OK;

    budget from_file = *b;
    from_file.from_file = true;
    tally slow;
    TRY(find_largest(&from_file, least, modest, &slow, err));
    *found = fits(&from_file, &slow);
    if (!*found) return KEEL_OK;
    *t = slow;
    return load_what_fits(b, t, err);
}

static bool has_cpu_experts_for_gpu(const tally *t) {
    const engine_layout *layout = &t->choice.layout;
    return !layout->from_file && offload_layers(&layout->share) &&
           (layout->share.cpu_experts || t->choice.overridden.tensors[HOST]);
}

/* With room to cache the part of the file that is streamed. */
static bool host_holds(const budget *b, const tally *t) {
    uint64_t streamed = t->choice.layout.streamed_bytes;
    return memory_total(&t->choice.on[HOST]) + streamed - MIN(streamed, t->in_place) <=
           left_to_cpu(b, t);
}

/* Streaming needs more of a GPU's memory. It may take that from the experts there, and from a
 * context that keel chose, but not from whole layers. */
static keel_status try_streaming(const budget *b, tally *t, keel_error *err) {
    const engine_layout *plain = &t->choice.layout;
    engine_options options = streaming_options(b->work.options);
    if (!b->work.options->stream_batch ||
        MIN(options.batch, plain->context) < STREAM_TRIAL_TOKENS || !has_cpu_experts_for_gpu(t))
        return KEEL_OK;
    budget streaming = *b;
    streaming.work.options = &options;
    streaming.asked.streams = true;
    tally other;
    bool found;
    TRY(search(&streaming, &other, &found, err));
    const engine_layout *layout = &other.choice.layout;
    if (found && layout->streamed_bytes && !layout->from_file &&
        offload_layers(&layout->share) >= offload_layers(&plain->share) &&
        layout->context >= MAX(plain->context / 2, MIN(plain->context, MODEST_CONTEXT)) &&
        host_holds(b, &other))
        *t = other;
    return KEEL_OK;
}

/* The same memory gets more hits as a cache for all layers than it does holding all the experts of
 * a few. But the CPU then has more of each prompt, so this is only for when it has a third already.
 */
static bool should_cache_every_layer(const budget *b, const tally *t) {
    const offload *share = &t->choice.layout.share;
    for (size_t g = 0; g < b->work.devices->gpu_count; g++)
        if (share->layers[g] && b->work.devices->gpus[g]->info.kind != DEVICE_DISCRETE)
            return false;
    return b->asked.layers == LAYERS_AUTO && !b->asked.cpu_experts &&
           b->work.options->expert_cache == EXPERT_CACHE_AUTO &&
           share->cpu_experts < t->expert_layers && 3 * share->cpu_experts >= t->expert_layers;
}

static bool has_hot_experts(const tally *t) {
    for (size_t place = 1; place < MAX_PLACES; place++)
        if (t->choice.hot[place].layers) return true;
    return false;
}

/* A cache takes only what is spare, so it always leaves a GPU its margin. */
static keel_status try_hot_experts(budget b, const uint64_t *caps, tally *t, keel_error *err) {
    if (!b.work.options->expert_cache || !has_cpu_experts_for_gpu(t)) return KEEL_OK;
    find_available(&b, caps, false);
    engine_options streaming = streaming_options(b.work.options);
    if (t->choice.layout.streamed_bytes) b.work.options = &streaming;
    engine_layout layouts[2] = {t->choice.layout, t->choice.layout};
    layouts[0].share.cpu_experts = t->expert_layers;
    for (size_t i = !should_cache_every_layer(&b, t); i < COUNT_OF(layouts); i++) {
        tally cached;
        TRY(tally_with_hot_experts(&b.work, layouts[i], b.available, &cached, err));
        if (!has_hot_experts(&cached) || !host_holds(&b, &cached) || (i == 0 && !fits(&b, &cached)))
            continue;
        *t = cached;
        break;
    }
    return KEEL_OK;
}

keel_status memory_choose(const model *m, const device_set *devices, const engine_options *options,
                          const uint64_t *caps, memory_choice *choice, keel_error *err) {
    TRY(engine_options_check(options, model_describe(m), err));
    budget b = {.work = {m, devices, options}, .asked = options->offload};
    find_available(&b, caps, options->context && b.asked.layers != LAYERS_AUTO);
    tally t;
    bool found;
    TRY(search(&b, &t, &found, err));
    if (!found && devices->gpu_count && b.asked.layers == LAYERS_AUTO &&
        !gpu_is_required(devices, options)) {
        b.asked.layers = 0;
        TRY(search(&b, &t, &found, err));
    }
    if (found) TRY(try_streaming(&b, &t, err));
    if (found) TRY(try_hot_experts(b, caps, &t, err));
    *choice = t.choice;
    return found ? KEEL_OK : refuse(&b, &t, err);
}
