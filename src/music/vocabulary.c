#include "music/vocabulary.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "text/fields.h"

#define RULE "qwen2"
#define FAIL_JSON(err, what) FAIL(err, KEEL_ERROR_FORMAT, "download it again", what)

/* A converter leaves an unused id empty, and only special tokens come after one. */
static size_t count_until_gap(const gguf_value *tokens) {
    size_t count = 0, position = 0;
    while (count < tokens->count && gguf_next_string(tokens, &position).size) count++;
    return count;
}

keel_status vocabulary_from_gguf(const gguf_file *file, tokenizer **loaded, keel_error *err) {
    const gguf_value *tokens, *merges;
    TRY(gguf_get_array(file, "tokenizer.ggml.tokens", GGUF_STRINGS, &tokens, err));
    TRY(gguf_get_array(file, "tokenizer.ggml.merges", GGUF_STRINGS, &merges, err));
    gguf_value plain = *tokens;
    plain.count = count_until_gap(tokens);
    keel_status status = tokenizer_load_lists(&plain, merges, RULE, loaded, err);
    if (status != KEEL_OK) error_prefix(err, "%s", gguf_path(file));
    return status;
}

/* Adds a string as GGUF stores it; with a `second`, the two with a space between them. */
static void add_string(strbuf *list, slice first, const slice *second) {
    uint64_t size = first.size + (second ? 1 + second->size : 0);
    strbuf_append(list, &size, sizeof size);
    strbuf_append(list, first.data, first.size);
    if (!second) return;
    strbuf_putc(list, ' ');
    strbuf_append(list, second->data, second->size);
}

static keel_status list_tokens(json_t *vocab, strbuf *list, keel_error *err) {
    size_t count = json_object_size(vocab), placed = 0;
    const char **by_id = NEW_ARRAY(const char *, count), *text;
    if (!by_id) return FAIL_MEMORY(err, "the vocabulary");
    json_t *number;
    json_object_foreach(vocab, text, number) {
        size_t id = (size_t)json_integer_value(number);
        if (json_is_integer(number) && id < count) by_id[id] = text;
    }
    for (; placed < count && by_id[placed]; placed++)
        add_string(list, slice_of(by_id[placed]), NULL);
    mem_free(by_id);
    if (count && placed == count) return KEEL_OK;
    return FAIL_JSON(err, "model.vocab does not number its tokens from 0 without a gap");
}

/* Older files have each merge as one string, and newer ones as two. */
static keel_status list_merges(const json_t *merges, strbuf *list, keel_error *err) {
    if (!json_is_array(merges)) return FAIL_JSON(err, "model.merges is missing");
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        bool is_pair = json_array_size(merge) == 2;
        slice first = slice_of_json(is_pair ? json_array_get(merge, 0) : merge);
        slice second = slice_of_json(json_array_get(merge, 1));
        if (!first.data || (is_pair && !second.data))
            return FAIL_JSON(err, "model.merges holds something other than pairs of tokens");
        add_string(list, first, is_pair ? &second : NULL);
    }
    return KEEL_OK;
}

static gguf_value as_array(const strbuf *list, size_t count) {
    return (gguf_value){.kind = GGUF_STRING,
                        .is_array = true,
                        .count = count,
                        .data = (const uint8_t *)list->data,
                        .bytes = list->size};
}

keel_status vocabulary_from_json(const json_t *root, tokenizer **loaded, keel_error *err) {
    const json_t *model = json_object_get(root, "model");
    json_t *vocab = json_object_get(model, "vocab"), *pairs = json_object_get(model, "merges");
    strbuf token_bytes = {0}, merge_bytes = {0};
    keel_status status = list_tokens(vocab, &token_bytes, err);
    if (status == KEEL_OK) status = list_merges(pairs, &merge_bytes, err);
    if (status == KEEL_OK && (token_bytes.failed || merge_bytes.failed))
        status = FAIL_MEMORY(err, "the vocabulary");
    gguf_value tokens = as_array(&token_bytes, json_object_size(vocab));
    gguf_value merges = as_array(&merge_bytes, json_array_size(pairs));
    if (status == KEEL_OK) status = tokenizer_load_lists(&tokens, &merges, RULE, loaded, err);
    strbuf_free(&token_bytes);
    strbuf_free(&merge_bytes);
    return status;
}

keel_status vocabulary_encode(const tokenizer *tok, slice text, token_list *tokens,
                              keel_error *err) {
    if (!text.size) return KEEL_OK;
    utf8proc_uint8_t *composed;
    utf8proc_ssize_t size =
        utf8proc_map((const utf8proc_uint8_t *)text.data, (utf8proc_ssize_t)text.size, &composed,
                     UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size == UTF8PROC_ERROR_NOMEM) return FAIL_MEMORY(err, "the text");
    if (size >= 0) text = (slice){(const char *)composed, (size_t)size};
    keel_status status = tokenizer_encode(tok, text, (encode_options){0}, tokens, err);
    free(composed);
    return status;
}
