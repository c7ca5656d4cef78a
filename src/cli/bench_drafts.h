/* Generation with drafts, for `keel bench`. */
#pragma once

#include "runtime/batcher.h"

/* Generates `count` tokens after the first for each of `sequences` copies of the prompt, which it
 * makes differ, and gives the time from the first tokens to the last. */
keel_status time_drafted(batcher *b, size_t vocab_size, token_id *prompt, size_t prompt_count,
                         size_t sequences, size_t count, double *seconds, keel_error *err);
