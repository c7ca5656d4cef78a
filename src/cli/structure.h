/* The form that --grammar, --json-schema and their file flags give to each answer. */
#pragma once

#include "cli/options.h"
#include "text/grammar.h"

/* Start from {0}, and close it even after a failure. All is NULL if no flag asks for a form. */
typedef struct {
    strbuf source;
    json_t *schema;
    grammar *rules;
    piece_index *pieces;
    grammar_matcher *matcher;
} answer_structure;

/* All that needs no model. */
keel_status structure_read(answer_structure *s, const structure_flags *flags, keel_error *err);
keel_status structure_prepare(answer_structure *s, const structure_flags *flags,
                              const tokenizer *vocab, keel_error *err);
void structure_close(answer_structure *s);
