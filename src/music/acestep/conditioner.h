/* The condition encoder: what the diffusion transformer attends to. Its rows are those of the
 * lyrics, one for the timbre, and those of the text. */
#pragma once

#include "music/acestep/config.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and frees it */
    size_t text_width, width;

    const ace_config *config;
    symbol_id lyric_rows, text_rows;
    token_layout lyric_layout, timbre_layout;
    value_id lyrics, timbre, text, timbre_shares;
    value_id encoded_lyrics, encoded_timbre, encoded_text;
} ace_conditioner;

keel_status ace_conditioner_create(const ace_config *config, size_t most_lyric_rows,
                                   size_t most_text_rows, ace_conditioner *c, keel_error *err);

/* Rows of `text_width`: the text encoder's embeddings of the lyrics, and its states for the text.
 */
typedef struct {
    const float *lyrics, *text;
    size_t lyric_rows, text_rows;
    const float *timbre; /* ACE_TIMBRE_FRAMES of latents, or NULL for silence */
} ace_texts;

static inline size_t ace_condition_rows(size_t lyric_rows, size_t text_rows) {
    return lyric_rows + 1 + text_rows;
}

keel_status ace_condition(ace_conditioner *c, const ace_texts *texts, float *condition,
                          keel_error *err);
