/* The settings in a checkpoint's JSON files. */
#pragma once

#include "base/error.h"
#include "text/json_text.h"

#define REMEDY_OTHER_CONVERTER "look for a published GGUF of this model, or choose another model"

/* NULL if the key is absent or null. */
json_t *member(const json_t *object, const char *key);

static inline bool member_is(const json_t *object, const char *key, const char *text) {
    return slice_is(text_of(member(object, key)), text);
}

/* False unless the value is a whole number from 0 to `max`, which is at most 2^53. */
bool whole_number(const json_t *value, size_t max, size_t *number);

/* Reads settings from one file. The first failure sticks: read freely, then return `status`. For
 * a key that is absent, null or invalid, a getter gives its fallback. */
typedef struct {
    const char *path;
    keel_error *err;
    keel_status status;
} settings_reader;

enum { MAX_SETTING = 1 << 30 };

uint32_t setting_count(settings_reader *reader, const json_t *object, const char *key, uint32_t min,
                       uint32_t fallback);
double setting_positive(settings_reader *reader, const json_t *object, const char *key,
                        double fallback);
bool setting_flag(settings_reader *reader, const json_t *object, const char *key, bool fallback);

/* The first is for a value that makes no sense, the second for one that GGUF cannot express. */
void settings_invalid(settings_reader *reader, const char *format, ...) PRINTF_LIKE(2, 3);
void settings_unsupported(settings_reader *reader, const char *format, ...) PRINTF_LIKE(2, 3);
