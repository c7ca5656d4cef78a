#include "os/calendar.h"

#include <locale.h>
#include <time.h>

bool calendar_format_now(const char *format, char *text, size_t size) {
    time_t now = time(NULL);
    struct tm local;
    if (!localtime_r(&now, &local)) return false;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return false;
    bool fits = strftime_l(text, size, format, &local, plain) > 0 || !*format;
    freelocale(plain);
    return fits;
}
