/* A WAV, AIFF, FLAC, Ogg or MP3 file. Reading part of it again must give the same samples. */
#include "media/sound.h"

#include "fuzz/support/fuzz.h"

enum { RATE = 8000, COUNT = 600 };

/* libsndfile 1.2 loses a few kilobytes of libvorbis's when it refuses a damaged header. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's name for it */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libvorbis.so";
}
/* NOLINTEND(bugprone-reserved-identifier) */

void fuzz_one(slice input) {
    sound *s;
    sound_order order = {.name = "sound", .bytes = input, .rate = RATE, .most_seconds = 1};
    if (!input.size || !passed(sound_open(order, &s, &last_error))) return;
    MUST(sound_frames(s) && sound_frames(s) <= RATE);
    uint32_t first[COUNT * 2], second[COUNT * 2];
    MUST_PASS(sound_read(s, sound_frames(s) / 2, COUNT, (float *)first, &last_error));
    MUST_PASS(sound_read(s, sound_frames(s) / 2, COUNT, (float *)second, &last_error));
    MUST(memcmp(first, second, sizeof first) == 0);
    sound_close(s);
}
