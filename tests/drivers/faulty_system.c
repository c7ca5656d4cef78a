/* Preloaded into a program, this gives it the fault that $KEEL_TEST_FAULT names, as "KIND N":
 *
 *     memory       the Nth allocation fails, whichever library makes it
 *     no_memory    so do all after it
 *     full         the Nth change to a file or a folder finds the disk full, as do all after it;
 *                  a write gets half way first
 *     read_only    the same, and nothing can be removed either
 *     kill         the process is killed at the Nth change, or half way through it
 *
 * It prints "fault met" as it strikes, or else at the end how far away it is. Each child process
 * counts for itself. With $KEEL_TEST_NO_TMPFILE, the file system has no nameless files. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static enum { NONE, MEMORY, NO_MEMORY, FULL, READ_ONLY, KILL, KIND_COUNT } kind;
static atomic_long calls_left;

__attribute__((constructor)) static void read_fault(void) {
    static const char *const names[KIND_COUNT] = {"",      "memory ",    "no_memory ",
                                                  "full ", "read_only ", "kill "};
    const char *fault = getenv("KEEL_TEST_FAULT");
    for (int each = MEMORY; fault && each < KIND_COUNT; each++) {
        if (strncmp(fault, names[each], strlen(names[each])) != 0) continue;
        calls_left = strtol(fault + strlen(names[each]), NULL, 10);
        kind = each;
    }
}

__attribute__((destructor)) static void report_distance(void) {
    long left = calls_left;
    kind = NONE;
    if (left > 0) dprintf(STDERR_FILENO, "the fault is %ld calls away\n", left);
}

static bool strikes(int code) {
    static const char note[] = "fault met\n";
    long left = --calls_left;
    if (left > 0 || (left < 0 && kind == MEMORY)) return false;
    if (left == 0) (void)!write(STDERR_FILENO, note, strlen(note));
    if (kind == KILL) raise(SIGKILL);
    errno = code;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the others are glibc's */

/* Memory */

static bool lacks_memory(void) {
    return (kind == MEMORY || kind == NO_MEMORY) && strikes(ENOMEM);
}

/* dlsym may allocate, so these go by glibc's other names for them. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size), *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

EXPORTED void *malloc(size_t size) {
    return lacks_memory() ? NULL : __libc_malloc(size);
}

EXPORTED void *calloc(size_t count, size_t size) {
    return lacks_memory() ? NULL : __libc_calloc(count, size);
}

EXPORTED void *realloc(void *block, size_t size) {
    return size && lacks_memory() ? NULL : __libc_realloc(block, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    return lacks_memory() ? NULL : __libc_memalign(alignment, size);
}

EXPORTED void *mmap64(void *at, size_t size, int access, int flags, int file, off64_t offset) {
    return lacks_memory() ? MAP_FAILED : REAL(mmap64)(at, size, access, flags, file, offset);
}

EXPORTED void *mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
    return mmap64(at, size, access, flags, file, offset);
}

/* glibc's own crashes if an allocation fails. */
EXPORTED struct passwd *getpwuid(uid_t user) {
    __typeof__(kind) held = kind;
    kind = NONE;
    struct passwd *found = REAL(getpwuid)(user);
    kind = held;
    return found;
}

/* The disk */

static bool cannot_add(void) {
    return kind >= FULL && strikes(kind == FULL ? ENOSPC : EROFS);
}

static bool cannot_remove(void) {
    return kind > FULL && cannot_add();
}

EXPORTED int open64(const char *path, int flags, ...) {
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE, creates = is_nameless || flags & O_CREAT;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is_nameless && getenv("KEEL_TEST_NO_TMPFILE")) {
        errno = EOPNOTSUPP;
        return -1;
    }
    bool is_new = is_nameless || access(path, F_OK) != 0;
    if (creates && (is_new ? cannot_add() : cannot_remove())) return -1;
    return REAL(open64)(path, flags, mode);
}

EXPORTED ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
    if (kind >= FULL && calls_left == 1) REAL(pwrite64)(file, data, size / 2, offset);
    return cannot_add() ? -1 : REAL(pwrite64)(file, data, size, offset);
}

EXPORTED int fsync(int file) {
    return cannot_add() ? -1 : REAL(fsync)(file);
}

EXPORTED int mkdir(const char *path, mode_t mode) {
    return cannot_add() ? -1 : REAL(mkdir)(path, mode);
}

EXPORTED int symlink(const char *target, const char *path) {
    return cannot_add() ? -1 : REAL(symlink)(target, path);
}

EXPORTED int linkat(int from_folder, const char *from, int folder, const char *path, int flags) {
    return cannot_add() ? -1 : REAL(linkat)(from_folder, from, folder, path, flags);
}

EXPORTED int rename(const char *from, const char *path) {
    return cannot_add() ? -1 : REAL(rename)(from, path);
}

EXPORTED int ftruncate64(int file, off64_t size) {
    return cannot_remove() ? -1 : REAL(ftruncate64)(file, size);
}

EXPORTED int unlink(const char *path) {
    return cannot_remove() ? -1 : REAL(unlink)(path);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
