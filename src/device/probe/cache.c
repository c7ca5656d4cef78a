/* A record is a header and then its candidates, as they lie in memory: only the build that wrote it
 * reads it. */
#include "device/probe/cache.h"

#include <inttypes.h>

#include "os/cache_folder.h"
#include "os/file.h"
#include "os/stamps.h"
#include "os/tree.h"

#define RECORD_FORMAT "keel probe 1"
#define RECORD_SUFFIX ".probe"

/* For a file's name, after the folder. */
enum { NAMES_ROOM = 128 };

typedef struct {
    char format[16];
    uint64_t key, hardware, cpu, checksum;
} record_header;

typedef struct {
    char text[CACHE_PATH_SIZE + 256];
} record_path;

static cache_path folder_named(const char *name) {
    cache_path path;
    cache_folder(name, path.text, sizeof path.text - NAMES_ROOM);
    return path;
}

cache_folders cache_locate(void) {
    return (cache_folders){folder_named("probes"), folder_named("kernels"),
                           folder_named("running")};
}

/* The environment is in the name, so that programs started with different ones each keep theirs. */
static record_path path_of(const cache_path *folder, const device_info *driver) {
    uint64_t name = stamp_text(stamp_text(0, driver->driver.library), driver->driver.manifest);
    if (driver->backend->variable_prefixes)
        name = stamp_variables(name, driver->backend->variable_prefixes);
    record_path path;
    snprintf(path.text, sizeof path.text, "%s/%s-%016" PRIx64 RECORD_SUFFIX, folder->text,
             driver->backend->name, name);
    return path;
}

static record_header header_for(const cache_stamps *stamps, const device_info *driver,
                                const void *devices, size_t size) {
    uint64_t key = stamp_file(stamps->build, driver->driver.library);
    return (record_header){RECORD_FORMAT, stamp_file(key, driver->driver.manifest),
                           stamps->hardware, stamps->cpu, stamp_bytes(size, devices, size)};
}

static bool parse(slice file, const cache_stamps *stamps, const device_info *driver,
                  driver_record *record) {
    record_header found;
    if (file.size < sizeof found) return false;
    memcpy(&found, file.data, sizeof found);
    size_t size = file.size - sizeof found;
    record_header wanted = header_for(stamps, driver, file.data + sizeof found, size);
    if (memcmp(found.format, wanted.format, sizeof found.format) != 0 || found.key != wanted.key ||
        found.checksum != wanted.checksum)
        return false;
    memcpy(record->devices, file.data + sizeof found, size);
    record->count = size / sizeof(candidate);
    for (candidate *c = record->devices; c < record->devices + record->count; c++) {
        c->info.backend = driver->backend;
        if (c->proof != PROOF_PASSED)
            *c = (candidate){
                .info = c->info, .graphs_failed = c->graphs_failed, .speed.cost = c->speed.cost};
        c->from_cache = c->proof == PROOF_PASSED;
        if (!c->from_cache) c->info.wrong_ops = 0;
        if (found.cpu != wanted.cpu) c->speed.speedup = 0;
    }
    return found.hardware == wanted.hardware;
}

bool cache_read(const cache_path *folder, const cache_stamps *stamps, const device_info *driver,
                driver_record *record) {
    record->count = 0;
    if (!folder->text[0]) return false;
    keel_error ignored;
    strbuf file = {0};
    size_t limit = sizeof(record_header) + sizeof record->devices;
    bool current = file_read(path_of(folder, driver).text, limit, &file, &ignored) == KEEL_OK &&
                   parse(strbuf_slice(&file), stamps, driver, record);
    strbuf_free(&file);
    return current;
}

void cache_write(const cache_path *folder, const cache_stamps *stamps, const device_info *driver,
                 const driver_record *record) {
    if (!folder->text[0]) return;
    size_t size = record->count * sizeof(candidate);
    record_header header = header_for(stamps, driver, record->devices, size);
    record_path path = path_of(folder, driver);
    keel_error ignored;
    const slice parts[] = {{(const char *)&header, sizeof header},
                           {(const char *)record->devices, size}};
    if (make_parent_folders(path.text, &ignored) == KEEL_OK)
        file_write(path.text, parts, COUNT_OF(parts), &ignored);
}

void cache_forget(const cache_path *folder) {
    keel_error ignored;
    strbuf names = {0};
    if (folder_names(folder->text, &names, &ignored) != KEEL_OK) strbuf_free(&names);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
        record_path path;
        snprintf(path.text, sizeof path.text, "%s/%s", folder->text, names.data + at);
        if (slice_ends_with(slice_of(path.text), slice_of(RECORD_SUFFIX))) file_discard(path.text);
    }
    strbuf_free(&names);
}
