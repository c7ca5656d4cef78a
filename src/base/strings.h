/* Borrowed text, and text for people to read. */
#pragma once

#include <string.h>

#include "base/common.h"

/* Bytes that someone else owns, with no NUL at the end. */
typedef struct {
    const char *data;
    size_t size;
} slice;

/* printf("%.*s", SLICE_SHOWN(name)) prints at most 200 bytes. */
#define SLICE_SHOWN(s) (int)MIN((s).size, 200), (s).data

static inline slice slice_of(const char *string) {
    return (slice){string, strlen(string)};
}

static inline bool slice_equal(slice a, slice b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool slice_is(slice a, const char *string) {
    return slice_equal(a, slice_of(string));
}

static inline bool slice_starts_with(slice whole, slice prefix) {
    return whole.size >= prefix.size && slice_equal((slice){whole.data, prefix.size}, prefix);
}

static inline bool slice_ends_with(slice whole, slice suffix) {
    return whole.size >= suffix.size &&
           slice_equal((slice){whole.data + whole.size - suffix.size, suffix.size}, suffix);
}

/* Takes what comes before the next `separator` off `rest`. False once the last part is taken. */
bool take_part(slice *rest, char separator, slice *part);

/* Whether `word` is one of `words`, which have spaces between them and may be NULL. */
bool has_word(const char *words, slice word);

static inline bool slice_is_blank(slice text) {
    for (size_t i = 0; i < text.size; i++)
        if (!strchr(" \t\r\n", text.data[i])) return false;
    return true;
}

/* Replaces control characters, C1 included, with '?'. */
void make_printable(char *string);

typedef struct {
    char text[24];
} size_text;

/* printf("%s", format_size(bytes).text) prints "1.50 GiB". */
size_text format_size(uint64_t bytes);
