/* Runs a vocoder or the VAE's encoder, and prints the seconds that it took and the bytes that it
 * planned for.
 *
 *     vocode oobleck|minimax|encoder MODEL IN OUT TILE_FRAMES DEVICE THREADS KEEL
 *
 * IN and OUT hold floats. Zero gives the default tile, or count of threads. KEEL is the
 * program that probes a GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "music/vae_encoder.h"
#include "music/vocoder.h"
#include "os/clock.h"
#include "os/file.h"

enum { KIND = 1, MODEL, INPUT, OUT, TILE_FRAMES, DEVICE, THREADS, KEEL, ARGUMENT_COUNT };

typedef struct {
    gguf_file *file;
    file_map input;
    device_set devices;
    vocoder v;
    vae_encoder encoder;
    float *output;
    size_t filled;
} job;

static keel_status load(job *j, char **given, keel_error *err) {
    vocoder_kind kind = strcmp(given[KIND], "minimax") == 0 ? VOCODER_MINIMAX : VOCODER_OOBLECK;
    TRY(gguf_open(given[MODEL], &j->file, err));
    size_t tile = strtoul(given[TILE_FRAMES], NULL, 10);
    if (strcmp(given[KIND], "encoder") == 0)
        TRY(vae_encoder_create(j->file, tile, &j->encoder, err));
    else
        TRY(vocoder_create(j->file, kind, tile, &j->v, err));
    runner *run = j->v.run ? j->v.run : j->encoder.run;
    device_request request = {.names = given[DEVICE],
                              .threads = (int)strtol(given[THREADS], NULL, 10),
                              .helper = given[KEEL]};
    TRY(devices_open(&request, &j->devices, err));
    memory_room room = memory_room_of(&j->devices, &(offload_options){.layers = LAYERS_AUTO});
    TRY(runner_place(run, &room, err));
    printf("host_bytes %zu\ngpu_bytes %zu\n", (size_t)room.taken[HOST], (size_t)room.taken[1]);
    return runner_load(run, (progress_handler){0}, err);
}

static keel_status keep(void *user, const float *samples, size_t count, keel_error *err) {
    (void)err;
    job *j = user;
    memcpy(j->output + j->filled, samples, 2 * count * sizeof *samples);
    j->filled += 2 * count;
    return KEEL_OK;
}

static keel_status give(void *user, size_t first, size_t count, float *samples, keel_error *err) {
    (void)err;
    job *j = user;
    memcpy(samples, j->input.data + 2 * first * sizeof *samples, 2 * count * sizeof *samples);
    return KEEL_OK;
}

static keel_status run(job *j, char **given, keel_error *err) {
    TRY(load(j, given, err));
    TRY(file_map_open(given[INPUT], &j->input, err));
    vae_encoder *e = &j->encoder;
    size_t frames = j->input.size / sizeof(float) / (e->run ? 2 * e->frame_samples : j->v.channels);
    size_t count = frames * (e->run ? e->channels : 2 * j->v.frame_samples);
    j->output = NEW_ARRAY(float, count);
    if (!j->output) return FAIL_MEMORY(err, "the output");
    double start = clock_seconds();
    clock_t ticks = clock();
    latent_span span = {(const float *)j->input.data, frames, 0, frames};
    if (e->run)
        TRY(vae_encode(e, (sample_source){give, j}, frames, j->output, (progress_handler){0}, err));
    else
        TRY(vocoder_decode(&j->v, span, (sample_sink){keep, j}, (progress_handler){0}, err));
    printf("seconds %.6f\nprocessor_seconds %.6f\n", clock_seconds() - start,
           (double)(clock() - ticks) / CLOCKS_PER_SEC);
    FILE *out = fopen(given[OUT], "wb");
    bool written = out && fwrite(j->output, sizeof(float), count, out) == count;
    return out && fclose(out) == 0 && written ? KEEL_OK : FAIL_FILE(err, "write", given[OUT]);
}

int main(int argc, char **argv) {
    if (argc != ARGUMENT_COUNT) return 2;
    job j = {0};
    keel_error err;
    keel_status status = run(&j, argv, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    mem_free(j.output);
    runner_free(j.encoder.run);
    vocoder_free(&j.v);
    devices_close(&j.devices);
    file_map_close(&j.input);
    gguf_close(j.file);
    return status != KEEL_OK;
}
