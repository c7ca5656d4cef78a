#include "server/mixed_text.h"

#include "text/fields.h"
#include "text/json_values.h"

static keel_status read_token_id(const tokenizer *vocab, const char *field, const json_t *value,
                                 token_id *id, keel_error *err) {
    size_t size = tokenizer_describe(vocab)->vocab_size;
    json_int_t number = json_integer_value(value);
    if (!json_is_integer(value))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give each token as a whole number",
                    "the field '%s' holds something that is no token id", field);
    if (number < 0 || (size_t)number >= size)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "use ids from /tokenize",
                    "the field '%s' holds the token id %lld, but ids run from 0 to %zu", field,
                    (long long)number, size - 1);
    *id = (token_id)number;
    return KEEL_OK;
}

keel_status encode_mixed(const tokenizer *vocab, const char *field, const json_t *value,
                         encode_options options, token_list *tokens, keel_error *err) {
    if (json_is_string(value))
        return tokenizer_encode(vocab, slice_of_json(value), options, tokens, err);
    if (!json_is_array(value))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a string, or an array of strings and token ids",
                    "the field '%s' is %s", field, value ? "not valid" : "missing");
    for (size_t i = 0; i < json_array_size(value); i++, options.add_special = false) {
        const json_t *item = json_array_get(value, i);
        if (json_is_string(item)) {
            TRY(tokenizer_encode(vocab, slice_of_json(item), options, tokens, err));
            continue;
        }
        token_id id;
        TRY(read_token_id(vocab, field, item, &id, err));
        if (!token_list_append(tokens, &id, 1)) return FAIL_MEMORY(err, "the tokens");
    }
    return KEEL_OK;
}

json_t *decode_to_json(const tokenizer *vocab, const token_list *tokens) {
    strbuf text = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        slice piece = tokenizer_piece(vocab, tokens->ids[i], true);
        strbuf_append(&text, piece.data, piece.size);
    }
    json_t *value = text.failed ? NULL : json_text(strbuf_slice(&text));
    strbuf_free(&text);
    return value;
}

json_t *bytes_to_json(slice bytes) {
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.size; i++)
        array = with_item(array, json_integer((uint8_t)bytes.data[i]));
    return array;
}
