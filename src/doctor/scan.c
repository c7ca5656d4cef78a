#include "doctor/scan.h"

slice slice_from(slice text, size_t offset) {
    if (!text.data) return slice_of("");
    offset = MIN(offset, text.size);
    return (slice){text.data + offset, text.size - offset};
}

static slice span(slice text, const char *set, bool inside) {
    size_t size = 0;
    while (size < text.size && (text.data[size] && strchr(set, text.data[size])) == inside) size++;
    return (slice){text.data, size};
}

slice slice_until(slice text, const char *stops) {
    return span(text, stops, false);
}

slice slice_while(slice text, const char *allowed) {
    return span(text, allowed, true);
}

slice slice_trim(slice text) {
    static const char spaces[] = " \t\r\n";
    text = slice_from(text, slice_while(text, spaces).size);
    while (text.size && memchr(spaces, text.data[text.size - 1], sizeof spaces - 1)) text.size--;
    return text;
}

bool slice_after(slice text, const char *marker, slice *rest) {
    size_t size = strlen(marker);
    const char *at = text.size ? memmem(text.data, text.size, marker, size) : NULL;
    if (at) *rest = slice_from(text, (size_t)(at - text.data) + size);
    return at;
}

bool slice_has(slice text, const char *words) {
    return slice_after(text, words, &text);
}

bool take_text(slice *rest, const char *text) {
    if (!slice_starts_with(*rest, slice_of(text))) return false;
    *rest = slice_from(*rest, strlen(text));
    return true;
}

bool take_number(slice *rest, int *number) {
    slice digits = slice_while(*rest, DIGITS);
    if (!digits.size || digits.size > 9) return false;
    *number = 0;
    for (size_t i = 0; i < digits.size; i++) *number = *number * 10 + (digits.data[i] - '0');
    *rest = slice_from(*rest, digits.size);
    return true;
}

int leading_number(const char *text) {
    slice rest = slice_of(text);
    int number;
    return take_number(&rest, &number) ? number : 0;
}

uint64_t little_endian(slice bytes, size_t offset, size_t size) {
    uint64_t value = 0;
    if (offset > bytes.size || size > bytes.size - offset) return 0;
    while (size--) value = value << 8 | (uint8_t)bytes.data[offset + size];
    return value;
}

void copy_slice(char *to, size_t capacity, slice text) {
    size_t size = MIN(text.size, capacity - 1);
    if (size) memmove(to, text.data, size);
    to[size] = '\0';
}

void add_word(char *list, size_t capacity, slice word) {
    size_t size = strlen(list);
    if (!word.size || has_word(list, word) || size + word.size + 2 > capacity) return;
    if (size) list[size++] = ' ';
    copy_slice(list + size, capacity - size, word);
}

bool starts_with_any(slice text, const char *words) {
    for (slice rest = slice_of(words), word; take_part(&rest, ' ', &word);)
        if (slice_starts_with(text, word)) return true;
    return false;
}

slice folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (slice){path, MAX((size_t)(slash - path), 1)} : slice_of(".");
}
