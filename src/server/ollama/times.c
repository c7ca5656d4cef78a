#include "server/ollama/times.h"

#include <stdlib.h>
#include <time.h>

#include "base/strings.h"

json_t *timestamp_json(int64_t seconds) {
    const int64_t last = 253402300799; /* of the year 9999 */
    time_t moment = MAX(MIN(seconds, last), 0);
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&moment, &parts)) strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}

bool read_duration(const json_t *value, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    *seconds = json_number_value(value);
    const char *rest = json_string_value(value);
    if (!rest) return json_is_number(value);
    double sign = *rest == '-' ? -1 : 1;
    rest += sign < 0;
    do {
        size_t digits = strspn(rest, "0123456789."), unit = 0;
        slice name = {rest + digits, strcspn(rest + digits, "0123456789.")};
        while (unit < COUNT_OF(units) && !slice_is(name, units[unit].name)) unit++;
        if (!digits || unit == COUNT_OF(units)) return false;
        *seconds += sign * strtod(rest, NULL) * units[unit].seconds;
        rest = name.data + name.size;
    } while (*rest);
    return true;
}
