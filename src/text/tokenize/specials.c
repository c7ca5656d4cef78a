#include "text/tokenize/specials.h"

enum { ROOT = 0 };

static void add_token(special_finder *finder, slice text, token_id id, uint32_t *node_count) {
    finder->starts_with[(uint8_t)text.data[0]] = true;
    uint32_t node = ROOT;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        pair_slot *edge = pair_map_slot(&finder->trie, node, byte);
        if (!edge->rank) *edge = (pair_slot){node, byte, ++*node_count, NO_TOKEN};
        if (at + 1 == text.size) edge->token = id;
        node = edge->rank;
    }
}

keel_status specials_load(special_finder *finder, const vocabulary *vocab, keel_error *err) {
    size_t total = 0;
    for (size_t id = 0; id < vocab->size; id++) {
        if (!kind_is_special(vocab->entries[id].kind)) continue;
        size_t size = vocab_text(vocab, id).size;
        total += size;
        if (size > SPECIAL_TOKEN_MAX_SIZE || total > SPECIAL_TOKENS_MAX_TOTAL)
            return FAIL(err, KEEL_ERROR_LIMIT, REMEDY_DAMAGED,
                        TOKENIZER_KEY("tokens") ": special token %zu is past the limit of %d bytes "
                                                "each and %s in all",
                        id, SPECIAL_TOKEN_MAX_SIZE, format_size(SPECIAL_TOKENS_MAX_TOTAL).text);
    }
    if (!pair_map_create(&finder->trie, total)) return FAIL_MEMORY(err, "the special tokens");
    uint32_t node_count = 0;
    for (size_t id = 0; id < vocab->size; id++)
        if (kind_is_special(vocab->entries[id].kind))
            add_token(finder, vocab_text(vocab, id), (token_id)id, &node_count);
    return KEEL_OK;
}

void specials_free(special_finder *finder) {
    pair_map_free(&finder->trie);
}

/* A control token that starts at `at` must end by the position returned. */
static size_t control_limit(encode_options *options, size_t at) {
    if (!options->parse_control) return at;
    for (; options->literal_count; options->literals++, options->literal_count--) {
        byte_range literal = options->literals[0];
        if (literal.end > at && literal.end > literal.start) return literal.start;
    }
    return SIZE_MAX;
}

static special_match longest_at(const special_finder *finder, const vocabulary *vocab, slice text,
                                size_t start, size_t limit) {
    special_match match = {.token = NO_TOKEN};
    uint32_t node = ROOT;
    for (size_t end = start + 1; end <= text.size; end++) {
        const pair_slot *edge = pair_map_slot(&finder->trie, node, (uint8_t)text.data[end - 1]);
        if (!edge->rank) break;
        node = edge->rank;
        if (edge->token == NO_TOKEN) continue;
        if (end <= limit || !kind_is_control(vocab->entries[edge->token].kind))
            match = (special_match){{start, end}, edge->token};
    }
    return match;
}

special_match specials_next(const special_finder *finder, const vocabulary *vocab, slice text,
                            size_t start, encode_options *options) {
    for (size_t at = start; at < text.size; at++) {
        if (!finder->starts_with[(uint8_t)text.data[at]]) continue;
        special_match match = longest_at(finder, vocab, text, at, control_limit(options, at));
        if (match.token != NO_TOKEN) return match;
    }
    return (special_match){{text.size, text.size}, NO_TOKEN};
}
