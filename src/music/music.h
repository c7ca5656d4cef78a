/* Makes one song: a request and a folder of model files in, an audio file out. What a music system
 * implements and may call is in music/system.h. */
#pragma once

#include <jansson.h>

#include "base/strbuf.h"
#include "music/audio.h"
#include "runtime/options.h"

typedef struct {
    const char *folder;
    const char *const *chosen_files; /* ending in NULL: to use where the folder has a choice */
    json_t *request;           /* an object; it gains the seeds, and what the models fill in */
    const char *output;        /* NULL only with codes_only */
    bool force;                /* replace the output if it exists */
    audio_format format;       /* AUDIO_UNSET leaves it to the output's name and the request */
    bool codes_only;           /* stop after the language model, and write no audio */
    bool no_lm;                /* skip the language model; never with codes_only */
    offload_options offload;   /* for each network */
    progress_handler loading;  /* in bytes */
    progress_handler progress; /* in steps; the job's name is the stage's */
} music_order;

/* A JSON object, with or without a byte order mark. `name` is for the errors. */
keel_status music_parse_json(const char *name, slice text, json_t **object, keel_error *err);

typedef struct music_job music_job;

/* Checks the request, the files and the output's path. It meets no device, and reads no large
 * tensor. The order outlives the job. A fault in the request is KEEL_ERROR_ARGUMENT. */
keel_status music_open(const music_order *order, music_job **job, keel_error *err);
void music_close(music_job *job); /* NULL does nothing */

/* Checks every stage's memory, then runs the stages one at a time. The devices outlive the job. */
keel_status music_compose(music_job *job, const device_set *devices, keel_error *err);

/* Writes the output atomically: the audio, or with codes_only the completed request. */
keel_status music_save(music_job *job, keel_error *err);

/* Appends the completed request, as JSON. */
keel_status music_request_text(const music_job *job, strbuf *text, keel_error *err);
double music_seconds(const music_job *job);
