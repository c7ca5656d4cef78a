/* Runs a vocoder, and prints the seconds that decoding took and the bytes that it planned for.
 *
 *     vocode oobleck|minimax MODEL LATENTS OUT TILE_FRAMES DEVICE THREADS KEEL
 *
 * LATENTS and OUT hold floats. Zero gives the default tile, or count of threads. KEEL is the
 * program that probes a GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "music/vocoder.h"
#include "os/clock.h"
#include "os/file.h"

enum { KIND = 1, MODEL, LATENTS, OUT, TILE_FRAMES, DEVICE, THREADS, KEEL, ARGUMENT_COUNT };

typedef struct {
    gguf_file *file;
    file_map latents;
    device_set devices;
    vocoder v;
    float *samples;
    size_t filled;
} job;

static keel_status load(job *j, char **given, keel_error *err) {
    vocoder_kind kind = strcmp(given[KIND], "minimax") == 0 ? VOCODER_MINIMAX : VOCODER_OOBLECK;
    TRY(gguf_open(given[MODEL], &j->file, err));
    TRY(vocoder_create(j->file, kind, strtoul(given[TILE_FRAMES], NULL, 10), &j->v, err));
    device_request request = {.names = given[DEVICE],
                              .threads = (int)strtol(given[THREADS], NULL, 10),
                              .helper = given[KEEL]};
    TRY(devices_open(&request, &j->devices, err));
    memory_room room = memory_room_of(&j->devices, &(offload_options){.layers = LAYERS_AUTO});
    TRY(runner_place(j->v.run, &room, err));
    printf("host_bytes %zu\ngpu_bytes %zu\n", (size_t)room.taken[HOST], (size_t)room.taken[1]);
    return runner_load(j->v.run, (progress_handler){0}, err);
}

static keel_status keep(void *user, const float *samples, size_t count, keel_error *err) {
    (void)err;
    job *j = user;
    memcpy(j->samples + j->filled, samples, 2 * count * sizeof *samples);
    j->filled += 2 * count;
    return KEEL_OK;
}

static keel_status run(job *j, char **given, keel_error *err) {
    TRY(load(j, given, err));
    TRY(file_map_open(given[LATENTS], &j->latents, err));
    size_t frames = j->latents.size / sizeof(float) / j->v.channels;
    size_t count = 2 * frames * j->v.frame_samples;
    j->samples = NEW_ARRAY(float, count);
    if (!j->samples) return FAIL_MEMORY(err, "the samples");
    double start = clock_seconds();
    clock_t ticks = clock();
    latent_span span = {(const float *)j->latents.data, frames, 0, frames};
    TRY(vocoder_decode(&j->v, span, (sample_sink){keep, j}, (progress_handler){0}, err));
    printf("seconds %.6f\nprocessor_seconds %.6f\n", clock_seconds() - start,
           (double)(clock() - ticks) / CLOCKS_PER_SEC);
    FILE *out = fopen(given[OUT], "wb");
    bool written = out && fwrite(j->samples, sizeof(float), count, out) == count;
    return out && fclose(out) == 0 && written ? KEEL_OK : FAIL_FILE(err, "write", given[OUT]);
}

int main(int argc, char **argv) {
    if (argc != ARGUMENT_COUNT) return 2;
    job j = {0};
    keel_error err;
    keel_status status = run(&j, argv, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    mem_free(j.samples);
    vocoder_free(&j.v);
    devices_close(&j.devices);
    file_map_close(&j.latents);
    gguf_close(j.file);
    return status != KEEL_OK;
}
