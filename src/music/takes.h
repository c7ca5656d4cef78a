/* For music.c. What a system may do with the takes is in music/system.h. */
#pragma once

#include "music/system.h"

/* In a saved request: the name of the audio file that it was saved beside. */
#define AUDIO_FILE_FIELD "audio_file"

/* Of a saved request. One without the field is of version 1. */
#define VERSION_FIELD "keel_request_version"
enum { REQUEST_VERSION = 1 };

keel_status take_save(const music_order *order, music_take *take, keel_error *err);
void takes_free(music_job *job);
