#include "model/settings.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool whole_number(const json_t *value, size_t max, size_t *number) {
    double real = json_is_number(value) ? json_number_value(value) : -1;
    if (real < 0 || real > (double)max || real != floor(real)) return false;
    *number = (size_t)real;
    return true;
}

PRINTF_LIKE(4, 0)
static void fail_once(settings_reader *reader, keel_status status, const char *remedy,
                      const char *format, va_list values) {
    if (reader->status != KEEL_OK) return;
    char cause[512];
    vsnprintf(cause, sizeof cause, format, values);
    reader->status = FAIL(reader->err, status, remedy, "%s: %s", reader->path, cause);
}

void settings_invalid(settings_reader *reader, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail_once(reader, KEEL_ERROR_FORMAT, "correct it, or download the file again", format, values);
    va_end(values);
}

void settings_unsupported(settings_reader *reader, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail_once(reader, KEEL_ERROR_UNSUPPORTED, REMEDY_OTHER_CONVERTER, format, values);
    va_end(values);
}

uint32_t setting_count(settings_reader *reader, const json_t *object, const char *key, uint32_t min,
                       uint32_t fallback) {
    const json_t *value = member(object, key);
    if (!value) return fallback;
    size_t count;
    if (whole_number(value, MAX_SETTING, &count) && count >= min) return (uint32_t)count;
    settings_invalid(reader, "%s must be a whole number from %u to %d", key, min, MAX_SETTING);
    return fallback;
}

double setting_positive(settings_reader *reader, const json_t *object, const char *key,
                        double fallback) {
    const json_t *value = member(object, key);
    if (!value) return fallback;
    double number = json_number_value(value);
    if (number >= FLT_MIN && number <= FLT_MAX) return number;
    settings_invalid(reader, "%s must be a positive number", key);
    return fallback;
}

bool setting_flag(settings_reader *reader, const json_t *object, const char *key, bool fallback) {
    const json_t *value = member(object, key);
    if (json_is_boolean(value)) return json_is_true(value);
    if (value) settings_invalid(reader, "%s must be true or false", key);
    return fallback;
}
