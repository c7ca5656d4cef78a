/* A folder of takes. Each is an audio file, ID.FORMAT, and a record, ID.json:
 *
 *     {"version": 1, "format": "wav", "created": SECONDS_SINCE_1970, "seconds": LENGTH,
 *      "title": TEXT, "starred": false, "source": ID, "request": {...}}
 *
 * An upload has no request. A record that cannot be read, or is of another version, is never
 * changed or removed. */
#pragma once

#include <jansson.h>

#include "server/music/workspace.h"

enum { MAX_TITLE = 1000 }; /* bytes */

/* As much of the text as a title may have. */
json_t *take_title(slice text);

/* As a record has it, from a file's extension. */
const char *take_format(const char *file_name);
const char *take_media_type(const char *format);

/* Moves the file into the folder. It takes over `facts`, the record's fields from "seconds" on. */
keel_status take_add(const char *folder, const char *audio, const char *format, json_t *facts,
                     id_text *id, keel_error *err);

typedef struct {
    json_t *record; /* the caller frees it */
    const char *format;
    path_text record_path, audio_path;
} take;

/* `record` is NULL, with no error, if there is no such take. Any text may be given as the id. */
keel_status take_read(const char *folder, const char *id, take *t, keel_error *err);
keel_status take_write(const take *t, keel_error *err);
keel_status take_remove(const take *t, keel_error *err);

/* {"takes": [...], "unreadable": COUNT}, in no order. Each has its id, and no audio_codes. */
keel_status takes_list(const char *folder, json_t **list, keel_error *err);
