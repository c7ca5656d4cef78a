#include "cli/load.h"

#include "cli/adjust.h"
#include "cli/console.h"
#include "cli/parse.h"
#include "cli/program.h"
#include "gguf/totals.h"
#include "os/clock.h"
#include "os/private_file.h"
#include "os/process.h"

static keel_status open_named_draft(const model_flags *named, loaded_model *loaded,
                                    keel_error *err) {
    if (named->draft.path)
        return draft_source_open(loaded->model, named->draft.path, &loaded->draft, err);
    model_flags own = {.repository = named->draft.repository,
                       .token = named->token,
                       .offline = named->offline,
                       .threads = named->threads};
    strbuf path = {0};
    keel_status status = download_model(&own, NULL, &path, NULL, err);
    if (status == KEEL_OK)
        status = draft_source_open(loaded->model, path.data, &loaded->draft, err);
    strbuf_free(&path);
    return status;
}

static keel_status wanted_draft_kinds(const draft_flags *flags, unsigned *kinds, keel_error *err) {
    *kinds = flags->acceptance > 0 ? DRAFT_MTP | DRAFT_MODEL : 0;
    return flags->types ? draft_kinds_named(flags->types, kinds, err) : KEEL_OK;
}

keel_status load_drafts(const model_flags *named, const char *mtp_file, loaded_model *loaded,
                        keel_error *err) {
    const draft_flags *flags = &named->draft;
    draft_options *drafts = &loaded->drafts;
    *drafts = (draft_options){.least = (size_t)flags->least,
                              .most = (size_t)flags->most,
                              .least_probability = (float)flags->least_probability,
                              .fixed_acceptance = flags->acceptance};
    TRY(wanted_draft_kinds(flags, &drafts->kinds, err));
    if (flags->path && flags->repository)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "both -md and -hfd name a draft model");
    if (!drafts->kinds) return KEEL_OK;
    if (flags->path || flags->repository) {
        TRY(open_named_draft(named, loaded, err));
        drafts->kinds |= loaded->draft.m ? DRAFT_MODEL : DRAFT_MTP;
    } else if (mtp_file && !model_describe(loaded->model)->mtp.hidden_width &&
               draft_source_open(loaded->model, mtp_file, &loaded->draft, err) != KEEL_OK) {
        log_line(LOG_WARNING, "the model's MTP file is not used: %s", err->cause);
        draft_source_close(&loaded->draft);
    }
    drafts->m = loaded->draft.m;
    return KEEL_OK;
}

/* A projector that was not asked for by name does not keep the model from reading text. */
static keel_status open_eyes(const cli_options *options, const char *published,
                             loaded_model *loaded, keel_error *err) {
    const picture_flags *flags = &options->pictures;
    vision_options wanted = {(size_t)flags->min_tokens, (size_t)flags->max_tokens,
                             flags->stays_on_cpu};
    const char *path = flags->projector ? flags->projector : published;
    keel_status status = vision_open(loaded->model, path, wanted, &loaded->eyes, err);
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY || flags->files.count ||
        option_is_given(options, &flags->projector))
        return status;
    log_line(LOG_WARNING, "the model will take no pictures: %s", err->cause);
    return KEEL_OK;
}

/* As in llama-server, a model that writes text embeds if the flags ask for that, with a pooling. */
static keel_status open_embedder(const cli_options *options, loaded_model *loaded,
                                 keel_error *err) {
    const embed_flags *flags = &options->embed;
    int64_t pooling = flags->reranks ? POOLING_RANK : flags->pooling;
    bool is_asked = (flags->embeds || flags->reranks) && pooling != POOLING_OWN;
    if (loaded->use == ONLY_WRITES ||
        (loaded->use != ONLY_EMBEDS && !is_asked && !model_embeds(model_describe(loaded->model))))
        return KEEL_OK;
    embed_options wanted = {.has_pooling = pooling != POOLING_OWN,
                            .pooling = (pooling_kind)MAX(pooling, 0),
                            .longest = (size_t)options->model.context,
                            .batch = (size_t)options->model.batch};
    return embedder_open(loaded->model, loaded->vocab, wanted, &loaded->embedder, err);
}

static keel_status open_files(const cli_options *options, strbuf *mtp_file, strbuf *projector,
                              loaded_model *loaded, keel_error *err) {
    const draft_flags *draft = &options->model.draft;
    unsigned kinds;
    TRY(wanted_draft_kinds(draft, &kinds, err));
    bool wants_mtp = kinds & DRAFT_MTP && !draft->path && !draft->repository;
    bool sees = loaded->wants_eyes && !options->pictures.is_blind;
    strbuf *companions[COMPANION_COUNT] = {[COMPANION_MTP] = wants_mtp ? mtp_file : NULL};
    if (sees && !options->pictures.projector) companions[COMPANION_PROJECTOR] = projector;
    TRY(open_model_files(options, companions, &loaded->file, err));
    TRY(open_adjusted_model(&options->model.adjust, loaded->file, &loaded->model, err));
    TRY(tokenizer_load(loaded->file, &loaded->vocab, err));
    TRY(open_embedder(options, loaded, err));
    if (loaded->embedder) return KEEL_OK;
    if (loaded->use == ONLY_WRITES) TRY(model_check_writes(loaded->model, err));
    if (sees) TRY(open_eyes(options, projector->size ? projector->data : NULL, loaded, err));
    return load_drafts(&options->model, mtp_file->size ? mtp_file->data : NULL, loaded, err);
}

keel_status load_model(const cli_options *options, loaded_model *loaded, keel_error *err) {
    strbuf mtp_file = {0}, projector = {0};
    keel_status status = open_files(options, &mtp_file, &projector, loaded, err);
    strbuf_free(&projector);
    strbuf_free(&mtp_file);
    return status;
}

engine_options engine_options_from(const model_flags *named) {
    engine_options wanted = engine_defaults();
    wanted.context = (size_t)named->context;
    wanted.batch = (size_t)MIN(named->batch, named->micro_batch);
    wanted.stream_batch = named->no_op_offload ? 0 : (size_t)named->batch;
    if (named->expert_cache >= 0) wanted.expert_cache = (uint64_t)named->expert_cache * MIB;
    if (named->no_op_offload) wanted.expert_cache = 0;
    wanted.key_type = (tensor_type)named->key_type;
    wanted.value_type = (tensor_type)named->value_type;
    if (named->snapshots >= 0) wanted.snapshots = (size_t)named->snapshots;
    wanted.offload = (offload_options){
        .layers = named->gpu_layers == GPU_LAYERS_AUTO  ? LAYERS_AUTO
                  : named->gpu_layers == GPU_LAYERS_ALL ? LAYERS_ALL
                                                        : (size_t)named->gpu_layers,
        .cpu_experts = named->cpu_experts ? LAYERS_ALL : (size_t)named->cpu_expert_layers,
        .overrides = named->overrides,
        .cpu_kv = named->cpu_kv,
        .require_gpu = named->require_gpu};
    memcpy(wanted.offload.split, named->tensor_split, sizeof wanted.offload.split);
    return wanted;
}

static void unload_engine(loaded_model *loaded) {
    engine_free(loaded->engine);
    disk_cache_close(loaded->disk);
    loaded->disk = NULL;
    devices_close(&loaded->devices);
    loaded->engine = NULL;
}

/* As in llama.cpp, -mg leaves the order of -ts alone, and -sm none -mg -1 is the CPU. */
static void choose_main_gpu(const model_flags *named, device_request *wanted) {
    bool has_split = false;
    for (size_t g = 0; g < MAX_GPUS; g++) has_split |= named->tensor_split[g] > 0;
    if (named->split == SPLIT_ROWS)
        log_line(LOG_WARNING, "-sm row and -sm tensor have no effect: keel splits by layer");
    wanted->only_main_gpu = named->split == SPLIT_NONE;
    if (wanted->only_main_gpu && named->main_gpu < 0) wanted->names = "none";
    if (named->main_gpu > 0 && (wanted->only_main_gpu || !has_split))
        wanted->main_gpu = (size_t)named->main_gpu;
}

keel_status load_device(const model_flags *named, loaded_model *loaded, keel_error *err) {
    device_request wanted = {.names = named->device,
                             .require_gpu = named->require_gpu,
                             .threads = (int)MAX(named->threads, 0),
                             .helper = own_program(),
                             .progress = progress_of_bytes()};
    choose_main_gpu(named, &wanted);
    keel_status status = devices_open(&wanted, &loaded->devices, err);
    progress_end();
    return status;
}

void log_devices(const device_set *devices) {
    for (size_t i = 0; i <= devices->gpu_count; i++) {
        const device *dev = i < devices->gpu_count ? devices->gpus[i] : devices->cpu;
        log_line(LOG_INFO, "device %s: %s", dev->info.name, dev->info.description);
    }
}

static void log_loaded(const loaded_model *loaded, double start) {
    tensor_totals totals = total_tensors(loaded->file);
    log_line(LOG_INFO, "loaded %s, %s weights, %s, in %.1f s",
             model_describe(loaded->model)->architecture, format_count(totals.weights).text,
             format_size(totals.bytes).text, clock_seconds() - start);
}

keel_status load_embedder(const model_flags *named, engine_options wanted, loaded_model *loaded,
                          keel_error *err) {
    TRY(load_device(named, loaded, err));
    log_devices(&loaded->devices);
    double start = clock_seconds();
    TRY(embedder_place(loaded->embedder, &loaded->devices, &wanted, err));
    keel_status status = embedder_load(loaded->embedder, progress_of_bytes(), err);
    progress_end();
    if (status == KEEL_OK) log_loaded(loaded, start);
    return status;
}

keel_status load_engine(const model_flags *named, engine_options wanted, loaded_model *loaded,
                        keel_error *err) {
    unload_engine(loaded);
    if (named->rank_split[0] > 0 && !cluster)
        log_line(LOG_WARNING, "--rank-split has no effect: it is for keel-mpi");
    if (named->cache_folder) TRY(private_folder_make(named->cache_folder, err));
    TRY(load_device(named, loaded, err));
    const device_set *devices = &loaded->devices;
    log_devices(devices);
    if (wanted.context) log_line(LOG_INFO, "context: %zu tokens", wanted.context);
    double start = clock_seconds();
    wanted.progress = progress_of_bytes();
    wanted.draft = loaded->drafts;
    keel_status status = loaded->eyes ? vision_load(loaded->eyes, devices, &wanted, err) : KEEL_OK;
    if (status == KEEL_OK)
        status = cluster ? cluster->create_engine(named, &wanted, loaded, err)
                         : engine_create(loaded->model, devices, &wanted, &loaded->engine, err);
    progress_end();
    TRY(status);
    log_loaded(loaded, start);
    if (!named->cache_folder) return KEEL_OK;
    loaded->disk_options.folder = named->cache_folder;
    loaded->disk_options.size = (uint64_t)named->cache_size * MIB;
    return disk_cache_open(loaded->engine, &loaded->disk_options, &loaded->disk, err);
}

void unload(loaded_model *loaded) {
    vision_close(loaded->eyes);
    embedder_close(loaded->embedder);
    unload_engine(loaded);
    tokenizer_free(loaded->vocab);
    model_close(loaded->model);
    draft_source_close(&loaded->draft);
    gguf_close(loaded->file);
    *loaded = (loaded_model){0};
}
