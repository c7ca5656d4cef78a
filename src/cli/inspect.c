#include <math.h>

#include "cli/adjust.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "gguf/totals.h"
#include "runtime/memory.h"
#include "text/sampler_settings.h"

enum { MOST_ITEMS_SHOWN = 64 };

typedef struct {
    loaded_model loaded;
    memory_needs needs; /* on the CPU alone; its context is zero if they could not be counted */
    memory_choice choice;
    keel_error obstacle; /* why the model cannot run; its status is KEEL_OK if it can */
} findings;

static keel_status find_embedders_obstacle(const cli_options *options, const engine_options *wanted,
                                           findings *f, keel_error *err) {
    loaded_model *loaded = &f->loaded;
    TRY(tokenizer_load(loaded->file, &loaded->vocab, err));
    if (options->check_tensors) TRY(model_check_weights(loaded->model, err));
    TRY(embedder_plan(loaded->model, &loaded->devices, wanted, &f->choice, err));
    f->needs = f->choice.needs;
    return KEEL_OK;
}

static keel_status find_obstacle(const cli_options *options, findings *f, keel_error *err) {
    loaded_model *loaded = &f->loaded;
    engine_options wanted = engine_options_from(&options->model);
    TRY(open_adjusted_model(&options->model.adjust, loaded->file, &loaded->model, err));
    if (model_embeds(model_describe(loaded->model)))
        return find_embedders_obstacle(options, &wanted, f, err);
    TRY(load_drafts(&options->model, NULL, loaded, err));
    wanted.draft = loaded->drafts;
    TRY(memory_count(loaded->model, loaded->devices.cpu, &wanted, &f->needs, err));
    TRY(tokenizer_load(loaded->file, &loaded->vocab, err));
    TRY(sampler_defaults_of(loaded->file, NULL, &(sampler_options){0}, err));
    if (options->check_tensors) TRY(model_check_weights(loaded->model, err));
    return memory_choose(loaded->model, &loaded->devices, &wanted, NULL, &f->choice, err);
}

typedef struct {
    char text[256];
} shown_name;

static shown_name show_name(slice name) {
    shown_name shown;
    snprintf(shown.text, sizeof shown.text, "%.*s", SLICE_SHOWN(name));
    make_printable(shown.text);
    return shown;
}

static void print_metadata(const gguf_file *file) {
    out_printf("Metadata\n");
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        out_printf("  %-44s %-6s %s\n", show_name(value->key).text,
                   value->is_array ? "array" : gguf_kind_name(value->kind),
                   gguf_format_value(value).text);
    }
}

static void print_tensors(const gguf_file *file) {
    if (gguf_tensor_count(file)) out_printf("\nTensors\n");
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        out_printf("  %-44s %-7s %10s  ", show_name(tensor->name).text, tensor_type_label(tensor),
                   format_size(tensor->bytes).text);
        for (int dim = 0; dim < tensor->dim_count; dim++)
            out_printf("%s%zu", dim ? " x " : "", tensor->dims[dim]);
        out_printf("\n");
    }
}

static void print_model(const model_info *info) {
    out_printf("  model      %s, %u layers of width %u, %u heads (%u KV) of size %u\n",
               info->architecture, info->layers, info->width, info->heads, info->kv_heads,
               info->head_size);
    if (info->experts)
        out_printf("  experts    %u, of which a token uses %u\n", info->experts,
                   info->experts_used);
    out_printf("  trained    for a context of %u tokens\n", info->trained_context);
}

static void print_needs(const cli_options *options, const device *dev, const char *share,
                        const memory_needs *needs) {
    out_printf("\nMemory on %s, for %sa context of %zu tokens\n", dev->info.name, share,
               needs->context);
    out_printf("  weights    %10s\n", format_size(needs->weights).text);
    out_printf("  KV cache   %10s  (%s keys, %s values)\n", format_size(needs->kv_cache).text,
               type_name((uint32_t)options->model.key_type),
               type_name((uint32_t)options->model.value_type));
    out_printf("  buffers    %10s\n", format_size(needs->buffers).text);
    out_printf("  total      %10s  (%s is free)\n", format_size(memory_total(needs)).text,
               format_size(dev->info.free_bytes).text);
}

static size_t layers_at(const findings *f, size_t place) {
    const offload *share = &f->choice.layout.share;
    return place != HOST
               ? share->layers[place - 1]
               : offloadable_layers(model_describe(f->loaded.model)) - offload_layers(share);
}

static void print_memory(const cli_options *options, const findings *f) {
    const device_set *devices = &f->loaded.devices;
    if (!devices->gpu_count || f->obstacle.status != KEEL_OK) {
        print_needs(options, devices->cpu, devices->gpu_count ? "the whole model and " : "",
                    &f->needs);
        return;
    }
    size_t experts = f->choice.layout.share.cpu_experts;
    for (size_t place = 0; place <= devices->gpu_count; place++) {
        char share[96], besides[48] = "";
        size_t layers = layers_at(f, place);
        if (place == HOST && experts > layers)
            snprintf(besides, sizeof besides, ", the experts of %zu%s", experts - layers,
                     layers ? " more" : "");
        snprintf(share, sizeof share, "%zu layer%s%s and ", layers, layers == 1 ? "" : "s",
                 besides);
        print_needs(options, device_at(devices, place), share, &f->choice.on[place]);
        const hot_summary *hot = &f->choice.hot[place];
        if (hot->layers)
            out_printf("  Of the buffers, %s cache %zu of each layer's %zu experts.\n",
                       format_size(f->choice.hot_bytes[place]).text, hot->slots, hot->experts);
    }
}

/* The summary comes last, where a terminal leaves it in view. */
static void print_text(const cli_options *options, const findings *f) {
    const gguf_file *file = f->loaded.file;
    tensor_totals totals = total_tensors(file);
    print_metadata(file);
    print_tensors(file);
    out_printf("\n%s\n  format     GGUF version %u, %s", show_name(slice_of(gguf_path(file))).text,
               gguf_version(file), format_size(gguf_total_bytes(file)).text);
    if (gguf_shard_count(file) > 1) out_printf(" in %zu shards", gguf_shard_count(file));
    out_printf("\n");
    if (totals.weights)
        out_printf("  weights    %s in %zu tensors, mostly %s, %.2f bits each\n",
                   format_count(totals.weights).text, gguf_tensor_count(file), totals.main_type,
                   8 * (double)totals.bytes / (double)totals.weights);
    if (f->loaded.model) print_model(model_describe(f->loaded.model));
    if (f->needs.context) print_memory(options, f);
    if (f->obstacle.status != KEEL_OK)
        out_printf("\nIt cannot run: %s\n  %s\n", f->obstacle.cause, f->obstacle.remedy);
    else
        out_printf("\nIt can run, with a context of %zu tokens%s.\n", f->choice.needs.context,
                   f->choice.layout.from_file ? ", reading its weights from disk as it goes" : "");
}

static json_t *with_member(json_t *object, slice name, json_t *item) {
    json_t *key = json_text(name);
    object = with_field(object, json_string_value(key), item);
    json_decref(key);
    return object;
}

static json_t *item_json(const gguf_value *value, size_t index, size_t *position) {
    if (value->kind == GGUF_STRING) return json_text(gguf_next_string(value, position));
    if (value->kind == GGUF_BOOL) return json_boolean(gguf_integer_at(value, index));
    if (value->kind != GGUF_F32 && value->kind != GGUF_F64)
        return json_integer(gguf_integer_at(value, index));
    double number = gguf_number_at(value, index);
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *value_json(const gguf_value *value) {
    size_t position = 0;
    if (!value->is_array) return item_json(value, 0, &position);
    if (value->count > MOST_ITEMS_SHOWN)
        return json_pack("{ss sI}", "array_of", gguf_kind_name(value->kind), "count",
                         (json_int_t)value->count);
    json_t *items = json_array();
    for (size_t i = 0; i < value->count; i++)
        items = with_item(items, item_json(value, i, &position));
    return items;
}

static json_t *tensor_json(const gguf_tensor *tensor) {
    json_t *shape = json_array();
    for (int dim = 0; dim < tensor->dim_count; dim++)
        shape = with_item(shape, json_integer((json_int_t)tensor->dims[dim]));
    return json_pack("{so ss so sI}", "name", json_text(tensor->name), "type",
                     tensor_type_label(tensor), "shape", shape, "bytes", (json_int_t)tensor->bytes);
}

static json_t *needs_json(const device *dev, const memory_needs *needs) {
    if (!needs->context) return json_null();
    return json_pack("{ss sI sI sI sI sI sI}", "device", dev->info.name, "context",
                     (json_int_t)needs->context, "weights", (json_int_t)needs->weights, "kv_cache",
                     (json_int_t)needs->kv_cache, "buffers", (json_int_t)needs->buffers, "total",
                     (json_int_t)memory_total(needs), "free", (json_int_t)dev->info.free_bytes);
}

static json_t *placement_json(const findings *f) {
    if (f->obstacle.status != KEEL_OK) return json_null();
    json_t *places = json_array();
    for (size_t place = 0; place <= f->loaded.devices.gpu_count; place++) {
        json_t *needs = needs_json(device_at(&f->loaded.devices, place), &f->choice.on[place]);
        needs =
            with_member(needs, slice_of("layers"), json_integer((json_int_t)layers_at(f, place)));
        places =
            with_item(places, with_member(needs, slice_of("expert_cache"),
                                          json_integer((json_int_t)f->choice.hot_bytes[place])));
    }
    return json_pack("{sI so}", "n_cpu_moe", (json_int_t)f->choice.layout.share.cpu_experts,
                     "devices", places);
}

static json_t *verdict_json(const findings *f) {
    if (f->obstacle.status == KEEL_OK)
        return json_pack("{sb sI}", "can_run", true, "context",
                         (json_int_t)f->choice.needs.context);
    return json_pack("{sb so so}", "can_run", false, "cause",
                     json_text(slice_of(f->obstacle.cause)), "remedy",
                     json_text(slice_of(f->obstacle.remedy)));
}

static keel_status print_json(const findings *f, keel_error *err) {
    const gguf_file *file = f->loaded.file;
    json_t *metadata = json_object(), *tensors = json_array();
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        metadata = with_member(metadata, value->key, value_json(value));
    }
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        tensors = with_item(tensors, tensor_json(gguf_tensor_at(file, i)));
    json_t *all = json_pack(
        "{si so si sI sI sI so so so so so}", "version", 1, "path",
        json_text(slice_of(gguf_path(file))), "gguf_version", (int)gguf_version(file), "bytes",
        (json_int_t)gguf_total_bytes(file), "shards", (json_int_t)gguf_shard_count(file),
        "parameters", (json_int_t)total_tensors(file).weights, "metadata", metadata, "tensors",
        tensors, "memory", needs_json(f->loaded.devices.cpu, &f->needs), "placement",
        placement_json(f), "verdict", verdict_json(f));
    keel_status status = out_json(all, false, err);
    json_decref(all);
    return status;
}

keel_status inspect_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    findings f = {0};
    keel_status status = open_model_file(options, &f.loaded.file, err);
    if (status == KEEL_OK) status = load_device(&options->model, &f.loaded, err);
    if (status == KEEL_OK) {
        f.obstacle.status = find_obstacle(options, &f, &f.obstacle);
        /* That says nothing of the model. */
        if (f.obstacle.status == KEEL_ERROR_MEMORY && strstr(f.obstacle.cause, "out of memory for"))
            status = (*err = f.obstacle).status;
        else if (options->json)
            status = print_json(&f, err);
        else
            print_text(options, &f);
    }
    unload(&f.loaded);
    return status;
}
