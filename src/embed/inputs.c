/* From texts to the tokens that an embedding model or a reranker takes. */
#include "base/alloc.h"
#include "embed/embedder.h"

void embed_inputs_clear(embed_inputs *inputs) {
    inputs->count = inputs->tokens.count = 0;
}

void embed_inputs_free(embed_inputs *inputs) {
    token_list_free(&inputs->tokens);
    mem_free(inputs->items);
    *inputs = (embed_inputs){0};
}

/* An input while its tokens are appended to the list. */
typedef struct {
    size_t first;
    size_t query_end;          /* zero unless it is a pair for an encoder */
    size_t cut_start, cut_end; /* the tokens that truncation may take, last first */
} draft;

static keel_status accept(const embedder *e, embed_inputs *inputs, draft d, keel_error *err) {
    token_list *tokens = &inputs->tokens;
    size_t count = tokens->count - d.first, excess = count - MIN(count, e->info.longest);
    if (count == 0) return FAIL(err, KEEL_ERROR_ARGUMENT, "leave it out", "it has no tokens");
    if (excess && (!inputs->truncates || excess > d.cut_end - d.cut_start)) {
        inputs->refused_length = count;
        return FAIL(err, KEEL_ERROR_LIMIT,
                    inputs->truncates ? "shorten it" : "split it, or ask for it to be truncated",
                    "it has %zu tokens, but the model takes at most %zu", count, e->info.longest);
    }
    if (!RESERVE(inputs->items, inputs->capacity, inputs->count + 1))
        return FAIL_MEMORY(err, "the inputs");
    memmove(tokens->ids + d.cut_end - excess, tokens->ids + d.cut_end,
            (tokens->count - d.cut_end) * sizeof *tokens->ids);
    tokens->count -= excess;
    count -= excess;
    inputs->items[inputs->count++] =
        (embed_input){d.first, count, d.query_end ? d.query_end - d.first : count};
    return KEEL_OK;
}

static keel_status settle(const embedder *e, embed_inputs *inputs, draft d, keel_status status,
                          keel_error *err) {
    if (status == KEEL_OK) status = accept(e, inputs, d, err);
    if (status != KEEL_OK) inputs->tokens.count = d.first;
    return status;
}

static keel_status check_kind(const embedder *e, bool is_pair, keel_error *err) {
    if (is_pair == (e->info.pooling == POOLING_RANK)) return KEEL_OK;
    if (is_pair)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a reranker",
                    "the model gives embeddings, and no scores");
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use an embedding model",
                "the model is a reranker, and gives no embeddings");
}

keel_status embedder_add_text(const embedder *e, embed_inputs *inputs, slice text,
                              keel_error *err) {
    TRY(check_kind(e, false, err));
    const tokenizer_info *marks = tokenizer_describe(e->vocab);
    draft d = {.first = inputs->tokens.count};
    encode_options options = {.add_special = true, .parse_control = true};
    TRY(tokenizer_encode(e->vocab, text, options, &inputs->tokens, err));
    d.cut_end = inputs->tokens.count - marks->add_eos;
    d.cut_start = MIN(d.first + marks->add_bos, d.cut_end);
    return settle(e, inputs, d, KEEL_OK, err);
}

static keel_status append(token_list *tokens, const token_id *ids, size_t count, keel_error *err) {
    return token_list_append(tokens, ids, count) ? KEEL_OK : FAIL_MEMORY(err, "the inputs");
}

keel_status embedder_add_tokens(const embedder *e, embed_inputs *inputs, const token_id *ids,
                                size_t count, keel_error *err) {
    TRY(check_kind(e, false, err));
    uint32_t known = model_describe(e->m)->vocab_size;
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (uint32_t)ids[i] >= known)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "send the text, or this model's tokens",
                        "the token %d is not among the model's %u", ids[i], known);
    size_t first = inputs->tokens.count;
    bool is_closed = count && ids[count - 1] == tokenizer_describe(e->vocab)->eos;
    draft d = {.first = first, .cut_start = first, .cut_end = first + count - is_closed};
    return settle(e, inputs, d, append(&inputs->tokens, ids, count, err), err);
}

/* Pairs. A control token's name in a query or a document is only text. */

static keel_status frame_pair(const embedder *e, token_list *tokens, slice query, slice document,
                              draft *d, keel_error *err) {
    const tokenizer_info *marks = tokenizer_describe(e->vocab);
    if (marks->eos == NO_TOKEN)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "the model has no token to part two texts");
    if (marks->add_bos) TRY(append(tokens, &marks->bos, 1, err));
    TRY(tokenizer_encode(e->vocab, query, (encode_options){0}, tokens, err));
    for (size_t i = 0; i < marks->pair_separators; i++) TRY(append(tokens, &marks->eos, 1, err));
    d->query_end = d->cut_start = tokens->count;
    TRY(tokenizer_encode(e->vocab, document, (encode_options){0}, tokens, err));
    d->cut_end = tokens->count;
    return append(tokens, &marks->eos, 1, err);
}

typedef struct {
    slice before, between, after;
} pair_template;

static bool split_template(slice source, pair_template *parts) {
    const slice query = slice_of("{query}"), document = slice_of("{document}");
    const char *end = source.data + source.size;
    const char *first = memmem(source.data, source.size, query.data, query.size);
    if (!first) return false;
    const char *middle = first + query.size;
    const char *second = memmem(middle, (size_t)(end - middle), document.data, document.size);
    if (!second) return false;
    const char *last = second + document.size;
    *parts = (pair_template){{source.data, (size_t)(first - source.data)},
                             {middle, (size_t)(second - middle)},
                             {last, (size_t)(end - last)}};
    return true;
}

/* As in Qwen's own code, the template's end is encoded apart, so truncation leaves it whole. */
static keel_status fill_template(const embedder *e, token_list *tokens, slice source, slice query,
                                 slice document, draft *d, keel_error *err) {
    pair_template parts;
    if (!split_template(source, &parts))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "the model's rerank template lacks {query}, followed by {document}");
    const slice pieces[] = {parts.before, query, parts.between, document};
    byte_range literals[2];
    strbuf text = {0};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        if (i % 2) literals[i / 2] = (byte_range){text.size, text.size + pieces[i].size};
        strbuf_append(&text, pieces[i].data, pieces[i].size);
    }
    encode_options options = {.parse_control = true, .literals = literals, .literal_count = 1};
    slice start = {text.data, literals[1].start};
    keel_status status = text.failed ? FAIL_MEMORY(err, "the inputs")
                                     : tokenizer_encode(e->vocab, start, options, tokens, err);
    d->cut_start = tokens->count;
    tokens->count = d->first;
    options.literal_count = 2;
    if (status == KEEL_OK)
        status = tokenizer_encode(e->vocab, strbuf_slice(&text), options, tokens, err);
    strbuf_free(&text);
    TRY(status);
    d->cut_end = tokens->count;
    d->cut_start = MIN(d->cut_start, d->cut_end);
    options = (encode_options){.parse_control = true, .continues = true};
    return tokenizer_encode(e->vocab, parts.after, options, tokens, err);
}

keel_status embedder_add_pair(const embedder *e, embed_inputs *inputs, slice query, slice document,
                              keel_error *err) {
    TRY(check_kind(e, true, err));
    slice source = tokenizer_chat_template(e->vocab, "rerank");
    draft d = {.first = inputs->tokens.count};
    keel_status status = source.data
                             ? fill_template(e, &inputs->tokens, source, query, document, &d, err)
                             : frame_pair(e, &inputs->tokens, query, document, &d, err);
    return settle(e, inputs, d, status, err);
}
