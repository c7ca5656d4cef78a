#include "music/acestep/synthesis.h"

#include "base/alloc.h"
#include "music/acestep/flow.h"
#include "music/acestep/prompts.h"

enum {
    LYRIC_FRAME_TOKENS = 48, /* for what ace_lyric_prompt puts around the lyrics */
    LEAST_FRAMES = 128,      /* the authors fill a shorter sketch up with silence */
};

/* What the transformer is told while it follows the sketch, and then while it does not. */
enum { SKETCHED, FREE, DIRECTIONS };

typedef struct {
    token_list text; /* empty if no step takes this direction */
    float *text_rows, *condition, *sketch;
    size_t condition_rows;
} direction;

/* What the stages hand on, for one song. */
typedef struct {
    token_list lyrics;
    float *lyric_rows, *source;
    direction directions[DIRECTIONS];
    size_t frames, padded_frames;
} handover;

static size_t count_frames(const ace_synthesis *s, size_t codes) {
    return s->heard->canvas.frames ? s->heard->canvas.frames : codes * s->config.frames_per_code;
}

static size_t most_condition_rows(const ace_synthesis *s) {
    return ace_condition_rows(s->most_lyric_rows, ACE_MAX_TEXT_TOKENS);
}

static keel_status count_lyric_rows(ace_synthesis *s, const ace_request *request, keel_error *err) {
    token_list tokens = {0};
    keel_status status = ace_lyric_prompt(s->text_encoder.tok, &request->brief, &tokens, err);
    bool are_final = request->codes || request->uncoded ||
                     (request->brief.lyrics.size && !request->language.rewrites_lyrics);
    s->most_lyric_rows = (are_final ? tokens.count : ACE_MAX_LYRIC_TOKENS) + LYRIC_FRAME_TOKENS;
    token_list_free(&tokens);
    return status;
}

keel_status ace_synthesis_open(ace_synthesis *s, const music_job *job,
                               const gguf_file *text_encoder, const gguf_file *transformer,
                               const gguf_file *vae, const ace_recordings *heard,
                               const ace_request *request, keel_error *err) {
    s->heard = heard;
    TRY(ace_qwen_open(text_encoder, ACE_END_OF_TEXT + 1, &s->text_encoder, err));
    TRY(ace_check_lengths(&s->text_encoder, request, err));
    TRY(count_lyric_rows(s, request, err));

    const ace_config *config = &s->config;
    TRY(ace_config_read(transformer, &s->config, err));
    s->most_frames = MAX(count_frames(s, ace_most_codes(request)), LEAST_FRAMES);
    TRY(ace_conditioner_create(config, s->most_lyric_rows, ACE_MAX_TEXT_TOKENS, &s->conditioner,
                               err));
    if (!request->uncoded || heard->code_count)
        TRY(ace_detokenizer_create(config, &s->detokenizer, err));
    ace_pass_size most = ace_flow_pass_size(job, config, s->most_frames, most_condition_rows(s));
    TRY(ace_transformer_create(config, s->adapter, most, &s->transformer, err));
    TRY(ace_decoder_open(&s->decoder, vae, heard, &request->task, err));
    TRY(music_check_match(text_encoder, "columns", language_describe(s->text_encoder.model)->width,
                          s->conditioner.text_width, err));
    return ace_check_vae(config, vae, s->decoder.vae.channels, s->decoder.vae.frame_samples, err);
}

void ace_synthesis_close(ace_synthesis *s) {
    ace_qwen_close(&s->text_encoder);
    runner_free(s->conditioner.run);
    runner_free(s->detokenizer.run);
    runner_free(s->transformer.run);
    lora_close(s->adapter);
    vocoder_free(&s->decoder.vae);
}

keel_status ace_synthesis_plan(ace_synthesis *s, const music_job *job, keel_error *err) {
    uint64_t latents = s->most_frames * s->config.channels;
    uint64_t rows = most_condition_rows(s) * (s->conditioner.text_width + s->conditioner.width);
    uint64_t held = job->song_count * (DIRECTIONS * (rows + latents) + latents) +
                    job->take_count * latents + ace_recordings_floats(s->heard);
    uint64_t in_pass = s->transformer.most.all_frames * s->config.channels;
    memory_room room = music_room(job, held * sizeof(float));
    language_options text = {.sequences = 1,
                             .context = ACE_MAX_TEXT_TOKENS,
                             .all_states = true,
                             .name = "text encoder",
                             .room = &room};
    TRY(language_plan(s->text_encoder.model, job, &text, err));
    TRY(ace_plan_stage(job, "condition encoder", s->conditioner.run, held, err));
    if (s->detokenizer.run) TRY(ace_plan_stage(job, "detokenizer", s->detokenizer.run, held, err));
    TRY(ace_plan_stage(job, "diffusion transformer", s->transformer.run,
                       held + (ACE_FLOW_ARRAYS + ACE_INPUT_PARTS) * in_pass, err));
    return ace_decoder_plan(&s->decoder, job, s->most_frames, held, err);
}

static keel_status prepare_direction(const ace_synthesis *s, const ace_brief *brief,
                                     const char *instruction, const handover *h, direction *d,
                                     keel_error *err) {
    const ace_config *config = &s->config;
    size_t seconds = h->frames / config->frames_per_code / ACE_CODES_PER_SECOND;
    TRY(ace_text_prompt(s->text_encoder.tok, brief, seconds, instruction, &d->text, err));
    d->condition_rows = ace_condition_rows(h->lyrics.count, d->text.count);
    d->text_rows = NEW_ARRAY(float, d->text.count * s->conditioner.text_width);
    d->condition = NEW_ARRAY(float, d->condition_rows * s->conditioner.width);
    /* The last code may reach past the last frame. */
    d->sketch = NEW_ARRAY(float, (h->padded_frames + config->frames_per_code) * config->channels);
    return d->text_rows && d->condition && d->sketch ? KEEL_OK
                                                     : FAIL_MEMORY(err, "the song's latents");
}

static keel_status prepare(const ace_synthesis *s, const ace_request *request,
                           const ace_flow_settings *flow, handover *h, keel_error *err) {
    const ace_brief *brief = &request->brief;
    TRY(ace_lyric_prompt(s->text_encoder.tok, brief, &h->lyrics, err));
    h->frames = count_frames(s, request->code_count);
    h->padded_frames = MAX(h->frames, LEAST_FRAMES);
    h->lyric_rows = NEW_ARRAY(float, h->lyrics.count * s->conditioner.text_width);
    if (!h->lyric_rows) return FAIL_MEMORY(err, "the lyrics");
    if (ace_sketched_steps(flow))
        TRY(prepare_direction(s, brief, request->task.instruction, h, &h->directions[SKETCHED],
                              err));
    if (ace_sketched_steps(flow) == flow->steps) return KEEL_OK;
    return prepare_direction(s, brief, ACE_FILL_INSTRUCTION, h, &h->directions[FREE], err);
}

/* The lyrics meet only the text encoder's table of embeddings. */
static keel_status encode_text(ace_synthesis *s, const music_job *job, handover *all,
                               keel_error *err) {
    language_model *lm = s->text_encoder.model;
    TRY(language_load(lm, err));
    for (handover *h = all; h < all + job->song_count; h++) {
        TRY(language_embed(lm, h->lyrics.ids, h->lyrics.count, h->lyric_rows, err));
        for (direction *d = h->directions; d < h->directions + DIRECTIONS; d++) {
            if (!d->text.count) continue;
            language_clear(lm, 0);
            TRY(language_feed(lm, 0, d->text.ids, d->text.count, d->text_rows, err));
        }
    }
    language_unload(lm);
    return KEEL_OK;
}

static keel_status encode_condition(ace_synthesis *s, const music_job *job, handover *all,
                                    keel_error *err) {
    TRY(music_load(job, s->conditioner.run, err));
    for (handover *h = all; h < all + job->song_count; h++) {
        TRY(music_progress(job, "condition", (size_t)(h - all), job->song_count, err));
        for (direction *d = h->directions; d < h->directions + DIRECTIONS; d++) {
            ace_texts texts = {.lyrics = h->lyric_rows,
                               .text = d->text_rows,
                               .lyric_rows = h->lyrics.count,
                               .text_rows = d->text.count,
                               .timbre = s->heard->timbre};
            if (d->text.count) TRY(ace_condition(&s->conditioner, &texts, d->condition, err));
        }
    }
    runner_unload(s->conditioner.run);
    return music_progress(job, "condition", job->song_count, job->song_count, err);
}

static keel_status pad_with_silence(const ace_synthesis *s, const handover *h, float *frames,
                                    keel_error *err) {
    return ace_fill_silence(&s->config, 0, h->padded_frames - h->frames,
                            frames + h->frames * s->config.channels, err);
}

static keel_status copy_source(const ace_synthesis *s, const handover *h, float *frames,
                               keel_error *err) {
    memcpy(frames, s->heard->latents, h->frames * s->config.channels * sizeof *frames);
    return pad_with_silence(s, h, frames, err);
}

/* A sketch is made from codes, which may be the source's; or else it is the source itself. */
static keel_status draw_sketch(ace_synthesis *s, const music_job *job, const ace_request *request,
                               handover *h, keel_error *err) {
    const ace_recordings *heard = s->heard;
    float *sketch = h->directions[SKETCHED].sketch, *blank = h->directions[FREE].sketch;
    if (blank) TRY(ace_fill_silence(&s->config, 0, h->padded_frames, blank, err));
    if (!sketch) return KEEL_OK;
    if (s->detokenizer.run) {
        const int32_t *codes = heard->codes ? heard->codes : request->codes;
        size_t count = ceil_div(h->frames, s->config.frames_per_code);
        TRY(ace_detokenize(&s->detokenizer, codes, count, sketch, job, err));
        return pad_with_silence(s, h, sketch, err);
    }
    TRY(copy_source(s, h, sketch, err));
    if (request->task.kind != ACE_REPAINT) return KEEL_OK;
    ace_span span = heard->canvas.span;
    return ace_fill_silence(&s->config, span.first, span.end - span.first,
                            sketch + span.first * s->config.channels, err);
}

static keel_status draw_sketches(ace_synthesis *s, const music_job *job, const ace_request *songs,
                                 handover *all, keel_error *err) {
    if (s->detokenizer.run) TRY(music_load(job, s->detokenizer.run, err));
    for (size_t i = 0; i < job->song_count; i++) TRY(draw_sketch(s, job, &songs[i], &all[i], err));
    if (s->detokenizer.run) runner_unload(s->detokenizer.run);
    if (songs->flow.closeness == 0) return KEEL_OK;
    all->source = NEW_ARRAY(float, all->padded_frames * s->config.channels);
    return all->source ? copy_source(s, all, all->source, err)
                       : FAIL_MEMORY(err, "the source's latents");
}

static ace_direction told_by(const direction *d) {
    return (ace_direction){.condition = {.states = d->condition, .rows = d->condition_rows},
                           .sketch = d->sketch};
}

/* Outside the span, the latents are the source's. */
static void restore_source(const ace_recordings *heard, float *latents) {
    size_t channels = heard->config.channels;
    for (size_t frame = 0; frame < heard->canvas.frames; frame++)
        if (frame < heard->canvas.span.first || frame >= heard->canvas.span.end)
            memcpy(latents + frame * channels, heard->latents + frame * channels,
                   channels * sizeof *latents);
}

static keel_status denoise(ace_synthesis *s, const music_job *job, const ace_request *request,
                           const handover *all, keel_error *err) {
    ace_transformer *t = &s->transformer;
    ace_flow_inputs inputs[MAX_SONGS * MAX_VARIATIONS];
    for (music_take *take = job->takes; take < job->takes + job->take_count; take++) {
        const handover *h = &all[take->song];
        take->latents = NEW_ARRAY(float, h->padded_frames * s->config.channels);
        if (!take->latents) return FAIL_MEMORY(err, "the song's latents");
        take->latent_count = h->frames * s->config.channels;
        inputs[take - job->takes] =
            (ace_flow_inputs){.sketched = told_by(&h->directions[SKETCHED]),
                              .free = told_by(&h->directions[FREE]),
                              .span = request->task.has_span ? &s->heard->canvas.span : NULL,
                              .source = h->source,
                              .frames = h->padded_frames,
                              .take = take};
    }
    TRY(music_load(job, t->run, err));
    TRY(ace_flow(t, &request->flow, job, inputs, err));
    runner_unload(t->run);
    for (size_t i = 0; i < job->take_count; i++) restore_source(s->heard, job->takes[i].latents);
    return KEEL_OK;
}

static keel_status run_stages(ace_synthesis *s, const music_job *job, const ace_request *songs,
                              handover *all, keel_error *err) {
    for (size_t i = 0; i < job->song_count; i++)
        TRY(prepare(s, &songs[i], &songs->flow, &all[i], err));
    TRY(encode_text(s, job, all, err));
    TRY(encode_condition(s, job, all, err));
    TRY(draw_sketches(s, job, songs, all, err));
    TRY(denoise(s, job, songs, all, err));
    return ace_decode(&s->decoder, job, err);
}

keel_status ace_synthesize(ace_synthesis *s, const music_job *job, const ace_request *songs,
                           keel_error *err) {
    handover all[MAX_SONGS] = {0};
    keel_status status = run_stages(s, job, songs, all, err);
    for (handover *h = all; h < all + job->song_count; h++) {
        token_list_free(&h->lyrics);
        mem_free(h->lyric_rows);
        mem_free(h->source);
        for (direction *d = h->directions; d < h->directions + DIRECTIONS; d++) {
            token_list_free(&d->text);
            mem_free(d->text_rows);
            mem_free(d->condition);
            mem_free(d->sketch);
        }
    }
    return status;
}
