#include "runtime/options.h"

#include "runtime/snapshots.h"

engine_options engine_defaults(void) {
    return (engine_options){.batch = 512,
                            .stream_batch = 2048,
                            .expert_cache = EXPERT_CACHE_AUTO,
                            .sequences = 1,
                            .key_type = TYPE_F16,
                            .value_type = TYPE_F16,
                            .offload = {.layers = LAYERS_AUTO},
                            .draft = {.most = MAX_DRAFT},
                            .snapshots = SNAPSHOTS_AUTO};
}

bool gpu_is_required(const device_set *devices, const engine_options *options) {
    return options->offload.require_gpu ||
           (devices->is_explicit && devices->gpu_count && options->offload.layers);
}

#define REMEDY_KV_TYPE "use f16, q8_0, q4_0, q4_1 or f32"

static bool is_kv_type(tensor_type type) {
    return type == TYPE_F16 || type == TYPE_Q8_0 || type == TYPE_Q4_0 || type == TYPE_Q4_1 ||
           type == TYPE_F32;
}

keel_status kv_type_named(const char *name, tensor_type *type, keel_error *err) {
    const type_info *found = type_info_named(name);
    if (!found || !is_kv_type(found->type))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_KV_TYPE, "unsupported KV cache type %.100s",
                    name);
    *type = found->type;
    return KEEL_OK;
}

static keel_status add_draft_kind(slice name, unsigned *kinds, keel_error *err) {
    static const struct {
        const char *name;
        unsigned kinds;
    } names[] = {{"auto", DRAFT_ANY},          {"none", 0},
                 {"draft-mtp", DRAFT_MTP},     {"draft-simple", DRAFT_MODEL},
                 {"ngram", DRAFT_NGRAM},       {"ngram-simple", DRAFT_NGRAM},
                 {"ngram-map-k", DRAFT_NGRAM}, {"ngram-map-k4v", DRAFT_NGRAM},
                 {"ngram-mod", DRAFT_NGRAM},   {"ngram-cache", DRAFT_NGRAM}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!slice_is(name, names[i].name)) continue;
        *kinds |= names[i].kinds;
        return KEEL_OK;
    }
    return FAIL(err, KEEL_ERROR_ARGUMENT,
                "use auto or none, or list some of ngram, draft-mtp and draft-simple",
                "keel has no drafts of type '%.*s'", SLICE_SHOWN(name));
}

keel_status draft_kinds_named(const char *list, unsigned *kinds, keel_error *err) {
    for (*kinds = 0;; list++) {
        slice name = {list, strcspn(list, ",")};
        TRY(add_draft_kind(name, kinds, err));
        list += name.size;
        if (!*list) return KEEL_OK;
    }
}

unsigned usable_draft_kinds(const draft_options *options, const model_info *info) {
    unsigned kinds = options->most ? options->kinds : 0;
    if (!options->m) kinds &= ~(unsigned)DRAFT_MODEL;
    if (!info->mtp.hidden_width || kinds & DRAFT_MODEL) kinds &= ~(unsigned)DRAFT_MTP;
    return kinds;
}

static keel_status check_range(const char *what, size_t value, size_t min, size_t max,
                               keel_error *err) {
    if (value >= min && value <= max) return KEEL_OK;
    error_set(err, KEEL_ERROR_LIMIT, "", "%s cannot be %zu", what, value);
    error_remedy(err, "choose a number from %zu to %zu", min, max);
    return KEEL_ERROR_LIMIT;
}

static keel_status check_kv_type(tensor_type type, const model_info *info, keel_error *err) {
    if (!is_kv_type(type))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_KV_TYPE, "unsupported KV cache type %d", type);
    int block = type_info_of(type)->scheme.block_weights;
    for (const cache_info *cache = info->caches; cache < info->caches + info->cache_count; cache++)
        if (cache->head_size % block)
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use an f16 KV cache",
                        "a %s KV cache needs a head size that %d divides, and this model's is %u",
                        type_name(type), block, cache->head_size);
    return KEEL_OK;
}

static keel_status check_offload(const offload_options *offload, keel_error *err) {
    for (size_t g = 0; g < MAX_GPUS; g++)
        if (!(offload->split[g] >= 0 && offload->split[g] <= MAX_SPLIT_PART))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "give proportions such as 3,1",
                        "a part of the tensor split cannot be %g", offload->split[g]);
    if (offload->require_gpu && !offload->layers)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "leave out one of them",
                    "--require-gpu asks for a GPU, and -ngl 0 gives it nothing to do");
    return KEEL_OK;
}

keel_status engine_options_check(const engine_options *options, const model_info *info,
                                 keel_error *err) {
    TRY(check_range("the context", options->context, 0, MAX_CONTEXT, err));
    TRY(check_range("the batch size", options->batch, 1, MAX_BATCH, err));
    TRY(check_range("the number of sequences", options->sequences, 1, MAX_SEQUENCES, err));
    if (options->snapshots != SNAPSHOTS_AUTO)
        TRY(check_range("the number of snapshots", options->snapshots, 0, MAX_SNAPSHOTS, err));
    TRY(check_offload(&options->offload, err));
    TRY(check_kv_type(options->key_type, info, err));
    return check_kv_type(options->value_type, info, err);
}
