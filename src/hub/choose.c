#include "hub/choose.h"

#include <strings.h>

#include "hub/convert.h"

/* llama.cpp's two, then the other types that keel runs: 4 bits, upwards, downwards, floats. */
static const char *const DEFAULT_ORDER[] = {
    "Q4_K_M",  "Q8_0",    "Q4_K",   "Q4_K_S",    "Q4_K_L", "Q4_K_XL", "Q4_0",    "IQ4_XS",
    "IQ4_NL",  "Q4_1",    "MXFP4",  "MXFP4_MOE", "NVFP4",  "Q5_K_M",  "Q5_K",    "Q5_K_S",
    "Q5_K_L",  "Q5_K_XL", "Q5_0",   "Q5_1",      "Q6_K",   "Q6_K_L",  "Q6_K_XL", "Q8_K_XL",
    "Q3_K_XL", "Q3_K_L",  "Q3_K_M", "Q3_K",      "Q3_K_S", "IQ3_M",   "IQ3_S",   "IQ3_XS",
    "IQ3_XXS", "Q2_K_XL", "Q2_K_L", "Q2_K",      "Q2_K_S", "IQ2_M",   "IQ2_S",   "IQ2_XS",
    "IQ2_XXS", "IQ1_M",   "IQ1_S",  "F16",       "FP16",   "BF16",    "F32"};

/* Lower is better, and SIZE_MAX will not do. A tag counts for more in a file's name than in its
 * folder's, and the shorter of two names is taken for the plainer variant. */
static size_t rank_of(const hub_listing *listing, const char *path, const char *const *tags,
                      size_t tag_count, bool tag_needed) {
    if (!is_model(path)) return SIZE_MAX;
    size_t tag = 0;
    while (tag < tag_count && !has_tag(path, tags[tag])) tag++;
    if (tag == tag_count && tag_needed) return SIZE_MAX;
    size_t incomplete = !has_all_shards(listing, path);
    size_t only_in_folder = tag < tag_count && !has_tag(base_name(path), tags[tag]);
    size_t split = read_shard_name(path).count > 1;
    return incomplete << 24 | tag << 16 | only_in_folder << 15 | split << 14 | strlen(path);
}

static const hub_file *best_model(const hub_listing *listing, const char *folder,
                                  const char *quant) {
    const hub_file *best = NULL;
    size_t best_rank = SIZE_MAX;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->files[i].path;
        if (!slice_starts_with(slice_of(path), slice_of(folder))) continue;
        size_t rank = quant ? rank_of(listing, path, &quant, 1, true)
                            : rank_of(listing, path, DEFAULT_ORDER, COUNT_OF(DEFAULT_ORDER), false);
        if (rank < best_rank) best = &listing->files[i], best_rank = rank;
    }
    return best;
}

static slice tag_shown(const char *path) {
    slice type = type_in_name(path);
    return type.size ? type : slice_of(path);
}

static keel_status fail_absent(const hub_listing *listing, const char *asked, bool by_path,
                               keel_error *err) {
    enum { SHOWN_LIMIT = 600 };
    strbuf present = {0};
    for (size_t i = 0; i < listing->count && present.size <= SHOWN_LIMIT; i++) {
        const char *path = listing->files[i].path;
        if (!is_model(path)) continue;
        slice name = by_path ? slice_of(path) : tag_shown(path);
        path_text item = format_path(" %.*s,", SLICE_SHOWN(name));
        if (!strstr(strbuf_string(&present), item.text)) strbuf_puts(&present, item.text);
    }
    if (present.size > SHOWN_LIMIT)
        strbuf_puts(&present, " ...");
    else
        strbuf_truncate(&present, present.size - 1);
    const char *remedy = present.size
                             ? "name one that is there, as OWNER/REPO:QUANT or with --hf-file"
                             : "give only OWNER/REPO, and keel will convert the model if it can";
    keel_status status = present.failed ? FAIL_MEMORY(err, "a repository's listing")
                                        : FAIL(err, KEEL_ERROR_ARGUMENT, remedy,
                                               "there is no GGUF file %s \"%.100s\"; present:%s",
                                               by_path ? "named" : "of type", asked,
                                               present.size ? present.data : " none");
    strbuf_free(&present);
    return status;
}

static keel_status want_shards(hub_listing *listing, const char *path, hub_choice *choice,
                               keel_error *err) {
    for (long number = read_shard_name(path).count; number >= 1; number--) {
        path_text name = path_of_shard(path, number);
        hub_file *shard = listing_find(listing, name.text);
        if (!shard)
            return FAIL(err, KEEL_ERROR_FORMAT, "choose another type, or another repository",
                        "the shard %s is missing", name.text);
        shard->wanted = true;
        choice->gguf = shard;
    }
    return KEEL_OK;
}

static keel_status want_conversion(hub_listing *listing, const char *quant, hub_choice *choice,
                                   keel_error *err) {
    bool has_weights = false;
    for (size_t i = 0; i < listing->count; i++) {
        hub_file *file = &listing->files[i];
        file->wanted = convert_reads_file(file->path);
        has_weights = has_weights || (file->wanted && is_safetensors(file->path) &&
                                      has_all_shards(listing, file->path));
    }
    if (!has_weights || !listing_find(listing, "config.json"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "look for a repository of the same model whose name ends in -GGUF",
                    "there is no GGUF model, nor a whole safetensors model with its config.json");
    return convert_check_type(quant ? quant : CONVERT_DEFAULT_TYPE, &choice->type, err);
}

keel_status choose_files(hub_listing *listing, const char *quant, const char *file,
                         hub_choice *choice, keel_error *err) {
    *choice = (hub_choice){0};
    if (file && slice_ends_with(slice_of(file), slice_of("/"))) {
        const hub_file *best = best_model(listing, file, quant);
        return best ? want_shards(listing, best->path, choice, err)
                    : fail_absent(listing, file, true, err);
    }
    if (file && is_safetensors(file) && convert_reads_file(file) && listing_find(listing, file))
        return want_conversion(listing, quant, choice, err);
    if (file) {
        if (!is_gguf(file) || !listing_find(listing, file))
            return fail_absent(listing, file, true, err);
        return want_shards(listing, file, choice, err);
    }
    const hub_file *best = best_model(listing, "", quant);
    if (best) return want_shards(listing, best->path, choice, err);
    if (quant && best_model(listing, "", NULL)) return fail_absent(listing, quant, false, err);
    return want_conversion(listing, quant, choice, err);
}

/* Returns how many of the set's files are there, and points `absent` at one that is not. */
static size_t count_present(const hub_listing *listing, const hub_set *set, const char **absent) {
    size_t present = 0;
    *absent = NULL;
    for (const char *const *path = set->files; *path; path++) {
        if (listing_find(listing, *path))
            present++;
        else
            *absent = *path;
    }
    return present;
}

keel_status choose_set(hub_listing *listing, const char *quant, const hub_set *sets,
                       hub_choice *choice, keel_error *err) {
    *choice = (hub_choice){0};
    path_text others = {""};
    const char *lacking = NULL, *absent;
    size_t most = 0;
    for (const hub_set *set = sets; set->files; set++) {
        size_t present = count_present(listing, set, &absent);
        if (quant && strcasecmp(quant, set->quant) != 0) {
            if (!absent) others = format_path("%s, %s", others.text, set->quant);
        } else if (!absent) {
            for (const char *const *path = set->files; *path; path++)
                listing_find(listing, *path)->wanted = true;
            choice->set = set;
            return KEEL_OK;
        } else if (present > most) {
            most = present;
            lacking = absent;
        }
    }
    if (*others.text)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "name one that is there, as OWNER/REPO:QUANT",
                    "there is no whole set of type \"%.100s\"; present:%s", quant, others.text + 1);
    return FAIL(err, KEEL_ERROR_FORMAT,
                "name a repository that docs/guides/music.md lists, or download the files yourself",
                "there is no whole set of files that keel knows%s%s", lacking ? ": it lacks " : "",
                lacking ? lacking : "");
}
