/* The files of a model's folder. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strings.h"
#include "model/settings.h"
#include "os/file.h"
#include "text/json_text.h"
#include "text/utf8.h"

#define REMEDY_DOWNLOAD "download the file again"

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
