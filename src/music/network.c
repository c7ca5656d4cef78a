/* A network's life: creating, loading, running and freeing it. */
#include "base/alloc.h"
#include "music/network_parts.h"

keel_status network_create(const gguf_file *file, const char *title, network **net,
                           keel_error *err) {
    network_parts *parts = NEW(network_parts);
    *net = parts ? NEW(network) : NULL;
    if (!*net) {
        mem_free(parts);
        return FAIL_MEMORY(err, title);
    }
    **net = (network){.file = file, .title = title, .parts = parts};
    return KEEL_OK;
}

void network_free(network *net) {
    if (!net) return;
    network_parts *parts = net->parts;
    network_unload(net);
    for (size_t i = 0; i < parts->source_count; i++) {
        mem_free(parts->sources[i].floats);
        mem_free(parts->sources[i].recipe);
    }
    mem_free(parts->sources);
    placed_graph_free(parts->placed);
    graph_free(parts->graph);
    mem_free(net->b.made.values);
    mem_free(net->b.made.nodes);
    mem_free(parts);
    mem_free(net);
}

static void forget_computed(network_weight *source) {
    if (!source->make) return;
    mem_free(source->floats);
    source->data = source->floats = NULL;
}

static keel_status describe_sources(network *net, weight_source *sources, keel_error *err) {
    network_parts *parts = net->parts;
    for (size_t i = 0; i < parts->source_count; i++) {
        network_weight *source = &parts->sources[i];
        const graph_value *value = &parts->graph->values[source->value];
        if (source->make) {
            source->data = source->floats = NEW_ARRAY(float, value->rows.fixed * value->cols);
            if (!source->floats) return FAIL_MEMORY(err, value->name);
            TRY(source->make(net->file, source->recipe, source->floats, err));
        }
        sources[i] =
            (weight_source){value->name,   value->type,    1, value->rows.fixed, value->cols,
                            &source->data, !source->floats};
    }
    return KEEL_OK;
}

/* Weights are never requantized, so a layout that is smaller than its source is a reference to it.
 */
static bool is_read_in_place(const weight_set *weights, int32_t source) {
    const graph *g = weights->where.graph;
    for (size_t i = 0; i < g->value_count; i++) {
        const graph_value *value = &g->values[i];
        if (value->source == source &&
            weights->layouts[i].bytes < value->rows.fixed * value->stride)
            return true;
    }
    return false;
}

static keel_status load_weights(network *net, progress_handler progress, keel_error *err) {
    network_parts *parts = net->parts;
    weight_source *sources = NEW_ARRAY(weight_source, parts->source_count);
    if (!sources) return FAIL_MEMORY(err, "the list of weights");
    keel_status status = describe_sources(net, sources, err);
    if (status == KEEL_OK) status = weights_load(parts->weights, sources, progress, err);
    mem_free(sources);
    for (size_t i = 0; i < parts->source_count; i++)
        if (parts->sources[i].make && !is_read_in_place(parts->weights, (int32_t)i))
            forget_computed(&parts->sources[i]);
    return status;
}

/* All device memory is taken before the slow part, which is loading the weights. */
static keel_status load(network *net, progress_handler progress, keel_error *err) {
    network_parts *parts = net->parts;
    TRY(network_count_weights(parts, &parts->weights, err));
    TRY(weights_reserve(parts->weights, err));
    TRY(states_create_placed(&parts->weights->where, &parts->states, err));
    TRY(executable_reserve(parts->weights, parts->states, &parts->plan, &parts->exe, err));
    TRY(load_weights(net, progress, err));
    parts->sizes = parts->graph->bounds;
    return executable_compile(parts->exe, err);
}

keel_status network_load(network *net, progress_handler progress, keel_error *err) {
    if (!net->parts->cpu)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s was not placed", net->title);
    network_unload(net);
    keel_status status = load(net, progress, err);
    if (status == KEEL_OK) return status;
    network_unload(net);
    if (status != KEEL_ERROR_CANCELLED) error_prefix(err, "cannot load %s", net->title);
    if (status == KEEL_ERROR_MEMORY)
        error_remedy(err, "free some memory, lower -ngl, or use smaller model files");
    return status;
}

void network_unload(network *net) {
    network_parts *parts = net->parts;
    executable_free(parts->exe);
    states_free(parts->states);
    weights_free(parts->weights);
    for (size_t i = 0; i < parts->source_count; i++) forget_computed(&parts->sources[i]);
    parts->exe = NULL;
    parts->states = NULL;
    parts->weights = NULL;
}

static keel_status check_loaded(const network *net, keel_error *err) {
    if (net->parts->exe) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s is not loaded", net->title);
}

static bool is_within(const symbol_sizes *sizes, const symbol_sizes *bounds) {
    for (size_t i = 0; i < MAX_SYMBOLS; i++)
        if (sizes->of[i] > bounds->of[i]) return false;
    return true;
}

keel_status network_begin(network *net, symbol_sizes sizes, keel_error *err) {
    network_parts *parts = net->parts;
    TRY(check_loaded(net, err));
    sizes = graph_with_multiples(parts->graph, sizes);
    if (!is_within(&sizes, &parts->graph->bounds))
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s was built for fewer rows",
                    net->title);
    parts->sizes = sizes;
    return KEEL_OK;
}

keel_status network_write(network *net, value_id input, const void *from, keel_error *err) {
    TRY(check_loaded(net, err));
    return executable_write(net->parts->exe, input, from, network_rows(net, input), err);
}

keel_status network_run(network *net, keel_error *err) {
    TRY(check_loaded(net, err));
    return executable_run(net->parts->exe, &net->parts->sizes, err);
}

keel_status network_read(network *net, value_id output, size_t first_row, size_t rows, void *to,
                         keel_error *err) {
    TRY(check_loaded(net, err));
    TRY(executable_read(net->parts->exe, output, first_row, rows, to, err));
    const graph_value *value = &net->parts->graph->values[output];
    if (value->type != TYPE_F32 || type_row_is_finite(TYPE_F32, to, rows * value->cols))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC,
                "check the model files, which may be damaged, or try another device with --device",
                "%s gave a NaN or an infinity, in its %s", net->title, value->name);
}

/* NULL for a value that the graph lacks. */
static const graph_value *value_of(const network *net, value_id id) {
    const graph *g = net->parts->graph ? net->parts->graph : &net->b.made;
    return id >= 0 && (size_t)id < g->value_count ? &g->values[id] : NULL;
}

size_t network_rows(const network *net, value_id value) {
    const graph_value *found = value_of(net, value);
    const symbol_sizes *sizes = net->parts->graph ? &net->parts->sizes : &net->b.made.bounds;
    return found ? value_rows(found, sizes) : 0;
}

size_t network_cols(const network *net, value_id value) {
    const graph_value *found = value_of(net, value);
    return found ? found->cols : 1;
}
