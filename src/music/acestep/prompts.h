/* The tokens that ACE-Step's language model and text encoder are given. Each function appends. A
 * user's text never becomes a special token. */
#pragma once

#include "music/acestep/brief.h"
#include "text/tokenizer.h"

/* The files name no special token. Every lower id is plain text. */
enum {
    ACE_END_OF_TEXT = 151643,
    ACE_TURN_START = 151644,
    ACE_TURN_END = 151645,
    ACE_THINK = 151667,
    ACE_THINK_END = 151668,
    ACE_FIRST_CODE = 151669,
};

/* For a song that follows codes, and for one that follows no sketch. */
#define ACE_CODES_INSTRUCTION "Generate audio semantic tokens based on the given conditions:"
#define ACE_FILL_INSTRUCTION "Fill the audio semantic mask based on the given conditions:"

enum { ACE_MAX_TEXT_TOKENS = 256 }; /* that the text encoder was trained with */

/* Asks for the fields that the brief lacks, and for lyrics if it has none or the mode wants new. */
keel_status ace_writing_prompt(const tokenizer *tok, const ace_brief *brief, ace_lm_mode mode,
                               token_list *tokens, keel_error *err);

/* Asks for all of those, as they are heard in the codes. */
keel_status ace_describing_prompt(const tokenizer *tok, const int32_t *codes, size_t count,
                                  token_list *tokens, keel_error *err);

/* Asks for audio codes. */
keel_status ace_codes_prompt(const tokenizer *tok, const ace_brief *brief, token_list *tokens,
                             keel_error *err);

/* What guidance steers away from, for each of those. `negative` may be empty. */
keel_status ace_writing_opposite(const tokenizer *tok, const ace_brief *brief, slice negative,
                                 token_list *tokens, keel_error *err);
keel_status ace_codes_opposite(const tokenizer *tok, slice negative, token_list *tokens,
                               keel_error *err);

/* For the text encoder, with `seconds` for a brief without a duration. One that is too long is cut,
 * with a warning. */
keel_status ace_text_prompt(const tokenizer *tok, const ace_brief *brief, size_t seconds,
                            const char *instruction, token_list *tokens, keel_error *err);
keel_status ace_lyric_prompt(const tokenizer *tok, const ace_brief *brief, token_list *tokens,
                             keel_error *err);
