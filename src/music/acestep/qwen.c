#include "music/acestep/qwen.h"

#include "music/acestep/prompts.h"
#include "music/vocabulary.h"

enum { MOST_BYTES_A_TOKEN = 128 };

keel_status ace_qwen_open(const gguf_file *file, size_t tokens, ace_qwen *qwen, keel_error *err) {
    json_t *config;
    TRY(music_read_json_key(file, "acestep.config_json", &config, err));
    keel_status status = language_open(file, config, &qwen->model, err);
    json_decref(config);
    TRY(status);
    TRY(vocabulary_from_gguf(file, &qwen->tok, err));
    size_t rows = language_describe(qwen->model)->vocab_size;
    size_t plain = tokenizer_describe(qwen->tok)->vocab_size;
    if (rows >= tokens && plain == ACE_END_OF_TEXT) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "use the files that acestep.cpp publishes",
                "%s has %zu tokens and %zu embeddings, but ACE-Step needs %d and at least %zu",
                gguf_path(file), plain, rows, ACE_END_OF_TEXT, tokens);
}

void ace_qwen_close(ace_qwen *qwen) {
    language_close(qwen->model);
    tokenizer_free(qwen->tok);
    *qwen = (ace_qwen){0};
}

static keel_status check_length(const tokenizer *tok, const char *field, slice text, size_t most,
                                keel_error *err) {
    if (!text.size) return KEEL_OK;
    token_list tokens = {0};
    bool is_huge = text.size > most * MOST_BYTES_A_TOKEN;
    keel_status status = is_huge ? KEEL_OK : vocabulary_encode(tok, text, &tokens, err);
    if (is_huge || tokens.count > most)
        status =
            FAIL(err, KEEL_ERROR_ARGUMENT, "shorten it",
                 "the field '%s' is longer than the %zu tokens that ACE-Step takes", field, most);
    token_list_free(&tokens);
    return status;
}

keel_status ace_check_lengths(const ace_qwen *qwen, const ace_request *request, keel_error *err) {
    const ace_brief *brief = &request->brief;
    const tokenizer *tok = qwen->tok;
    TRY(check_length(tok, "caption", strbuf_slice(&brief->caption), ACE_MAX_CAPTION_TOKENS, err));
    TRY(check_length(tok, "lyrics", strbuf_slice(&brief->lyrics), ACE_MAX_LYRIC_TOKENS, err));
    return check_length(tok, "lm_negative_prompt", request->language.negative_prompt,
                        ACE_MAX_CAPTION_TOKENS, err);
}
