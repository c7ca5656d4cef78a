/* The queue of music jobs, and the thread that runs them one at a time. A client sees only its own.
 */
#pragma once

#include "os/file.h"
#include "server/music/task.h"
#include "server/registry.h"

enum { MAX_FINISHED_JOBS = 32 }; /* of each client */

/* Where the devices and the loaded weights come from. Only the queue's thread calls these. */
typedef struct {
    /* Before each job. The devices' free memory allows for the text models. */
    keel_status (*begin)(void *user, const device_set **devices, music_shelf **shelf,
                         keel_error *err);
    void (*count)(
        void *user); /* the memory that is held, after each stage's loading and each job */
    void (*unload)(void *user); /* between jobs */
    void *user;
} music_source;

typedef struct {
    music_source source;
    size_t most_waiting;
    double idle_seconds; /* after which the weights are unloaded; negative for never */
} queue_options;

typedef struct job_queue job_queue;

/* It borrows `setting`. The weights share the memory with those of `text_models`. */
keel_status jobs_start(queue_options options, const task_setting *setting, registry *text_models,
                       job_queue **started, keel_error *err);

/* Cancels every job but a running one whose takes will be kept, and takes no more. */
void jobs_drain(job_queue *q);
bool jobs_are_running(job_queue *q);
void jobs_stop(job_queue *q); /* cancels, and frees it; NULL does nothing */

/* A full queue is KEEL_ERROR_LIMIT. */
keel_status jobs_check_room(job_queue *q, keel_error *err);

/* It takes over the task unless it fails, as the above does. */
keel_status jobs_add(job_queue *q, task *t, keel_error *err);

typedef enum { JOB_LOOK, JOB_CANCEL, JOB_FORGET } job_action;

/* Gives the job's state after the action. False if the client has no such job. A job that has yet
 * to end is cancelled and not forgotten. */
bool jobs_act(job_queue *q, uint32_t client, const char *id, job_action action, json_t **state);

/* Waits on `news` until the job has ended. It fails unless the job is then done, and if the socket
 * `peer` hangs up first. */
keel_status jobs_await(job_queue *q, uint32_t client, const char *id, wakeup news, int peer,
                       keel_error *err);

/* Whether a job that waits or runs has this file as its source or its reference. */
bool jobs_need_file(job_queue *q, const char *path);

/* An array of states, the oldest first. */
json_t *jobs_list(job_queue *q, uint32_t client);

typedef struct {
    file_map bytes; /* the caller closes it */
    char type[64];  /* empty if the client has no such job that is done */
} job_result;

keel_status jobs_result(job_queue *q, uint32_t client, const char *id, job_result *result,
                        keel_error *err);
