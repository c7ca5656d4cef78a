#include "base/strings.h"

#include <stdio.h>

void make_printable(char *string) {
    for (unsigned char *at = (unsigned char *)string; *at; at++) {
        if (*at < 0x20 || *at == 0x7f) *at = '?';
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    }
}

size_text format_size(uint64_t bytes) {
    size_text out;
    if (bytes >= GIB)
        snprintf(out.text, sizeof out.text, "%.2f GiB", (double)bytes / GIB);
    else if (bytes >= MIB)
        snprintf(out.text, sizeof out.text, "%.1f MiB", (double)bytes / MIB);
    else if (bytes >= KIB)
        snprintf(out.text, sizeof out.text, "%.1f KiB", (double)bytes / KIB);
    else
        snprintf(out.text, sizeof out.text, "%u bytes", (unsigned)bytes);
    return out;
}

bool take_part(slice *rest, char separator, slice *part) {
    if (!rest->data) return false;
    const char *end = memchr(rest->data, separator, rest->size);
    *part = (slice){rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = end ? (slice){end + 1, rest->size - part->size - 1} : (slice){0};
    return true;
}

bool has_word(const char *words, slice word) {
    if (!words) return false;
    for (slice rest = slice_of(words), each; take_part(&rest, ' ', &each);)
        if (slice_equal(each, word)) return true;
    return false;
}
