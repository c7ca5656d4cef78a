/* Recordings: WAV, AIFF, FLAC, Ogg and MP3, read as stereo at any rate. They are decoded a block at
 * a time, so memory does not grow with their length. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

enum { MIN_SOUND_RATE = 100, MAX_SOUND_RATE = 768000, MAX_SOUND_CHANNELS = 32 };

typedef struct {
    const char *name; /* for the errors; without `bytes`, the path of the file */
    slice bytes;
    uint32_t rate; /* at which it is read */
    uint32_t most_seconds;
} sound_order;

typedef struct sound sound;

/* The contents tell the format. Headers often misstate the length, so it decodes all of the file
 * once, up to the limit. It borrows the name and the bytes. */
keel_status sound_open(sound_order order, sound **opened, keel_error *err);
void sound_close(sound *s); /* NULL does nothing */

size_t sound_frames(const sound *s); /* at least one */

/* The usual one for its contents, such as "flac". It outlasts the sound. */
const char *sound_extension(const sound *s);

/* 16 or 24, if integers of that size hold the file's samples exactly; or else 32. */
unsigned sound_bits(const sound *s);

/* `samples` is [count][2]: left, then right, with zeros past the end. To go back, it starts again.
 */
keel_status sound_read(sound *s, size_t first, size_t count, float *samples, keel_error *err);
