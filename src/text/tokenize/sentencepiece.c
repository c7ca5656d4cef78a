#include "text/tokenize/sentencepiece.h"

#include <math.h>

#include "base/alloc.h"
#include "text/tokenize/bpe.h"
#include "text/utf8.h"

#define KEY_SCORES TOKENIZER_KEY("scores")

enum { NEIGHBOUR_HASH_BITS = 21 };

typedef struct {
    uint32_t code;
    uint32_t size;
} character;

/* An invalid byte counts as a character. */
static character character_at(slice text, size_t at) {
    uint32_t code = (uint8_t)text.data[at];
    size_t size = code < 0x80 ? 1 : utf8_decode((slice){text.data + at, text.size - at}, &code);
    return (character){code, (uint32_t)MAX(size, 1)};
}

static size_t neighbour_bit(character left, character right) {
    return ((uint64_t)left.code << 21 | right.code) * 0x9e3779b97f4a7c15 >>
           (64 - NEIGHBOUR_HASH_BITS);
}

static void note_neighbours(sentencepiece *model, slice text) {
    character left = character_at(text, 0);
    for (size_t at = left.size; at < text.size; at += left.size) {
        character right = character_at(text, at);
        size_t bit = neighbour_bit(left, right);
        model->neighbours[bit / 8] |= 1u << bit % 8;
        left = right;
    }
}

static uint32_t rank_of_score(float score) {
    uint32_t bits;
    score += 0.0f; /* minus zero ties with zero */
    memcpy(&bits, &score, sizeof bits);
    return signbit(score) ? bits : INT32_MAX - bits;
}

static keel_status read_ranks(sentencepiece *model, const gguf_file *file, keel_error *err) {
    const vocabulary *vocab = model->vocab;
    const gguf_value *scores;
    TRY(vocab_parallel_array(vocab, file, KEY_SCORES, GGUF_NUMBERS, &scores, err));
    model->ranks = NEW_ARRAY(uint32_t, vocab->size);
    if (!model->ranks) return FAIL_MEMORY(err, "the vocabulary");
    for (size_t id = 0; id < vocab->size; id++) {
        float score = scores ? (float)gguf_number_at(scores, id) : 0;
        if (isnan(score)) return FAIL_VOCAB(err, KEY_SCORES ": token %zu has a score of NaN", id);
        model->ranks[id] = rank_of_score(score);
    }
    return KEEL_OK;
}

keel_status sentencepiece_load(sentencepiece *model, const vocabulary *vocab, const gguf_file *file,
                               bool by_merges, keel_error *err) {
    model->vocab = vocab;
    model->neighbours = NEW_ARRAY(uint8_t, ((size_t)1 << NEIGHBOUR_HASH_BITS) / 8);
    if (!model->neighbours) return FAIL_MEMORY(err, "the vocabulary");
    for (size_t id = 0; id < vocab->size; id++)
        if (kind_is_text(vocab->entries[id].kind)) note_neighbours(model, vocab_text(vocab, id));
    return by_merges ? bpe_load_merges(&model->merges, vocab, file, err)
                     : read_ranks(model, file, err);
}

void sentencepiece_free(sentencepiece *model) {
    mem_free(model->ranks);
    pair_map_free(&model->merges);
    mem_free(model->neighbours);
}

static joining join_by_text(const void *rules, slice text, token_id left, token_id right) {
    (void)left;
    (void)right;
    const sentencepiece *model = rules;
    token_id token = vocab_find_text(model->vocab, text);
    return (joining){token == NO_TOKEN ? 0 : model->ranks[token], token};
}

static void encode_word(const sentencepiece *model, slice word, encoder *enc) {
    /* Not every file has the merges that make a run of newlines. */
    token_id lines =
        !model->ranks && word.data[0] == '\n' ? vocab_find_text(model->vocab, word) : NO_TOKEN;
    if (lines != NO_TOKEN) {
        encoder_emit(enc, lines);
        return;
    }
    if (!encoder_begin_word(enc, word.size)) return;
    for (uint32_t at = 0, previous = 0; at < word.size; previous = at, at = enc->symbols[at].end) {
        uint32_t size = character_at(word, at).size;
        token_id token = vocab_find_text(model->vocab, (slice){word.data + at, size});
        enc->symbols[at] = (symbol){previous, at + size, .token = token};
    }
    if (model->ranks)
        encoder_merge(enc, word, join_by_text, model);
    else
        encoder_merge(enc, word, join_by_pair, &model->merges);
}

/* No token spans two characters that never meet in one. Cutting there changes no result, and keeps
 * the merging within the cache. Gemma 4 also keeps newlines apart from other text. */
static size_t word_end(const sentencepiece *model, slice text, size_t start) {
    character left = character_at(text, start);
    size_t at = start + left.size;
    for (; at < text.size; at += left.size) {
        character right = character_at(text, at);
        size_t bit = neighbour_bit(left, right);
        if (!(model->neighbours[bit / 8] >> bit % 8 & 1)) break;
        if (!model->ranks && (left.code == '\n') != (right.code == '\n')) break;
        left = right;
    }
    return at;
}

static void mark_spaces(slice text, strbuf *marked) {
    for (const char *space; (space = memchr(text.data, ' ', text.size));) {
        size_t size = (size_t)(space - text.data);
        strbuf_append(marked, text.data, size);
        strbuf_puts(marked, SPACE_MARK);
        text = (slice){space + 1, text.size - size - 1};
    }
    strbuf_append(marked, text.data, text.size);
}

void sentencepiece_encode(const sentencepiece *model, slice text, bool add_space, encoder *enc) {
    strbuf_truncate(&enc->spelling, 0);
    if (add_space) strbuf_puts(&enc->spelling, SPACE_MARK);
    mark_spaces(text, &enc->spelling);
    enc->failed |= enc->spelling.failed;
    slice marked = strbuf_slice(&enc->spelling);
    for (size_t start = 0, end; start < marked.size && !enc->failed; start = end) {
        end = word_end(model, marked, start);
        encode_word(model, (slice){marked.data + start, end - start}, enc);
    }
}
