/* Picking values out of text and bytes that cannot be trusted. Nothing here reads past a slice. */
#pragma once

#include "base/strbuf.h"
#include "os/tree.h"

/* What is left after `offset` bytes; empty if there are fewer. */
slice slice_from(slice text, size_t offset);

/* The start of `text`, up to the first byte that is in `stops`, or that is not in `allowed`. */
slice slice_until(slice text, const char *stops);
slice slice_while(slice text, const char *allowed);
slice slice_trim(slice text);

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool slice_has(slice text, const char *words);

/* Sets `rest` to what follows the first `marker`, if there is one. */
bool slice_after(slice text, const char *marker, slice *rest);

/* Each takes its thing off the start of `rest`, or returns false and takes nothing. */
bool take_text(slice *rest, const char *text);
bool take_number(slice *rest, int *number); /* up to nine digits */

/* The number that `text` starts with, or zero. */
int leading_number(const char *text);

/* Zero if those bytes are not all there. */
uint64_t little_endian(slice bytes, size_t offset, size_t size);

/* Cuts what does not fit. */
void copy_slice(char *to, size_t capacity, slice text);
#define COPY(array, text) copy_slice(array, sizeof(array), text)

/* Lists of words with spaces between them, as has_word takes. A word that is there already, or does
 * not fit, is left out. */
void add_word(char *list, size_t capacity, slice word);
#define ADD_WORD(array, word) add_word(array, sizeof(array), word)
bool starts_with_any(slice text, const char *words);

slice folder_of(const char *path); /* "." for a bare name */
