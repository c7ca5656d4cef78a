#include "generate/form.h"

keel_status form_compile(const output_form *form, const tokenizer *vocab, grammar **rules,
                         keel_error *err) {
    *rules = NULL;
    if (form->gbnf.data && form->json)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "the request has both a grammar and a schema");
    if (form->json) return grammar_from_schema(form->schema, rules, err);
    return form->gbnf.data ? grammar_compile(form->gbnf, vocab, rules, err) : KEEL_OK;
}

keel_status form_check(const output_form *form, const tokenizer *vocab, keel_error *err) {
    grammar *rules;
    TRY(form_compile(form, vocab, &rules, err));
    grammar_free(rules);
    return KEEL_OK;
}
