/* A song through `keel music`. Rounding would make a device sample other codes than the CPU, so
 * the song that is compared has the CPU's. */
#include <math.h>
#include <stdio.h>

#include "gpu_check/parts.h"
#include "gpu_check/programs.h"
#include "os/clock.h"
#include "os/file.h"

/* Each diffusion step adds to what rounding has changed. A kernel that is wrong gives about 1. */
static const double SONG_TOLERANCE = 0.3;

typedef struct {
    char text[1200];
} file_path;

static file_path path_of(const music_check *check, const char *device_name, const char *suffix) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%.1100s/%.32s.%.8s", check->folder, device_name, suffix);
    return path;
}

/* It makes the song of the request at `from`; or with `is_song` false, only completes that. */
static keel_status run_music(const music_check *check, const char *device_name, const char *from,
                             bool is_song, keel_error *err) {
    file_path to = path_of(check, device_name, is_song ? "wav" : "json");
    double start = clock_seconds();
    TRY(program_run((const char *[]){keel_program(), "music", "-m", check->models, "--device",
                                     device_name, "--request", from, "-o", to.text,
                                     is_song ? NULL : "--codes-only", NULL},
                    err));
    printf("%s: %.1f s, with loading\n", is_song ? "the song" : "its codes",
           clock_seconds() - start);
    return KEEL_OK;
}

keel_status music_prepare(const music_check *check, keel_error *err) {
    char request[256];
    snprintf(request, sizeof request,
             "{\"caption\": \"slow cello, rain\", \"lyrics\": \"[Instrumental]\", \"seed\": 1, "
             "\"output_format\": \"wav32\", %s}",
             check->is_brief ? "\"duration\": 0.2, \"steps\": 2" : "\"duration\": 10");
    slice text = slice_of(request);
    file_path given = path_of(check, "request", "json");
    TRY(file_write(given.text, &text, 1, err));
    TRY(run_music(check, "cpu", given.text, false, err));
    return run_music(check, "cpu", path_of(check, "cpu", "json").text, true, err);
}

/* The RMS of the difference over that of the wanted song. Both files end with their samples. */
static double song_error(const file_map *got, const file_map *wanted) {
    enum { CHUNK_HEADER = 8 };
    const uint8_t *chunk = memmem(wanted->data, wanted->size, "data", 4);
    if (!chunk || got->size != wanted->size) return INFINITY;
    double errors = 0, squares = 0;
    for (size_t at = (size_t)(chunk - wanted->data) + CHUNK_HEADER; at + 4 <= got->size; at += 4) {
        float one, other;
        memcpy(&one, got->data + at, sizeof one);
        memcpy(&other, wanted->data + at, sizeof other);
        errors += pow((double)one - other, 2);
        squares += pow(other, 2);
    }
    return sqrt(errors / squares);
}

keel_status music_on_device(const music_check *check, const char *device_name, keel_error *err) {
    TRY(run_music(check, device_name, path_of(check, "request", "json").text, false, err));
    TRY(run_music(check, device_name, path_of(check, "cpu", "json").text, true, err));
    file_map got = {0}, wanted = {0};
    keel_status status = file_map_open(path_of(check, device_name, "wav").text, &got, err);
    if (status == KEEL_OK) status = file_map_open(path_of(check, "cpu", "wav").text, &wanted, err);
    double error = status == KEEL_OK ? song_error(&got, &wanted) : 0;
    file_map_close(&got);
    file_map_close(&wanted);
    TRY(status);
    printf("samples: off the CPU's by %.2f%% (RMS; %.0f%% is allowed)\n", 100 * error,
           100 * SONG_TOLERANCE);
    if (error <= SONG_TOLERANCE) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_REPORT, "its song is not the CPU's");
}
