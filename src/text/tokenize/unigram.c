#include "text/tokenize/unigram.h"

#include <math.h>

#include "base/alloc.h"
#include "text/utf8.h"

#define KEY_RULES TOKENIZER_KEY("precompiled_charsmap")
#define KEY_SCORES TOKENIZER_KEY("scores")

/* No published rule or token is near these, and they bound the work for each byte of a text. */
enum { MAX_RULE_BYTES = 64, MAX_REPLACEMENT_BYTES = 64, MAX_TOKEN_BYTES = 256 };

static keel_status read_rules(unigram *model, const gguf_file *file, keel_error *err) {
    const gguf_value *rules = gguf_find_value(file, KEY_RULES);
    if (!rules || !rules->count) return KEEL_OK;
    uint32_t trie_bytes = 0;
    bool is_bytes = rules->kind == GGUF_U8 || rules->kind == GGUF_I8;
    if (is_bytes && rules->count > sizeof trie_bytes)
        memcpy(&trie_bytes, rules->data, sizeof trie_bytes);
    if (trie_bytes < sizeof *model->units || trie_bytes > rules->count - sizeof trie_bytes)
        return FAIL_VOCAB(err, KEY_RULES " is not a SentencePiece normalizer");
    const uint8_t *trie = rules->data + sizeof trie_bytes;
    model->unit_count = trie_bytes / sizeof *model->units;
    model->units = NEW_ARRAY(uint32_t, model->unit_count);
    strbuf_append(&model->replacements, trie + trie_bytes,
                  rules->count - sizeof trie_bytes - trie_bytes);
    if (!model->units || model->replacements.failed) return FAIL_MEMORY(err, "the normalizer");
    memcpy(model->units, trie, model->unit_count * sizeof *model->units);
    return KEEL_OK;
}

keel_status unigram_load(unigram *model, const vocabulary *vocab, const gguf_file *file,
                         token_id unknown, keel_error *err) {
    enum { UNKNOWN_PENALTY = 10 };
    const gguf_value *scores;
    TRY(vocab_parallel_array(vocab, file, KEY_SCORES, GGUF_NUMBERS, &scores, err));
    if (!scores) return FAIL_VOCAB(err, KEY_SCORES " is missing");
    model->scores = NEW_ARRAY(float, vocab->size);
    if (!model->scores) return FAIL_MEMORY(err, "the vocabulary");
    float lowest = 0;
    for (size_t id = 0; id < vocab->size; id++) {
        if (!kind_is_text(vocab->entries[id].kind)) continue;
        double score = gguf_number_at(scores, id);
        if (!(fabs(score) < 1e30)) return FAIL_VOCAB(err, KEY_SCORES ": item %zu is %g", id, score);
        model->scores[id] = (float)score;
        model->longest = MAX(model->longest, MIN(vocab_text(vocab, id).size, MAX_TOKEN_BYTES));
        if (vocab->entries[id].kind == TOKEN_NORMAL) lowest = MIN(lowest, model->scores[id]);
    }
    model->unknown = unknown;
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    TRY(gguf_get_bool_or(file, TOKENIZER_KEY("remove_extra_whitespaces"), false,
                         &model->removes_extra_spaces, err));
    return read_rules(model, file, err);
}

void unigram_free(unigram *model) {
    mem_free(model->scores);
    mem_free(model->units);
    strbuf_free(&model->replacements);
}

/* Normalizing. The fields of a unit are those of the darts-clone library. */

static size_t unit_offset(uint32_t unit) {
    return (unit >> 10) << ((unit & 512) >> 6);
}

/* What the start of `text` becomes. `taken` is how many of its bytes that covers. */
static slice normalize_start(const unigram *model, slice text, size_t *taken) {
    const uint32_t is_value = 1u << 31, has_leaf = 1u << 8;
    size_t size = utf8_decode(text, NULL);
    slice result = size ? (slice){text.data, size} : slice_of("\xef\xbf\xbd");
    *taken = MAX(size, 1);
    size_t node = model->unit_count ? unit_offset(model->units[0]) : 0;
    for (size_t i = 0; i < MIN(text.size, MAX_RULE_BYTES) && text.data[i]; i++) {
        node ^= (uint8_t)text.data[i];
        if (node >= model->unit_count) break;
        uint32_t unit = model->units[node];
        if ((unit & (is_value | 0xff)) != (uint8_t)text.data[i]) break;
        node ^= unit_offset(unit);
        if (!(unit & has_leaf) || node >= model->unit_count) continue;
        size_t start = model->units[node] & ~is_value;
        if (start >= model->replacements.size) break;
        result.data = model->replacements.data + start;
        result.size = strnlen(result.data, MAX_REPLACEMENT_BYTES);
        *taken = i + 1;
    }
    return result;
}

/* Cutting */

/* The best way to cut a word up to some byte. */
typedef struct {
    double score;
    token_id token; /* the last one; NO_TOKEN if no cut ends here */
    uint32_t size;  /* of that token */
} best_cut;

typedef struct {
    best_cut *of;
    size_t capacity;
} cut_table;

static void offer(best_cut *cuts, size_t start, size_t size, token_id token, float score) {
    best_cut *end = &cuts[start + size];
    double sum = cuts[start].score + score;
    if (end->token == NO_TOKEN || sum > end->score) *end = (best_cut){sum, token, (uint32_t)size};
}

static void find_cuts(const unigram *model, const vocabulary *vocab, slice word, best_cut *cuts) {
    for (size_t at = 0; at <= word.size; at++) cuts[at] = (best_cut){.token = NO_TOKEN};
    for (size_t start = 0, character; start < word.size; start += character) {
        slice rest = {word.data + start, word.size - start};
        character = MAX(utf8_decode(rest, NULL), 1);
        bool is_known = false;
        for (size_t size = character; size <= MIN(rest.size, model->longest); size++) {
            if (size > character && size < rest.size && (rest.data[size] & 0xc0) == 0x80) continue;
            token_id token = vocab_find_text(vocab, (slice){rest.data, size});
            if (token == NO_TOKEN) continue;
            offer(cuts, start, size, token, model->scores[token]);
            is_known = is_known || size == character;
        }
        if (!is_known) offer(cuts, start, character, model->unknown, model->unknown_score);
    }
}

/* Encodes and empties enc->spelling. Unknown characters in a row are one token. */
static void end_word(const unigram *model, cut_table *table, encoder *enc) {
    slice word = strbuf_slice(&enc->spelling);
    if (enc->spelling.failed || word.size > UINT32_MAX ||
        !RESERVE(table->of, table->capacity, word.size + 1)) {
        enc->failed = true;
        return;
    }
    find_cuts(model, enc->vocab, word, table->of);
    size_t first = enc->tokens->count;
    token_id later = NO_TOKEN;
    for (size_t end = word.size; end > 0 && table->of[end].size; end -= table->of[end].size) {
        token_id token = table->of[end].token;
        if (token != model->unknown || later != token) encoder_emit(enc, token);
        later = token;
    }
    token_id *ids = enc->tokens->ids;
    for (size_t end = enc->tokens->count; first + 1 < end; first++) {
        token_id kept = ids[first];
        ids[first] = ids[--end];
        ids[end] = kept;
    }
    strbuf_truncate(&enc->spelling, 0);
}

void unigram_encode(const unigram *model, slice text, bool add_space, encoder *enc) {
    cut_table table = {0};
    strbuf_truncate(&enc->spelling, 0);
    bool owes_space = add_space;
    for (size_t at = 0, taken; at < text.size && !enc->failed; at += taken) {
        slice normal = normalize_start(model, (slice){text.data + at, text.size - at}, &taken);
        for (size_t i = 0; i < normal.size; i++) {
            bool is_space = normal.data[i] == ' ';
            if (owes_space && !(is_space && model->removes_extra_spaces)) {
                end_word(model, &table, enc);
                strbuf_puts(&enc->spelling, SPACE_MARK);
            }
            owes_space = is_space;
            if (!is_space) strbuf_putc(&enc->spelling, normal.data[i]);
        }
    }
    end_word(model, &table, enc);
    if (owes_space && !model->removes_extra_spaces) {
        strbuf_puts(&enc->spelling, SPACE_MARK);
        end_word(model, &table, enc);
    }
    mem_free(table.of);
}
