/* The folder of a prompt cache: files named by digests, with checksums, under a size limit. Several
 * processes may share it, and any file may be deleted at any time. */
#pragma once

#include "base/strbuf.h"
#include "os/private_file.h"

typedef struct {
    uint8_t bytes[32];
} cache_key;

typedef enum { CACHED_PAGE, CACHED_SNAPSHOT } cached_kind;

typedef struct {
    strbuf path; /* the folder's, and then room for a name */
    size_t folder_size;
    uint64_t limit, used; /* bytes */
    uint64_t unseen;      /* written since the folder was last listed */
} cache_files;

/* Close it even after a failure. */
keel_status cache_files_open(cache_files *files, const char *folder, uint64_t limit,
                             keel_error *err);
void cache_files_close(cache_files *files);

bool cache_files_have(cache_files *files, const cache_key *key, cached_kind kind);

/* Files with the earliest times, in seconds since 1970, are the first to be deleted. False if there
 * is no such file. */
bool cache_files_touch(cache_files *files, const cache_key *key, cached_kind kind, int64_t time);

/* One file, read or written from start to end. The folder takes no other call meanwhile. */
typedef struct {
    cache_files *files;
    private_file file;
    bool is_written, is_open;
    uint32_t checksum;
    keel_status status; /* of the first failure; later calls then do nothing */
    keel_error err;
} cache_file;

/* Deletes old files to make room for the `size` bytes that will be written. */
void cache_file_create(cache_file *f, cache_files *files, const cache_key *key, cached_kind kind,
                       uint64_t size);
void cache_file_open(cache_file *f, cache_files *files, const cache_key *key, cached_kind kind);

/* Writes `data`, or reads into it. */
void cache_file_transfer(cache_file *f, void *data, size_t size);

/* Writes or compares the checksum. After any failure it deletes the file, and returns false. */
bool cache_file_finish(cache_file *f);
