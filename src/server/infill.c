#include "server/infill.h"

#include "server/mixed_text.h"

/* Files often leave the key out. The spellings are those that llama.cpp knows. */
static const struct {
    const char *key, *old_key;
    const char *spellings[8];
} known[INFILL_MARKER_COUNT] = {
    {"tokenizer.ggml.fim_pre_token_id",
     "tokenizer.ggml.prefix_token_id",
     {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", " <PRE>",
      "<|code_prefix|>", "<|prefix|>"}},
    {"tokenizer.ggml.fim_suf_token_id",
     "tokenizer.ggml.suffix_token_id",
     {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", " <SUF>",
      "<|code_suffix|>", "<|suffix|>"}},
    {"tokenizer.ggml.fim_mid_token_id",
     "tokenizer.ggml.middle_token_id",
     {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", " <MID>",
      "<|code_middle|>", "<|middle|>"}},
    {"tokenizer.ggml.fim_rep_token_id",
     NULL,
     {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {"tokenizer.ggml.fim_sep_token_id", NULL, {"<|file_sep|>"}},
};

static token_id find_spelled(const tokenizer *vocab, infill_marker marker) {
    for (token_id id = 0; (size_t)id < tokenizer_describe(vocab)->vocab_size; id++) {
        if (tokenizer_kind(vocab, id) != TOKEN_CONTROL) continue;
        for (size_t i = 0; i < COUNT_OF(known->spellings) && known[marker].spellings[i]; i++)
            if (slice_is(tokenizer_piece(vocab, id, true), known[marker].spellings[i])) return id;
    }
    return NO_TOKEN;
}

keel_status infill_find_tokens(const gguf_file *file, const tokenizer *vocab, infill_tokens *found,
                               keel_error *err) {
    for (infill_marker marker = 0; marker < INFILL_MARKER_COUNT; marker++) {
        const char *key = known[marker].key;
        if (known[marker].old_key && !gguf_find_value(file, key)) key = known[marker].old_key;
        uint32_t id;
        TRY(gguf_get_uint_or(file, key, 0, UINT32_MAX, UINT32_MAX, &id, err));
        bool is_named = id < tokenizer_describe(vocab)->vocab_size;
        found->of[marker] = is_named ? (token_id)id : find_spelled(vocab, marker);
    }
    return KEEL_OK;
}

typedef struct {
    const infill_tokens *markers;
    const tokenizer *vocab;
    fields *f;
    encode_options options;
    token_list *prompt;
    keel_error *err;
} builder;

static keel_status add_token(const builder *b, token_id id) {
    return token_list_append(b->prompt, &id, 1) ? KEEL_OK : FAIL_MEMORY(b->err, "the prompt");
}

static keel_status add_text(const builder *b, slice text) {
    return tokenizer_encode(b->vocab, text, b->options, b->prompt, b->err);
}

static keel_status add_field(const builder *b, const char *name) {
    const json_t *value = field_value(b->f, name);
    return value ? encode_mixed(b->vocab, name, value, b->options, b->prompt, b->err) : KEEL_OK;
}

static keel_status add_heading(const builder *b, infill_marker marker, slice name) {
    if (b->markers->of[marker] == NO_TOKEN) return KEEL_OK;
    TRY(add_token(b, b->markers->of[marker]));
    strbuf line = {0};
    strbuf_append(&line, name.data, name.size);
    strbuf_putc(&line, '\n');
    keel_status status =
        line.failed ? FAIL_MEMORY(b->err, "the prompt") : add_text(b, strbuf_slice(&line));
    strbuf_free(&line);
    return status;
}

/* The names that stand in for the project and the file are llama-server's. */
static keel_status add_other_files(const builder *b) {
    const json_t *files = field_of_type(b->f, "input_extra", JSON_ARRAY);
    TRY(add_heading(b, INFILL_REPOSITORY, slice_of("myproject")));
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *text = json_object_get(json_array_get(files, i), "text");
        const json_t *name = json_object_get(json_array_get(files, i), "filename");
        if (!json_is_string(text) || (name && !json_is_string(name))) {
            field_refuse(b->f, "input_extra",
                         "an array of {\"filename\": \"...\", \"text\": \"...\"}");
            break;
        }
        TRY(add_heading(b, INFILL_FILE, name ? slice_of_json(name) : slice_of("tmp")));
        if (b->markers->of[INFILL_FILE] == NO_TOKEN)
            TRY(add_text(b, slice_of("\n\n--- snippet ---\n\n")));
        TRY(add_text(b, slice_of_json(text)));
    }
    return add_heading(b, INFILL_FILE, slice_of("filename"));
}

/* The names of the fields. `typed` follows the prefix, and may be NULL. */
typedef struct {
    const char *prefix, *typed, *suffix;
    bool has_other_files;
} infill_form;

static keel_status add_side(const builder *b, const infill_form *form, bool is_suffix) {
    const char *name = is_suffix ? form->suffix : form->prefix;
    if (!field_value(b->f, name)) field_refuse(b->f, name, "a string, which may be empty");
    TRY(add_token(b, b->markers->of[is_suffix ? INFILL_SUFFIX : INFILL_PREFIX]));
    TRY(add_field(b, name));
    return is_suffix || !form->typed ? KEEL_OK : add_field(b, form->typed);
}

bool infill_is_possible(const infill_tokens *markers) {
    for (infill_marker marker = 0; marker <= INFILL_MIDDLE; marker++)
        if (markers->of[marker] == NO_TOKEN) return false;
    return true;
}

static keel_status build(const infill_request *r, const infill_form *form, fields *f,
                         token_list *prompt, keel_error *err) {
    if (!infill_is_possible(r->markers))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "serve a model for code that has them",
                    "the model has no tokens for filling in the middle");
    const builder b = {r->markers, r->vocab, f, {.bound = r->bound}, prompt, err};
    const tokenizer_info *info = tokenizer_describe(r->vocab);
    if (info->add_bos) TRY(add_token(&b, info->bos));
    if (form->has_other_files) TRY(add_other_files(&b));
    TRY(add_side(&b, form, r->suffix_first));
    TRY(add_side(&b, form, !r->suffix_first));
    return add_token(&b, r->markers->of[INFILL_MIDDLE]);
}

keel_status infill_prompt(const infill_request *r, fields *f, token_list *prompt, keel_error *err) {
    return build(r, &(infill_form){"input_prefix", "prompt", "input_suffix", true}, f, prompt, err);
}

keel_status infill_plain_prompt(const infill_request *r, fields *f, token_list *prompt,
                                keel_error *err) {
    return build(r, &(infill_form){"prompt", NULL, "suffix", false}, f, prompt, err);
}
