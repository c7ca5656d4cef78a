/* The first stage: for each frame the language model draws a semantic code, and the depth decoder
 * the others. What goes on to the next stage is not the codes, but the hidden states behind them.
 */
#include <math.h>

#include "base/alloc.h"
#include "music/minimax/draw.h"
#include "music/minimax/prompt.h"
#include "music/minimax/song.h"

enum { CODES_IN_HEAD = MINIMAX_FIRST_CODE - MINIMAX_AUDIO_END, THE_END = -CODES_IN_HEAD };

typedef struct {
    minimax_song *song;
    size_t sequences;
    code_drawer drawer;
    float *embedding, *sum;
} composer;

token_range semantic_head(void) {
    return (token_range){MINIMAX_AUDIO_END, CODES_IN_HEAD + SEMANTIC_CODES};
}

static keel_status read_prompts(const composer *c, keel_error *err) {
    token_list *prompt = &c->song->prompt;
    for (size_t sequence = 0; sequence < c->sequences; sequence++) {
        if (sequence) blank_prompt(prompt);
        TRY(language_feed(c->song->lm, sequence, prompt->ids, prompt->count, NULL, err));
    }
    return KEEL_OK;
}

static keel_status draw_semantic(composer *c, int32_t *code, keel_error *err) {
    float *logits;
    TRY(language_logits(c->song->lm, 0, c->sequences, &logits, err));
    for (size_t i = 1; i < CODES_IN_HEAD; i++) logits[i] = BARRED;
    *code = draw_code(&c->drawer, logits, semantic_head().count, CUT_THEN_GUIDE) - CODES_IN_HEAD;
    return KEEL_OK;
}

/* Completes the codes after the first, and leaves in c->sum the language model's next input.
 * `mixed` may be NULL. */
static keel_status descend(composer *c, int32_t *codes, float *mixed, keel_error *err) {
    minimax_song *song = c->song;
    const depth_config *config = &song->config.depth;
    const float *states = language_states(song->lm);
    TRY(language_embed(song->lm, &(token_id){MINIMAX_FIRST_CODE + codes[0]}, 1, c->embedding, err));
    memcpy(c->sum, c->embedding, config->width * sizeof(float));
    if (mixed) condition_mix(&song->condition, 0, states, mixed);
    for (size_t book = 1; book < config->codebooks; book++) {
        TRY(depth_step(&song->depth, book, states, c->embedding, err));
        if (mixed) condition_mix(&song->condition, book, song->depth.state, mixed);
        if (!song->replay)
            codes[book] = draw_code(&c->drawer, song->depth.logits, config->codes, GUIDE_THEN_CUT);
        depth_embed(&song->depth, book, codes[book], c->embedding);
        for (size_t i = 0; i < config->width; i++) c->sum[i] += c->embedding[i];
    }
    float scale = 1 / sqrtf((float)config->codebooks);
    for (size_t i = 0; i < config->width; i++) c->sum[i] *= scale;
    return KEEL_OK;
}

static keel_status run(composer *c, keel_error *err) {
    minimax_song *song = c->song;
    const depth_config *config = &song->config.depth;
    TRY(read_prompts(c, err));
    TRY(music_progress(song->job, LANGUAGE_STAGE, 0, song->frames, err));
    size_t made = 0;
    for (size_t frame = 0; frame <= song->frames; made = frame++) {
        int32_t *codes = song->codes + frame * config->codebooks;
        if (frame) TRY(language_step_embedding(song->lm, c->sequences, c->sum, err));
        if (!song->replay) TRY(draw_semantic(c, codes, err));
        if (codes[0] == THE_END) break;
        float *mixed = frame && song->mixed ? song->mixed + (frame - 1) * config->width : NULL;
        TRY(descend(c, codes, mixed, err));
        if (frame) TRY(music_progress(song->job, LANGUAGE_STAGE, frame, song->frames, err));
    }
    song->frames = made;
    if (made) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "try another seed, caption or lyrics",
                "the language model ended the song before it began");
}

keel_status make_frames(minimax_song *song, keel_error *err) {
    const depth_config *config = &song->config.depth;
    composer c = {
        .song = song,
        .sequences = song->depth.sequences,
        .drawer = {song->language_guidance, song->top_k, {song->job->takes->lm_seed}, {0}},
        .embedding = NEW_ARRAY(float, config->width),
        .sum = NEW_ARRAY(float, config->width)};
    c.drawer.list.items = NEW_ARRAY(choice, MAX(semantic_head().count, config->codes));
    keel_status status = c.embedding && c.sum && c.drawer.list.items
                             ? run(&c, err)
                             : FAIL_MEMORY(err, "drawing the codes");
    mem_free(c.embedding);
    mem_free(c.sum);
    mem_free(c.drawer.list.items);
    return status;
}
