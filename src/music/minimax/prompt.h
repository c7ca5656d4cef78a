/* MiniMax Music 3's prompt. Even a change of white space changes the song, so the cleaning is that
 * of diffusers' pipeline. */
#pragma once

#include "text/tokenizer.h"

enum {
    MINIMAX_AUDIO_END = 151670,
    MINIMAX_FIRST_CODE = 151675,
    SEMANTIC_CODES = 16384,
    MAX_PROMPT_TOKENS = 5000,
};

/* Each takes valid UTF-8, and fills `cleaned`, which starts empty. */
keel_status clean_caption(slice caption, strbuf *cleaned, keel_error *err);
keel_status clean_lyrics(slice lyrics, strbuf *cleaned, keel_error *err);

/* Cleans both, and fills `tokens`, which starts empty. */
keel_status minimax_prompt(const tokenizer *tok, slice caption, slice lyrics, token_list *tokens,
                           keel_error *err);

/* Turns that prompt into the one that guidance steers away from. */
void blank_prompt(token_list *tokens);
