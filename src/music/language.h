/* A music system's Qwen3, on keel's own engine: a GGUF file with the checkpoint's tensor names,
 * with or without "model." before them, and a config in transformers' JSON.
 *
 *     language_open, language_plan, language_load; prompt each sequence; logits and step, in turn
 *
 * The embedding table stays in the file, and only the rows of the head that are named are loaded.
 */
#pragma once

#include "music/system.h"
#include "text/token.h"

enum { MAX_LANGUAGE_HEADS = 2, MAX_LANGUAGE_SEQUENCES = GUIDED_SEQUENCES * MAX_SONGS };

/* It borrows the file. */
typedef struct language_model language_model;

/* Checks the config, and every tensor's name, type and shape. */
keel_status language_open(const gguf_file *file, json_t *config, language_model **opened,
                          keel_error *err);
void language_close(language_model *lm); /* NULL does nothing */

typedef struct {
    size_t width, vocab_size, trained_context;
} language_info;

const language_info *language_describe(const language_model *lm);

/* Rows of the embedding table, which needs no loading. An id out of range is an error. */
keel_status language_embed(const language_model *lm, const token_id *tokens, size_t count,
                           float *rows, keel_error *err);

/* The tokens whose logits a head gives. */
typedef struct {
    token_id first;
    size_t count;
} token_range;

typedef struct {
    size_t sequences; /* for each song 1, or 2 for guidance */
    size_t context;   /* the most tokens that the sequences ever hold together */
    token_range heads[MAX_LANGUAGE_HEADS]; /* a count of zero is no head */
    bool all_states;                       /* language_feed will be given `states` */
    const char *name;                      /* of the stage: "language model" */
    const memory_room *room;               /* NULL, or what the stage's other networks leave */
} language_options;

/* Checks the stage's memory, and logs the figures. Layers that no GPU holds go to the CPU. */
keel_status language_plan(language_model *lm, const music_job *job, const language_options *options,
                          keel_error *err);

/* Loads it as planned, with empty sequences. Unloading keeps the plan, and language_embed. */
keel_status language_load(language_model *lm, keel_error *err);
void language_unload(language_model *lm);

/* Starts a sequence anew. What its prompt has in common with another's is computed only once. */
keel_status language_prompt(language_model *lm, size_t sequence, const token_list *prompt,
                            keel_error *err);

/* Adds any number of tokens to one sequence. `states` is NULL, or takes each token's hidden state,
 * after the last norm. Long prompts report progress. */
keel_status language_feed(language_model *lm, size_t sequence, const token_id *tokens, size_t count,
                          float *states, keel_error *err);

typedef struct {
    size_t sequence;
    token_id token;
    const float *embedding; /* if not NULL, it stands in place of the token */
} language_input;

/* Adds one input to each of some sequences, in one batch. */
keel_status language_step(language_model *lm, const language_input *inputs, size_t count,
                          keel_error *err);

/* The hidden state of each sequence's last token, one row after another. */
const float *language_states(const language_model *lm);

/* A row of heads[head].count logits for each of the first `sequences`, from those states. The
 * caller may change them, and they last until the next call. A NaN or an infinity is an error. */
keel_status language_logits(language_model *lm, size_t head, size_t sequences, float **logits,
                            keel_error *err);

void language_clear(language_model *lm, size_t sequence);
void language_clear_all(language_model *lm);
