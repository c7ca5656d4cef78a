/* The sound of a take, in any format that keel reads. */
#pragma once

#include "base/error.h"

/* Fails unless the file is a recording that a song could be made from. */
keel_status recording_measure(const char *path, double *seconds, const char **format,
                              keel_error *err);

keel_status recording_to_mp3(const char *path, const char *output, keel_error *err);
