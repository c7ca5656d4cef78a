/* The last bytes of a text, to see whether it ends with a mark. */
#pragma once

#include "base/strings.h"

enum { LONGEST_MARK = 64 };

/* Start from {0}. */
typedef struct {
    char bytes[2 * LONGEST_MARK];
    size_t size;
} recent_text;

static inline void recent_add(recent_text *text, char byte) {
    if (text->size == sizeof text->bytes) {
        memcpy(text->bytes, text->bytes + LONGEST_MARK, LONGEST_MARK);
        text->size = LONGEST_MARK;
    }
    text->bytes[text->size++] = byte;
}

static inline slice recent_slice(const recent_text *text) {
    return (slice){text->bytes, text->size};
}

static inline bool recent_ends_with(const recent_text *text, const char *mark) {
    return slice_ends_with(recent_slice(text), slice_of(mark));
}
