/* The first stage: for each frame the language model draws a semantic code, and the depth decoder
 * the others. What goes on to the next stage is not the codes, but the hidden states behind them.
 * All the songs share each pass over the weights, and each has its own random numbers. */
#include <math.h>

#include "base/alloc.h"
#include "music/minimax/draw.h"
#include "music/minimax/prompt.h"
#include "music/minimax/song.h"

enum { CODES_IN_HEAD = MINIMAX_FIRST_CODE - MINIMAX_AUDIO_END, THE_END = -CODES_IN_HEAD };

/* A song that has not ended. */
typedef struct {
    minimax_track *track;
    size_t first_sequence;
    code_drawer drawer;
    int32_t *codes; /* of this frame */
    float *mixed;   /* likewise; NULL if it is not wanted */
    float *sum;     /* the language model's next input */
} voice;

typedef struct {
    minimax_song *song;
    size_t sequences; /* of each song */
    voice voices[MAX_SONGS];
    size_t count;
    float *embeddings, *states; /* a row for each voice, and for each of its sequences */
} composer;

token_range semantic_head(void) {
    return (token_range){MINIMAX_AUDIO_END, CODES_IN_HEAD + SEMANTIC_CODES};
}

static keel_status read_prompts(const composer *c, keel_error *err) {
    token_list *prompt = &c->song->prompt;
    for (size_t branch = 0; branch < c->sequences; branch++) {
        if (branch) blank_prompt(prompt);
        for (size_t i = 0; i < c->count; i++)
            TRY(language_prompt(c->song->lm, c->voices[i].first_sequence + branch, prompt, err));
    }
    return KEEL_OK;
}

static keel_status step(const composer *c, keel_error *err) {
    language_input inputs[MAX_LANGUAGE_SEQUENCES];
    for (size_t i = 0; i < c->count * c->sequences; i++) {
        const voice *v = &c->voices[i / c->sequences];
        inputs[i] =
            (language_input){.sequence = v->first_sequence + i % c->sequences, .embedding = v->sum};
    }
    return language_step(c->song->lm, inputs, c->count * c->sequences, err);
}

/* Drops the voices that end here. */
static keel_status draw_semantic(composer *c, keel_error *err) {
    size_t rows = semantic_head().count, kept = 0;
    float *all;
    TRY(language_logits(c->song->lm, 0, c->voices[c->count - 1].first_sequence + c->sequences, &all,
                        err));
    for (voice *v = c->voices; v < c->voices + c->count; v++) {
        float *logits = all + v->first_sequence * rows;
        for (size_t i = 1; i < CODES_IN_HEAD; i++) logits[i] = BARRED;
        v->codes[0] = draw_code(&v->drawer, logits, rows, CUT_THEN_GUIDE) - CODES_IN_HEAD;
        if (v->codes[0] != THE_END) c->voices[kept++] = *v;
    }
    c->count = kept;
    return KEEL_OK;
}

static keel_status start_frame(composer *c, size_t index, keel_error *err) {
    const minimax_song *song = c->song;
    const voice *v = &c->voices[index];
    size_t width = song->config.depth.width;
    const float *states = language_states(song->lm) + v->first_sequence * width;
    memcpy(c->states + index * c->sequences * width, states, c->sequences * width * sizeof(float));
    TRY(language_embed(song->lm, &(token_id){MINIMAX_FIRST_CODE + v->codes[0]}, 1, v->sum, err));
    memcpy(c->embeddings + index * width, v->sum, width * sizeof(float));
    if (v->mixed) condition_mix(&song->condition, 0, states, v->mixed);
    return KEEL_OK;
}

static void add_code(composer *c, size_t index, size_t book) {
    const minimax_song *song = c->song;
    const depth_decoder *d = &song->depth;
    voice *v = &c->voices[index];
    size_t width = d->config.width, codes = d->config.codes;
    float *embedding = c->embeddings + index * width;
    if (v->mixed) condition_mix(&song->condition, book, d->state + index * width, v->mixed);
    if (!song->replay)
        v->codes[book] =
            draw_code(&v->drawer, d->logits + index * c->sequences * codes, codes, GUIDE_THEN_CUT);
    depth_embed(d, book, v->codes[book], embedding);
    for (size_t i = 0; i < width; i++) v->sum[i] += embedding[i];
}

/* Completes each voice's codes after the first, and its sum. */
static keel_status descend(composer *c, keel_error *err) {
    const depth_config *config = &c->song->config.depth;
    for (size_t i = 0; i < c->count; i++) TRY(start_frame(c, i, err));
    for (size_t book = 1; book < config->codebooks; book++) {
        TRY(depth_step(&c->song->depth, book, c->count, c->states, c->embeddings, err));
        for (size_t i = 0; i < c->count; i++) add_code(c, i, book);
    }
    float scale = 1 / sqrtf((float)config->codebooks);
    for (const voice *v = c->voices; v < c->voices + c->count; v++)
        for (size_t i = 0; i < config->width; i++) v->sum[i] *= scale;
    return KEEL_OK;
}

static keel_status run(composer *c, keel_error *err) {
    minimax_song *song = c->song;
    const depth_config *config = &song->config.depth;
    TRY(read_prompts(c, err));
    TRY(music_progress(song->job, LANGUAGE_STAGE, 0, song->most_frames, err));
    for (size_t frame = 0; frame <= song->most_frames; frame++) {
        for (voice *v = c->voices; v < c->voices + c->count; v++) {
            minimax_track *track = v->track;
            v->codes = track->codes + frame * config->codebooks;
            v->mixed = frame && track->mixed ? track->mixed + (frame - 1) * config->width : NULL;
        }
        if (frame) TRY(step(c, err));
        if (!song->replay) TRY(draw_semantic(c, err));
        if (!c->count) break;
        TRY(descend(c, err));
        for (size_t i = 0; i < c->count; i++) c->voices[i].track->frames = frame;
        if (frame) TRY(music_progress(song->job, LANGUAGE_STAGE, frame, song->most_frames, err));
    }
    for (size_t i = 0; i < song->job->song_count; i++)
        if (!song->tracks[i].frames)
            return FAIL(err, KEEL_ERROR_LIMIT, "try another seed, caption or lyrics",
                        "the language model ended the song before it began");
    return KEEL_OK;
}

keel_status make_frames(minimax_song *song, keel_error *err) {
    const depth_config *config = &song->config.depth;
    composer c = {.song = song, .sequences = song->depth.sequences, .count = song->job->song_count};
    size_t floats = c.count * config->width;
    float *rows = NEW_ARRAY(float, (2 + c.sequences) * floats);
    choice *items = NEW_ARRAY(choice, MAX(semantic_head().count, config->codes));
    keel_status status = rows && items ? KEEL_OK : FAIL_MEMORY(err, "drawing the codes");
    if (status == KEEL_OK) {
        c.embeddings = rows + floats;
        c.states = rows + 2 * floats;
        for (size_t i = 0; i < c.count; i++)
            c.voices[i] = (voice){.track = &song->tracks[i],
                                  .first_sequence = i * c.sequences,
                                  .drawer = {.guidance = song->language_guidance,
                                             .top_k = song->top_k,
                                             .random = {first_take_of(song->job, i)->lm_seed},
                                             .list.items = items},
                                  .sum = rows + i * config->width};
        status = run(&c, err);
    }
    mem_free(rows);
    mem_free(items);
    return status;
}
