/* All the songs of a job go through the language model side by side, so that one pass over its
 * weights gives each a token. Each has its own sampler, and so comes out as it would alone. */
#include "music/acestep/composer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "music/acestep/writer.h"
#include "music/coroutine.h"

#define WRITING "lyrics and fields"
#define CODING "audio codes"
#define LEAST_TEMPERATURE 1e-4f

enum { CODE_HEAD, TEXT_HEAD };

/* One text that the model writes for a song, beside its opposite if it is guided. */
typedef struct {
    ace_request *song;
    token_list prompts[GUIDED_SEQUENCES];
    sampler *chooser;
    size_t done, most;

    /* What it waits to add to its text, and then the logits that follow. */
    const token_id *tokens;
    size_t count;
    float *logits;
    token_id code_token; /* of its last code */

    /* While lyrics and fields are written */
    ace_writer writer;
    coroutine work;
    keel_error fault;
} passage;

/* One of the model's two phases, for every song. */
typedef struct {
    language_model *lm;
    const tokenizer *tok;
    const music_job *job;
    const ace_language_settings *settings;
    const char *stage;
    size_t sequences; /* of each passage */
    size_t head, rows;
    passage passages[MAX_SONGS];
} phase;

static phase phase_for(const ace_qwen *qwen, const music_job *job, const ace_request *request) {
    return (phase){.lm = qwen->model, .tok = qwen->tok, .job = job, .settings = &request->language};
}

static void phase_free(phase *ph) {
    for (passage *p = ph->passages; p < ph->passages + MAX_SONGS; p++) {
        for (size_t i = 0; i < COUNT_OF(p->prompts); i++) token_list_free(&p->prompts[i]);
        sampler_free(p->chooser);
    }
}

/* Guidance spoils free text, so it is kept for when only fields are written. */
static keel_status prepare_writing(phase *ph, passage *p, const ace_request *request,
                                   keel_error *err) {
    const ace_language_settings *settings = ph->settings;
    const ace_brief *brief = &request->brief;
    bool keeps_lyrics = brief->lyrics.size && !settings->rewrites_lyrics;
    bool guided = settings->guidance > 1 && settings->mode == ACE_GENERATE && keeps_lyrics &&
                  !settings->rewrites_caption;
    ph->stage = WRITING;
    ph->sequences = 1 + guided;
    ph->head = TEXT_HEAD;
    ph->rows = ACE_WRITER_ROWS;
    p->most = ace_most_written(keeps_lyrics ? brief : &(ace_brief){0}, settings->rewrites_caption);
    if (settings->mode == ACE_DESCRIBE)
        return ace_describing_prompt(ph->tok, request->codes, request->code_count, &p->prompts[0],
                                     err);
    TRY(ace_writing_prompt(ph->tok, brief, settings->mode, &p->prompts[0], err));
    if (!guided) return KEEL_OK;
    return ace_writing_opposite(ph->tok, brief, settings->negative_prompt, &p->prompts[1], err);
}

static keel_status prepare_coding(phase *ph, passage *p, const ace_request *request,
                                  keel_error *err) {
    bool guided = ph->settings->guidance > 1;
    ph->stage = CODING;
    ph->sequences = 1 + guided;
    ph->head = CODE_HEAD;
    ph->rows = ACE_CODEBOOK;
    p->most = ace_most_codes(request);
    TRY(ace_codes_prompt(ph->tok, &request->brief, &p->prompts[0], err));
    if (!guided) return KEEL_OK;
    return ace_codes_opposite(ph->tok, ph->settings->negative_prompt, &p->prompts[1], err);
}

static size_t first_context(const phase *ph) {
    const passage *p = ph->passages;
    return p->prompts[0].count + p->prompts[1].count + ph->sequences * p->most;
}

static bool writes_text(const ace_request *request) {
    return request->language.mode != ACE_GENERATE || ace_brief_has_gaps(&request->brief);
}

keel_status ace_composer_plan(const ace_qwen *qwen, const music_job *job,
                              const ace_request *request, keel_error *err) {
    phase writing = phase_for(qwen, job, request), coding = writing;
    bool writes = writes_text(request);
    keel_status status = prepare_coding(&coding, coding.passages, request, err);
    if (status == KEEL_OK && writes)
        status = prepare_writing(&writing, writing.passages, request, err);

    /* What is written joins the second prompt: a caption twice, and once with its quotes doubled.
     */
    size_t captions = writes && request->language.rewrites_caption ? 3 : 0;
    size_t growth = writing.passages->most + captions * ACE_MAX_CAPTION_TOKENS;
    language_options options = {
        .sequences = job->song_count * coding.sequences,
        .context = job->song_count * MAX(first_context(&writing), first_context(&coding) + growth),
        .heads = {[CODE_HEAD] = {ACE_FIRST_CODE, coding.rows}, [TEXT_HEAD] = {0, writing.rows}},
        .name = "language model"};
    phase_free(&writing);
    phase_free(&coding);
    return status == KEEL_OK ? language_plan(qwen->model, job, &options, err) : status;
}

/* The steps of either phase */

/* The longest passage sets the pace. */
static keel_status report(const phase *ph, bool has_ended, keel_error *err) {
    size_t done = 0, most = 0;
    for (size_t i = 0; i < ph->job->song_count; i++) {
        done = MAX(done, ph->passages[i].done);
        most = MAX(most, ph->passages[i].most);
    }
    return music_progress(ph->job, ph->stage, MIN(done, most), has_ended ? MIN(done, most) : most,
                          err);
}

static keel_status start(phase *ph, keel_error *err) {
    const ace_language_settings *settings = ph->settings;
    language_clear_all(ph->lm);
    for (size_t song = 0; song < ph->job->song_count; song++) {
        passage *p = &ph->passages[song];
        sampler_options options = {.temperature = settings->temperature > 0,
                                   .top_k = settings->top_k,
                                   .top_p = settings->top_p > 0 ? settings->top_p : 1,
                                   .repeat_penalty = 1,
                                   .seed = first_take_of(ph->job, song)->lm_seed};
        TRY(sampler_create(&options, ph->rows, &p->chooser, err));
        for (size_t i = 0; i < ph->sequences; i++)
            TRY(language_prompt(ph->lm, song * ph->sequences + i, &p->prompts[i], err));
    }
    return report(ph, false, err);
}

/* The authors apply the temperature before top-p, and keel's sampler would apply it after. */
static void guide(const phase *ph, float *row) {
    float guidance = ph->settings->guidance, temperature = ph->settings->temperature;
    if (ph->sequences > 1) {
        const float *opposite = row + ph->rows;
        for (size_t i = 0; i < ph->rows; i++)
            row[i] = opposite[i] + guidance * (row[i] - opposite[i]);
    }
    float scale = temperature > 0 ? 1 / MAX(temperature, LEAST_TEMPERATURE) : 1;
    for (size_t i = 0; i < ph->rows; i++) row[i] *= scale;
}

/* Adds the tokens that the passages wait with, and gives each its logits. */
static keel_status advance(phase *ph, keel_error *err) {
    language_input inputs[MAX_LANGUAGE_SEQUENCES];
    size_t count = 0, songs = ph->job->song_count;
    for (size_t sequence = 0; sequence < songs * ph->sequences; sequence++) {
        const passage *p = &ph->passages[sequence / ph->sequences];
        if (p->count == 1)
            inputs[count++] = (language_input){.sequence = sequence, .token = *p->tokens};
        else
            TRY(language_feed(ph->lm, sequence, p->tokens, p->count, NULL, err));
    }
    if (count) TRY(language_step(ph->lm, inputs, count, err));
    float *logits;
    TRY(language_logits(ph->lm, ph->head, songs * ph->sequences, &logits, err));
    for (size_t song = 0; song < songs; song++) {
        passage *p = &ph->passages[song];
        p->logits = logits + song * ph->sequences * ph->rows;
        p->count = 0;
        guide(ph, p->logits);
    }
    return KEEL_OK;
}

/* Lyrics and fields */

static keel_status wait_for_logits(void *user, const token_id *tokens, size_t count, float **logits,
                                   keel_error *err) {
    passage *p = user;
    p->tokens = tokens;
    p->count = count;
    p->done += count;
    coroutine_yield(&p->work);
    *logits = p->logits;
    return p->logits ? KEEL_OK : FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
}

static void write_passage(void *user) {
    passage *p = user;
    keel_error err;
    if (ace_write(&p->writer, &p->song->brief, &err) != KEEL_OK) p->fault = err;
}

static keel_status write_in_step(phase *ph, keel_error *err) {
    for (;;) {
        bool any_waits = false;
        for (passage *p = ph->passages; p < ph->passages + ph->job->song_count; p++) {
            if (!p->work.has_ended) TRY(coroutine_resume(&p->work, err));
            if (p->fault.status != KEEL_OK) return (*err = p->fault).status;
            any_waits |= !p->work.has_ended;
        }
        if (!any_waits) return KEEL_OK;
        TRY(advance(ph, err));
        TRY(report(ph, false, err));
    }
}

static keel_status write_texts(phase *ph, ace_request *songs, keel_error *err) {
    passage *all = ph->passages, *end = all + ph->job->song_count;
    for (passage *p = all; p < end; p++) TRY(prepare_writing(ph, p, &songs[p - all], err));
    TRY(start(ph, err));
    for (passage *p = all; p < end; p++) {
        p->song = &songs[p - all];
        p->writer = (ace_writer){.tok = ph->tok,
                                 .chooser = p->chooser,
                                 .rewrites_caption = ph->settings->rewrites_caption,
                                 .rewrites_lyrics = ph->settings->rewrites_lyrics,
                                 .continue_with = wait_for_logits,
                                 .user = p,
                                 .show_caption = ph->job->order->show_caption};
        if (ph->settings->mode == ACE_DESCRIBE) p->writer.show_caption = NULL;
        p->work = (coroutine){.run = write_passage, .user = p};
    }
    keel_status status = write_in_step(ph, err);
    /* After a failure, the writers that still wait get no logits, and end. */
    for (passage *p = all; p < end; p++) {
        p->logits = NULL;
        if (p->work.own && !p->work.has_ended) (void)coroutine_resume(&p->work, err);
    }
    TRY(status);
    for (ace_request *song = songs; song < songs + ph->job->song_count; song++)
        if (!song->code_count)
            song->code_count =
                strtoul(song->brief.values[ACE_DURATION].text, NULL, 10) * ACE_CODES_PER_SECOND;
    return report(ph, true, err);
}

/* Codes */

/* As with the authors, a song has exactly its duration: the model cannot end it early. */
static keel_status write_codes(phase *ph, ace_request *songs, keel_error *err) {
    size_t count = ph->job->song_count, longest = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(prepare_coding(ph, &ph->passages[i], &songs[i], err));
        songs[i].codes = NEW_ARRAY(int32_t, ph->passages[i].most);
        if (!songs[i].codes) return FAIL_MEMORY(err, "the audio codes");
        longest = MAX(longest, ph->passages[i].most);
    }
    TRY(start(ph, err));
    for (size_t step = 0; step < longest; step++) {
        TRY(advance(ph, err));
        for (size_t i = 0; i < count; i++) {
            passage *p = &ph->passages[i];
            if (step >= p->most) continue;
            TRY(sampler_sample(p->chooser, p->logits, &songs[i].codes[step], err));
            p->code_token = ACE_FIRST_CODE + songs[i].codes[step];
            p->tokens = &p->code_token;
            p->count = ++p->done < p->most;
        }
        TRY(report(ph, false, err));
    }
    return KEEL_OK;
}

keel_status ace_compose(const ace_qwen *qwen, const music_job *job, ace_request *songs,
                        keel_error *err) {
    phase writing = phase_for(qwen, job, songs), coding = writing;
    keel_status status = language_load(qwen->model, err);
    if (status == KEEL_OK && writes_text(songs)) status = write_texts(&writing, songs, err);
    if (status == KEEL_OK && songs->language.writes_codes)
        status = write_codes(&coding, songs, err);
    language_unload(qwen->model);
    phase_free(&writing);
    phase_free(&coding);
    return status;
}
