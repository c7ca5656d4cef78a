#include "os/stamps.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Some package managers give every file the same time, so the inode counts too. */
uint64_t stamp_file(uint64_t stamp, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) info = (struct stat){0};
    int64_t facts[] = {(int64_t)info.st_ino, info.st_size, info.st_mtim.tv_sec,
                       info.st_mtim.tv_nsec};
    return stamp_numbers(stamp, facts, COUNT_OF(facts));
}

uint64_t stamp_contents(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return 0;
    int64_t changed[] = {info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    return stamp_numbers(stamp_file(0, path), changed, COUNT_OF(changed));
}

static bool starts_with_any(const char *text, const char *const *prefixes) {
    for (; *prefixes; prefixes++)
        if (strncmp(text, *prefixes, strlen(*prefixes)) == 0) return true;
    return false;
}

uint64_t stamp_system(uint64_t stamp) {
    struct utsname system;
    if (uname(&system) == 0) stamp = stamp_text(stamp, system.release);
    return stamp_variables(stamp, (const char *[]){"LD_", NULL});
}

static uint64_t stamp_boot(const char *root) {
    char path[PATH_MAX], id[64] = "";
    snprintf(path, sizeof path, "%s/proc/sys/kernel/random/boot_id", root);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    size_t size = fread(id, 1, sizeof id, file);
    fclose(file);
    return stamp_bytes(0, id, size);
}

static bool is_compute_node(const char *name) {
    static const char *const starts[] = {"renderD", "nvidia0", "kfd", "dxg", "mali", "kgsl", NULL};
    return starts_with_any(name, starts);
}

static void note_nodes(const char *root, const char *folder, gpu_hardware *found) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, folder);
    DIR *reader = opendir(path);
    if (!reader) return;
    for (const struct dirent *entry; (entry = readdir(reader));) {
        const char *name = entry->d_name;
        struct stat info;
        if (!is_compute_node(name) && !starts_with_any(name, (const char *[]){"nvidia", NULL}))
            continue;
        if (fstatat(dirfd(reader), name, &info, 0) != 0) continue;
        bool allowed = faccessat(dirfd(reader), name, R_OK | W_OK, AT_EACCESS) == 0;
        int64_t facts[] = {(int64_t)info.st_rdev, (int64_t)info.st_ino, info.st_mode, allowed};
        found->stamp += stamp_numbers(stamp_text(0, name), facts, COUNT_OF(facts));
        if (!is_compute_node(name)) continue;
        snprintf(found->node, sizeof found->node, "%s/%.40s", folder, name);
        if (!allowed) memcpy(found->denied, found->node, sizeof found->denied);
    }
    closedir(reader);
}

gpu_hardware gpu_hardware_under(const char *root) {
    char libraries[PATH_MAX];
    snprintf(libraries, sizeof libraries, "%s/etc/ld.so.cache", root);
    gpu_hardware found = {.stamp = stamp_file(stamp_boot(root), libraries)};
    note_nodes(root, "/dev", &found);
    note_nodes(root, "/dev/dri", &found);
    return found;
}
