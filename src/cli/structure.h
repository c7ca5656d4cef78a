/* The form that --grammar, --json-schema and their file flags give to each answer. */
#pragma once

#include "cli/options.h"
#include "generate/form.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    strbuf source;
    json_t *schema;
    output_form form;
} answer_structure;

/* All that needs no model. */
keel_status structure_read(answer_structure *s, const structure_flags *flags, keel_error *err);
keel_status structure_check(const answer_structure *s, const structure_flags *flags,
                            const tokenizer *vocab, keel_error *err);
void structure_close(answer_structure *s);
