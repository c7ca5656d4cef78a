#include "runtime/fit.h"

size_t offload_layers(const offload *share) {
    size_t count = 0;
    for (size_t g = 0; g < MAX_GPUS; g++) count += share->layers[g];
    return count;
}

static uint64_t bytes_on_gpu(const fit_problem *p, const offload *share, size_t layer) {
    return p->layers[layer].bytes - (layer < share->cpu_experts ? p->layers[layer].experts : 0);
}

/* What a GPU needs besides the layers from `first` to `end`. */
static uint64_t overhead(const fit_problem *p, const offload *share, size_t gpu, size_t first,
                         size_t end) {
    bool own_embedding =
        share->embedding && first == 0 && end > 0 && !(p->tied && end == p->layer_count);
    return p->gpus[gpu].buffers + p->gpus[gpu].pinned + (own_embedding ? p->embedding : 0);
}

static bool fits(const fit_problem *p, const offload *share) {
    uint64_t in_host = p->host_pinned + (share->embedding ? 0 : p->embedding);
    for (size_t i = 0; i < p->layer_count; i++) in_host += p->layers[i].bytes;
    bool shares_host = false;
    size_t first = p->layer_count - offload_layers(share);
    for (size_t g = 0; g < p->gpu_count; first += share->layers[g++]) {
        const gpu_room *gpu = &p->gpus[g];
        if (!share->layers[g] && !gpu->pinned) continue;
        size_t end = first + share->layers[g];
        uint64_t layers = 0, besides = overhead(p, share, g, first, end);
        for (size_t i = first; i < end; i++) layers += bytes_on_gpu(p, share, i);
        uint64_t held = layers + besides;
        if (held > gpu->room) return false;
        uint64_t shared = gpu->in_host ? held - MIN(held, gpu->dedicated) : 0;
        in_host = in_host - layers + shared;
        shares_host |= shared > 0;
    }
    /* Otherwise the host's share is not this function's concern: it may be read from disk. */
    return !shares_host || in_host <= p->host_room;
}

/* Layer i of `count` goes to the GPU in whose part of the whole i / count lies. False if there are
 * no parts. */
static bool divide(const fit_problem *p, const double *parts, size_t count, offload *share) {
    double whole = 0;
    for (size_t g = 0; g < p->gpu_count; g++) whole += parts[g];
    if (whole <= 0) return false;
    double so_far = 0;
    for (size_t g = 0, next = 0; g < p->gpu_count; g++) {
        so_far += parts[g];
        size_t first = next;
        while (next < count && (double)next * whole < so_far * (double)count) next++;
        share->layers[g] = next - first;
    }
    return true;
}

static void divide_by_room(const fit_problem *p, size_t count, offload *share) {
    double parts[MAX_GPUS];
    for (size_t g = 0; g < p->gpu_count; g++)
        parts[g] = (double)MAX(p->gpus[g].room - MIN(p->gpus[g].room, p->gpus[g].pinned), 1);
    divide(p, parts, count, share);
}

/* Each GPU in turn takes all that it can. False if layers are left over. */
static bool fill(const fit_problem *p, size_t count, offload *share) {
    size_t first = p->layer_count - count;
    for (size_t g = 0; g < p->gpu_count; first += share->layers[g++]) {
        uint64_t bytes = 0;
        share->layers[g] = 0;
        for (size_t end = first + 1; end <= p->layer_count; end++) {
            bytes += bytes_on_gpu(p, share, end - 1);
            if (bytes + overhead(p, share, g, first, end) <= p->gpus[g].room)
                share->layers[g] = end - first;
        }
    }
    return first == p->layer_count;
}

static bool arrange(const fit_problem *p, const offload_options *asked, size_t count,
                    offload *share) {
    if (divide(p, asked->split, count, share)) return fits(p, share);
    divide_by_room(p, count, share);
    if (p->spread && fits(p, share)) return true;
    offload filled = *share;
    if (!fill(p, count, &filled) || !fits(p, &filled)) return false;
    *share = filled;
    return true;
}

/* The embedding is the first thing to give up: on the CPU it costs only a copy of its rows. */
static bool try_count(const fit_problem *p, const offload_options *asked, size_t count,
                      offload *share) {
    share->embedding = count == p->layer_count;
    if (arrange(p, asked, count, share)) return true;
    share->embedding = false;
    return count == p->layer_count && arrange(p, asked, count, share);
}

bool fit_layers(const fit_problem *p, const offload_options *asked, offload *share) {
    size_t with_experts = p->layer_count;
    while (with_experts && !p->layers[with_experts - 1].experts) with_experts--;
    *share = (offload){.cpu_experts = MIN(asked->cpu_experts, with_experts)};
    if (asked->layers != LAYERS_AUTO)
        return try_count(p, asked, MIN(asked->layers, p->layer_count), share);

    /* A token reads few of the experts, so they go before any whole layer does. */
    for (; !asked->cpu_experts && share->cpu_experts < with_experts; share->cpu_experts++)
        if (try_count(p, asked, p->layer_count, share)) return true;
    for (size_t count = p->layer_count; count > 0; count--)
        if (try_count(p, asked, count, share)) return true;
    return false;
}
