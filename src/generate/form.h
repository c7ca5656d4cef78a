/* The form that an answer's text must have. */
#pragma once

#include "text/grammar.h"

/* {0} leaves it free. */
typedef struct {
    slice gbnf; /* `data` is NULL for none */
    bool json;
    const json_t *schema; /* for `json`; NULL is any object */
} output_form;

/* `rules` is NULL if the text is free. Only GBNF needs `vocab`. */
keel_status form_compile(const output_form *form, const tokenizer *vocab, grammar **rules,
                         keel_error *err);

/* Whether it compiles, so that a mistake shows before a model is loaded. */
keel_status form_check(const output_form *form, const tokenizer *vocab, keel_error *err);
