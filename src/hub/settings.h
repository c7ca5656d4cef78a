/* What a request and the environment ask for, checked. */
#pragma once

#include "hub/address.h"
#include "hub/hub.h"
#include "os/paths.h"

enum { HUB_TOKEN_LIMIT = 4096 };

typedef struct {
    hub_address address;
    char repo[2 * HUB_NAME_LIMIT + 2]; /* OWNER/NAME */
    const char *file;                  /* or a folder, with '/' at its end; or NULL */
    const hub_set *sets;               /* NULL if one model is wanted */
    path_text cache;
    path_text other_cache; /* huggingface_hub's, if `cache` is LLAMA_CACHE; or empty */
    path_text endpoint;    /* with no '/' at the end */
    char token[HUB_TOKEN_LIMIT + 1];
    const char *ca_file, *ca_folder; /* NULL for libcurl's own */
    path_text own_ca_file;
    double stall_seconds;
    bool offline, tokenizer_only;
    strbuf *const *companions;
    int threads;
    progress_handler progress;
} hub_settings;

keel_status hub_settings_read(const hub_request *request, hub_settings *settings, keel_error *err);

/* Sets only the two caches. */
keel_status hub_locate_caches(hub_settings *settings, keel_error *err);

/* Reports progress, and fails with KEEL_ERROR_CANCELLED if the handler says to stop. */
keel_status hub_report(const hub_settings *settings, const char *job, uint64_t done, uint64_t total,
                       keel_error *err);

/* Sleeps, reporting all the while. */
keel_status hub_wait(const hub_settings *settings, const char *job, double seconds,
                     keel_error *err);
