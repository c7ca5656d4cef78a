/* What `keel serve --music` adds to a server. docs/reference/music-server.md describes its routes.
 */
#pragma once

#include "os/thread.h"
#include "server/music/jobs.h"

/* The strings are borrowed. */
typedef struct {
    music_order order; /* its folders and `offload`; no music is served if it has no folder */
    const char *takes; /* the workspace's root */
    queue_options queue;
} studio_options;

typedef struct studio {
    const char *keys;
    task_setting setting;
    workspace space;
    job_queue *jobs;
    monitor *checking;   /* one request is checked at a time, since that reads vocabularies */
    monitor *converting; /* and one take is turned into MP3 */
    monitor *editing;    /* over changes to a take */
} studio;

/* `keys` is as in access_rules. */
keel_status studio_open(const studio_options *options, const char *keys, registry *text_models,
                        studio **opened, keel_error *err);
void studio_close(studio *s); /* NULL does nothing */

/* The fields that acestep.cpp's and minimaxmusic.cpp's /props have. */
keel_status studio_props(const studio *s, json_t **props, keel_error *err);
