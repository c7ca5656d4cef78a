#include "os/windows/libc.h"

#include <ctype.h>
#include <stdbool.h>

char *strcasestr(const char *text, const char *wanted) {
    for (size_t size = strlen(wanted);; text++) {
        if (strncasecmp(text, wanted, size) == 0) return (char *)text;
        if (!*text) return NULL;
    }
}

/* Crochemore and Perrin's longest suffix, by one order of bytes or its reverse. Returns where it
 * starts. */
static size_t maximal_suffix(const unsigned char *word, size_t size, bool reversed,
                             size_t *period) {
    size_t start = 0, rival = 1, same = 0;
    for (*period = 1; rival + same < size;) {
        unsigned char ours = word[start + same], theirs = word[rival + same];
        if (ours == theirs && ++same < *period) continue;
        if (ours == theirs) {
            rival += *period;
        } else if ((theirs < ours) != reversed) {
            rival += same + 1;
            *period = rival - start;
        } else {
            start = rival++;
            *period = 1;
        }
        same = 0;
    }
    return start;
}

/* The two-way search, since callers count on linear time for whatever a request holds. */
void *memmem(const void *text, size_t size, const void *wanted, size_t wanted_size) {
    const unsigned char *in = text, *word = wanted;
    if (!wanted_size) return (void *)in;
    size_t period, other_period, cut = maximal_suffix(word, wanted_size, false, &period);
    size_t other_cut = maximal_suffix(word, wanted_size, true, &other_period);
    if (other_cut > cut) cut = other_cut, period = other_period;
    bool is_periodic = memcmp(word, word + period, cut) == 0;
    if (!is_periodic) period = (cut > wanted_size - cut ? cut : wanted_size - cut) + 1;
    for (size_t at = 0, known = 0; size >= wanted_size && at <= size - wanted_size;) {
        size_t right = cut > known ? cut : known, left = cut;
        while (right < wanted_size && word[right] == in[at + right]) right++;
        if (right < wanted_size) {
            at += right - cut + 1;
            known = 0;
            continue;
        }
        while (left > known && word[left - 1] == in[at + left - 1]) left--;
        if (left <= known) return (void *)(in + at);
        at += period;
        known = is_periodic ? wanted_size - period : 0;
    }
    return NULL;
}

void *memrchr(const void *text, int byte, size_t size) {
    for (const char *bytes = text; size--;)
        if (bytes[size] == (char)byte) return (void *)(bytes + size);
    return NULL;
}

int strverscmp(const char *first, const char *second) {
    size_t same = 0;
    while (first[same] && first[same] == second[same]) same++;
    size_t ours = strspn(first + same, "0123456789"), theirs = strspn(second + same, "0123456789");
    bool in_number = (ours && theirs) || (same && isdigit((unsigned char)first[same - 1]));
    if (in_number && ours != theirs) return ours < theirs ? -1 : 1;
    return (unsigned char)first[same] - (unsigned char)second[same];
}

/* A host may have set a locale whose decimal point is a comma. */
double strtod_l(const char *text, char **end, locale_t locale) {
    (void)locale;
    const char *point = strchr(text, '.');
    char local = *localeconv()->decimal_point;
    char *copy = point && local != '.' ? strdup(text) : NULL;
    if (!copy) return strtod(text, end);
    copy[point - text] = local;
    char *stop;
    double number = strtod(copy, &stop);
    if (end) *end = (char *)text + (stop - copy);
    free(copy);
    return number;
}
