#include "base/strbuf.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

static bool make_room(strbuf *buffer, size_t extra) {
    size_t needed;
    if (!buffer->failed)
        buffer->failed = !checked_add(buffer->size + 1, extra, &needed) ||
                         !RESERVE(buffer->data, buffer->capacity, needed);
    return !buffer->failed;
}

void strbuf_append(strbuf *buffer, const void *data, size_t size) {
    if (!make_room(buffer, size)) return;
    if (size) memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void strbuf_puts(strbuf *buffer, const char *string) {
    strbuf_append(buffer, string, strlen(string));
}

void strbuf_putc(strbuf *buffer, char byte) {
    strbuf_append(buffer, &byte, 1);
}

void strbuf_printf(strbuf *buffer, const char *format, ...) {
    va_list values;
    va_start(values, format);
    int size = vsnprintf(NULL, 0, format, values);
    va_end(values);
    if (size < 0) buffer->failed = true;
    if (!make_room(buffer, (size_t)size)) return;
    va_start(values, format);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, values);
    va_end(values);
    buffer->size += (size_t)size;
}

void strbuf_truncate(strbuf *buffer, size_t size) {
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void strbuf_free(strbuf *buffer) {
    mem_free(buffer->data);
    *buffer = (strbuf){0};
}
