#include "hub/download.h"

#include "hub/cache.h"
#include "hub/record.h"
#include "hub/reply.h"
#include "hub/verify.h"
#include "os/file.h"
#include "os/stamps.h"

#define PARTIAL_SUFFIX ".incomplete"

typedef struct {
    http_client *client;
    const hub_settings *settings;
    const hub_listing *listing;
    const hub_file *file;
    partial_file partial;
    digest hash; /* of the partial file */
} download;

static bool is_whole(path_text path, const hub_file *file) {
    file_facts facts;
    return file_examine(path.text, &facts) && facts.size == file->size;
}

static bool is_in_snapshot(const download *job) {
    return is_whole(cache_snapshot(job->settings, job->listing, job->file->path), job->file);
}

static keel_status append(void *user, const void *data, size_t size, keel_error *err) {
    download *job = user;
    digest_add(&job->hash, data, size);
    return partial_file_append(&job->partial, data, size, err);
}

keel_status download_range(http_client *client, const hub_settings *settings,
                           const hub_listing *listing, const hub_file *file, http_file part,
                           keel_error *err) {
    strbuf url = {0};
    strbuf_printf(&url, "%s/%s/resolve/%s/", settings->endpoint.text, settings->repo,
                  listing->commit.text);
    http_append_encoded(&url, file->path, "/");
    part.name = file->path;
    part.size = file->size;
    keel_status status =
        url.failed ? FAIL_MEMORY(err, "a download") : http_get_file(client, url.data, part, err);
    strbuf_free(&url);
    return status;
}

static keel_status fetch_rest(download *job, keel_error *err) {
    TRY(cache_hash(job->settings, job->file, job->partial.path, &job->partial.size, &job->hash,
                   err));
    http_file rest = {
        .held = job->partial.size, .end = job->file->size, .append = append, .user = job};
    return download_range(job->client, job->settings, job->listing, job->file, rest, err);
}

static keel_status fetch_and_verify(download *job, keel_error *err) {
    if (job->partial.size > job->file->size) TRY(partial_file_clear(&job->partial, err));
    for (;;) {
        bool resumed = job->partial.size > 0;
        TRY(fetch_rest(job, err));
        hex_digest found = digest_finish(job->hash);
        if (strcmp(found.text, job->file->hash.text) == 0) return KEEL_OK;
        TRY(partial_file_clear(&job->partial, err));
        if (!resumed)
            return FAIL(err, KEEL_ERROR_NETWORK,
                        "try again; if it recurs, a proxy or a mirror is changing the file",
                        "what arrived has the hash %s, but the repository lists %s", found.text,
                        job->file->hash.text);
        log_line(LOG_WARNING, "the part of %s from an earlier run was damaged; starting again",
                 job->file->path);
    }
}

static keel_status fetch_blob(download *job, keel_error *err) {
    path_text blob = cache_blob(job->settings, job->file, "");
    path_text draft = cache_blob(job->settings, job->file, PARTIAL_SUFFIX);
    TRY(partial_file_open(draft.text, &job->partial, err));
    keel_status status = fetch_and_verify(job, err);
    if (status == KEEL_OK) status = partial_file_finish(&job->partial, blob.text, err);
    partial_file_close(&job->partial);
    return status;
}

static keel_status fetch_locked(download *job, keel_error *err) {
    /* The last holder of the lock may have fetched it, and other programs check no hash. */
    TRY(verify_locked(job->settings, job->listing, job->file, err));
    if (is_in_snapshot(job)) return KEEL_OK;
    bool is_new = !is_whole(cache_blob(job->settings, job->file, ""), job->file);
    if (is_new) TRY(fetch_blob(job, err));
    TRY(cache_link(job->settings, job->listing, job->file, err));
    path_text stored = cache_stored(job->settings, job->listing, job->file);
    if (is_new) TRY(record_fetched(job->settings, stored.text, err));
    file_record record = {job->file->hash, stamp_contents(stored.text)};
    return record_write(job->settings, stored.text, record, err);
}

static keel_status fetch_file(download *job, keel_error *err) {
    file_lock lock;
    TRY(cache_lock(job->settings, job->file->hash.text, &lock, err));
    keel_status status = fetch_locked(job, err);
    file_lock_release(lock);
    if (status == KEEL_ERROR_NETWORK) error_prefix(err, "%s", job->file->path);
    return status;
}

static uint64_t bytes_to_come(const download *job) {
    if (is_whole(cache_blob(job->settings, job->file, ""), job->file)) return 0;
    file_facts partial = {0};
    file_examine(cache_blob(job->settings, job->file, PARTIAL_SUFFIX).text, &partial);
    return job->file->size - MIN(partial.size, job->file->size);
}

/* huggingface_hub calls a repository with no snapshots folder corrupt, so that comes first. */
static keel_status make_room(const download *job, uint64_t needed, keel_error *err) {
    const hub_settings *settings = job->settings;
    path_text blobs = cache_blob(settings, &(hub_file){0}, "");
    TRY(make_parent_folders(cache_snapshot(settings, job->listing, "").text, err));
    TRY(make_parent_folders(blobs.text, err));
    uint64_t available = folder_free_space(blobs.text);
    if (needed <= available) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO,
                settings->other_cache.text[0]
                    ? "free some disk space, or set LLAMA_CACHE to a larger disk"
                    : "free some disk space, or set HF_HOME to a larger disk",
                "the download needs %s, but %s has %s free", format_size(needed).text,
                settings->cache.text, format_size(available).text);
}

static bool is_due(download *job, size_t index, file_filter filter) {
    job->file = &job->listing->files[index];
    return is_chosen(job->file, filter) && !is_in_snapshot(job);
}

uint64_t download_size(const hub_settings *settings, const hub_listing *listing,
                       file_filter filter) {
    download job = {.settings = settings, .listing = listing};
    uint64_t needed = 0;
    for (size_t i = 0; i < listing->count; i++) {
        uint64_t more = is_due(&job, i, filter) ? bytes_to_come(&job) : 0;
        needed += MIN(more, UINT64_MAX - needed);
    }
    return needed;
}

keel_status download_wanted(http_client *client, const hub_settings *settings,
                            const hub_listing *listing, file_filter filter, keel_error *err) {
    download job = {.client = client, .settings = settings, .listing = listing};
    for (size_t i = 0; i < listing->count; i++)
        if (is_due(&job, i, filter) && job.file->withheld) return reply_explain_gate(settings, err);
    TRY(make_room(&job, download_size(settings, listing, filter), err));
    for (size_t i = 0; i < listing->count; i++)
        if (is_due(&job, i, filter)) TRY(fetch_file(&job, err));
    return KEEL_OK;
}
