/* The routes between text and tokens, which need no engine. */
#include "server/chat_fields.h"
#include "server/http/respond.h"
#include "server/mixed_text.h"
#include "server/routes.h"
#include "text/utf8.h"

typedef struct {
    const tokenizer *vocab;
    const token_id *ids;
    bool with_pieces;
} token_listing;

static json_t *listed_token(const void *user, size_t index) {
    const token_listing *listing = user;
    token_id id = listing->ids[index];
    if (!listing->with_pieces) return json_integer(id);
    slice piece = tokenizer_piece(listing->vocab, id, true);
    bool is_text = utf8_valid_size(piece) == piece.size;
    return json_pack("{siso}", "id", id, "piece",
                     is_text ? json_text(piece) : bytes_to_json(piece));
}

keel_status route_tokenize(call *c, keel_error *err) {
    const tokenizer *vocab = c->service->served.vocab;
    fields *f = &c->fields;
    const json_t *content = field_value(f, "content");
    encode_options options = {.add_special = field_flag(f, "add_special", false),
                              .parse_control = field_flag(f, "parse_special", true)};
    bool with_pieces = field_flag(f, "with_pieces", false);
    TRY(fields_finish(f, err));
    token_list tokens = {0};
    keel_status status = encode_mixed(vocab, "content", content, options, &tokens, err);
    if (status == KEEL_OK) {
        token_listing listing = {vocab, tokens.ids, with_pieces};
        json_t *list = packed_array(listed_token, &listing, 0, tokens.count);
        respond_json(c->x, 200, json_pack("{so}", "tokens", list));
    }
    token_list_free(&tokens);
    return status;
}

keel_status route_detokenize(call *c, keel_error *err) {
    const tokenizer *vocab = c->service->served.vocab;
    const json_t *ids = field_of_type(&c->fields, "tokens", JSON_ARRAY);
    if (!ids) field_refuse(&c->fields, "tokens", "an array of token ids");
    TRY(fields_finish(&c->fields, err));
    token_list tokens = {0};
    keel_status status = encode_mixed(vocab, "tokens", ids, (encode_options){0}, &tokens, err);
    if (status == KEEL_OK)
        respond_json(c->x, 200, json_pack("{so}", "content", decode_to_json(vocab, &tokens)));
    token_list_free(&tokens);
    return status;
}

/* It takes a whole chat request, whose other fields have no bearing on the prompt. */
keel_status route_apply_template(call *c, keel_error *err) {
    chat_prompt chat;
    TRY(read_chat_fields(c, &chat, err));
    strbuf text = {0};
    keel_status status = chat_prompt_text(&chat, &text, err);
    if (status == KEEL_OK)
        respond_json(c->x, 200, json_pack("{so}", "prompt", json_text(strbuf_slice(&text))));
    strbuf_free(&text);
    return status;
}
