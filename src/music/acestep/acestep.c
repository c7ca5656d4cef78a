#include "music/acestep/acestep.h"

#include <stdlib.h>

#include "base/alloc.h"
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
    ace_synthesis synthesis;
} song;

static bool skips_language_model(const music_job *job, const ace_request *request) {
    if (request->codes || job->no_lm) return true;
    return music_makes_audio(job) && music_lacks_part(job, LANGUAGE_MODEL);
}

static keel_status open_song(music_job *job, keel_error *err) {
    song *s = job->song = NEW(song);
    if (!s) return FAIL_MEMORY(err, "the request");
    TRY(ace_request_read(&job->request, s->songs, err));
    bool skips = skips_language_model(job, s->songs);
    if (has_sound(&job->order->source) || has_sound(&job->order->reference))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "leave it out", "keel takes no recording");
    TRY(music_add_takes(job, !skips, err));
    for (size_t i = 1; i < job->song_count; i++)
        TRY(ace_request_read(&job->request, &s->songs[i], err));
    unsigned wanted = skips ? 0 : 1u << LANGUAGE_MODEL;
    if (music_makes_audio(job)) wanted |= 1u << TEXT_ENCODER | 1u << TRANSFORMER | 1u << VAE;
    TRY(music_open_parts(job, wanted, err));
    gguf_file **files = job->files;
    if (skips && !s->songs->codes) {
        ace_request_drop_codes(s->songs);
        TRY(music_set_field(job, 0, NO_LM_FIELD, json_true(), err));
        if (!job->no_lm)
            log_line(LOG_WARNING,
                     "%s has no language model, so the song is made as with --no-lm: no lyrics or "
                     "fields are filled in",
                     job->order->folder);
    }
    if (!skips) {
        TRY(ace_qwen_open(files[LANGUAGE_MODEL], ACE_FIRST_CODE + ACE_CODEBOOK, &s->language, err));
        TRY(ace_check_lengths(&s->language, s->songs, err));
    }
    if (!music_makes_audio(job)) return KEEL_OK;
    TRY(ace_synthesis_open(&s->synthesis, files[TEXT_ENCODER], files[TRANSFORMER], files[VAE],
                           s->songs, err));
    ace_flow_settle(&s->songs->flow, s->synthesis.config.is_turbo);
    return KEEL_OK;
}

static keel_status plan_song(music_job *job, keel_error *err) {
    song *s = job->song;
    if (s->language.model) TRY(ace_composer_plan(&s->language, job, s->songs, err));
    return music_makes_audio(job) ? ace_synthesis_plan(&s->synthesis, job, err) : KEEL_OK;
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
    return music_set_codes(job, index, "audio_codes", request->codes, request->code_count, err);
}

static keel_status compose_song(music_job *job, keel_error *err) {
    song *s = job->song;
    if (s->language.model) {
        TRY(ace_compose(&s->language, job, s->songs, err));
        ace_qwen_close(&s->language);
        for (size_t i = 0; i < job->song_count; i++)
            TRY(complete_request(job, i, &s->songs[i], err));
    }
    return music_makes_audio(job) ? ace_synthesize(&s->synthesis, job, s->songs, err) : KEEL_OK;
}

static void close_song(void *opened) {
    song *s = opened;
    ace_synthesis_close(&s->synthesis);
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
                                     .close = close_song};
