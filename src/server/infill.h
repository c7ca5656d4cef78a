/* Prompts for filling in the middle of a file, as Qwen2.5-Coder and its kin were trained. */
#pragma once

#include "text/fields.h"
#include "text/tokenizer.h"

typedef enum {
    INFILL_PREFIX,
    INFILL_SUFFIX,
    INFILL_MIDDLE,
    INFILL_REPOSITORY,
    INFILL_FILE,
    INFILL_MARKER_COUNT
} infill_marker;

typedef struct {
    token_id of[INFILL_MARKER_COUNT]; /* NO_TOKEN for one that the model lacks */
} infill_tokens;

keel_status infill_find_tokens(const gguf_file *file, const tokenizer *vocab, infill_tokens *found,
                               keel_error *err);

bool infill_is_possible(const infill_tokens *markers);

typedef struct {
    const infill_tokens *markers;
    const tokenizer *vocab;
    bool suffix_first;
    prompt_bound *bound;
} infill_request;

/* Appends the prompt for input_prefix, input_suffix, input_extra and prompt. */
keel_status infill_prompt(const infill_request *r, fields *f, token_list *prompt, keel_error *err);

/* The same for prompt and suffix, with no word of other files. */
keel_status infill_plain_prompt(const infill_request *r, fields *f, token_list *prompt,
                                keel_error *err);
