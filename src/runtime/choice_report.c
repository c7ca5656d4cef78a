#include "runtime/choice_report.h"

#include "base/strbuf.h"
#include "plan/fuse.h"
#include "runtime/streaming.h"

static void report_ignored(const workload *work) {
    const offload_options *asked = &work->options->offload;
    size_t gpus = work->devices->gpu_count;
    if (!gpus && asked->layers && asked->layers != LAYERS_AUTO)
        log_line(LOG_WARNING, "-ngl has no effect: no GPU is in use (see `keel devices`)");
    for (size_t g = gpus; g < MAX_GPUS; g++) {
        if (asked->split[g] == 0) continue;
        log_line(LOG_WARNING, "part %zu of --tensor-split has no effect: %zu GPU%s in use", g + 1,
                 gpus, gpus == 1 ? " is" : "s are");
        break;
    }
}

static void report_overrides(const workload *work, const override_outcome *outcome) {
    if (outcome->unmatched.size)
        log_line(LOG_WARNING,
                 "the -ot pattern '%.*s' matches no tensor; `keel inspect` lists their names",
                 SLICE_SHOWN(outcome->unmatched));
    for (size_t place = 0; work->devices->gpu_count && place <= work->devices->gpu_count; place++)
        if (outcome->tensors[place])
            log_line(LOG_INFO, "-ot puts %zu tensor%s on %s", outcome->tensors[place],
                     outcome->tensors[place] == 1 ? "" : "s",
                     device_at(work->devices, place)->info.name);
}

static void report_layers(const workload *work, const memory_choice *choice) {
    const device_set *devices = work->devices;
    const offload *share = &choice->layout.share;
    size_t on_cpu = offloadable_layers(model_describe(work->m)) - offload_layers(share);
    strbuf line = {0};
    for (size_t g = 0; g < devices->gpu_count; g++)
        strbuf_printf(&line, "%zu on %s (%s of %s free), ", share->layers[g],
                      devices->gpus[g]->info.name,
                      format_size(memory_total(&choice->on[g + 1])).text,
                      format_size(devices->gpus[g]->info.free_bytes).text);
    strbuf_printf(&line, "%zu", on_cpu);
    if (share->cpu_experts > on_cpu)
        strbuf_printf(&line, " and the experts of %zu%s", share->cpu_experts - on_cpu,
                      on_cpu ? " more" : "");
    log_line(LOG_INFO, "layers: %s on %s (%s)", strbuf_string(&line), devices->cpu->info.name,
             format_size(memory_total(&choice->on[HOST])).text);
    strbuf_free(&line);

    const offload_options *asked = &work->options->offload;
    if (asked->layers == LAYERS_AUTO && (on_cpu || share->cpu_experts > asked->cpu_experts))
        log_line(LOG_WARNING,
                 "the model does not fit in GPU memory, so %s of it runs on the CPU, which is "
                 "slower; a smaller model or context (-c), or -ctk q8_0 -ctv q8_0, needs less",
                 offload_layers(share) ? "part" : "all");
}

static void report_hot_experts(const device_set *devices, const memory_choice *choice) {
    for (size_t place = 1; place <= devices->gpu_count; place++) {
        const hot_summary *hot = &choice->hot[place];
        if (!hot->layers) continue;
        log_line(LOG_INFO,
                 "expert cache: %s holds the %zu most used of %zu experts, for %zu layer%s (%s)",
                 device_at(devices, place)->info.name, hot->slots, hot->experts, hot->layers,
                 hot->layers == 1 ? "" : "s", format_size(choice->hot_bytes[place]).text);
    }
}

static void report_context(const workload *work, const memory_choice *choice) {
    const memory_needs *needs = &choice->needs;
    size_t own = model_describe(work->m)->trained_context;
    bool chosen = !work->options->context;
    if (chosen && needs->context == own)
        log_line(LOG_INFO, "context: %zu tokens, the model's own (KV cache %s)", own,
                 format_size(needs->kv_cache).text);
    else if (chosen && offload_layers(&choice->layout.share))
        log_line(LOG_INFO,
                 "context: %zu tokens of the model's %zu, to leave room for layers (KV cache %s)",
                 needs->context, own, format_size(needs->kv_cache).text);
    else if (chosen)
        log_line(LOG_INFO,
                 "context: %zu tokens of the model's %zu, to fit in %s of memory (KV cache %s)",
                 needs->context, own, format_size(work->devices->cpu->info.free_bytes).text,
                 format_size(needs->kv_cache).text);
    if (needs->context > own)
        log_line(LOG_WARNING,
                 "a context of %zu tokens is more than the %zu that the model was trained for; "
                 "past that, its text may be poor",
                 needs->context, own);
}

void report_choice(const workload *work, const memory_choice *choice) {
    report_ignored(work);
    report_overrides(work, &choice->overridden);
    if (work->devices->gpu_count) report_layers(work, choice);
    if (choice->layout.streamed_bytes)
        log_line(
            LOG_INFO,
            "long prompts: %s of the CPU's experts go through the GPU in each step of up to %zu "
            "tokens, if that proves faster",
            format_size(choice->layout.streamed_bytes).text,
            MIN(streaming_options(work->options).batch, choice->layout.context));
    report_hot_experts(work->devices, choice);
    report_context(work, choice);
    const memory_needs *host = &choice->on[HOST];
    if (choice->layout.from_file)
        log_line(LOG_WARNING,
                 "the weights (%s), KV cache (%s) and buffers (%s) do not fit in %s of memory, so "
                 "about %s of weights will be read from disk as needed, which is slow; a smaller "
                 "model or "
                 "context (-c) would be faster",
                 format_size(host->weights).text, format_size(host->kv_cache).text,
                 format_size(host->buffers).text,
                 format_size(work->devices->cpu->info.free_bytes).text,
                 format_size(host->weights - MIN(host->weights, choice->layout.weight_room)).text);
}

void report_snapshots(const model *m, const blueprint *print) {
    uint64_t each = snapshot_bytes(&print->pass, model_describe(m)->window);
    log_line(LOG_INFO, "snapshots for reusing prompts: up to %zu of %s, counted in the KV cache",
             print->shape.snapshots, format_size(each).text);
}

void report_drafts(const workload *work, unsigned kinds, size_t longest) {
    const draft_options *asked = &work->options->draft;
    unsigned models = DRAFT_MTP | DRAFT_MODEL;
    if (asked->kinds != DRAFT_ANY && asked->kinds & models &&
        !(usable_draft_kinds(asked, model_describe(work->m)) & models) && asked->most)
        log_line(LOG_WARNING, "no model drafts, since there is no %s; give a file with -md",
                 asked->kinds & DRAFT_MTP ? "MTP block" : "draft model");
    if (!(kinds & models)) return;
    log_line(LOG_INFO, "drafts: up to %zu tokens, from %s%s", longest,
             kinds & DRAFT_NGRAM ? "n-grams and " : "",
             kinds & DRAFT_MTP ? "the MTP block" : "the draft model");
}

void report_unsupported(const device_set *devices, const placed_graph *placed) {
    if (!placed->unsupported) return;
    const graph *g = placed->where.source;
    const graph_node *node = &g->nodes[placed->first_unsupported];
    log_line(LOG_WARNING, "%s, so the CPU runs such operations, %zu in all, which is slower",
             describe_refusal(device_at(devices, placed->refused_by), g, node).text,
             placed->unsupported);
}
