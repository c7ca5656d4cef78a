/* The last stage: each take's latents become its audio. */
#pragma once

#include "music/acestep/recordings.h"
#include "music/vocoder.h"

typedef struct {
    vocoder vae;
    uint32_t sample_rate;
    const ace_recordings *heard;
    bool splices; /* only a span is decoded, and set into the source's own samples */
} ace_decoder;

/* It borrows `heard`, which is open. Free `vae` even after a failure. */
keel_status ace_decoder_open(ace_decoder *d, const gguf_file *vae, const ace_recordings *heard,
                             const ace_task *task, keel_error *err);

/* Checks the memory, and the room on the disk. */
keel_status ace_decoder_plan(ace_decoder *d, const music_job *job, size_t most_frames,
                             uint64_t held_floats, keel_error *err);

keel_status ace_decode(ace_decoder *d, const music_job *job, keel_error *err);
