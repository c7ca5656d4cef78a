#include "os/calendar.h"

#include <stdio.h>

#include "base/strbuf.h"

static void append_field(strbuf *out, const char *format, const struct tm *local) {
    char field[128];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    strbuf_append(out, field, strftime(field, sizeof field, format, local));
#pragma GCC diagnostic pop
}

/* Windows' strftime has only C89's fields, and spells "%-d" as "%#d". */
static void append_time(strbuf *out, const char *format, const struct tm *local) {
    static const char *const longhand[128] = {
        ['F'] = "%Y-%m-%d", ['T'] = "%H:%M:%S", ['D'] = "%m/%d/%y", ['R'] = "%H:%M", ['h'] = "%b"};
    for (const char *at = format; *at; at++) {
        bool is_bare = at[0] == '%' && at[1] == '-' && at[2];
        if (*at != '%' || !at[1]) {
            strbuf_putc(out, *at);
            continue;
        }
        at += 1 + is_bare;
        if (*at > 0 && longhand[(int)*at])
            append_field(out, longhand[(int)*at], local);
        else if (*at == 'e')
            strbuf_printf(out, is_bare ? "%d" : "%2d", local->tm_mday);
        else if (strchr("aAbBcdHIjmMpSUwWxXyYZ%", *at))
            append_field(out, is_bare ? (char[]){'%', '#', *at, 0} : (char[]){'%', *at, 0}, local);
        else
            strbuf_printf(out, "%%%c", *at);
    }
}

bool calendar_format_now(const char *format, char *text, size_t size) {
    time_t now = time(NULL);
    struct tm local;
    strbuf made = {0};
    if (localtime_s(&local, &now) != 0) return false;
    append_time(&made, format, &local);
    bool fits = !made.failed && (size_t)snprintf(text, size, "%s", strbuf_string(&made)) < size;
    strbuf_free(&made);
    return fits;
}
