/* What a request and the environment ask for, checked. */
#pragma once

#include "hub/hub.h"

/* A folder's name, a repository's and a file's are bounded so that together they fit a hub_path. */
enum { HUB_NAME_LIMIT = 96, HUB_PATH_LIMIT = 1024, HUB_TOKEN_LIMIT = 4096 };

typedef struct {
    char text[4096];
} hub_path;

hub_path hub_path_of(const char *format, ...) PRINTF_LIKE(1, 2);

typedef struct {
    char owner[HUB_NAME_LIMIT + 1], name[HUB_NAME_LIMIT + 1];
    char repo[2 * HUB_NAME_LIMIT + 2]; /* OWNER/NAME */
    const char *quant, *file;          /* each may be NULL */
    const hub_set *sets;               /* NULL if one model is wanted */
    hub_path cache;
    hub_path endpoint; /* with no '/' at the end */
    char token[HUB_TOKEN_LIMIT + 1];
    const char *ca_file, *ca_folder; /* NULL for libcurl's own */
    double stall_seconds;
    bool offline;
    int threads;
    progress_handler progress;
} hub_settings;

keel_status hub_settings_read(const hub_request *request, hub_settings *settings, keel_error *err);

/* Reports progress, and fails with KEEL_ERROR_CANCELLED if the handler says to stop. */
keel_status hub_report(const hub_settings *settings, const char *job, uint64_t done, uint64_t total,
                       keel_error *err);

/* Sleeps, reporting all the while. */
keel_status hub_wait(const hub_settings *settings, const char *job, double seconds,
                     keel_error *err);
