#include "backend/hip/code_cache.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "os/file.h"
#include "os/stamps.h"
#include "os/tree.h"

#define MAX_ENTRY_BYTES (64 * MIB)

typedef struct {
    char format[16];
    uint64_t stamp, checksum;
} entry_header;

static entry_header header_for(uint64_t stamp, slice code) {
    return (entry_header){"keel hsaco 1", stamp, stamp_bytes(code.size, code.data, code.size)};
}

static bool find_path(const char *folder, uint64_t stamp, char *path) {
    return folder && snprintf(path, PATH_MAX, "%s/hip-%016" PRIx64, folder, stamp) < PATH_MAX;
}

bool code_cache_read(const char *folder, uint64_t stamp, strbuf *code) {
    char path[PATH_MAX];
    strbuf file = {0};
    keel_error ignored;
    bool is_whole = find_path(folder, stamp, path) &&
                    file_read(path, MAX_ENTRY_BYTES, &file, &ignored) == KEEL_OK &&
                    file.size > sizeof(entry_header);
    if (is_whole) {
        slice stored = {file.data + sizeof(entry_header), file.size - sizeof(entry_header)};
        entry_header wanted = header_for(stamp, stored);
        is_whole = memcmp(file.data, &wanted, sizeof wanted) == 0;
        if (is_whole) strbuf_append(code, stored.data, stored.size);
    }
    strbuf_free(&file);
    return is_whole;
}

void code_cache_write(const char *folder, uint64_t stamp, slice code) {
    char path[PATH_MAX];
    keel_error ignored;
    if (!find_path(folder, stamp, path) || make_parent_folders(path, &ignored) != KEEL_OK) return;
    entry_header header = header_for(stamp, code);
    const slice parts[] = {{(const char *)&header, sizeof header}, code};
    file_write(path, parts, COUNT_OF(parts), &ignored);
}
