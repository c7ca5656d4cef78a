#include "music/acestep/composer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "music/acestep/writer.h"

#define WRITING "lyrics and fields"
#define CODING "audio codes"
#define LEAST_TEMPERATURE 1e-4f

enum { CODE_HEAD, TEXT_HEAD };

/* One text that the model writes, beside its opposite if it is guided. */
typedef struct {
    language_model *lm;
    const tokenizer *tok;
    const music_job *job;
    const ace_language_settings *settings;
    size_t sequences, head, rows;
    token_list prompts[MAX_LANGUAGE_SEQUENCES];
    sampler *chooser;
    size_t done, most;
    uint64_t seed;
} passage;

static void passage_free(passage *p) {
    for (size_t i = 0; i < COUNT_OF(p->prompts); i++) token_list_free(&p->prompts[i]);
    sampler_free(p->chooser);
}

static size_t passage_context(const passage *p) {
    return p->prompts[0].count + p->prompts[1].count + p->sequences * p->most;
}

/* Guidance spoils free text, so it is kept for when only fields are written. */
static keel_status prepare_writing(passage *p, const ace_brief *brief, keel_error *err) {
    const ace_language_settings *settings = p->settings;
    bool guided = settings->guidance > 1 && brief->lyrics.size && !settings->rewrites_caption;
    p->sequences = 1 + guided;
    p->head = TEXT_HEAD;
    p->rows = ACE_WRITER_ROWS;
    p->most = ace_most_written(brief, settings->rewrites_caption);
    TRY(ace_writing_prompt(p->tok, brief, &p->prompts[0], err));
    if (!guided) return KEEL_OK;
    return ace_writing_opposite(p->tok, brief, settings->negative_prompt, &p->prompts[1], err);
}

static keel_status prepare_coding(passage *p, const ace_request *request, keel_error *err) {
    bool guided = p->settings->guidance > 1;
    p->sequences = 1 + guided;
    p->head = CODE_HEAD;
    p->rows = ACE_CODEBOOK;
    p->most = ace_most_codes(request);
    TRY(ace_codes_prompt(p->tok, &request->brief, &p->prompts[0], err));
    if (!guided) return KEEL_OK;
    return ace_codes_opposite(p->tok, p->settings->negative_prompt, &p->prompts[1], err);
}

keel_status ace_composer_plan(const ace_qwen *qwen, const music_job *job,
                              const ace_request *request, keel_error *err) {
    passage writing = {.tok = qwen->tok, .settings = &request->language}, coding = writing;
    bool writes = ace_brief_has_gaps(&request->brief);
    keel_status status = prepare_coding(&coding, request, err);
    if (status == KEEL_OK && writes) status = prepare_writing(&writing, &request->brief, err);

    /* What is written joins the second prompt: a caption twice, and once with its quotes doubled.
     */
    size_t captions = writes && request->language.rewrites_caption ? 3 : 0;
    size_t growth = writing.most + captions * ACE_MAX_CAPTION_TOKENS;
    language_options options = {
        .sequences = coding.sequences,
        .context = MAX(passage_context(&writing), passage_context(&coding) + growth),
        .heads = {[CODE_HEAD] = {ACE_FIRST_CODE, coding.rows}, [TEXT_HEAD] = {0, writing.rows}},
        .name = "language model"};
    passage_free(&writing);
    passage_free(&coding);
    return status == KEEL_OK ? language_plan(qwen->model, job, &options, err) : status;
}

static keel_status start(passage *p, const char *stage, keel_error *err) {
    const ace_language_settings *settings = p->settings;
    sampler_options options = {.temperature = settings->temperature > 0,
                               .top_k = settings->top_k,
                               .top_p = settings->top_p > 0 ? settings->top_p : 1,
                               .repeat_penalty = 1,
                               .seed = p->seed};
    TRY(sampler_create(&options, p->rows, &p->chooser, err));
    for (size_t i = 0; i < p->sequences; i++) {
        language_clear(p->lm, i);
        TRY(language_feed(p->lm, i, p->prompts[i].ids, p->prompts[i].count, NULL, err));
    }
    return music_progress(p->job, stage, 0, p->most, err);
}

/* The authors apply the temperature before top-p, and keel's sampler would apply it after. */
static keel_status guided_logits(passage *p, float **logits, keel_error *err) {
    TRY(language_logits(p->lm, p->head, p->sequences, logits, err));
    float *row = *logits, guidance = p->settings->guidance, temperature = p->settings->temperature;
    if (p->sequences > 1) {
        const float *opposite = row + p->rows;
        for (size_t i = 0; i < p->rows; i++)
            row[i] = opposite[i] + guidance * (row[i] - opposite[i]);
    }
    float scale = temperature > 0 ? 1 / MAX(temperature, LEAST_TEMPERATURE) : 1;
    for (size_t i = 0; i < p->rows; i++) row[i] *= scale;
    return KEEL_OK;
}

static keel_status continue_text(void *user, const token_id *tokens, size_t count, float **logits,
                                 keel_error *err) {
    passage *p = user;
    if (count == 1) TRY(language_step(p->lm, p->sequences, *tokens, err));
    for (size_t i = 0; count > 1 && i < p->sequences; i++)
        TRY(language_feed(p->lm, i, tokens, count, NULL, err));
    p->done = MIN(p->done + count, p->most);
    TRY(music_progress(p->job, WRITING, p->done, p->most, err));
    return guided_logits(p, logits, err);
}

static keel_status write_text(passage *p, ace_request *request, keel_error *err) {
    TRY(prepare_writing(p, &request->brief, err));
    TRY(start(p, WRITING, err));
    ace_writer writer = {p->tok,        p->chooser, p->settings->rewrites_caption,
                         continue_text, p,          p->job->order->show_caption};
    TRY(ace_write(&writer, &request->brief, err));
    if (!request->code_count)
        request->code_count =
            strtoul(request->brief.values[ACE_DURATION].text, NULL, 10) * ACE_CODES_PER_SECOND;
    return music_progress(p->job, WRITING, p->done, p->done, err);
}

/* As with the authors, the song has exactly its duration: the model cannot end it early. */
static keel_status write_codes(passage *p, ace_request *request, keel_error *err) {
    TRY(prepare_coding(p, request, err));
    int32_t *codes = request->codes = NEW_ARRAY(int32_t, p->most);
    if (!codes) return FAIL_MEMORY(err, "the audio codes");
    TRY(start(p, CODING, err));
    for (size_t i = 0; i < p->most; i++) {
        float *logits;
        if (i) TRY(language_step(p->lm, p->sequences, ACE_FIRST_CODE + codes[i - 1], err));
        TRY(guided_logits(p, &logits, err));
        TRY(sampler_sample(p->chooser, logits, &codes[i], err));
        TRY(music_progress(p->job, CODING, i + 1, p->most, err));
    }
    return KEEL_OK;
}

keel_status ace_compose(const ace_qwen *qwen, const music_job *job, ace_request *songs,
                        keel_error *err) {
    language_model *lm = qwen->model;
    keel_status status = language_load(lm, err);
    for (size_t i = 0; status == KEEL_OK && i < job->song_count; i++) {
        passage writing = {.lm = lm,
                           .tok = qwen->tok,
                           .job = job,
                           .settings = &songs->language,
                           .seed = first_take_of(job, i)->lm_seed},
                coding = writing;
        if (ace_brief_has_gaps(&songs[i].brief)) status = write_text(&writing, &songs[i], err);
        if (status == KEEL_OK) status = write_codes(&coding, &songs[i], err);
        passage_free(&writing);
        passage_free(&coding);
    }
    language_unload(lm);
    return status;
}
