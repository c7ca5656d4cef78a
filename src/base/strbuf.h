/* A growing byte string. Start from {0}. A failed allocation is sticky: append freely, then check
 * `failed` once. */
#pragma once

#include "base/strings.h"

typedef struct {
    char *data; /* ends in NUL, once anything has been appended */
    size_t size, capacity;
    bool failed;
} strbuf;

void strbuf_append(strbuf *buffer, const void *data, size_t size);
void strbuf_puts(strbuf *buffer, const char *string);
void strbuf_putc(strbuf *buffer, char byte);
void strbuf_printf(strbuf *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void strbuf_truncate(strbuf *buffer, size_t size);
void strbuf_free(strbuf *buffer);

static inline const char *strbuf_string(const strbuf *buffer) {
    return buffer->data ? buffer->data : "";
}

static inline slice strbuf_slice(const strbuf *buffer) {
    return (slice){strbuf_string(buffer), buffer->size};
}
