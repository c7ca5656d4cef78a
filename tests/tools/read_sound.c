/* read_sound FILE RATE SECONDS OUTPUT writes a recording as raw stereo floats, and prints its bits.
 * It reads the second half first, and in uneven pieces. */
#include <stdio.h>
#include <stdlib.h>

#include "media/sound.h"

enum { PIECE = 5003 };

static keel_status copy(sound *s, size_t first, size_t end, FILE *out, keel_error *err) {
    static float samples[PIECE][2];
    fseek(out, (long)(first * sizeof *samples), SEEK_SET);
    for (size_t count; first < end; first += count) {
        count = MIN(end - first, PIECE);
        TRY(sound_read(s, first, count, samples[0], err));
        fwrite(samples, sizeof *samples, count, out);
    }
    return KEEL_OK;
}

int main(int argc, char **argv) {
    FILE *out = argc == 5 ? fopen(argv[4], "wb") : NULL;
    if (!out) return 2;
    sound_order order = {.name = argv[1],
                         .rate = (uint32_t)strtoul(argv[2], NULL, 10),
                         .most_seconds = (uint32_t)strtoul(argv[3], NULL, 10)};
    sound *s = NULL;
    keel_error err;
    bool passed = sound_open(order, &s, &err) == KEEL_OK &&
                  copy(s, sound_frames(s) / 2, sound_frames(s), out, &err) == KEEL_OK &&
                  copy(s, 0, sound_frames(s) / 2, out, &err) == KEEL_OK;
    if (passed)
        printf("%u\n", sound_bits(s));
    else
        fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    sound_close(s);
    return fclose(out) != 0 || !passed;
}
