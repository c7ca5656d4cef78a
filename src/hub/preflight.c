#include "hub/preflight.h"

#include "gguf/gguf.h"
#include "hub/download.h"
#include "model/architectures.h"
#include "text/tokenizer.h"

/* A large vocabulary makes a header of 5 to 15 MiB, which these steps reach in a few requests. */
#define FIRST_STEP (512 * KIB)
#define HEADER_LIMIT (256 * MIB)
enum { STEP_GROWTH = 4 };

typedef struct {
    http_client *client;
    const hub_settings *settings;
    const hub_listing *listing;
} remote;

static keel_status append(void *user, const void *data, size_t size, keel_error *err) {
    strbuf *start = user;
    strbuf_append(start, data, size);
    return start->failed ? FAIL_MEMORY(err, "a model's header") : KEEL_OK;
}

static keel_status read_start(void *user, const char *path, size_t wanted, strbuf *start,
                              size_t *size, keel_error *err) {
    const remote *from = user;
    const hub_file *file = listing_find(from->listing, path);
    if (!file)
        return FAIL(err, KEEL_ERROR_FORMAT, "choose another type, or another repository",
                    "the shard %s is missing", path);
    if (wanted > HEADER_LIMIT)
        return FAIL(err, KEEL_ERROR_LIMIT, "the file is probably damaged: choose another",
                    "%s has a header of more than %s", path, format_size(HEADER_LIMIT).text);
    *size = file->size;
    size_t step = MIN(MAX(FIRST_STEP, start->size * STEP_GROWTH), HEADER_LIMIT);
    http_file part = {.held = start->size,
                      .end = MIN(MAX(wanted, step), file->size),
                      .append = append,
                      .user = start};
    keel_status status =
        download_range(from->client, from->settings, from->listing, file, part, err);
    if (status == KEEL_ERROR_NETWORK) error_prefix(err, "%s", path);
    return status;
}

static keel_status check_model(const gguf_file *file, keel_error *err) {
    model_config config;
    const architecture *arch;
    TRY(model_architecture(file, &arch, err));
    TRY(model_config_read(file, arch, &config, err));
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        TRY(gguf_check_type(file, gguf_tensor_at(file, i), err));
    return KEEL_OK;
}

static keel_status check_tokenizer(const gguf_file *file, keel_error *err) {
    tokenizer *loaded;
    TRY(tokenizer_load(file, &loaded, err));
    tokenizer_free(loaded);
    return KEEL_OK;
}

keel_status preflight_gguf(http_client *client, const hub_settings *settings,
                           const hub_listing *listing, const hub_file *first, keel_error *err) {
    /* The first request would bring all of a model this small. */
    if (download_size(settings, listing, NULL) <= FIRST_STEP) return KEEL_OK;
    gguf_source source = {read_start, &(remote){client, settings, listing}};
    gguf_file *file = NULL;
    keel_status status = gguf_open_headers(first->path, &source, &file, err);
    if (status == KEEL_ERROR_FORMAT)
        error_remedy(err, "the uploaded file is at fault: choose another type or repository");
    if (status == KEEL_OK && !settings->tokenizer_only) status = check_model(file, err);
    if (status == KEEL_OK) status = check_tokenizer(file, err);
    gguf_close(file);
    return status;
}
