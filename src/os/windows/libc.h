/* What keel uses of glibc and Windows' C library lacks. Every file gets it, through -include. */
#pragma once

#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* In bytes of UTF-8. Windows' own 260 does not apply to the paths that wide.h makes. */
#undef PATH_MAX
#define PATH_MAX 4096

/* The C library's own gives a legacy code page, and misses what other DLLs set. */
char *getenv_utf8(const char *name);
#define getenv getenv_utf8
#define secure_getenv getenv_utf8

char *strcasestr(const char *text, const char *wanted);
void *memmem(const void *text, size_t size, const void *wanted, size_t wanted_size);
void *memrchr(const void *text, int byte, size_t size);
int strverscmp(const char *first, const char *second);
char *realpath(const char *path, char *resolved);

/* keel asks only for the C locale. */
typedef const char *locale_t;
#define newlocale(mask, name, base) (name)
#define freelocale(locale) ((void)(locale))
double strtod_l(const char *text, char **end, locale_t locale);
