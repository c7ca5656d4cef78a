#include "music/acestep/acestep.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "music/acestep/adapters.h"
#include "music/acestep/composer.h"
#include "music/acestep/flow.h"
#include "music/acestep/prompts.h"
#include "music/acestep/synthesis.h"
#include "text/json_values.h"

enum { LANGUAGE_MODEL, TEXT_ENCODER, TRANSFORMER, VAE, PART_COUNT };

static const music_part parts[PART_COUNT] = {
    [LANGUAGE_MODEL] = {"language model", "lm_model", "acestep-lm", NULL,
                        "acestep-5Hz-lm-4B-Q8_0.gguf", "lm"},
    [TEXT_ENCODER] = {"text encoder", NULL, "acestep-text-enc", NULL,
                      "Qwen3-Embedding-0.6B-Q8_0.gguf", "embedding"},
    [TRANSFORMER] = {"diffusion transformer", "synth_model", "acestep-dit", NULL,
                     "acestep-v15-turbo-Q8_0.gguf", "dit"},
    [VAE] = {"VAE", "vae", "acestep-vae", NULL, "vae-BF16.gguf", "vae"},
};

typedef struct {
    ace_request songs[MAX_SONGS]; /* they differ only in what the language model writes */
    ace_qwen language;            /* {0} if it is skipped */
    ace_recordings heard;
    ace_synthesis synthesis;
    ace_decoder decoder; /* for MUSIC_DECODE */
} song;

static bool uses_source(const music_job *job, const ace_request *request) {
    music_goal goal = job->order->goal;
    return goal == MUSIC_SONG ? request->task.kind != ACE_TEXT2MUSIC : goal != MUSIC_CODES;
}

static bool skips_language_model(const music_job *job, const ace_request *request) {
    music_goal goal = job->order->goal;
    if (goal == MUSIC_DESCRIBE || (goal == MUSIC_CODES && !request->language.writes_codes))
        return false;
    if (request->codes || job->no_lm || uses_source(job, request)) return true;
    return music_makes_audio(job) && music_lacks_part(job, LANGUAGE_MODEL);
}

/* acestep.cpp's example sends a recording along with its description, whose codes stand for it. */
static keel_status check_source(const music_job *job, const ace_request *request, keel_error *err) {
    bool is_given = has_sound(&job->order->source);
    if (is_given == uses_source(job, request)) return KEEL_OK;
    if (!is_given)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a source recording, as with --src-audio",
                    "the task %s needs a recording", ace_task_name(request->task.kind));
    if (!request->codes && job->order->goal == MUSIC_SONG)
        return FAIL(err, KEEL_ERROR_ARGUMENT,
                    "set task_type, or --task, to cover, cover-nofsq, repaint, lego, extract or "
                    "complete; or for its timbre, give it as the reference",
                    "the task text2music takes no source recording");
    log_line(LOG_WARNING, "the source recording is not used in this run");
    return KEEL_OK;
}

static keel_status open_recordings(song *s, const music_job *job, keel_error *err) {
    const music_order *order = job->order;
    bool is_song = order->goal == MUSIC_SONG;
    if (!is_song) s->songs->task = (ace_task){0};
    ace_listening asked = {
        .source = uses_source(job, s->songs) ? &order->source : NULL,
        .reference = is_song && has_sound(&order->reference) ? &order->reference : NULL,
        .vae = job->files[VAE],
        .transformer = job->files[TRANSFORMER],
        .task = &s->songs->task,
        .wants_codes = order->goal == MUSIC_DESCRIBE || s->songs->task.kind == ACE_COVER};
    return ace_recordings_open(&s->heard, &asked, err);
}

/* A song follows its source, or else its codes, or else nothing. */
static keel_status settle_sketch(song *s, const music_job *job, keel_error *err) {
    ace_request *request = s->songs;
    if (s->heard.source.samples) {
        double seconds = (double)s->heard.canvas.samples / s->heard.sample_rate;
        ace_value *duration = &request->brief.values[ACE_DURATION];
        if (*duration->text && !request->task.has_span &&
            fabs(strtod(duration->text, NULL) - seconds) >= 2)
            log_line(LOG_WARNING,
                     "the duration is %s s, but the song lasts as long as its source: %.1f s",
                     duration->text, seconds);
        *duration = (ace_value){0};
        ace_request_drop_codes(request);
        if (request->task.has_span) request->flow.cover_strength = 1;
        return KEEL_OK;
    }
    request->flow.closeness = 0;
    if (request->codes || s->language.model) return KEEL_OK;
    ace_request_drop_codes(request);
    request->flow.cover_strength = 0;
    if (!job->no_lm)
        log_line(LOG_WARNING,
                 "%s has no language model, so the song is made as with --no-lm: no lyrics or "
                 "fields are filled in",
                 job->order->folder);
    return music_set_field(job, 0, NO_LM_FIELD, json_true(), err);
}

/* The model is told the length, which is known. The codes are filled in when they are heard. */
static keel_status expect_codes(const ace_recordings *heard, ace_request *request,
                                keel_error *err) {
    size_t seconds = heard->canvas.samples / heard->sample_rate;
    request->brief.values[ACE_DURATION] =
        ace_value_at(ACE_DURATION, MAX(seconds, ACE_MIN_SECONDS) - ACE_MIN_SECONDS);
    mem_free(request->codes);
    request->code_count = heard->code_count;
    request->codes = NEW_ARRAY(int32_t, heard->code_count);
    return request->codes ? KEEL_OK : FAIL_MEMORY(err, "the audio codes");
}

static keel_status open_song(music_job *job, keel_error *err) {
    static const unsigned besides_lm[] = {[MUSIC_SONG] =
                                              1u << TEXT_ENCODER | 1u << TRANSFORMER | 1u << VAE,
                                          [MUSIC_DESCRIBE] = 1u << TRANSFORMER | 1u << VAE,
                                          [MUSIC_ENCODE] = 1u << VAE,
                                          [MUSIC_DECODE] = 1u << VAE};
    music_goal goal = job->order->goal;
    song *s = job->song = NEW(song);
    if (!s) return FAIL_MEMORY(err, "the request");
    TRY(ace_request_read(&job->request, goal, s->songs, err));
    TRY(check_source(job, s->songs, err));
    bool skips = skips_language_model(job, s->songs);
    TRY(music_add_takes(job, !skips, err));
    TRY(ace_open_adapter(job, &s->synthesis.adapter, err));
    for (size_t i = 1; i < job->song_count; i++)
        TRY(ace_request_read(&job->request, goal, &s->songs[i], err));
    TRY(music_open_parts(job, besides_lm[goal] | (skips ? 0 : 1u << LANGUAGE_MODEL), err));
    gguf_file **files = job->files;
    if (!skips) {
        TRY(ace_qwen_open(files[LANGUAGE_MODEL], ACE_FIRST_CODE + ACE_CODEBOOK, &s->language, err));
        TRY(ace_check_lengths(&s->language, s->songs, err));
    }
    TRY(open_recordings(s, job, err));
    if (goal == MUSIC_DESCRIBE) return expect_codes(&s->heard, s->songs, err);
    if (goal == MUSIC_DECODE)
        return ace_decoder_open(&s->decoder, files[VAE], &s->heard, &s->songs->task, err);
    if (goal != MUSIC_SONG) return KEEL_OK;
    TRY(settle_sketch(s, job, err));
    TRY(ace_synthesis_open(&s->synthesis, job, files[TEXT_ENCODER], files[TRANSFORMER], files[VAE],
                           &s->heard, s->songs, err));
    ace_flow_settle(&s->songs->flow, s->synthesis.config.is_turbo);
    return KEEL_OK;
}

static keel_status plan_song(music_job *job, keel_error *err) {
    song *s = job->song;
    TRY(ace_recordings_plan(&s->heard, job, err));
    if (s->language.model) TRY(ace_composer_plan(&s->language, job, s->songs, err));
    if (job->order->goal == MUSIC_DECODE)
        return ace_decoder_plan(&s->decoder, job, s->heard.canvas.frames,
                                ace_recordings_floats(&s->heard), err);
    return job->order->goal == MUSIC_SONG ? ace_synthesis_plan(&s->synthesis, job, err) : KEEL_OK;
}

/* A duration that was given keeps its fraction. */
static keel_status complete_request(music_job *job, size_t index, const ace_request *request,
                                    keel_error *err) {
    const ace_brief *brief = &request->brief;
    TRY(music_set_field(job, index, "caption", json_text(strbuf_slice(&brief->caption)), err));
    TRY(music_set_field(job, index, "lyrics", json_text(strbuf_slice(&brief->lyrics)), err));
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++) {
        const char *name = ace_request_name(field), *text = brief->values[field].text;
        if (!*text || json_number_value(field_value(&job->request, name)) > 0) continue;
        bool is_number = field == ACE_BPM || field == ACE_DURATION;
        json_t *value = is_number ? json_integer(strtol(text, NULL, 10)) : json_string(text);
        TRY(music_set_field(job, index, name, value, err));
    }
    if (request->language.mode != ACE_GENERATE)
        TRY(music_set_field(job, index, "lm_mode", json_string("generate"), err));
    if (!request->codes) return KEEL_OK;
    return music_set_codes(job, index, "audio_codes", request->codes, request->code_count, err);
}

/* A request may not ask for a shorter duration, but its codes may last less. */
static keel_status set_length(const music_job *job, const ace_recordings *heard, keel_error *err) {
    double seconds = (double)heard->code_count / ACE_CODES_PER_SECOND;
    return music_set_field(job, 0, "duration", json_real(seconds < ACE_MIN_SECONDS ? 0 : seconds),
                           err);
}

static keel_status compose_song(music_job *job, keel_error *err) {
    song *s = job->song;
    TRY(ace_recordings_hear(&s->heard, job, err));
    if (job->order->goal == MUSIC_DESCRIBE)
        memcpy(s->songs->codes, s->heard.codes, s->heard.code_count * sizeof *s->heard.codes);
    if (s->language.model) {
        TRY(ace_compose(&s->language, job, s->songs, err));
        ace_qwen_close(&s->language);
        for (size_t i = 0; i < job->song_count; i++)
            TRY(complete_request(job, i, &s->songs[i], err));
    }
    if (job->order->goal == MUSIC_SONG) return ace_synthesize(&s->synthesis, job, s->songs, err);
    if (job->order->goal == MUSIC_DESCRIBE) TRY(set_length(job, &s->heard, err));
    job->takes->latents = s->heard.latents;
    job->takes->latent_count = s->heard.canvas.frames * s->heard.encoder.channels;
    s->heard.latents = NULL;
    return job->order->goal == MUSIC_DECODE ? ace_decode(&s->decoder, job, err) : KEEL_OK;
}

static void close_song(void *opened) {
    song *s = opened;
    ace_synthesis_close(&s->synthesis);
    vocoder_free(&s->decoder.vae);
    ace_recordings_close(&s->heard);
    ace_qwen_close(&s->language);
    for (size_t i = 0; i < MAX_SONGS; i++) ace_request_free(&s->songs[i]);
    mem_free(s);
}

const music_system acestep_system = {.name = "ACE-Step 1.5",
                                     .parts = parts,
                                     .part_count = PART_COUNT,
                                     .steps_field = "inference_steps",
                                     .lm_is_optional = true,
                                     .takes_sound = true,
                                     .is_two_programs = true,
                                     .open = open_song,
                                     .plan = plan_song,
                                     .compose = compose_song,
                                     .list_adapters = ace_list_adapters,
                                     .close = close_song};
