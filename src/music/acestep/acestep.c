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
                        "acestep-5Hz-lm-4B-Q8_0.gguf"},
    [TEXT_ENCODER] = {"text encoder", NULL, "acestep-text-enc", NULL,
                      "Qwen3-Embedding-0.6B-Q8_0.gguf"},
    [TRANSFORMER] = {"diffusion transformer", "synth_model", "acestep-dit", NULL,
                     "acestep-v15-turbo-Q8_0.gguf"},
    [VAE] = {"VAE", "vae", "acestep-vae", NULL, "vae-BF16.gguf"},
};

typedef struct {
    ace_request request;
    ace_qwen language; /* {0} if it is skipped */
    ace_synthesis synthesis;
} song;

static bool skips_language_model(const music_job *job, const ace_request *request) {
    if (request->codes || job->order->no_lm) return true;
    return job->audio && music_lacks_part(job, LANGUAGE_MODEL);
}

static keel_status open_song(music_job *job, keel_error *err) {
    song *s = job->song = NEW(song);
    if (!s) return FAIL_MEMORY(err, "the request");
    TRY(ace_request_read(&job->request, &s->request, err));
    bool skips = skips_language_model(job, &s->request);
    unsigned wanted = skips ? 0 : 1u << LANGUAGE_MODEL;
    if (job->audio) wanted |= 1u << TEXT_ENCODER | 1u << TRANSFORMER | 1u << VAE;
    TRY(music_open_parts(job, wanted, err));
    gguf_file **files = job->files;
    if (skips && !s->request.codes) {
        ace_request_drop_codes(&s->request);
        if (!job->order->no_lm)
            log_line(LOG_WARNING,
                     "%s has no language model, so the song is made as with --no-lm: no lyrics or "
                     "fields are filled in",
                     job->order->folder);
    }
    if (!skips) {
        TRY(ace_qwen_open(files[LANGUAGE_MODEL], ACE_FIRST_CODE + ACE_CODEBOOK, &s->language, err));
        TRY(ace_check_lengths(&s->language, &s->request, err));
    }
    if (!job->audio) return KEEL_OK;
    TRY(ace_synthesis_open(&s->synthesis, files[TEXT_ENCODER], files[TRANSFORMER], files[VAE],
                           &s->request, err));
    ace_flow_settle(&s->request.flow, s->synthesis.config.is_turbo);
    return KEEL_OK;
}

static keel_status plan_song(music_job *job, keel_error *err) {
    song *s = job->song;
    if (s->language.model) TRY(ace_composer_plan(&s->language, job, &s->request, err));
    return job->audio ? ace_synthesis_plan(&s->synthesis, job, err) : KEEL_OK;
}

/* A duration that was given keeps its fraction. */
static keel_status complete_request(music_job *job, const ace_request *request, keel_error *err) {
    const ace_brief *brief = &request->brief;
    TRY(music_set_field(job, "caption", json_text(strbuf_slice(&brief->caption)), err));
    TRY(music_set_field(job, "lyrics", json_text(strbuf_slice(&brief->lyrics)), err));
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++) {
        const char *name = ace_request_name(field), *text = brief->values[field].text;
        if (!*text || json_number_value(field_value(&job->request, name)) > 0) continue;
        bool is_number = field == ACE_BPM || field == ACE_DURATION;
        json_t *value = is_number ? json_integer(strtol(text, NULL, 10)) : json_string(text);
        TRY(music_set_field(job, name, value, err));
    }
    return music_set_codes(job, "audio_codes", request->codes, request->code_count, err);
}

static keel_status compose_song(music_job *job, keel_error *err) {
    song *s = job->song;
    if (s->language.model) {
        TRY(ace_compose(&s->language, job, &s->request, err));
        ace_qwen_close(&s->language);
        TRY(complete_request(job, &s->request, err));
    }
    return job->audio ? ace_synthesize(&s->synthesis, job, &s->request, err) : KEEL_OK;
}

static void close_song(void *opened) {
    song *s = opened;
    ace_synthesis_close(&s->synthesis);
    ace_qwen_close(&s->language);
    ace_request_free(&s->request);
    mem_free(s);
}

const music_system acestep_system = {.name = "ACE-Step 1.5",
                                     .parts = parts,
                                     .part_count = PART_COUNT,
                                     .lm_is_optional = true,
                                     .open = open_song,
                                     .plan = plan_song,
                                     .compose = compose_song,
                                     .close = close_song};
