#include "hub/file_names.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

static bool ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcasecmp(text + size - suffix_size, suffix) == 0;
}

bool is_gguf(const char *path) {
    return ends_with(path, ".gguf");
}

bool is_safetensors(const char *path) {
    return ends_with(path, ".safetensors");
}

shard_name read_shard_name(const char *path) {
    size_t size = (size_t)(strrchr(path, '.') - path), tail = strlen("-00002-of-00003");
    const char *at = path + size - MIN(size, tail);
    if (size >= tail && at[0] == '-' && strspn(at + 1, "0123456789") == 5 &&
        strncmp(at + 6, "-of-", 4) == 0 && strspn(at + 10, "0123456789") == 5) {
        shard_name shard = {(int)(at - path), strtol(at + 1, NULL, 10), strtol(at + 10, NULL, 10)};
        if (shard.number >= 1 && shard.number <= shard.count) return shard;
    }
    return (shard_name){(int)size, 1, 1};
}

path_text path_of_shard(const char *path, long number) {
    shard_name shard = read_shard_name(path);
    if (shard.count == 1) return format_path("%s", path);
    return format_path("%.*s-%05ld%s", shard.stem_size, path, number, path + shard.stem_size + 6);
}

bool has_all_shards(const hub_listing *listing, const char *path) {
    for (long number = 1, count = read_shard_name(path).count; number <= count; number++)
        if (!listing_find(listing, path_of_shard(path, number).text)) return false;
    return true;
}

/* F16 is not in BF16, nor Q4_K in Q4_K_M, but Q4_K_M is in Q4_K_M_imat. */
static bool ends_tag(const char *rest) {
    return strchr(".-/", *rest) || strncasecmp(rest, "_imat", strlen("_imat")) == 0;
}

bool has_tag(const char *text, const char *tag) {
    for (const char *at = text; *at && (at = strcasestr(at, tag)); at++)
        if ((at == text || !isalnum((unsigned char)at[-1])) && ends_tag(at + strlen(tag)))
            return true;
    return false;
}

/* The last word of a file's name that starts with one of `starts` and a digit; or nothing. */
static slice find_type(const char *name, const char *starts) {
    slice type = {name, 0};
    for (const char *at = name; *at; at++) {
        if (at != name && isalnum((unsigned char)at[-1])) continue;
        for (slice rest = slice_of(starts), start; take_part(&rest, ' ', &start);)
            if (strncasecmp(at, start.data, start.size) == 0 &&
                isdigit((unsigned char)at[start.size]))
                for (type = (slice){at, 1}; !ends_tag(at + type.size);) type.size++;
    }
    return type;
}

#define QUANTIZED_TYPES "Q IQ TQ MXFP NVFP"
#define ALL_TYPES QUANTIZED_TYPES " F BF FP"

slice type_in_name(const char *path) {
    return find_type(base_name(path), ALL_TYPES);
}

/* Models that were quantized with one say so in their names: "m-imatrix-Q4_K_M", "m-Q6_K-imatrix".
 * A matrix has no type, or that of the model it was measured on: "m-BF16-imatrix",
 * "imatrix-m-Q8_0", "m-Q8_0.imatrix". */
static bool is_importance_matrix(const char *name) {
    const char *word = strcasestr(name, "imatrix");
    if (!word) return false;
    if (word == name || ends_with(name, ".imatrix.gguf")) return true;
    return !find_type(name, QUANTIZED_TYPES).size && !find_type(word, ALL_TYPES).size;
}

static bool is_companion(const char *name, companion_kind kind) {
    return kind == COMPANION_PROJECTOR ? strcasestr(name, "mmproj") : strstr(name, "mtp-");
}

/* Projectors, importance matrices and draft heads lie beside models and share their tags. */
bool is_model(const char *path) {
    const char *name = base_name(path);
    return is_gguf(name) && !is_companion(name, COMPANION_PROJECTOR) &&
           !is_importance_matrix(name) && !is_companion(name, COMPANION_MTP) &&
           !strstr(name, "eagle3-") && !strstr(name, "dflash-") && !strstr(name, "dspark-") &&
           read_shard_name(name).number == 1;
}

/* Lower is better. A projector is small and sensitive, so it gets the finer types. A draft changes
 * no answer, so it gets the faster ones. */
static size_t rank_of_type(const char *path, companion_kind kind) {
    static const char *const orders[COMPANION_COUNT] = {
        [COMPANION_PROJECTOR] = "F16 BF16 Q8_0 F32", [COMPANION_MTP] = "Q4_K_M Q4_0 Q8_0 BF16 F16"};
    size_t rank = 0;
    for (slice rest = slice_of(orders[kind]), tag; take_part(&rest, ' ', &tag); rank++)
        if (has_tag(base_name(path), format_path("%.*s", SLICE_SHOWN(tag)).text)) break;
    return rank;
}

hub_file *find_companion(const hub_listing *listing, const char *model_path, companion_kind kind) {
    hub_file *best = NULL;
    size_t best_rank = SIZE_MAX;
    for (hub_file *file = listing->files; file < listing->files + listing->count; file++) {
        const char *name = base_name(file->path);
        slice folder = {file->path, (size_t)(name - file->path)};
        if (!is_gguf(name) || !is_companion(name, kind) || read_shard_name(name).count != 1 ||
            !slice_starts_with(slice_of(model_path), folder))
            continue;
        size_t rank = (strlen(model_path) - folder.size) << 8 | rank_of_type(name, kind);
        if (rank < best_rank) best = file, best_rank = rank;
    }
    return best;
}
