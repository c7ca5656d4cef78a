#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "text/utf8.h"

/* Past this, only a first error is still kept. */
enum { MAX_FINDINGS = 200, MAX_LINE = 2048 };

static bool is_printable(uint32_t code) {
    bool reorders = (code >= 0x200e && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
                    (code >= 0x2066 && code <= 0x2069);
    return code >= 0x20 && (code < 0x7f || code >= 0xa0) && !reorders;
}

void append_printable(strbuf *out, slice text) {
    for (size_t at = 0, size; at < text.size; at += MAX(size, 1)) {
        uint32_t code = 0;
        size = utf8_decode(slice_from(text, at), &code);
        if (size && is_printable(code))
            strbuf_append(out, text.data + at, size);
        else
            strbuf_putc(out, '?');
    }
}

PRINTF_LIKE(4, 0)
static void add_line(findings *list, strbuf *lines, const char *prefix, const char *format,
                     va_list values) {
    char line[MAX_LINE];
    vsnprintf(line, sizeof line, format, values);
    if (lines->size) strbuf_putc(lines, '\n');
    strbuf_puts(lines, prefix);
    append_printable(lines, slice_of(line));
    list->failed |= lines->failed;
}

#define ADD_LINE(lines, prefix)                        \
    do {                                               \
        va_list values;                                \
        va_start(values, format);                      \
        add_line(list, lines, prefix, format, values); \
        va_end(values);                                \
    } while (0)

static bool is_wanted(const findings *list, const finding *fresh) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].id, fresh->id) == 0 && list->items[i].level <= fresh->level &&
            slice_equal(strbuf_slice(&list->items[i].summary), strbuf_slice(&fresh->summary)))
            return false;
    return list->count < MAX_FINDINGS ||
           (fresh->level == SEVERITY_ERROR && !count_findings(list, SEVERITY_ERROR));
}

void found(findings *list, severity level, const char *id, const char *format, ...) {
    finding fresh = {.id = id, .level = level};
    ADD_LINE(&fresh.summary, "");
    list->open = NULL;
    if (is_wanted(list, &fresh)) {
        if (RESERVE(list->items, list->capacity, list->count + 1)) {
            list->open = &list->items[list->count++];
            *list->open = fresh;
            return;
        }
        list->failed = true;
    }
    strbuf_free(&fresh.summary);
}

void evidence(findings *list, const char *format, ...) {
    if (list->open) ADD_LINE(&list->open->evidence, "");
}

void advise(findings *list, const char *format, ...) {
    if (list->open) ADD_LINE(&list->open->fix, "# ");
}

void command(findings *list, const char *format, ...) {
    if (list->open) ADD_LINE(&list->open->fix, "");
}

bool reopen_error(findings *list, const char *id) {
    list->open = NULL;
    for (size_t i = 0; i < list->count && !list->open; i++)
        if (list->items[i].level == SEVERITY_ERROR && strcmp(list->items[i].id, id) == 0)
            list->open = &list->items[i];
    return list->open;
}

size_t count_findings(const findings *list, severity level) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) count += list->items[i].level == level;
    return count;
}

void findings_free(findings *list) {
    for (size_t i = 0; i < list->count; i++) {
        strbuf_free(&list->items[i].summary);
        strbuf_free(&list->items[i].evidence);
        strbuf_free(&list->items[i].fix);
    }
    mem_free(list->items);
    *list = (findings){0};
}

shell_text shell_word(slice text, const char *placeholder) {
    shell_text word;
    bool is_safe = text.size && text.size + 3 <= sizeof word.text && text.data[0] != '-';
    const char *quote = "";
    for (size_t at = 0, size; is_safe && at < text.size; at += size) {
        uint32_t code = 0;
        size = utf8_decode(slice_from(text, at), &code);
        bool needs_quotes = code == ' ' || code > 0x7f;
        if (needs_quotes) quote = "'";
        is_safe = size && is_printable(code) &&
                  (needs_quotes || strchr(LETTERS DIGITS "_./+-:@,", (int)code));
    }
    if (is_safe)
        snprintf(word.text, sizeof word.text, "%s%.*s%s", quote, (int)text.size, text.data, quote);
    else
        COPY(word.text, slice_of(placeholder));
    return word;
}
