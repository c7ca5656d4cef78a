/* Runs one request: a folder of model files in, one or more takes out. What a music system
 * implements and may call is in music/system.h.
 *
 *     music_open, music_compose, music_save, music_close; music_take_at after any of the first
 * three
 */
#pragma once

#include <jansson.h>

#include "base/strbuf.h"
#include "music/audio.h"
#include "runtime/options.h"

/* The most of lm_batch_size and of synth_batch_size. Each is one digit in a file's name. */
enum { MAX_SONGS = 9, MAX_VARIATIONS = 9 };

typedef enum {
    MUSIC_SONG,     /* a request becomes audio */
    MUSIC_CODES,    /* only the language model runs: a completed request for each song */
    MUSIC_DESCRIBE, /* the source becomes a request, and latents */
    MUSIC_ENCODE,   /* the source's audio becomes latents */
    MUSIC_DECODE,   /* the source's latents become audio */
} music_goal;

/* A recording that goes in; {0} is none. The first of the three that is set is used. */
typedef struct {
    slice latents;    /* as in acestep.cpp: little-endian F32 [frames][channels], at any address */
    slice bytes;      /* of an audio file */
    const char *path; /* of an audio file; beside the others, only a name for messages */
} music_sound;

static inline bool has_sound(const music_sound *given) {
    return given->latents.data || given->bytes.data || given->path;
}

/* Weights that stay loaded from one job to the next, for as long as they fit beside the stage that
 * is running. It serves one job at a time, on one set of devices, and is freed before them.
 * A job that has composed is closed before the next composes, and before the shelf is freed. */
typedef struct music_shelf music_shelf;

keel_status music_shelf_create(music_shelf **shelf, keel_error *err);
void music_shelf_free(music_shelf *shelf); /* NULL does nothing */

/* The host's memory that it holds. Jobs count that as part of what the CPU has free. */
uint64_t music_shelf_bytes(const music_shelf *shelf);

typedef struct {
    const char *folder;
    const char *const *chosen_files; /* ending in NULL: to use where the folder has a choice */
    const char *adapters;            /* the folder in which the field `adapter` is looked up */
    json_t *request;                 /* an object, which is left as it is */
    size_t steps;                    /* if not zero, it overrides the system's field for them */
    music_goal goal;
    bool no_lm; /* MUSIC_SONG skips the language model */
    bool quiet; /* music_open logs nothing */
    music_sound source, reference;
    /* Audio for MUSIC_SONG and MUSIC_DECODE, latents for MUSIC_ENCODE, and otherwise JSON. Several
     * takes have numbers before the extension. With NULL only audio is written, under the name that
     * the system's own program would give it. */
    const char *output;
    bool is_one_of_several;    /* requests: each then gives its name to its takes */
    const char *request_path;  /* for that name; or NULL */
    const char *const *inputs; /* ending in NULL: the caller's files, which are never replaced */
    bool force;                /* replace an output that exists */
    audio_format format;       /* AUDIO_UNSET leaves it to the output's name and the request */
    offload_options offload;   /* for each network */
    music_shelf *shelf;        /* NULL unloads each network after its stage */
    /* Either may cancel the job, which then fails with KEEL_ERROR_CANCELLED. */
    progress_handler loading;  /* in bytes */
    progress_handler progress; /* in steps; the job's name is the stage's */
    /* Told at once of a caption that the language model rewrote; or NULL. The log has none. */
    void (*show_caption)(slice caption);
} music_order;

/* One result. A job has synth_batch_size variations of each of lm_batch_size songs. */
typedef struct {
    size_t song, variation;
    uint64_t seed, lm_seed; /* of the noise, and of the language model's draws */
    json_t *request;        /* that repeats this take alone; it gains what the models fill in */
    char *path;             /* NULL if nothing is to be written */
    char *request_path;     /* once a song is saved: the file beside it that holds `request` */
    audio_file *audio;      /* NULL unless the goal is audio */
    float *latents;         /* ACE-Step's, once composed: of the song, or else of the source */
    size_t latent_count;    /* in floats */
} music_take;

/* A JSON object, with or without a byte order mark. `name` is for the errors. */
keel_status music_parse_json(const char *name, slice text, json_t **object, keel_error *err);

/* The names that requests may give, as in acestep.cpp's and minimaxmusic.cpp's /props:
 *     {"system": "ACE-Step 1.5", "models": {"lm": [...], "dit": [...], ...}, "adapters": [...]}
 * It reads only the order's folders. */
keel_status music_list(const music_order *order, json_t **list, keel_error *err);

typedef struct music_job music_job;

/* Checks the request, the files and the outputs' paths. It meets no device nor the shelf, and reads
 * no large tensor, so it may run while another job composes. The order outlives the job. A fault
 * in the request is KEEL_ERROR_ARGUMENT. */
keel_status music_open(const music_order *order, music_job **job, keel_error *err);
void music_close(music_job *job); /* NULL does nothing */

/* Checks every stage's memory, then runs the stages one at a time, each for all the takes. The
 * devices outlive the job. */
keel_status music_compose(music_job *job, const device_set *devices, keel_error *err);

/* Writes each take atomically, and beside a song its request. */
keel_status music_save(music_job *job, keel_error *err);

/* In the order of their songs, and then of their variations. They last as long as the job. */
size_t music_take_count(const music_job *job);
const music_take *music_take_at(const music_job *job, size_t index);

/* Appends the take's request as JSON, or an array of them if there are several. */
keel_status music_request_text(const music_job *job, strbuf *text, keel_error *err);
