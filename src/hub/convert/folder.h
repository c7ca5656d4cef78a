/* The files of a model's folder, and the settings in its JSON files. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strings.h"
#include "os/file.h"
#include "text/json_text.h"
#include "text/utf8.h"

#define REMEDY_DOWNLOAD "download the file again"
#define REMEDY_OTHER_CONVERTER "look for a published GGUF of this model, or choose another model"

typedef struct {
    char text[4096];
} folder_path;

/* A path that is too long comes out as one that no file has. */
folder_path folder_join(const char *folder, const char *name);
bool folder_has(const char *folder, const char *name);

/* Refuses, by name, an empty file, a Git LFS pointer and a web page. */
keel_status folder_map(const char *folder, const char *name, file_map *map, keel_error *err);

/* The same for a text file, as UTF-8. The caller frees `text`, even after a failure. */
keel_status folder_read_text(const char *folder, const char *name, strbuf *text, keel_error *err);

/* The result is an object. All of its numbers are reals, since some are too large for an integer.
 */
keel_status parse_json_object(const char *path, slice text, size_t flags, json_t **object,
                              keel_error *err);

/* An absent file gives NULL, which jansson's getters take for an empty object. */
keel_status folder_read_json(const char *folder, const char *name, json_t **object,
                             keel_error *err);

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
    folder_path path;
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
