/* The recordings that go in, and what the networks hear in them: a source's latents and its audio
 * codes, and the latents of a reference for the timbre. */
#pragma once

#include "media/sound.h"
#include "music/acestep/quantizer.h"
#include "music/acestep/task.h"
#include "music/vae_encoder.h"

/* It is a sound, or latents, or else {0}. */
typedef struct {
    sound *sound;
    const char *latents; /* the order's floats, at any address */
    size_t samples;
} ace_recording;

typedef struct {
    ace_recording source, reference;
    ace_canvas canvas; /* {0} without a source */
    uint32_t sample_rate;
    ace_config config; /* {0} without a transformer */
    vae_encoder encoder;
    ace_quantizer quantizer; /* {0} unless codes are wanted */

    /* From ace_recordings_hear, or NULL. */
    float *latents; /* [canvas.frames][channels] */
    float *timbre;  /* [ACE_TIMBRE_FRAMES][channels] */
    int32_t *codes;
    size_t code_count;
} ace_recordings;

typedef struct {
    const music_sound *source, *reference; /* NULL for one that is not used */
    const gguf_file *vae, *transformer;    /* the second is NULL if only the VAE will run */
    const ace_task *task;
    bool wants_codes;
} ace_listening;

/* Checks the recordings, and builds the networks. Start from {0}, and close it even after a
 * failure. With no recording, none of these does anything. */
keel_status ace_recordings_open(ace_recordings *r, const ace_listening *asked, keel_error *err);
void ace_recordings_close(ace_recordings *r);

keel_status ace_recordings_plan(ace_recordings *r, const music_job *job, keel_error *err);
keel_status ace_recordings_hear(ace_recordings *r, const music_job *job, keel_error *err);

/* What it holds from then on. */
size_t ace_recordings_floats(const ace_recordings *r);

/* The source's sound where it lies on the canvas, with silence around it. */
keel_status ace_read_canvas(const ace_recordings *r, size_t first, size_t count, float *samples,
                            keel_error *err);
