#include "text/jinja/text.h"

#include <utf8proc.h>

#include "base/alloc.h"

enum { ESCAPED_BYTES = 0xDC00 };

void jtext_check_size(jrun *run, size_t size) {
    if (size > JINJA_MAX_CHARS) jrun_over_limit(run, JINJA_MAX_CHARS, "characters of text");
}

static jchar *extend_pending(jrun *run, size_t count) {
    size_t size = run->pending_size + count;
    jtext_check_size(run, size);
    jrun_spend(run, count + 1);
    if (size > run->pending_capacity && !RESERVE(run->pending, run->pending_capacity, size))
        jrun_out_of_memory(run);
    run->pending_size = size;
    return run->pending + size - count;
}

void jtext_put(jrun *run, jvalue string) {
    if (string.size)
        memcpy(extend_pending(run, string.size), string.chars, string.size * sizeof(jchar));
}

void jtext_put_char(jrun *run, jchar c) {
    *extend_pending(run, 1) = c;
}

void jtext_put_ascii(jrun *run, const char *ascii, bool typed) {
    for (; *ascii; ascii++) jtext_put_char(run, (uint8_t)*ascii | (typed ? JCHAR_TYPED : 0));
}

jvalue jtext_end(jrun *run, size_t mark) {
    size_t size = run->pending_size - mark;
    jchar *chars = jrun_alloc(run, size, sizeof *chars);
    if (size) memcpy(chars, run->pending + mark, size * sizeof *chars);
    run->pending_size = mark;
    return (jvalue){.kind = J_STRING, .chars = chars, .size = (uint32_t)size};
}

jvalue jtext_decode(jrun *run, slice utf8, bool typed) {
    size_t mark = jtext_begin(run);
    for (size_t at = 0; at < utf8.size;) {
        const uint8_t *bytes = (const uint8_t *)utf8.data + at;
        int32_t code = *bytes;
        utf8proc_ssize_t used = code < 0x80 ? 1 : utf8proc_iterate(bytes, utf8.size - at, &code);
        if (used < 1) code = ESCAPED_BYTES + *bytes;
        jtext_put_char(run, (jchar)code | (typed ? JCHAR_TYPED : 0));
        at += MAX(used, 1);
    }
    return jtext_end(run, mark);
}

size_t jchar_encode(jchar c, char bytes[4]) {
    if (!jchar_is_surrogate(c)) return utf8proc_encode_char((int32_t)CODE(c), (uint8_t *)bytes);
    bytes[0] = (char)(CODE(c) - ESCAPED_BYTES);
    return 1;
}

const char *jtext_utf8(jrun *run, jvalue string) {
    jrun_spend(run, string.size);
    char *utf8 = jrun_alloc(run, string.size + 1, 4), *end = utf8;
    for (size_t i = 0; i < string.size; i++) end += jchar_encode(string.chars[i], end);
    return utf8;
}

static bool is_line_break(jchar c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

bool jchar_is_space(jchar c) {
    c = CODE(c);
    return c == ' ' || c == '\t' || is_line_break(c) || c == 0x1F || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
}

bool jtext_has_at(jvalue string, size_t index, const char *ascii) {
    for (; *ascii; ascii++)
        if (jtext_at(string, index++) != (uint8_t)*ascii) return false;
    return true;
}

bool jtext_is(jvalue string, const char *ascii) {
    return jtext_has_at(string, 0, ascii) && strlen(ascii) == string.size;
}

int jtext_word_number(jvalue string, const char *words) {
    for (int number = 0; *words; number++) {
        size_t size = strcspn(words, " "), same = 0;
        while (same < size && jtext_at(string, same) == (uint8_t)words[same]) same++;
        if (same == size && size == string.size) return number;
        words += size + (words[size] == ' ');
    }
    return -1;
}

bool jtext_any_typed(jrun *run, jvalue string) {
    jrun_spend(run, string.size);
    for (size_t i = 0; i < string.size; i++)
        if (string.chars[i] & JCHAR_TYPED) return true;
    return false;
}

bool jtext_matches(jrun *run, jvalue string, size_t index, jvalue part) {
    if (index + part.size > string.size) return false;
    size_t same = 0;
    while (same < part.size && CODE(string.chars[index + same]) == CODE(part.chars[same])) same++;
    jrun_spend(run, same + COST_OPERATION);
    return same == part.size;
}

int64_t jtext_find(jrun *run, jvalue string, jvalue part, size_t from) {
    if (part.size == 0) return from <= string.size ? (int64_t)from : -1;
    jchar first = CODE(part.chars[0]);
    size_t at = from;
    while (at < string.size &&
           !(CODE(string.chars[at]) == first && jtext_matches(run, string, at, part)))
        at++;
    jrun_spend(run, at - from + 1);
    return at < string.size ? (int64_t)at : -1;
}

int64_t jtext_find_last(jrun *run, jvalue string, jvalue part) {
    for (int64_t at = (int64_t)string.size - part.size; at >= 0; at--)
        if (jtext_matches(run, string, at, part)) return at;
    return -1;
}

static bool is_stripped(jrun *run, jvalue string, size_t index, jvalue chars) {
    jrun_spend(run, 2);
    if (!jis_given(chars)) return jchar_is_space(string.chars[index]);
    return jtext_find(run, chars, jitem_at(string, index), 0) >= 0;
}

jvalue jtext_strip(jrun *run, jvalue string, jvalue chars, jsides sides) {
    if (jis_given(chars)) jneed_string(run, chars);
    size_t start = 0, end = string.size;
    while ((sides & J_LEFT) && start < end && is_stripped(run, string, start, chars)) start++;
    while ((sides & J_RIGHT) && start < end && is_stripped(run, string, end - 1, chars)) end--;
    return jpart(string, start, end);
}

jvalue jtext_replace(jrun *run, jvalue string, jvalue old, jvalue fresh, int64_t most) {
    size_t mark = jtext_begin(run), copied = 0, from = 0;
    for (int64_t done = 0, at; done != most && (at = jtext_find(run, string, old, from)) >= 0;
         done++) {
        jrun_spend(run, COST_OPERATION);
        jtext_put(run, jpart(string, copied, at));
        jtext_put(run, fresh);
        copied = at + old.size;
        from = at + MAX(old.size, 1);
    }
    jtext_put(run, jpart(string, copied, string.size));
    return jtext_end(run, mark);
}

jvalue jtext_lines(jrun *run, jvalue string, bool keep_ends) {
    jvalue lines = JEMPTY_LIST;
    jrun_spend(run, string.size);
    for (size_t start = 0, next; start < string.size; start = next) {
        size_t end = start;
        while (end < string.size && !is_line_break(jtext_at(string, end))) end++;
        next = MIN(end + 1 + jtext_has_at(string, end, "\r\n"), string.size);
        jpush(run, &lines, jpart(string, start, keep_ends ? next : end));
    }
    return lines;
}
