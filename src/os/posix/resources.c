#include "os/resources.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TEXT_SIZE = 8192 };

/* Leaves `text` empty if the file cannot be read. */
static void read_text(const char *folder, const char *name, char text[TEXT_SIZE]) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, TEXT_SIZE - 1, file) : 0] = '\0';
    if (file) fclose(file);
}

/* The number after `label` at the start of a line; an empty label takes the first line. */
static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t if_absent) {
    char text[TEXT_SIZE], *rest = NULL;
    read_text(folder, name, text);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        char *start = line + strlen(label), *end;
        long long number = strtoll(start, &end, 10);
        return end == start || number < 0 ? if_absent : (uint64_t)number;
    }
    return if_absent;
}

static bool lists(char *controllers, const char *wanted) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, wanted) == 0) return true;
    return false;
}

/* The least that `limit_in` gives over this process's cgroups, version 1 or 2, and their parents.
 */
static uint64_t cgroup_limit(const char *root, const char *controller,
                             uint64_t (*limit_in)(const char *folder)) {
    char text[TEXT_SIZE], *rest = NULL;
    read_text(root, "proc/self/cgroup", text);
    uint64_t least = UINT64_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        bool unified = controllers[0] == '\0';
        if (!unified && !lists(controllers, controller)) continue;
        for (char *cut = line + strlen(line); cut; cut = strrchr(line, '/')) {
            *cut = '\0';
            char folder[PATH_MAX];
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root,
                     unified ? "" : controller, line);
            uint64_t limit = limit_in(folder);
            least = MIN(least, limit);
        }
    }
    return least;
}

static uint64_t cores_allowed_in(const char *folder) {
    char text[TEXT_SIZE], *after_quota;
    read_text(folder, "cpu.max", text);
    uint64_t quota = strtoull(text, &after_quota, 10), period = strtoull(after_quota, NULL, 10);
    if (!quota) {
        quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu.cfs_period_us", "", 0);
    }
    return quota && period ? ceil_div(quota, period) : UINT64_MAX;
}

static uint64_t memory_left_in(const char *folder) {
    uint64_t limit = read_number(folder, "memory.max", "", UINT64_MAX);
    bool unified = limit != UINT64_MAX;
    if (!unified) limit = read_number(folder, "memory.limit_in_bytes", "", UINT64_MAX);
    if (limit == UINT64_MAX) return limit;
    uint64_t used =
        read_number(folder, unified ? "memory.current" : "memory.usage_in_bytes", "", 0);
    uint64_t cache =
        read_number(folder, "memory.stat", unified ? "active_file " : "total_active_file ", 0) +
        read_number(folder, "memory.stat", unified ? "inactive_file " : "total_inactive_file ", 0);
    used -= MIN(used, cache);
    return limit - MIN(limit, used);
}

static uint64_t physical_cores(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char name[96];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                 cpu);
        /* A core goes by the number of its first thread. */
        CPU_SET(read_number(root, name, "", cpu), &cores);
    }
    return (uint64_t)CPU_COUNT(&cores);
}

int usable_cores_under(const char *root) {
    uint64_t cores = physical_cores(root), quota = cgroup_limit(root, "cpu", cores_allowed_in);
    cores = MIN(cores, quota);
    return (int)MAX(cores, 1);
}

uint64_t usable_memory_under(const char *root) {
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t available = read_number(root, "proc/meminfo", "MemAvailable:", installed / KIB) * KIB;
    uint64_t allowed = cgroup_limit(root, "memory", memory_left_in);
    return MIN(available, allowed);
}

const char *system_root(void) {
    const char *root = secure_getenv("KEEL_TEST_ROOT");
    return root ? root : "";
}

int usable_cores(void) {
    return usable_cores_under("");
}

uint64_t usable_memory(void) {
    return usable_memory_under(system_root());
}
