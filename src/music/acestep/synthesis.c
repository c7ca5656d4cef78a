#include "music/acestep/synthesis.h"

#include "base/alloc.h"
#include "music/acestep/flow.h"
#include "music/acestep/prompts.h"

enum {
    LYRIC_FRAME_TOKENS = 48, /* for what ace_lyric_prompt puts around the lyrics */
    LEAST_FRAMES = 128,      /* the authors fill a shorter sketch up with silence */
};

/* What the stages hand on, for one song. */
typedef struct {
    token_list text, lyrics;
    float *text_rows, *lyric_rows, *condition, *sketch;
    size_t condition_rows, frames, padded_frames;
} handover;

static size_t padded_frames(const ace_synthesis *s, size_t codes) {
    return MAX(codes * s->config.frames_per_code, LEAST_FRAMES);
}

static size_t most_condition_rows(const ace_synthesis *s) {
    return ace_condition_rows(s->most_lyric_rows, ACE_MAX_TEXT_TOKENS);
}

static keel_status count_lyric_rows(ace_synthesis *s, const ace_request *request, keel_error *err) {
    token_list tokens = {0};
    keel_status status = ace_lyric_prompt(s->text_encoder.tok, &request->brief, &tokens, err);
    bool are_final = request->codes || request->uncoded || request->brief.lyrics.size;
    s->most_lyric_rows = (are_final ? tokens.count : ACE_MAX_LYRIC_TOKENS) + LYRIC_FRAME_TOKENS;
    token_list_free(&tokens);
    return status;
}

static void read_sample_rate(fields *f, void *rate) {
    *(uint32_t *)rate = (uint32_t)field_integer(f, "sampling_rate", 1, 384000, 48000);
}

keel_status ace_synthesis_open(ace_synthesis *s, const gguf_file *text_encoder,
                               const gguf_file *transformer, const gguf_file *vae,
                               const ace_request *request, keel_error *err) {
    TRY(ace_qwen_open(text_encoder, ACE_END_OF_TEXT + 1, &s->text_encoder, err));
    TRY(ace_check_lengths(&s->text_encoder, request, err));
    TRY(count_lyric_rows(s, request, err));
    s->most_codes = ace_most_codes(request);

    const ace_config *config = &s->config;
    TRY(ace_config_read(transformer, &s->config, err));
    TRY(ace_conditioner_create(config, s->most_lyric_rows, ACE_MAX_TEXT_TOKENS, &s->conditioner,
                               err));
    if (!request->uncoded) TRY(ace_detokenizer_create(config, &s->detokenizer, err));
    TRY(ace_transformer_create(config, padded_frames(s, s->most_codes), most_condition_rows(s),
                               &s->transformer, err));
    TRY(vocoder_create(vae, VOCODER_OOBLECK, 0, &s->vae, err));
    json_t *vae_config;
    TRY(music_read_json_key(vae, "acestep.config_json", &vae_config, err));
    TRY(music_read_config(vae, vae_config, read_sample_rate, &s->sample_rate, err));
    TRY(music_check_match(text_encoder, "columns", language_describe(s->text_encoder.model)->width,
                          s->conditioner.text_width, err));
    TRY(music_check_match(vae, "channels", s->vae.channels, config->channels, err));
    size_t frames_per_second = ACE_CODES_PER_SECOND * config->frames_per_code;
    return music_check_match(vae, "samples for a second of latents",
                             s->vae.frame_samples * frames_per_second, s->sample_rate, err);
}

void ace_synthesis_close(ace_synthesis *s) {
    ace_qwen_close(&s->text_encoder);
    runner_free(s->conditioner.run);
    runner_free(s->detokenizer.run);
    runner_free(s->transformer.run);
    vocoder_free(&s->vae);
}

static keel_status plan_stage(const music_job *job, const char *stage, runner *run,
                              uint64_t host_floats, keel_error *err) {
    memory_room room = music_room(job, host_floats * sizeof(float));
    TRY(runner_place(run, &room, err));
    music_report_plan(stage, &room);
    return KEEL_OK;
}

keel_status ace_synthesis_plan(ace_synthesis *s, const music_job *job, keel_error *err) {
    uint64_t frames = padded_frames(s, s->most_codes), latents = frames * s->config.channels;
    uint64_t rows = most_condition_rows(s) * (s->conditioner.text_width + s->conditioner.width);
    uint64_t held = job->song_count * (rows + latents) + job->take_count * latents;
    memory_room room = music_room(job, held * sizeof(float));
    language_options text = {.sequences = 1,
                             .context = ACE_MAX_TEXT_TOKENS,
                             .all_states = true,
                             .name = "text encoder",
                             .room = &room};
    TRY(language_plan(s->text_encoder.model, job, &text, err));
    TRY(plan_stage(job, "condition encoder", s->conditioner.run, held, err));
    if (s->detokenizer.run) TRY(plan_stage(job, "detokenizer", s->detokenizer.run, held, err));
    TRY(plan_stage(job, "diffusion transformer", s->transformer.run,
                   held + (ACE_FLOW_ARRAYS + ACE_INPUT_PARTS) * latents, err));
    TRY(plan_stage(job, "VAE", s->vae.run, held + vocoder_host_floats(&s->vae), err));
    return music_expect_audio(job, s->sample_rate, frames * s->vae.frame_samples, err);
}

static keel_status allocate(const ace_synthesis *s, handover *h, keel_error *err) {
    h->text_rows = NEW_ARRAY(float, h->text.count * s->conditioner.text_width);
    h->lyric_rows = NEW_ARRAY(float, h->lyrics.count * s->conditioner.text_width);
    h->condition = NEW_ARRAY(float, h->condition_rows * s->conditioner.width);
    h->sketch = NEW_ARRAY(float, h->padded_frames * s->config.channels);
    bool all = h->text_rows && h->lyric_rows && h->condition && h->sketch;
    return all ? KEEL_OK : FAIL_MEMORY(err, "the song's latents");
}

/* The lyrics meet only the text encoder's table of embeddings. */
static keel_status encode_text(ace_synthesis *s, const music_job *job, handover *all,
                               keel_error *err) {
    language_model *lm = s->text_encoder.model;
    TRY(language_load(lm, err));
    for (handover *h = all; h < all + job->song_count; h++) {
        language_clear(lm, 0);
        TRY(language_embed(lm, h->lyrics.ids, h->lyrics.count, h->lyric_rows, err));
        TRY(language_feed(lm, 0, h->text.ids, h->text.count, h->text_rows, err));
    }
    language_unload(lm);
    return KEEL_OK;
}

static keel_status encode_condition(ace_synthesis *s, const music_job *job, handover *all,
                                    keel_error *err) {
    TRY(music_load(job, s->conditioner.run, err));
    for (size_t i = 0; i < job->song_count; i++) {
        handover *h = &all[i];
        ace_texts texts = {h->lyric_rows, h->text_rows, h->lyrics.count, h->text.count};
        TRY(music_progress(job, "condition", i, job->song_count, err));
        TRY(ace_condition(&s->conditioner, &texts, h->condition, err));
    }
    music_unload(job, s->conditioner.run);
    return music_progress(job, "condition", job->song_count, job->song_count, err);
}

static keel_status fill_with_silence(const ace_config *config, float *frames, size_t count,
                                     keel_error *err) {
    if (!count) return KEEL_OK;
    float *silence;
    TRY(ace_read_silence(config, &silence, err));
    size_t period = config->silence_frames * config->channels;
    for (size_t i = 0; i < count * config->channels; i++) frames[i] = silence[i % period];
    mem_free(silence);
    return KEEL_OK;
}

static keel_status draw_sketches(ace_synthesis *s, const music_job *job, const ace_request *songs,
                                 handover *all, keel_error *err) {
    if (songs->uncoded) return fill_with_silence(&s->config, all->sketch, all->padded_frames, err);
    TRY(music_load(job, s->detokenizer.run, err));
    for (size_t i = 0; i < job->song_count; i++) {
        handover *h = &all[i];
        TRY(ace_detokenize(&s->detokenizer, songs[i].codes, songs[i].code_count, h->sketch, job,
                           err));
        TRY(fill_with_silence(&s->config, h->sketch + h->frames * s->config.channels,
                              h->padded_frames - h->frames, err));
    }
    music_unload(job, s->detokenizer.run);
    return KEEL_OK;
}

static keel_status denoise(ace_synthesis *s, const music_job *job, const ace_flow_settings *flow,
                           const handover *all, keel_error *err) {
    ace_transformer *t = &s->transformer;
    TRY(music_load(job, t->run, err));
    for (music_take *take = job->takes; take < job->takes + job->take_count; take++) {
        const handover *h = &all[take->song];
        take->latents = NEW_ARRAY(float, h->padded_frames * s->config.channels);
        if (!take->latents) return FAIL_MEMORY(err, "the song's latents");
        take->latent_count = h->frames * s->config.channels;
        ace_flow_inputs inputs = {h->condition, h->condition_rows, h->sketch, h->padded_frames,
                                  take->seed};
        TRY(ace_flow(t, flow, job, inputs, take->latents, err));
    }
    music_unload(job, t->run);
    return KEEL_OK;
}

static keel_status decode(vocoder *vae, const music_job *job, keel_error *err) {
    TRY(music_load(job, vae->run, err));
    for (const music_take *take = job->takes; take < job->takes + job->take_count; take++) {
        size_t frames = take->latent_count / vae->channels;
        latent_span span = {take->latents, frames, 0, frames};
        TRY(vocoder_decode(vae, span, sink_into_audio(take->audio), job->order->progress, err));
    }
    music_unload(job, vae->run);
    return KEEL_OK;
}

static keel_status prepare(const ace_synthesis *s, const ace_request *request, handover *h,
                           keel_error *err) {
    const tokenizer *tok = s->text_encoder.tok;
    size_t seconds = request->code_count / ACE_CODES_PER_SECOND;
    TRY(ace_text_prompt(tok, &request->brief, seconds, request->uncoded, &h->text, err));
    TRY(ace_lyric_prompt(tok, &request->brief, &h->lyrics, err));
    h->condition_rows = ace_condition_rows(h->lyrics.count, h->text.count);
    h->frames = request->code_count * s->config.frames_per_code;
    h->padded_frames = padded_frames(s, request->code_count);
    return allocate(s, h, err);
}

static keel_status run_stages(ace_synthesis *s, const music_job *job, const ace_request *songs,
                              handover *all, keel_error *err) {
    for (size_t i = 0; i < job->song_count; i++) TRY(prepare(s, &songs[i], &all[i], err));
    TRY(encode_text(s, job, all, err));
    TRY(encode_condition(s, job, all, err));
    TRY(draw_sketches(s, job, songs, all, err));
    TRY(denoise(s, job, &songs->flow, all, err));
    return decode(&s->vae, job, err);
}

keel_status ace_synthesize(ace_synthesis *s, const music_job *job, const ace_request *songs,
                           keel_error *err) {
    handover all[MAX_SONGS] = {0};
    keel_status status = run_stages(s, job, songs, all, err);
    for (handover *h = all; h < all + job->song_count; h++) {
        token_list_free(&h->text);
        token_list_free(&h->lyrics);
        float *arrays[] = {h->text_rows, h->lyric_rows, h->condition, h->sketch};
        for (size_t i = 0; i < COUNT_OF(arrays); i++) mem_free(arrays[i]);
    }
    return status;
}
