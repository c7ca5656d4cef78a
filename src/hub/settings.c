#include "hub/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text_file.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/process.h"
#include "os/tree.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
enum { DEFAULT_STALL_SECONDS = 30 };

/* An empty variable counts as unset. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static const char *either(const char *first, const char *second) {
    return first ? first : second;
}

static bool is_switched_on(const char *value) {
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

static keel_status read_model(const hub_request *request, hub_settings *settings, keel_error *err) {
    const hub_address *address = &settings->address;
    TRY(address_parse(request->model, variable("HF_ENDPOINT"), &settings->address, err));
    snprintf(settings->repo, sizeof settings->repo, "%s/%s", address->owner, address->name);
    settings->file = either(request->file, address->path[0] ? address->path : NULL);
    return KEEL_OK;
}

/* A variable set outside a shell, as in a Dockerfile, can still begin with "~". */
static keel_status expand_path(const char *value, const char *suffix, path_text *path,
                               keel_error *err) {
    bool in_home = value[0] == '~' && (value[1] == '/' || !value[1]);
    const char *home = in_home ? home_folder() : "";
    if (!home)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "set HF_HOME to a folder for downloads",
                    "this user has no home folder");
    *path = format_path("%s%s%s", home, value + in_home, suffix);
    if (strlen(path->text) > HUB_PATH_LIMIT)
        return FAIL(err, KEEL_ERROR_LIMIT, "set HF_HOME to a shorter path",
                    "the path %.100s... is longer than %d bytes", path->text, HUB_PATH_LIMIT);
    return KEEL_OK;
}

/* `chosen` if it is set, and otherwise `name` under the Hugging Face home. */
static keel_status locate(const char *chosen, const char *name, path_text *path, keel_error *err) {
    if (chosen) return expand_path(chosen, "", path, err);
    const char *home = variable("HF_HOME");
    return expand_path(either(home, either(variable("XDG_CACHE_HOME"), "~/.cache")),
                       format_path("%s/%s", home ? "" : "/huggingface", name).text, path, err);
}

/* llama.cpp gives LLAMA_CACHE the same layout, and puts it before the other variables. */
keel_status hub_locate_caches(hub_settings *settings, keel_error *err) {
    const char *first = variable("LLAMA_CACHE");
    const char *usual = either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE"));
    if (!first) return locate(usual, "hub", &settings->cache, err);
    if (locate(usual, "hub", &settings->other_cache, err) != KEEL_OK)
        settings->other_cache = (path_text){""};
    return expand_path(first, "", &settings->cache, err);
}

static keel_status set_token(const char *text, const char *source, hub_settings *settings,
                             keel_error *err) {
    while (isspace((unsigned char)*text)) text++;
    size_t size = 0;
    while (text[size] > ' ' && text[size] < 0x7f) size++;
    if (size > HUB_TOKEN_LIMIT || text[size + strspn(text + size, " \t\r\n")])
        return FAIL(err, KEEL_ERROR_ARGUMENT,
                    "copy it again from https://huggingface.co/settings/tokens",
                    "the token in %s is too long, or has characters that no token has", source);
    memcpy(settings->token, text, size);
    return KEEL_OK;
}

static keel_status read_token(const char *given, hub_settings *settings, keel_error *err) {
    if (given) return set_token(given, "the command", settings, err);
    given = variable("HF_TOKEN");
    if (given) return set_token(given, "HF_TOKEN", settings, err);
    path_text path;
    TRY(locate(variable("HF_TOKEN_PATH"), "token", &path, err));
    if (!file_exists(path.text)) return KEEL_OK;
    strbuf stored = {0};
    keel_status status = file_read(path.text, MIB, &stored, err);
    if (status == KEEL_OK) status = text_file_decode(path.text, &stored, err);
    if (status == KEEL_OK) status = set_token(strbuf_string(&stored), path.text, settings, err);
    strbuf_free(&stored);
    /* In a home that users share, the token may be another's, and public models need none. */
    if (status != KEEL_ERROR_IO) return status;
    log_line(LOG_WARNING, "%s; going on without a token", err->cause);
    return KEEL_OK;
}

/* The tarball has a list of its own, for a system that keeps none where Debian's libcurl looks. */
static const char *bundled_certificates(hub_settings *settings) {
    path_text program;
    if (file_exists("/etc/ssl/certs/ca-certificates.crt") ||
        !own_module(program.text, sizeof program.text))
        return NULL;
    int folder = (int)(base_name(program.text) - program.text);
    settings->own_ca_file =
        format_path("%.*s../lib/keel/ca-certificates.crt", folder, program.text);
    return file_exists(settings->own_ca_file.text) ? settings->own_ca_file.text : NULL;
}

static keel_status read_network(hub_settings *settings, keel_error *err) {
    const char *endpoint = either(variable("HF_ENDPOINT"), DEFAULT_ENDPOINT);
    size_t size = strlen(endpoint);
    if (size > HUB_PATH_LIMIT ||
        (strncasecmp(endpoint, "https://", 8) != 0 && strncasecmp(endpoint, "http://", 7) != 0))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "set it to an address such as " DEFAULT_ENDPOINT,
                    "HF_ENDPOINT is not an http or https address");
    while (endpoint[size - 1] == '/') size--;
    settings->endpoint = format_path("%.*s", (int)size, endpoint);
    settings->ca_file = either(variable("CURL_CA_BUNDLE"),
                               either(variable("REQUESTS_CA_BUNDLE"), variable("SSL_CERT_FILE")));
    settings->ca_folder = variable("SSL_CERT_DIR");
    if (!settings->ca_file && !settings->ca_folder)
        settings->ca_file = bundled_certificates(settings);
    settings->stall_seconds = DEFAULT_STALL_SECONDS;
    const char *timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    if (!timeout) return KEEL_OK;
    char *end;
    settings->stall_seconds = strtod(timeout, &end);
    if (*end || !(settings->stall_seconds > 0))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "set it to a number of seconds above zero",
                    "HF_HUB_DOWNLOAD_TIMEOUT is \"%.40s\"", timeout);
    return KEEL_OK;
}

keel_status hub_settings_read(const hub_request *request, hub_settings *settings, keel_error *err) {
    *settings = (hub_settings){
        .tokenizer_only = request->tokenizer_only,
        .offline = request->offline || is_switched_on(variable("HF_HUB_OFFLINE")),
        .threads = request->threads,
        .companions = request->companions,
        .progress = request->progress,
    };
    TRY(read_model(request, settings, err));
    TRY(hub_locate_caches(settings, err));
    if (settings->offline) return KEEL_OK;
    TRY(read_network(settings, err));
    return read_token(request->token, settings, err);
}

keel_status hub_report(const hub_settings *settings, const char *job, uint64_t done, uint64_t total,
                       keel_error *err) {
    if (progress_report(settings->progress, job, done, total)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "run the command again to go on from where it stopped",
                "the download of %s was interrupted", settings->repo);
}

keel_status hub_wait(const hub_settings *settings, const char *job, double seconds,
                     keel_error *err) {
    for (double end = clock_seconds() + seconds; clock_seconds() < end; clock_sleep(0.05))
        TRY(hub_report(settings, job, 0, 0, err));
    return KEEL_OK;
}
