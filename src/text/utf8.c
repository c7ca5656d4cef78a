#include "text/utf8.h"

/* The size that a first byte announces, or 0 if no character starts with it. */
static size_t announced_size(uint8_t first) {
    if (first < 0x80) return 1;
    if (first < 0xc2) return 0;
    if (first < 0xe0) return 2;
    if (first < 0xf0) return 3;
    return first < 0xf5 ? 4 : 0;
}

/* Whether the first `size` bytes suit their first byte. The second byte's range is what rules out
 * overlong forms, surrogates and codes past U+10FFFF. */
static bool continues_well(const uint8_t *bytes, size_t size) {
    uint8_t low = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xbf)
        if (bytes[i] < low || bytes[i] > high) return false;
    return true;
}

size_t utf8_decode(slice text, uint32_t *code) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t size = text.size ? announced_size(bytes[0]) : 0;
    if (size == 0 || size > text.size || !continues_well(bytes, size)) return 0;
    if (code) {
        *code = size == 1 ? bytes[0] : bytes[0] & (0x7fu >> size);
        for (size_t i = 1; i < size; i++) *code = *code << 6 | (bytes[i] & 0x3f);
    }
    return size;
}

size_t utf8_valid_size(slice text) {
    size_t at = 0;
    while (at < text.size) {
        size_t size = (uint8_t)text.data[at] < 0x80
                          ? 1
                          : utf8_decode((slice){text.data + at, text.size - at}, NULL);
        if (size == 0) break;
        at += size;
    }
    return at;
}

size_t utf8_unfinished_size(slice text) {
    for (size_t size = 1; size <= MIN(text.size, 3); size++) {
        const uint8_t *bytes = (const uint8_t *)text.data + text.size - size;
        if (announced_size(bytes[0]) > size && continues_well(bytes, size)) return size;
    }
    return 0;
}

void utf8_stream_push(utf8_stream *stream, slice piece, strbuf *out) {
    size_t start = out->size;
    utf8_stream_flush(stream, out);
    strbuf_append(out, piece.data, piece.size);
    if (out->failed) return;
    stream->held_size = utf8_unfinished_size((slice){out->data + start, out->size - start});
    memcpy(stream->held, out->data + out->size - stream->held_size, stream->held_size);
    strbuf_truncate(out, out->size - stream->held_size);
}

void utf8_stream_flush(utf8_stream *stream, strbuf *out) {
    strbuf_append(out, stream->held, stream->held_size);
    stream->held_size = 0;
}
