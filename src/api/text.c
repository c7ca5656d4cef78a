/* Text and conversations to tokens, and back. */
#include "api/boundary.h"
#include "api/chat.h"

static keel_status check_flags(uint32_t flags, keel_error *err) {
    if (!(flags & ~(uint32_t)(KEEL_TEXT_ADD_SPECIAL | KEEL_TEXT_CONTROL | KEEL_TEXT_PIECES)))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use only the flags in keel_text_flag",
                "keel %s does not know the flags %#x", keel_version(), flags);
}

static keel_status hand_over(keel_status status, token_list *list, keel_token **tokens,
                             size_t *count) {
    if (status != KEEL_OK) token_list_free(list);
    *tokens = list->ids;
    *count = list->count;
    return status;
}

static keel_status encode_text(const keel_model *m, const char *text, size_t size, uint32_t flags,
                               token_list *list, keel_error *err) {
    TRY(check_flags(flags, err));
    encode_options options = {.add_special = flags & KEEL_TEXT_ADD_SPECIAL,
                              .parse_control = flags & KEEL_TEXT_CONTROL};
    return tokenizer_encode(m->vocab, (slice){size ? text : "", size}, options, list, err);
}

keel_status keel_tokenize(const keel_model *m, const char *text, size_t text_size, uint32_t flags,
                          keel_token **tokens, size_t *count, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(tokens, err);
    REQUIRE(count, err);
    *tokens = NULL;
    *count = 0;
    REQUIRE(m, err);
    if (text_size) REQUIRE(text, err);
    token_list list = {0};
    return hand_over(encode_text(m, text, text_size, flags, &list, err), &list, tokens, count);
}

static void append_pieces(const tokenizer *vocab, const keel_token *tokens, size_t count,
                          bool show_control, strbuf *text) {
    for (size_t i = 0; i < count; i++) {
        slice piece = tokenizer_piece(vocab, tokens[i], show_control);
        strbuf_append(text, piece.data, piece.size);
    }
}

keel_status keel_detokenize(const keel_model *m, const keel_token *tokens, size_t count,
                            uint32_t flags, char **text, size_t *text_size, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(text, err);
    REQUIRE(text_size, err);
    *text = NULL;
    *text_size = 0;
    REQUIRE(m, err);
    if (count) REQUIRE(tokens, err);
    TRY(check_flags(flags, err));
    /* A model may have more rows of logits than its vocabulary has pieces. */
    size_t ids = MAX(m->info.vocab_size, tokenizer_describe(m->vocab)->vocab_size);
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= ids)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "use ids from this model's own tokenizer",
                        "token id %d is not in the vocabulary", tokens[i]);
    strbuf decoded = {0};
    bool show_control = flags & KEEL_TEXT_CONTROL;
    if (flags & KEEL_TEXT_PIECES)
        append_pieces(m->vocab, tokens, count, show_control, &decoded);
    else
        tokenizer_decode(m->vocab, tokens, count, show_control, &decoded);
    strbuf_putc(&decoded, '\0');
    if (decoded.failed) {
        strbuf_free(&decoded);
        return FAIL_MEMORY(err, "the text");
    }
    *text = decoded.data;
    *text_size = decoded.size - 1;
    return KEEL_OK;
}

keel_status keel_tokenize_chat(const keel_model *m, const keel_chat *chat, keel_token **tokens,
                               size_t *count, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(tokens, err);
    REQUIRE(count, err);
    *tokens = NULL;
    *count = 0;
    REQUIRE(m, err);
    REQUIRE(chat, err);
    chat_parts parts = {0};
    chat_prompt prompt;
    reply_start start = {0};
    token_list list = {0};
    keel_status status = chat_parts_read(&parts, m, chat, &prompt, err);
    if (status == KEEL_OK) status = chat_prompt_tokens(&prompt, &list, &start, err);
    strbuf_free(&start.written);
    chat_parts_close(&parts);
    return hand_over(status, &list, tokens, count);
}
