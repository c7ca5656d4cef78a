/* Strings, as arrays of code points: building, searching, and UTF-8. */
#pragma once

#include "text/jinja/value.h"

/* To build a string, note jtext_begin's mark, put characters, and pass the mark to jtext_end.
 * Strings may be built inside one another. What is left at the end of a run is its output. */
static inline size_t jtext_begin(const jrun *run) {
    return run->pending_size;
}

void jtext_put(jrun *run, jvalue string);
void jtext_put_char(jrun *run, jchar c);
void jtext_put_ascii(jrun *run, const char *ascii, bool typed);
jvalue jtext_end(jrun *run, size_t mark);

void jtext_check_size(jrun *run, size_t size);

/* As with Python's surrogateescape, a byte that is not UTF-8 becomes a surrogate, and back. */
jvalue jtext_decode(jrun *run, slice utf8, bool typed);
size_t jchar_encode(jchar c, char bytes[4]);
const char *jtext_utf8(jrun *run, jvalue string);

static inline bool jchar_is_surrogate(jchar c) {
    return CODE(c) >= 0xD800 && CODE(c) <= 0xDFFF;
}

static inline bool jchar_is_digit(jchar c) {
    return CODE(c) >= '0' && CODE(c) <= '9';
}

static inline bool jchar_among(jchar c, const char *ascii) {
    return CODE(c) != 0 && CODE(c) < 0x80 && strchr(ascii, (int)CODE(c));
}

bool jchar_is_space(jchar c);

/* The code point at `index`, or 0 past the end. */
static inline jchar jtext_at(jvalue string, size_t index) {
    return index < string.size ? CODE(string.chars[index]) : 0;
}

bool jtext_has_at(jvalue string, size_t index, const char *ascii);
bool jtext_is(jvalue string, const char *ascii);

/* Which of the space-separated `words` it is, or -1. */
int jtext_word_number(jvalue string, const char *words);

bool jtext_any_typed(jrun *run, jvalue string);
bool jtext_matches(jrun *run, jvalue string, size_t index, jvalue part);

/* The first match at or after `from`, or the last of all. -1 if there is none. */
int64_t jtext_find(jrun *run, jvalue string, jvalue part, size_t from);
int64_t jtext_find_last(jrun *run, jvalue string, jvalue part);

typedef enum { J_LEFT = 1, J_RIGHT = 2, J_BOTH = 3 } jsides;

/* Strips white space unless `chars` is given. */
jvalue jtext_strip(jrun *run, jvalue string, jvalue chars, jsides sides);

/* A negative `most` is no limit. */
jvalue jtext_replace(jrun *run, jvalue string, jvalue old, jvalue fresh, int64_t most);
jvalue jtext_lines(jrun *run, jvalue string, bool keep_ends);
