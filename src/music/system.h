/* What a music system implements, and what it may call. */
#pragma once

#include "music/music.h"
#include "runtime/runner.h"
#include "text/fields.h"

enum {
    MAX_PARTS = 5,
    GUIDED_SEQUENCES = 2,  /* one with the prompt, and one without */
    MAX_TAKES_IN_PASS = 9, /* of a diffusion network; any more take another pass */
};

/* The request's own --no-lm, so that a take that was made that way repeats. */
#define NO_LM_FIELD "no_lm"

/* One GGUF file of a system. */
typedef struct {
    const char *name;         /* "language model" */
    const char *field;        /* the request's field that may name its file; or NULL */
    const char *architecture; /* its general.architecture */
    const char *stem; /* how its file's name starts in audio.cpp's layout, if it has one; or NULL */
    const char *usual; /* its file in the default set, which is taken first among several */
    const char *kind;  /* its key in music_list: "lm" */
} music_part;

typedef struct {
    const char *name; /* "MiniMax Music 3" */
    const music_part *parts;
    size_t part_count;
    const char *steps_field;
    bool lm_is_optional; /* it honours job->no_lm */
    bool takes_sound;    /* it reads order->source and order->reference, and has every goal */
    /* As acestep.cpp's ace-lm and ace-synth: each adds its own index to `seed`, and to a name. */
    bool is_two_programs;

    /* Reads the request's own fields, calls music_add_takes and music_open_parts, and finds every
     * fault that needs no device. It may set job->song before it fails. Afterwards a field that
     * nothing read draws a warning. */
    keel_status (*open)(music_job *job, keel_error *err);
    /* Checks the memory of each stage, with runner_place and language_plan. It loads nothing. */
    keel_status (*plan)(music_job *job, keel_error *err);
    /* Loads, runs and frees one stage at a time. It puts what its language model makes into the
     * request with music_set_field; then each take's song into its `audio`. */
    keel_status (*compose)(music_job *job, keel_error *err);
    /* The array for music_list; NULL if the system takes no adapters. */
    keel_status (*list_adapters)(const char *folder, json_t **names, keel_error *err);
    void (*close)(void *song); /* not called with NULL */
} music_system;

struct music_job {
    const music_order *order;
    const music_system *system;
    struct music_folder *folder;
    /* The seeds, the batch sizes and the output's fields are read for the system. The flags have
     * become fields. */
    fields request;
    uint64_t first_seed, first_lm_seed;
    bool no_lm;
    music_take *takes; /* each song's variations together */
    size_t take_count, song_count, variations;
    gguf_file *files[MAX_PARTS];               /* by part; NULL until opened */
    uint64_t stamps[MAX_PARTS], adapter_stamp; /* of those files, and of an adapter's */
    const device_set *devices;                 /* from `plan` on */
    void *song;                                /* the system's own */
};

/* The takes */

static inline bool music_makes_audio(const music_job *job) {
    return job->order->goal == MUSIC_SONG || job->order->goal == MUSIC_DECODE;
}

/* Makes the takes, and checks their paths. There is one song unless the language model runs. It
 * first reports any fault in the fields read so far. */
keel_status music_add_takes(music_job *job, bool lm_runs, keel_error *err);

static inline music_take *first_take_of(const music_job *job, size_t song) {
    return &job->takes[song * job->variations];
}

/* audio_expect, for every take. */
keel_status music_expect_audio(const music_job *job, uint32_t sample_rate, size_t most_frames,
                               keel_error *err);

/* The files */

/* Opens part i if bit i of `wanted` is set, and reads every part's field. It first reports any
 * fault in the fields read so far. The error for missing parts names them all. */
keel_status music_open_parts(music_job *job, unsigned wanted, keel_error *err);

/* True if no file in the folder is that part. An unreadable file might be. */
bool music_lacks_part(const music_job *job, size_t part);

/* A JSON object, from a file beside the parts ("config/vocoder.json") or from a string key. */
keel_status music_read_json(const music_job *job, const char *name, json_t **object,
                            keel_error *err);
keel_status music_read_json_key(const gguf_file *file, const char *key, json_t **object,
                                keel_error *err);

/* Reads a file's config, and takes over `object`. A fault in a field is blamed on the file. */
typedef void config_reader(fields *f, void *into);
keel_status music_read_config(const gguf_file *file, json_t *object, config_reader *read,
                              void *into, keel_error *err);

/* A config's field that must be there, from 1 to `max`. It is 1 after a fault. */
uint32_t field_size(fields *f, const char *name, uint32_t max);

/* Fails unless the file's own count of `what` ("channels") is the one that the set calls for. */
keel_status music_check_match(const gguf_file *file, const char *what, size_t own, size_t wanted,
                              keel_error *err);

/* The request. text/fields.h reads its values, and says what range a bad one must lie in. */

/* Refuses the field by name unless it is absent, or is `usual`, which is JSON: "\"euler\"", "0".
 * `what` follows "keel does not have": "other solvers". */
void field_not_built(fields *f, const char *name, const char *usual, const char *what);

/* The caption, which must hold more than spaces. */
slice field_caption(fields *f);

/* A string of whole numbers from 0 to `max`, with commas between them. An absent or blank one gives
 * no codes. Free `*codes` with mem_free. */
size_t field_codes(fields *f, const char *name, int32_t max, size_t most, int32_t **codes);

/* In the request of each of a song's takes. It takes over `value`; NULL is a lack of memory. */
keel_status music_set_field(const music_job *job, size_t song, const char *name, json_t *value,
                            keel_error *err);
keel_status music_set_codes(const music_job *job, size_t song, const char *name,
                            const int32_t *codes, size_t count, keel_error *err);

/* The stages */

/* The memory for one stage, in which to place its networks. `host_bytes` is for the large arrays
 * that the system holds meanwhile. */
memory_room music_room(const music_job *job, uint64_t host_bytes);

/* Logs what the stage takes. Its name has no article: "flow transformer". */
void music_report_plan(const char *stage, const memory_room *room);

/* In place of runner_load, so that the weights may come from the order's shelf, and go back. */
keel_status music_load(const music_job *job, runner *run, keel_error *err);

/* Call it with `done` at zero once the stage is loaded, and then after each step, so that the time
 * left comes out right. `total` may be an upper bound. It may give KEEL_ERROR_CANCELLED. */
keel_status music_progress(const music_job *job, const char *stage, size_t done, size_t total,
                           keel_error *err);
