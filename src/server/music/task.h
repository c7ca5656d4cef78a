/* What one job is to do, and the doing of it. */
#pragma once

#include "music/music.h"
#include "server/music/workspace.h"

typedef enum {
    TASK_LM,
    TASK_SYNTH,
    TASK_UNDERSTAND,
    TASK_ENCODE,
    TASK_DECODE,
    TASK_TAKES, /* every stage runs, and the songs are kept */
} task_kind;

typedef enum {
    SOURCE_AUDIO,
    SOURCE_LATENTS,
    REFERENCE_AUDIO,
    REFERENCE_LATENTS,
    INPUTS
} task_input;

typedef struct {
    id_text id;
    uint32_t client;
    task_kind kind;
    path_text folder;         /* its own, for uploads and results */
    path_text takes;          /* its client's folder */
    path_text inputs[INPUTS]; /* empty where there is none */
    json_t *requests;         /* an array */
    bool omits_latents;
    json_t *facts; /* for the records of its takes */

    /* Once it has run. */
    char result_type[64];
    json_t *kept; /* the ids of its takes */
} task;

keel_status task_create(const workspace *w, uint32_t client, slice key, task **created,
                        keel_error *err);
void task_free(task *t); /* with its files; NULL does nothing */

/* What the task's requests are run with, apart from their own. */
typedef struct {
    music_order order;
    bool has_one_route; /* as in minimaxmusic.cpp: /synth runs the language model too */
    const device_set *devices;
} task_setting;

/* Finds the faults that need no device. */
keel_status task_check(const task *t, const task_setting *setting, keel_error *err);

/* It may be called again after a failure. */
keel_status task_run(task *t, const task_setting *setting, keel_error *err);

bool task_reads(const task *t, const char *path);

/* Frees all but any result, once it will not run again. */
void task_retire(task *t, bool has_result);

path_text task_result(const task *t);

/* Has an error name the task's files as its client knows them. */
void task_explain(const task *t, keel_error *err);
