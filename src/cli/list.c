#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "hub/stored.h"
#include "runtime/memory.h"

typedef enum { FIT_GPU, FIT_SPLIT, FIT_CPU, FIT_DISK, FIT_NONE, FIT_UNUSABLE } fit_kind;

static const struct {
    const char *key, *words;
} fit_names[] = {[FIT_GPU] = {"gpu", "yes, on the GPU"},
                 [FIT_SPLIT] = {"split", "yes, on the GPU and the CPU"},
                 [FIT_CPU] = {"cpu", "yes, on the CPU"},
                 [FIT_DISK] = {"disk", "no, but it runs from disk"},
                 [FIT_NONE] = {"none", "no"},
                 [FIT_UNUSABLE] = {"unusable", "it cannot run"}};

typedef struct {
    fit_kind kind;
    size_t context;
    keel_error obstacle;
} verdict;

static fit_kind kind_of(const memory_choice *choice, const model_info *info) {
    const offload *share = &choice->layout.share;
    if (choice->layout.from_file) return FIT_DISK;
    if (!offload_layers(share)) return FIT_CPU;
    return offload_layers(share) == offloadable_layers(info) && !share->cpu_experts ? FIT_GPU
                                                                                    : FIT_SPLIT;
}

static verdict judge(const stored_model *stored, const device_set *devices) {
    verdict v = {.kind = FIT_UNUSABLE};
    loaded_model loaded = {0};
    if (gguf_open(stored->path, &loaded.file, &v.obstacle) == KEEL_OK &&
        model_open(loaded.file, &loaded.model, &v.obstacle) == KEEL_OK) {
        engine_options wanted = engine_defaults();
        memory_choice choice = {0};
        keel_status status =
            model_embeds(model_describe(loaded.model))
                ? embedder_plan(loaded.model, devices, &wanted, &choice, &v.obstacle)
                : memory_choose(loaded.model, devices, &wanted, NULL, &choice, &v.obstacle);
        v.kind = status == KEEL_OK ? kind_of(&choice, model_describe(loaded.model)) : FIT_NONE;
        v.context = status == KEEL_OK ? choice.needs.context : 0;
    }
    unload(&loaded);
    return v;
}

static void print_table(const stored_list *list, const device_set *devices) {
    int width = (int)strlen("NAME");
    for (size_t i = 0; i < list->count; i++) width = MAX(width, (int)strlen(list->models[i].name));
    out_printf("%-*s  %10s  %-11s  %7s  FITS\n", width, "NAME", "SIZE", "STORED BY", "CONTEXT");
    for (const stored_model *m = list->models; m < list->models + list->count; m++) {
        verdict v = judge(m, devices);
        out_printf("%-*s  %10s  %-11s  %7.0zu  %s%s%s\n", width, m->name,
                   format_size(m->bytes).text, store_name(m->store), v.context,
                   fit_names[v.kind].words, v.kind == FIT_UNUSABLE ? ": " : "",
                   v.kind == FIT_UNUSABLE ? v.obstacle.cause : "");
    }
}

static keel_status print_json(const stored_list *list, const device_set *devices, keel_error *err) {
    json_t *models = json_array();
    for (const stored_model *m = list->models; m < list->models + list->count; m++) {
        verdict v = judge(m, devices);
        json_t *item =
            json_pack("{so so ss sI sI ss sI}", "name", json_text(slice_of(m->name)), "path",
                      json_text(slice_of(m->path)), "store", store_name(m->store), "bytes",
                      (json_int_t)m->bytes, "modified", (json_int_t)m->modified, "fit",
                      fit_names[v.kind].key, "context", (json_int_t)v.context);
        if (v.kind >= FIT_NONE)
            item = with_field(item, "cause", json_text(slice_of(v.obstacle.cause)));
        models = with_item(models, item);
    }
    json_t *all = json_pack("{si so}", "version", 1, "models", models);
    keel_status status = out_json(all, false, err);
    json_decref(all);
    return status;
}

keel_status list_main(const cli_options *options, keel_error *err) {
    const char *folder = options->serve.models_dir;
    stored_list list = {0};
    loaded_model host = {0};
    keel_status status =
        folder ? stored_list_folder(&list, folder, err) : stored_list_all(&list, err);
    if (status == KEEL_OK && list.count) status = load_device(&options->model, &host, err);
    if (status == KEEL_OK && options->json)
        status = print_json(&list, &host.devices, err);
    else if (status == KEEL_OK && list.count)
        print_table(&list, &host.devices);
    else if (status == KEEL_OK)
        log_line(LOG_INFO, "found no models; `keel pull OWNER/REPO` downloads one");
    unload(&host);
    stored_list_free(&list);
    return status;
}
