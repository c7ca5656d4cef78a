#include "cli/served.h"

#include <math.h>

#include "base/alloc.h"
#include "cli/conversation.h"
#include "cli/sampling.h"
#include "cli/structure.h"
#include "os/resources.h"
#include "runtime/draft_model.h"
#include "server/http/guard.h"
#include "server/settings.h"
#include "text/json_values.h"

enum { AUTO_SEQUENCES = 8 };

typedef struct {
    stored_list list; /* which the options borrow from */
    cli_options options;
    json_t *defaults, *stops;
    conversation talk; /* for its template, variables and system message */
    answer_structure structure;
    loaded_model loaded;
    strbuf devices;
    uint64_t promised;
} opened_model;

size_t sequences_of(const serve_flags *flags) {
    return flags->sequences > 0 ? (size_t)flags->sequences : AUTO_SEQUENCES;
}

static keel_status list_models(void *self, stored_list *list, keel_error *err) {
    return catalog_list(&((model_loader *)self)->models, list, err);
}

static const stored_model *find_model(void *self, const stored_list *list, const char *name) {
    return catalog_find(&((model_loader *)self)->models, list, name);
}

/* Opening */

static json_t *biases_json(const logit_bias *biases, size_t count) {
    json_t *pairs = json_array();
    for (const logit_bias *b = biases; b < biases + count; b++)
        pairs = with_item(
            pairs, json_pack("[io]", b->token, isinf(b->bias) ? json_false() : json_real(b->bias)));
    return pairs;
}

static keel_status make_defaults(opened_model *s, keel_error *err) {
    sampler_options chosen;
    logit_bias biases[MAX_LIST_ITEMS];
    TRY(read_bias_flags(&s->options, s->loaded.vocab, biases, err));
    TRY(choose_sampling(&s->options, s->loaded.file, &chosen, err));
    const sampling_flags *flags = &s->options.sampling;
    const serve_flags *serving = &s->options.serve;
    s->defaults = with_fields(
        sampling_json(&chosen),
        json_pack("{sI sI sb sb ss sI so}", "n_predict", (json_int_t)flags->max_tokens, "seed",
                  (json_int_t)flags->seed, "ignore_eos", flags->ignore_eos, "cache_prompt",
                  serving->cache_prompt, "reasoning_format",
                  serving->inline_reasoning ? "none" : "auto", "reasoning_budget",
                  (json_int_t)flags->reasoning_budget, "reasoning_budget_message",
                  json_text(slice_of(flags->budget_message ? flags->budget_message : ""))));
    if (json_array_size(s->stops))
        s->defaults = with_field(s->defaults, "stop", json_incref(s->stops));
    if (flags->biases.count)
        s->defaults =
            with_field(s->defaults, "logit_bias", biases_json(biases, flags->biases.count));
    const answer_structure *form = &s->structure;
    if (form->schema)
        s->defaults = with_field(s->defaults, "json_schema", json_incref(form->schema));
    else if (form->source.size)
        s->defaults = with_field(s->defaults, "grammar", json_text(strbuf_slice(&form->source)));
    return s->defaults ? KEEL_OK : FAIL_MEMORY(err, "the settings");
}

static keel_status choose_options(const catalog *models, const char *name, bool to_load,
                                  opened_model *s, keel_error *err) {
    TRY(catalog_list(models, &s->list, err));
    const stored_model *m = stored_find(&s->list, name);
    if (!m) return FAIL(err, KEEL_ERROR_IO, "choose another from /v1/models", "its file has gone");
    TRY(catalog_options(models, &s->list, m, &s->options, err));
    if (to_load) return KEEL_OK;
    s->options.model.path = m->path;
    s->options.model.repository = NULL;
    return m->path ? KEEL_OK
                   : FAIL(err, KEEL_ERROR_ARGUMENT, "load it first, with POST /models/load",
                          "%s has yet to be downloaded", name);
}

static keel_status read_model(opened_model *s, keel_error *err) {
    const cli_options *options = &s->options;
    TRY(conversation_open(&s->talk, options, err));
    TRY(structure_read(&s->structure, &options->structure, err));
    TRY(read_stop_flags(options, &(completion_request){0}, &s->stops, err));
    s->loaded.wants_eyes = true;
    s->loaded.use = WRITES_OR_EMBEDS;
    TRY(load_model(options, &s->loaded, err));
    if (s->loaded.embedder) {
        s->defaults = json_pack("{sI}", "embd_normalize", (json_int_t)options->embed.norm);
        return s->defaults ? KEEL_OK : FAIL_MEMORY(err, "the settings");
    }
    TRY(make_defaults(s, err));
    TRY(conversation_load_template(&s->talk, options, &s->loaded, err));
    return structure_check(&s->structure, &options->structure, s->loaded.vocab, err);
}

static keel_status open_model(void *self, const char *name, bool to_load, served_model *m,
                              keel_error *err) {
    catalog *models = &((model_loader *)self)->models;
    opened_model *s = m->own = NEW(opened_model);
    if (!s) return FAIL_MEMORY(err, "the model");
    TRY(choose_options(models, name, to_load, s, err));
    TRY(read_model(s, err));
    if (models->only_name && !models->only_path &&
        !(models->only_path = mem_strdup(gguf_path(s->loaded.file))))
        return FAIL_MEMORY(err, "the model");
    const serve_flags *flags = &s->options.serve;
    *m = (served_model){.own = s,
                        .file = s->loaded.file,
                        .model = s->loaded.model,
                        .vocab = s->loaded.vocab,
                        .eyes = s->loaded.eyes,
                        .embedder = s->loaded.embedder,
                        .chat = s->talk.format,
                        .chat_source =
                            s->talk.format ? chat_template_source(s->talk.format) : slice_of(""),
                        .defaults = s->defaults,
                        .variables = s->talk.variables,
                        .opening = s->talk.messages,
                        .queue_limit = (size_t)flags->queue,
                        .context = (size_t)s->options.model.context,
                        .show_control = s->options.sampling.show_special,
                        .prefill = flags->prefill,
                        .suffix_first = flags->suffix_first};
    return KEEL_OK;
}

static void close_model(void *self, served_model *m) {
    opened_model *s = m->own;
    if (!s) return;
    conversation_close(&s->talk);
    structure_close(&s->structure);
    unload(&s->loaded);
    json_decref(s->defaults);
    json_decref(s->stops);
    strbuf_free(&s->devices);
    stored_list_free(&s->list);
    if (s->promised) {
        model_loader *loader = self;
        monitor_enter(loader->lock);
        loader->promised -= s->promised;
        loader->changes++;
        monitor_leave(loader->lock);
    }
    mem_free(s);
}

/* Loading */

uint64_t loader_memory_left(model_loader *loader) {
    if (!loader->promised) loader->free_before = usable_memory();
    return loader->free_before - MIN(loader->free_before, loader->promised);
}

static engine_options wanted_engine(model_loader *loader, const opened_model *s) {
    engine_options wanted = engine_options_from(&s->options.model);
    wanted.sequences = sequences_of(&s->options.serve);
    wanted.draft = s->loaded.drafts;
    uint64_t left = loader_memory_left(loader), free_now = usable_memory();
    if (loader->promised && free_now > left) wanted.set_aside[HOST] += free_now - left;
    return wanted;
}

static bool is_placed_as_asked(const opened_model *s, const offload_options *asked,
                               const engine_layout *layout) {
    size_t layers = offloadable_layers(model_describe(s->loaded.model));
    if (!s->loaded.devices.gpu_count || asked->layers != LAYERS_AUTO) return true;
    return offload_layers(&layout->share) == layers &&
           layout->share.cpu_experts <= asked->cpu_experts;
}

static keel_status plan_memory(const opened_model *s, const engine_options *wanted,
                               memory_choice *planned, keel_error *err) {
    const loaded_model *loaded = &s->loaded;
    if (!loaded->embedder) {
        engine_options rest = *wanted;
        TRY(draft_model_set_aside(loaded->model, &loaded->devices, &rest, err));
        return memory_choose(loaded->model, &loaded->devices, &rest, NULL, planned, err);
    }
    TRY(embedder_place(loaded->embedder, &loaded->devices, wanted, err));
    *planned = embedder_describe(loaded->embedder)->memory;
    return KEEL_OK;
}

/* A model's context and speed must not depend on which others happen to be loaded. */
static keel_status fits_beside(model_loader *loader, const opened_model *s, bool *fits,
                               keel_error *err) {
    engine_options wanted = wanted_engine(loader, s);
    if (!wanted.context)
        wanted.context = MIN(model_describe(s->loaded.model)->trained_context, MAX_CONTEXT);
    /* A projector goes to the first GPU that holds it. */
    if (s->loaded.eyes)
        wanted.set_aside[MIN(s->loaded.devices.gpu_count, 1)] +=
            vision_describe(s->loaded.eyes)->weight_bytes;
    memory_choice planned;
    keel_status status = plan_memory(s, &wanted, &planned, err);
    *fits = status == KEEL_OK && !planned.layout.from_file &&
            is_placed_as_asked(s, &wanted.offload, &planned.layout);
    return status == KEEL_ERROR_MEMORY ? KEEL_OK : status;
}

/* Plans as if the others were gone. It leaves the devices' figures false. */
static keel_status check_fits_alone(model_loader *loader, opened_model *s, keel_error *err) {
    const device_set *devices = &s->loaded.devices;
    engine_options wanted = wanted_engine(loader, s);
    wanted.set_aside[HOST] = 0;
    devices->cpu->info.free_bytes = MAX(devices->cpu->info.free_bytes, loader->free_before);
    for (size_t g = 0; g < devices->gpu_count; g++) {
        device_info *gpu = &devices->gpus[g]->info;
        gpu->free_bytes = MAX(gpu->free_bytes, gpu->total_bytes);
    }
    memory_choice planned;
    return plan_memory(s, &wanted, &planned, err);
}

static keel_status model_fits(void *self, served_model *m, bool *fits, keel_error *err) {
    model_loader *loader = self;
    opened_model *s = m->own;
    monitor_enter(loader->lock);
    keel_status status = load_device(&s->options.model, &s->loaded, err);
    if (status == KEEL_OK) status = fits_beside(loader, s, fits, err);
    if (status == KEEL_OK && !*fits) status = check_fits_alone(loader, s, err);
    devices_close(&s->loaded.devices);
    monitor_leave(loader->lock);
    return status;
}

static void add_device(strbuf *text, const device *dev) {
    strbuf_printf(text, "%s%s: %s", text->size ? "; " : "", dev->info.name, dev->info.description);
}

static keel_status name_devices(opened_model *s, const offload *share, keel_error *err) {
    const device_set *devices = &s->loaded.devices;
    for (size_t i = 0; i < devices->gpu_count; i++)
        if (share->layers[i]) add_device(&s->devices, devices->gpus[i]);
    if (share->cpu_experts || s->options.model.cpu_kv || s->options.model.overrides.count ||
        offload_layers(share) < offloadable_layers(model_describe(s->loaded.model)))
        add_device(&s->devices, devices->cpu);
    return s->devices.failed ? FAIL_MEMORY(err, "the devices' names") : KEEL_OK;
}

static slice key_of_scope(const void *keys, uint32_t scope) {
    return key_of_client(keys, scope);
}

static keel_status load_and_count(model_loader *loader, served_model *m, keel_error *err) {
    opened_model *s = m->own;
    s->loaded.disk_options = (disk_cache_options){.key_of = key_of_scope, .user = loader->keys};
    TRY((m->embedder ? load_embedder : load_engine)(&s->options.model, wanted_engine(loader, s),
                                                    &s->loaded, err));
    const memory_choice *taken =
        m->embedder ? &embedder_describe(m->embedder)->memory : engine_memory(s->loaded.engine);
    TRY(name_devices(s, m->embedder ? &taken->layout.share : engine_offload(s->loaded.engine),
                     err));
    m->engine = s->loaded.engine;
    m->devices = strbuf_string(&s->devices);
    m->bytes = memory_total(&taken->needs);
    s->promised = memory_total(&taken->on[HOST]);
    for (size_t g = 0; g < s->loaded.devices.gpu_count; g++) {
        uint64_t bytes = memory_total(&taken->on[g + 1]);
        m->gpu_bytes += bytes;
        s->promised += taken_from_host(&s->loaded.devices.gpus[g]->info, bytes);
    }
    if (s->loaded.eyes) {
        const vision_info *eyes = vision_describe(s->loaded.eyes);
        m->bytes += eyes->host_bytes + eyes->gpu_bytes;
        m->gpu_bytes += eyes->gpu_bytes;
        s->promised += eyes->host_bytes;
    }
    loader->promised += s->promised;
    loader->changes++;
    return KEEL_OK;
}

static keel_status load_weights(void *self, served_model *m, keel_error *err) {
    model_loader *loader = self;
    monitor_enter(loader->lock);
    keel_status status = load_and_count(loader, m, err);
    monitor_leave(loader->lock);
    return status;
}

model_source loader_source(model_loader *loader) {
    return (model_source){list_models,  find_model,  open_model, model_fits,
                          load_weights, close_model, loader};
}
