/* No one sign of a write is enough. The time of modification can be put back, as `cp -p` does.
 * inotify misses writes through a mapping or from another machine, and takes some 10 ms to close,
 * so it starts only with the first guard. Until then the time of change stands in for it, but that
 * also moves for a chmod that changes nothing. */
#include "os/file_watch.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

typedef struct {
    char *path; /* in place of a descriptor, of which a model's shards could need thousands */
    file_map map;
    struct stat first;
    atomic_bool has_events;
} watched_file;

struct file_watch {
    watched_file *files;
    size_t count, capacity;
    atomic_int events; /* inotify's descriptor, or -1 */
    atomic_bool was_guarded, saw_change;
};

bool file_watch_add(file_watch **watch, const char *path, file_map map) {
    if (!*watch) {
        if (!(*watch = NEW(file_watch))) return false;
        (*watch)->events = -1;
    }
    file_watch *w = *watch;
    if (!RESERVE(w->files, w->capacity, w->count + 1)) return false;
    /* The working folder, and any links on the way, may change. */
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) path = resolved;
    watched_file *file = &w->files[w->count];
    *file = (watched_file){.path = mem_strdup(path), .map = map};
    if (!file->path) return false;
    stat(path, &file->first);
    w->count++;
    return true;
}

void file_watch_free(file_watch *watch) {
    if (!watch) return;
    for (size_t i = 0; i < watch->count; i++) mem_free(watch->files[i].path);
    if (watch->events >= 0) close(watch->events);
    mem_free(watch->files);
    mem_free(watch);
}

/* False if the path has come to name another file, or none. */
static bool look_at(const watched_file *file, struct stat *now) {
    return stat(file->path, now) == 0 && now->st_dev == file->first.st_dev &&
           now->st_ino == file->first.st_ino;
}

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool looks_written(const watched_file *file) {
    const struct stat *first = &file->first;
    struct stat now;
    if (!look_at(file, &now)) return false;
    if ((size_t)now.st_size != file->map.size || !same_time(now.st_mtim, first->st_mtim))
        return true;
    bool is_explained = now.st_mode != first->st_mode || now.st_nlink != first->st_nlink ||
                        now.st_uid != first->st_uid || now.st_gid != first->st_gid;
    return !file->has_events && !is_explained && !same_time(now.st_ctim, first->st_ctim);
}

static void start_events(file_watch *watch) {
    watch->events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    for (watched_file *file = watch->files; file < watch->files + watch->count; file++) {
        bool added = look_at(file, &(struct stat){0}) &&
                     inotify_add_watch(watch->events, file->path, IN_MODIFY) >= 0;
        if (looks_written(file)) watch->saw_change = true;
        file->has_events = added;
    }
}

bool file_watch_saw_change(file_watch *watch) {
    /* The event of a watch on a file has no name after it. */
    for (struct inotify_event event;
         !watch->saw_change && read(watch->events, &event, sizeof event) > 0;)
        if (event.mask & IN_MODIFY) watch->saw_change = true;
    for (size_t i = 0; i < watch->count && !watch->saw_change; i++)
        if (looks_written(&watch->files[i])) watch->saw_change = true;
    return watch->saw_change;
}

/* Faults */

/* A signal handler may take this lock, since its holder reads no map and so cannot fault. */
static atomic_flag guards_locked = ATOMIC_FLAG_INIT;
static file_guard *guards;
static struct sigaction displaced;

static void lock_guards(void) {
    while (atomic_flag_test_and_set(&guards_locked)) sched_yield();
}

static void unlock_guards(void) {
    atomic_flag_clear(&guards_locked);
}

static bool zero_map_at(file_watch *watch, const void *address) {
    for (size_t i = 0; i < watch->count; i++) {
        file_map map = watch->files[i].map;
        if ((uintptr_t)address - (uintptr_t)map.data >= map.size) continue;
        watch->saw_change = true;
        return mmap((void *)map.data, map.size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                    -1, 0) != MAP_FAILED;
    }
    return false;
}

static bool recover(const void *address) {
    int saved_errno = errno;
    bool recovered = false;
    lock_guards();
    for (file_guard *guard = guards; guard && !recovered; guard = guard->next)
        recovered = zero_map_at(guard->watch, address);
    unlock_guards();
    errno = saved_errno;
    return recovered;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    bool is_fault = info->si_code > 0; /* and not sent by kill */
    if (is_fault && recover(info->si_addr)) return;
    if (displaced.sa_handler == SIG_IGN && !is_fault) return;
    if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (displaced.sa_flags & SA_SIGINFO) {
        displaced.sa_sigaction(number, info, context);
    } else {
        displaced.sa_handler(number);
    }
}

void file_guard_enter(file_guard *guard, file_watch *watch) {
    const struct sigaction own = {.sa_sigaction = on_bus_error,
                                  .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!atomic_exchange(&watch->was_guarded, true)) start_events(watch);
    lock_guards();
    if (!guards) sigaction(SIGBUS, &own, &displaced);
    *guard = (file_guard){watch, guards};
    guards = guard;
    unlock_guards();
}

void file_guard_leave(file_guard *guard) {
    lock_guards();
    file_guard **link = &guards;
    while (*link != guard) link = &(*link)->next;
    *link = guard->next;
    struct sigaction found;
    /* A handler that the host has set meanwhile stays. */
    if (!guards && sigaction(SIGBUS, &displaced, &found) == 0 && found.sa_sigaction != on_bus_error)
        sigaction(SIGBUS, &found, NULL);
    unlock_guards();
}
