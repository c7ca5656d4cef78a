/* The Hub is asked first, so that a repaired upload reaches its users. If the cache can serve the
 * request, the Hub gets only a few seconds, and any failure falls back on the cache. */
#include "hub/hub.h"

#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/convert.h"
#include "hub/download.h"
#include "hub/preflight.h"
#include "hub/record.h"
#include "hub/verify.h"
#include "os/file.h"

/* Conversions of this version lack only keys that the small files give. */
enum { UPDATABLE_VERSION = 1 };

typedef struct {
    hub_listing listing;
    hub_choice choice;
    path_text result;
    hub_file *companions[COMPANION_COUNT];
    /* Of a conversion. */
    path_text outdated;  /* where UPDATABLE_VERSION put it */
    path_text projector; /* empty unless it is wanted, and was made */
    hex_digest key;
} model_plan;

static void want_companions(const hub_settings *settings, model_plan *plan) {
    for (companion_kind kind = 0; kind < COMPANION_COUNT; kind++) {
        if (!settings->companions[kind]) continue;
        plan->companions[kind] = find_companion(&plan->listing, plan->choice.gguf->path, kind);
        if (plan->companions[kind]) plan->companions[kind]->wanted = true;
    }
}

static bool is_picture_settings(const char *path) {
    return strcmp(path, "preprocessor_config.json") == 0 ||
           strcmp(path, "processor_config.json") == 0;
}

/* UPDATABLE_VERSION made no projectors, so their settings are no part of its keys. */
static bool is_in_outdated_key(const char *path) {
    return !is_picture_settings(path);
}

static keel_status make_plan(const hub_settings *settings, model_plan *plan, keel_error *err) {
    hub_listing *listing = &plan->listing;
    memset(plan->companions, 0, sizeof plan->companions);
    if (settings->sets) {
        plan->result = cache_snapshot(settings, listing, "");
        return choose_set(listing, settings->address.quant, settings->sets, &plan->choice, err);
    }
    TRY(choose_files(listing, settings->address.quant, settings->file, &plan->choice, err));
    if (plan->choice.gguf) {
        plan->result = cache_snapshot(settings, listing, plan->choice.gguf->path);
        want_companions(settings, plan);
        return KEEL_OK;
    }
    const char *type = plan->choice.type;
    plan->result = cache_conversion(settings, listing, NULL, type, CONVERT_VERSION, &plan->key);
    plan->outdated = cache_conversion(settings, listing, is_in_outdated_key, type,
                                      UPDATABLE_VERSION, &(hex_digest){0});
    return KEEL_OK;
}

static bool is_config(const char *path) {
    return strcmp(path, "config.json") == 0;
}

static bool is_small(const char *path) {
    return !is_safetensors(path);
}

static bool is_settings(const char *path) {
    return is_config(path) || strcmp(path, "generation_config.json") == 0 ||
           is_picture_settings(path);
}

static bool is_converted(const model_plan *plan) {
    return plan->choice.type && file_exists(plan->result.text);
}

static bool is_updatable(const model_plan *plan) {
    return plan->choice.type && file_exists(plan->outdated.text);
}

/* Only the files that will be read. */
static keel_status verify(const hub_settings *settings, const model_plan *plan, keel_error *err) {
    if (plan->choice.type) {
        TRY(verify_conversion(settings, plan->result.text, &plan->key, err));
        if (is_converted(plan)) return KEEL_OK;
        TRY(verify_conversion(settings, plan->outdated.text, &plan->key, err));
    }
    return verify_wanted(settings, &plan->listing, is_updatable(plan) ? is_settings : NULL, err);
}

/* NULL if the snapshot has them all. */
static const char *first_absent(const hub_settings *settings, const hub_listing *listing,
                                file_filter filter) {
    for (const hub_file *file = listing->files; file < listing->files + listing->count; file++)
        if (is_chosen(file, filter) &&
            !file_exists(cache_snapshot(settings, listing, file->path).text))
            return file->path;
    return NULL;
}

static bool needs_no_download(const hub_settings *settings, const model_plan *plan) {
    return is_converted(plan) || is_updatable(plan) ||
           !first_absent(settings, &plan->listing, NULL);
}

/* Where no snapshot will do, `reason` tells what the first one lacks, if it can. */
static keel_status plan_from_cache(const hub_settings *settings, model_plan *plan, bool *found,
                                   keel_error *reason, keel_error *err) {
    strbuf commits = {0};
    keel_status status = cache_commits(settings, &commits, err);
    for (size_t at = 0; status == KEEL_OK && !*found && at < commits.size; at += SHA1_DIGITS + 1) {
        listing_free(&plan->listing);
        status = cache_list(settings, commits.data + at, &plan->listing, err);
        if (status != KEEL_OK) break;
        keel_status planned = make_plan(settings, plan, err);
        if (planned == KEEL_ERROR_MEMORY) status = planned;
        if (planned != KEEL_OK && planned != KEEL_ERROR_UNSUPPORTED && at == 0) *reason = *err;
        if (planned != KEEL_OK || !needs_no_download(settings, plan)) continue;
        status = verify(settings, plan, err);
        *found = needs_no_download(settings, plan);
    }
    strbuf_free(&commits);
    return status;
}

static keel_status convert_locked(const hub_settings *settings, const model_plan *plan,
                                  keel_error *err) {
    const char *output = plan->result.text;
    if (file_exists(output)) return KEEL_OK;
    path_text folder = cache_snapshot(settings, &plan->listing, "");
    convert_options options = {.input = folder.text,
                               .output = output,
                               .type = plan->choice.type,
                               .threads = settings->threads,
                               .progress = settings->progress};
    record_discard(settings, output);
    const char *absent = first_absent(settings, &plan->listing, is_settings);
    if (absent)
        return FAIL(err, KEEL_ERROR_IO, "run it once with a connection", "the cache lacks %s",
                    absent);
    TRY(is_updatable(plan) ? convert_update(&options, plan->outdated.text, err)
                           : convert_model(&options, err));
    return verify_conversion(settings, output, NULL, err);
}

static keel_status convert_once(const hub_settings *settings, const model_plan *plan,
                                keel_error *err) {
    if (!plan->choice.type || is_converted(plan)) return KEEL_OK;
    TRY(make_parent_folders(plan->result.text, err));
    file_lock lock;
    TRY(cache_lock(settings, plan->key.text, &lock, err));
    keel_status status = convert_locked(settings, plan, err);
    file_lock_release(lock);
    return status;
}

/* An outdated conversion still gives the right logits, so it serves if it cannot be updated. */
static keel_status prepare(const hub_settings *settings, model_plan *plan, keel_error *err) {
    keel_status status = convert_once(settings, plan, err);
    if (status == KEEL_OK || status == KEEL_ERROR_CANCELLED || !is_updatable(plan)) return status;
    log_line(LOG_WARNING,
             "using an older conversion, which may lack the model's sampling settings and full "
             "context: %s",
             err->cause);
    plan->result = plan->outdated;
    return KEEL_OK;
}

static keel_status convert_projector(const hub_settings *settings, const model_plan *plan,
                                     const char *output, keel_error *err) {
    path_text folder = cache_snapshot(settings, &plan->listing, "");
    convert_options options = {.input = folder.text,
                               .output = output,
                               .type = plan->choice.type,
                               .threads = settings->threads,
                               .progress = settings->progress,
                               .projector = true};
    bool has_one;
    TRY(convert_has_projector(folder.text, &has_one, err));
    if (!has_one) return KEEL_OK;
    TRY(verify_wanted(settings, &plan->listing, NULL, err));
    record_discard(settings, output);
    TRY(convert_model(&options, err));
    return verify_conversion(settings, output, &plan->key, err);
}

/* Without it the model still reads text, so a failure is only a warning. */
static keel_status prepare_projector(const hub_settings *settings, model_plan *plan,
                                     keel_error *err) {
    if (!plan->choice.type || !settings->companions[COMPANION_PROJECTOR]) return KEEL_OK;
    path_text output = cache_projector_of(plan->result.text);
    keel_status status = verify_conversion(settings, output.text, &plan->key, err);
    if (status == KEEL_OK && !file_exists(output.text))
        status = convert_projector(settings, plan, output.text, err);
    if (status == KEEL_ERROR_CANCELLED || status == KEEL_ERROR_MEMORY) return status;
    if (status != KEEL_OK) log_line(LOG_WARNING, "the model will take no pictures: %s", err->cause);
    if (status == KEEL_OK && file_exists(output.text)) plan->projector = output;
    return KEEL_OK;
}

/* Whether to fill the snapshot for a projector that is yet to be made. That is no reason to fetch
 * weights that the user has deleted. */
static bool lacks_projector(const hub_settings *settings, const model_plan *plan) {
    if (!settings->companions[COMPANION_PROJECTOR] ||
        file_exists(cache_projector_of(plan->result.text).text))
        return false;
    const hub_listing *listing = &plan->listing;
    bool sees = false;
    for (const hub_file *file = listing->files; file < listing->files + listing->count; file++) {
        if (is_chosen(file, is_safetensors) &&
            !file_exists(cache_stored(settings, listing, file).text))
            return false;
        sees |= is_picture_settings(file->path);
    }
    return sees;
}

static keel_status download(http_client *client, const hub_settings *settings,
                            const model_plan *plan, keel_error *err) {
    const hub_listing *listing = &plan->listing;
    const hub_file *gguf = plan->choice.gguf;
    if (gguf && !gguf->withheld) TRY(preflight_gguf(client, settings, listing, gguf, err));
    if (!lacks_projector(settings, plan)) {
        if (is_converted(plan)) return KEEL_OK;
        if (is_updatable(plan)) return download_wanted(client, settings, listing, is_settings, err);
    }
    if (plan->choice.type) {
        TRY(download_wanted(client, settings, listing, is_config, err));
        TRY(convert_check_config(cache_snapshot(settings, listing, "").text, err));
        /* The weights come last, so that a snapshot that has them has the rest. */
        TRY(download_wanted(client, settings, listing, is_small, err));
    }
    TRY(download_wanted(client, settings, listing, NULL, err));
    return cache_set_ref(settings, listing, err);
}

static keel_status plan_from_hub(const hub_settings *settings, bool in_cache, model_plan *plan,
                                 keel_error *err) {
    http_client *client;
    TRY(http_open(settings, &client, err));
    keel_status status = listing_fetch(client, settings, in_cache, &plan->listing, err);
    if (status == KEEL_OK) status = make_plan(settings, plan, err);
    if (status == KEEL_OK) status = verify(settings, plan, err);
    if (status == KEEL_OK) status = download(client, settings, plan, err);
    http_close(client);
    return status;
}

/* A model that is only in the other cache is kept, and updated, there. */
static keel_status plan_from_caches(hub_settings *settings, model_plan *plan, bool *found,
                                    keel_error *reason, keel_error *err) {
    TRY(plan_from_cache(settings, plan, found, reason, err));
    if (*found || !settings->other_cache.text[0]) return KEEL_OK;
    path_text first = settings->cache;
    settings->cache = settings->other_cache;
    keel_status status = plan_from_cache(settings, plan, found, &(keel_error){0}, err);
    if (*found && status == KEEL_OK) {
        settings->other_cache = (path_text){""};
    } else {
        *found = false;
        settings->cache = first;
    }
    return status == KEEL_ERROR_IO ? KEEL_OK : status;
}

static keel_status obtain(hub_settings *settings, model_plan *cached, model_plan *latest,
                          model_plan **chosen, keel_error *err) {
    bool in_cache = false;
    keel_error reason = {0};
    TRY(plan_from_caches(settings, cached, &in_cache, &reason, err));
    *chosen = cached;
    if (settings->offline) {
        if (in_cache) return KEEL_OK;
        return FAIL(err, KEEL_ERROR_NETWORK,
                    "run it once with a connection, without --offline or HF_HUB_OFFLINE",
                    "keel is offline, and the cache at %s does not have this model%s%s",
                    settings->cache.text, reason.cause[0] ? ": " : "", reason.cause);
    }
    keel_status status = plan_from_hub(settings, in_cache, latest, err);
    if (status == KEEL_OK) *chosen = latest;
    if (!in_cache || status == KEEL_OK || status == KEEL_ERROR_CANCELLED ||
        status == KEEL_ERROR_MEMORY)
        return status;
    log_line(LOG_WARNING, "using the cached %s: %s",
             settings->sets ? "files" : strrchr(cached->result.text, '/') + 1, err->cause);
    return KEEL_OK;
}

static keel_status give_paths(const hub_settings *settings, const model_plan *plan, strbuf *path,
                              keel_error *err) {
    strbuf_puts(path, plan->result.text);
    bool failed = path->failed;
    for (companion_kind kind = 0; kind < COMPANION_COUNT; kind++) {
        const hub_file *file = plan->companions[kind];
        if (!file && !(kind == COMPANION_PROJECTOR && plan->projector.text[0])) continue;
        strbuf_puts(settings->companions[kind],
                    file ? cache_snapshot(settings, &plan->listing, file->path).text
                         : plan->projector.text);
        failed |= settings->companions[kind]->failed;
    }
    return failed ? FAIL_MEMORY(err, "a path") : KEEL_OK;
}

keel_status hub_get_set(const hub_request *request, const hub_set *sets, strbuf *path,
                        const hub_set **set, keel_error *err) {
    hub_settings settings;
    TRY(hub_settings_read(request, &settings, err));
    if (sets && settings.address.path[0])
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the repository, as OWNER/REPO:QUANT",
                    "this model is a set of files, and the address names only %s",
                    settings.address.path);
    settings.sets = sets;
    model_plan cached = {0}, latest = {0};
    model_plan *chosen = NULL;
    keel_status status = obtain(&settings, &cached, &latest, &chosen, err);
    if (status == KEEL_OK) status = prepare(&settings, chosen, err);
    if (status == KEEL_OK) status = prepare_projector(&settings, chosen, err);
    if (status == KEEL_OK) {
        *set = chosen->choice.set;
        status = give_paths(&settings, chosen, path, err);
    }
    if (status != KEEL_OK && status != KEEL_ERROR_CANCELLED)
        error_prefix(err, "cannot get %s", settings.repo);
    listing_free(&cached.listing);
    listing_free(&latest.listing);
    return status;
}

keel_status hub_get_model(const hub_request *request, strbuf *path, keel_error *err) {
    const hub_set *none;
    return hub_get_set(request, NULL, path, &none, err);
}
