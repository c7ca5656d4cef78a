#include "fuzz/support/fuzz.h"

enum { GUIDED_STEPS = 200, CLOSING_STEPS = 60 };

/* The longest allowed token that `guide` starts with, or else one that its first byte picks. */
static token_id follow(token_mask allowed, slice *guide) {
    const tokenizer *tok = chat_tokenizer();
    token_id choices[512], best = NO_TOKEN;
    size_t count = 0, longest = 0;
    for (token_id id = 0; id < (token_id)tokenizer_describe(tok)->vocab_size; id++) {
        if (!mask_has(allowed, (size_t)id) || tokenizer_is_end(tok, id)) continue;
        choices[count++] = id;
        if (id < 256 && id != (uint8_t)guide->data[0]) continue;
        slice piece = tokenizer_piece(tok, id, true);
        if (piece.size <= longest || !slice_starts_with(*guide, piece)) continue;
        best = id;
        longest = piece.size;
    }
    if (longest) *guide = (slice){guide->data + longest, guide->size - longest};
    return longest || !count ? best : choices[take_byte(guide) % count];
}

/* A byte's token has its number. */
static token_id closer(token_mask allowed) {
    for (const char *byte = "\"}]/<,:0n"; *byte; byte++)
        if (mask_has(allowed, (size_t)*byte)) return *byte;
    for (token_id id = (token_id)tokenizer_describe(chat_tokenizer())->vocab_size; id-- > 0;)
        if (mask_has(allowed, (size_t)id)) return id;
    return NO_TOKEN;
}

static bool walk(grammar_matcher *matcher, slice guide, token_list *tokens) {
    token_id end = tokenizer_describe(chat_tokenizer())->end_tokens[0];
    guide.size = MIN(guide.size, GUIDED_STEPS);
    for (size_t closing = 0; closing < CLOSING_STEPS; closing += !guide.size) {
        token_mask allowed;
        if (!passed(grammar_matcher_mask(matcher, &allowed, &last_error))) return false;
        bool is_complete = grammar_matcher_is_complete(matcher);
        MUST(!is_complete || mask_has(allowed, (size_t)end));
        token_id next = guide.size ? follow(allowed, &guide) : NO_TOKEN;
        if (next == NO_TOKEN && is_complete) return true;
        if (next == NO_TOKEN) next = closer(allowed);
        if (next == NO_TOKEN || next == end) return false;
        grammar_matcher_accept(matcher, next);
        if (!passed(grammar_matcher_status(matcher, &last_error))) {
            MUST(last_error.status == KEEL_ERROR_LIMIT);
            return false;
        }
        MUST(token_list_append(tokens, &next, 1));
    }
    return false;
}

bool walk_grammar(const grammar *rules, matcher_options options, slice guide, token_list *tokens) {
    static piece_index *pieces;
    if (!pieces) MUST_PASS(piece_index_create(chat_tokenizer(), &pieces, &last_error));
    grammar_matcher *matcher;
    if (!passed(grammar_matcher_create(rules, pieces, options, &matcher, &last_error)))
        return false;
    bool has_ended = walk(matcher, guide, tokens);
    grammar_matcher_free(matcher);
    return has_ended;
}
