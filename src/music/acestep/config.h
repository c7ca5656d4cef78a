/* The settings of the networks in the diffusion transformer's file. Widths come from the tensors.
 */
#pragma once

#include "music/system.h"

enum { ACE_MAX_LAYERS = 64, ACE_MAX_LEVELS = 16 };

/* With no recording to imitate, the authors take the timbre from 30 seconds of silence. */
enum { ACE_TIMBRE_FRAMES = 750 };

/* The frames [first, end). */
typedef struct {
    size_t first, end;
} ace_span;

typedef struct {
    const gguf_file *file;
    size_t layers, lyric_layers, timbre_layers, detokenizer_layers;
    size_t channels, patch, frames_per_code;
    size_t silence_frames; /* more than ACE_TIMBRE_FRAMES */
    size_t window;         /* tokens seen to each side, in the layers that are `windowed` */
    bool windowed[ACE_MAX_LAYERS];
    float epsilon, rope_base;
    size_t levels[ACE_MAX_LEVELS], level_count; /* a code's digits, least significant first */
    bool is_turbo, is_xl;
} ace_config;

/* It borrows the file. */
keel_status ace_config_read(const gguf_file *file, ace_config *config, keel_error *err);

/* The latent frames of silence, from its frame `first` on. */
keel_status ace_fill_silence(const ace_config *config, size_t first, size_t count, float *frames,
                             keel_error *err);

keel_status ace_read_sample_rate(const gguf_file *vae, uint32_t *rate, keel_error *err);

/* Fails unless a VAE with frames of these sizes suits the transformer. */
keel_status ace_check_vae(const ace_config *config, const gguf_file *vae, size_t channels,
                          size_t frame_samples, keel_error *err);

/* Places a stage's one network, beside the floats that are held meanwhile, and logs its memory. */
keel_status ace_plan_stage(const music_job *job, const char *stage, runner *run,
                           uint64_t host_floats, keel_error *err);

/* A store for the attention `stem`, in F32 only if its weights are. */
kv_store ace_store_for(network *net, const char *stem, const token_layout *layout);

/* The settings that all the layers under the scope share; the first is "layers.0.". */
qwen_settings ace_stack_settings(network *net, const ace_config *config,
                                 const token_layout *layout);
attention_view ace_layer_view(const ace_config *config, size_t layer);

/* Bidirectional Qwen3 blocks and the norm after them, under the scope. */
value_id ace_encoder_stack(network *net, const ace_config *config, size_t layers,
                           const token_layout *layout, value_id x);
