#include "hub/listing.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/json_parse.h"

enum { PAGE_COUNT_LIMIT = 200, FILE_COUNT_LIMIT = 200000 };

keel_status listing_add(hub_listing *listing, const char *path, hub_file file, keel_error *err) {
    if (!is_safe_path(path)) {
        log_line(LOG_DEBUG, "ignoring a file with an unsafe name: %.200s", path ? path : "");
        return KEEL_OK;
    }
    if (!RESERVE(listing->files, listing->capacity, listing->count + 1))
        return FAIL_MEMORY(err, "a repository's listing");
    file.path = mem_strdup(path);
    if (!file.path) return FAIL_MEMORY(err, "a repository's listing");
    listing->files[listing->count++] = file;
    return KEEL_OK;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const hub_file *)a)->path, ((const hub_file *)b)->path);
}

void listing_sort(hub_listing *listing) {
    if (listing->count) qsort(listing->files, listing->count, sizeof(hub_file), compare_paths);
}

hub_file *listing_find(const hub_listing *listing, const char *path) {
    hub_file key = {.path = (char *)path};
    if (!listing->count) return NULL;
    return bsearch(&key, listing->files, listing->count, sizeof key, compare_paths);
}

void listing_free(hub_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) mem_free(listing->files[i].path);
    mem_free(listing->files);
    *listing = (hub_listing){0};
}

static keel_status fail_malformed(const char *what, keel_error *err) {
    return FAIL(err, KEEL_ERROR_NETWORK, "check that HF_ENDPOINT is unset or names a Hub mirror",
                "the server's reply has no valid %s", what);
}

static keel_status get_json(http_client *client, const char *url, bool hurried, json_t **json,
                            strbuf *next, keel_error *err) {
    strbuf body = {0};
    keel_status status = http_get_page(client, url, hurried, &body, next, err);
    if (status == KEEL_OK) {
        json_error_t fault;
        *json = json_parse(strbuf_slice(&body), 0, &fault);
        if (!*json) status = json_check_room(&fault, "a repository's listing", err);
        if (!*json && status == KEEL_OK) status = fail_malformed("JSON", err);
    }
    strbuf_free(&body);
    return status;
}

static const char *string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static bool copy_digest(const char *text, size_t digits, hex_digest *out) {
    bool valid = is_hex_digest(text, digits);
    if (valid) memcpy(out->text, text, digits + 1);
    return valid;
}

static keel_status add_entry(hub_listing *listing, const json_t *entry, keel_error *err) {
    const char *type = string_at(entry, "type");
    if (!type || strcmp(type, "file") != 0) return KEEL_OK;
    const json_t *lfs = json_object_get(entry, "lfs"), *facts = json_is_object(lfs) ? lfs : entry;
    const json_t *size = json_object_get(facts, "size");
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return fail_malformed("size for a file", err);
    const char *hash = string_at(facts, "oid");
    hub_file file = {.size = (uint64_t)json_integer_value(size), .withheld = hash && *hash == '*'};
    if (!file.withheld &&
        !copy_digest(hash, facts == lfs ? SHA256_DIGITS : SHA1_DIGITS, &file.hash))
        return fail_malformed("hash for a file", err);
    return listing_add(listing, string_at(entry, "path"), file, err);
}

/* Replaces `url` with the next page's, or with nothing. */
static keel_status add_page(http_client *client, strbuf *url, hub_listing *listing,
                            keel_error *err) {
    json_t *page = NULL;
    strbuf next = {0};
    keel_status status = get_json(client, url->data, false, &page, &next, err);
    if (status == KEEL_OK && !json_is_array(page)) status = fail_malformed("list of files", err);
    for (size_t i = 0; status == KEEL_OK && i < json_array_size(page); i++)
        status = add_entry(listing, json_array_get(page, i), err);
    json_decref(page);
    strbuf_free(url);
    *url = next;
    return status;
}

keel_status listing_fetch(http_client *client, const hub_settings *settings, bool hurried,
                          hub_listing *listing, keel_error *err) {
    path_text api = format_path("%s/api/models/%s", settings->endpoint.text, settings->repo);
    json_t *model = NULL;
    strbuf url = {0};
    strbuf_printf(&url, "%s/revision/", api.text);
    http_append_encoded(&url, settings->address.revision, "");
    keel_status status = url.failed ? FAIL_MEMORY(err, "a repository's listing")
                                    : get_json(client, url.data, hurried, &model, NULL, err);
    strbuf_free(&url);
    TRY(status);
    bool has_commit = copy_digest(string_at(model, "sha"), SHA1_DIGITS, &listing->commit);
    json_decref(model);
    if (!has_commit) return fail_malformed("commit", err);

    /* Every later request names the commit, so that a push cannot mix two versions. */
    strbuf_printf(&url, "%s/tree/%s?recursive=true", api.text, listing->commit.text);
    if (url.failed) status = FAIL_MEMORY(err, "a repository's listing");
    for (int pages = 0; status == KEEL_OK && url.size; pages++) {
        if (pages < PAGE_COUNT_LIMIT && listing->count <= FILE_COUNT_LIMIT)
            status = add_page(client, &url, listing, err);
        else
            status = FAIL(err, KEEL_ERROR_LIMIT, "download the file another way, and give it to -m",
                          "the listing goes on past %d pages or %d files", PAGE_COUNT_LIMIT,
                          FILE_COUNT_LIMIT);
    }
    strbuf_free(&url);
    listing_sort(listing);
    return status;
}
