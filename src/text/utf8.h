/* UTF-8 that may be invalid, or cut in the middle of a character. */
#pragma once

#include "base/strbuf.h"

/* The size of the valid character that `text` starts with, or 0 if there is none. `code` may be
 * NULL. Overlong forms and surrogates are not valid. */
size_t utf8_decode(slice text, uint32_t *code);

/* The size of the longest start of `text` that is valid. */
size_t utf8_valid_size(slice text);

/* How many bytes at the end begin a character that more bytes could finish: 0 to 3. */
size_t utf8_unfinished_size(slice text);

/* Passes text on without splitting a character. Start from {0}. */
typedef struct {
    char held[3];
    uint8_t held_size;
} utf8_stream;

/* Appends what was held back and `piece` to `out`, less an unfinished character at the end.
 * Invalid bytes pass unchanged. */
void utf8_stream_push(utf8_stream *stream, slice piece, strbuf *out);

/* At the end of the text: appends what is still held back, and resets the stream. */
void utf8_stream_flush(utf8_stream *stream, strbuf *out);
