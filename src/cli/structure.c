#include "cli/structure.h"

#include "base/json_parse.h"
#include "cli/input.h"
#include "cli/parse.h"

static keel_status name_file(const char *path, keel_status status, keel_error *err) {
    if (path && status != KEEL_OK) error_prefix(err, "%s", path);
    return status;
}

static keel_status compile_schema(answer_structure *s, keel_error *err) {
    json_error_t fault;
    s->schema = json_parse(strbuf_slice(&s->source),
                           JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_APPROXIMATE, &fault);
    if (!s->schema) TRY(json_check_room(&fault, "the schema", err));
    if (!s->schema)
        return FAIL(err, KEEL_ERROR_FORMAT,
                    "give JSON such as '{\"type\": \"object\"}' to -j, or a file's name to -jf",
                    "line %d of the schema is not JSON: %s", fault.line, fault.text);
    s->form = (output_form){.json = true, .schema = s->schema};
    return form_check(&s->form, NULL, err);
}

keel_status structure_read(answer_structure *s, const structure_flags *flags, keel_error *err) {
    if (!!flags->grammar + !!flags->grammar_file + !!flags->schema + !!flags->schema_file > 1)
        return FAIL_USAGE(err, "give only one",
                          "more than one of --grammar, --grammar-file, -j and -jf is given");
    const char *text = flags->grammar ? flags->grammar : flags->schema;
    const char *path = flags->grammar_file ? flags->grammar_file : flags->schema_file;
    if (text) TRY(read_text_argument(text, TEXT_FOR_READING, &s->source, err));
    if (path) TRY(read_text_file(path, TEXT_FOR_READING, &s->source, err));
    if (flags->grammar || flags->grammar_file) s->form.gbnf = strbuf_slice(&s->source);
    if (!flags->schema && !flags->schema_file) return KEEL_OK;
    return name_file(path, compile_schema(s, err), err);
}

keel_status structure_check(const answer_structure *s, const structure_flags *flags,
                            const tokenizer *vocab, keel_error *err) {
    if (!s->form.gbnf.data) return KEEL_OK;
    return name_file(flags->grammar_file, form_check(&s->form, vocab, err), err);
}

void structure_close(answer_structure *s) {
    json_decref(s->schema);
    strbuf_free(&s->source);
}
