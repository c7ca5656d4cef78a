/* Has the language model complete a brief. It is handed every field's name and every known value,
 * and may pick only tokens that lead to a valid value, so no model can write a bad one. */
#pragma once

#include "music/acestep/prompts.h"
#include "text/sampler.h"

enum {
    ACE_WRITER_ROWS = ACE_TURN_END + 1, /* it needs the logits of no later token */
    ACE_MAX_FIELD_TOKENS = 128,         /* for all the names and values */
};

typedef struct {
    const tokenizer *tok;
    sampler *chooser; /* of ACE_WRITER_ROWS tokens */
    bool rewrites_caption;
    /* Continues the model's text, and gives logits for what follows, which may be changed. */
    keel_status (*continue_with)(void *user, const token_id *tokens, size_t count, float **logits,
                                 keel_error *err);
    void *user;
    void (*show_caption)(slice caption); /* if it changes; or NULL */
    bool rewrites_lyrics;                /* though the brief has some */
} ace_writer;

/* Whether there is anything to write. A language alone is not missed. */
bool ace_brief_has_gaps(const ace_brief *brief);

/* The most tokens that ace_write adds to the model's text. */
size_t ace_most_written(const ace_brief *brief, bool rewrites_caption);

/* The model has been given ace_writing_prompt. */
keel_status ace_write(const ace_writer *writer, ace_brief *brief, keel_error *err);
