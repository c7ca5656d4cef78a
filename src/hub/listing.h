/* The files of one commit of a repository. Whatever a listing holds is safe to put in a path. */
#pragma once

#include "hub/digest.h"
#include "hub/http.h"

typedef struct {
    char *path;
    uint64_t size;
    hex_digest hash; /* SHA-256 for a Git LFS file, and otherwise git's SHA-1; empty if unknown */
    bool withheld;   /* the Hub masked the hash, as it does until a gate is passed */
    bool wanted;
} hub_file;

/* Chooses among the wanted files. NULL takes them all. */
typedef bool (*file_filter)(const char *path);

static inline bool is_chosen(const hub_file *file, file_filter filter) {
    return file->wanted && (!filter || filter(file->path));
}

/* Starts from {0}. */
typedef struct {
    hex_digest commit;
    hub_file *files;
    size_t count, capacity;
} hub_listing;

/* Adds `file` with a copy of `path`, unless that is unsafe. */
keel_status listing_add(hub_listing *listing, const char *path, hub_file file, keel_error *err);
void listing_sort(hub_listing *listing);

/* In a sorted listing. NULL if absent. */
hub_file *listing_find(const hub_listing *listing, const char *path);
void listing_free(hub_listing *listing);

/* Lists the revision that was asked for, sorted. `hurried` is for the first request. */
keel_status listing_fetch(http_client *client, const hub_settings *settings, bool hurried,
                          hub_listing *listing, keel_error *err);
