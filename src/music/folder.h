/* Tells a music system from the GGUF files in a folder, and which file is which part. */
#pragma once

#include "music/system.h"

typedef struct music_folder music_folder;

/* Sets job->folder, which is to be closed even after a failure, and job->system. */
keel_status folder_open(music_job *job, keel_error *err);
void folder_close(music_folder *folder); /* NULL does nothing */

/* For music_list. */
keel_status folder_list(const music_job *job, json_t **list, keel_error *err);
