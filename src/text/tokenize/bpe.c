#include "text/tokenize/bpe.h"

#include "base/log.h"

#define KEY_MERGES TOKENIZER_KEY("merges")
#define KEY_PRE TOKENIZER_KEY("pre")

/* Mistral's and Nemotron's: a thousand special tokens, and then the bytes in order. */
static bool is_tekken(const vocabulary *vocab) {
    return vocab->of_byte[0] == 1000 && vocab->of_byte[255] == 1255;
}

/* The rule of a well-known vocabulary, or NULL. */
static const char *recognize_rule(const vocabulary *vocab) {
    static const struct {
        const char *token, *rule;
    } marks[] = {{"<|start_header_id|>", "llama-bpe"},
                 {"<|constrain|>", "gpt-4o"},
                 {"[gMASK]", "glm4"},
                 {"<|tool_call_start|>", "lfm2"}};
    if (is_tekken(vocab)) return "tekken";
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (vocab_find(vocab, slice_of(marks[i].token)) != NO_TOKEN) return marks[i].rule;
    return NULL;
}

/* Ollama writes "default" for a rule that its converter does not know. llama.cpp writes "pixtral"
 * for Tekken without a BOS, though it then splits the text as for Llama 3. */
static keel_status read_rule(const gguf_file *file, const vocabulary *vocab, slice *name,
                             keel_error *err) {
    TRY(gguf_get_string_or(file, KEY_PRE, "", name, err));
    const char *known = recognize_rule(vocab);
    if (known && (name->size == 0 || slice_is(*name, "default") ||
                  (slice_is(*name, "pixtral") && is_tekken(vocab)))) {
        *name = slice_of(known);
    } else if (name->size == 0) {
        log_line(LOG_WARNING,
                 "%s has no " KEY_PRE ", so text is split by the default rule and replies may be "
                 "worse: get a newer copy of the model",
                 gguf_path(file));
        *name = slice_of("default");
    }
    return KEEL_OK;
}

/* A merge is two tokens with a space between them. */
static keel_status read_merge(const vocabulary *vocab, slice merge, size_t index, strbuf *joined,
                              pair_slot *pair, keel_error *err) {
    const char *space = merge.size ? memchr(merge.data + 1, ' ', merge.size - 1) : NULL;
    if (!space)
        return FAIL_VOCAB(err, KEY_MERGES ": merge %zu, \"%.*s\", is not a pair", index,
                          SLICE_SHOWN(merge));
    size_t cut = (size_t)(space - merge.data);
    slice texts[3] = {{merge.data, cut}, {space + 1, merge.size - cut - 1}};
    strbuf_truncate(joined, 0);
    strbuf_append(joined, texts[0].data, texts[0].size);
    strbuf_append(joined, texts[1].data, texts[1].size);
    if (joined->failed) return FAIL_MEMORY(err, "the merges");
    texts[2] = strbuf_slice(joined);

    token_id ids[3];
    for (size_t i = 0; i < 3; i++) {
        ids[i] = vocab_find(vocab, texts[i]);
        if (ids[i] == NO_TOKEN)
            return FAIL_VOCAB(err, KEY_MERGES ": merge %zu needs \"%.*s\", which is not a token",
                              index, SLICE_SHOWN(texts[i]));
    }
    *pair = (pair_slot){ids[0], ids[1], (uint32_t)index + 1, ids[2]};
    return KEEL_OK;
}

/* In batches, so that the cache misses of storing the pairs overlap. */
static keel_status add_merges(pair_map *map, const vocabulary *vocab, const gguf_value *merges,
                              strbuf *joined, keel_error *err) {
    pair_slot batch[64];
    for (size_t first = 0, position = 0; first < merges->count; first += COUNT_OF(batch)) {
        size_t count = MIN(merges->count - first, COUNT_OF(batch));
        for (size_t i = 0; i < count; i++)
            TRY(read_merge(vocab, gguf_next_string(merges, &position), first + i, joined, &batch[i],
                           err));
        for (size_t i = 0; i < count; i++) {
            pair_slot *slot = pair_map_slot(map, batch[i].left, batch[i].right);
            if (!slot->rank && kind_is_text(vocab->entries[batch[i].token].kind)) *slot = batch[i];
        }
    }
    return KEEL_OK;
}

static keel_status load_merges(pair_map *map, const vocabulary *vocab, const gguf_value *merges,
                               keel_error *err) {
    if (!pair_map_create(map, merges->count)) return FAIL_MEMORY(err, "the merges");
    strbuf joined = {0};
    keel_status status = add_merges(map, vocab, merges, &joined, err);
    strbuf_free(&joined);
    return status;
}

keel_status bpe_load_merges(pair_map *map, const vocabulary *vocab, const gguf_file *file,
                            keel_error *err) {
    const gguf_value *merges;
    TRY(gguf_get_array(file, KEY_MERGES, GGUF_STRINGS, &merges, err));
    return load_merges(map, vocab, merges, err);
}

keel_status bpe_load(byte_pairs *model, const vocabulary *vocab, const gguf_file *file,
                     keel_error *err) {
    slice rule;
    const gguf_value *merges;
    TRY(read_rule(file, vocab, &rule, err));
    TRY(gguf_get_array(file, KEY_MERGES, GGUF_STRINGS, &merges, err));
    return bpe_load_list(model, vocab, rule, merges, err);
}

keel_status bpe_load_list(byte_pairs *model, const vocabulary *vocab, slice rule,
                          const gguf_value *merges, keel_error *err) {
    TRY(pretokenizer_find(rule, &model->rule, err));
    TRY(pretokenizer_create(model->rule, true, &model->pre, err));
    return load_merges(&model->merges, vocab, merges, err);
}

void bpe_free(byte_pairs *model) {
    pretokenizer_free(model->pre);
    pair_map_free(&model->merges);
}

joining join_by_pair(const void *merges, slice text, token_id left, token_id right) {
    (void)text;
    const pair_slot *slot = pair_map_slot(merges, left, right);
    return (joining){slot->rank, slot->rank ? slot->token : NO_TOKEN};
}

static token_id whole_word_token(slice word, encoder *enc) {
    strbuf_truncate(&enc->spelling, 0);
    spell_byte_level(word, &enc->spelling);
    enc->failed |= enc->spelling.failed;
    token_id token = vocab_find_text(enc->vocab, strbuf_slice(&enc->spelling));
    /* A user-defined token's text is not in the byte-level spelling. */
    return token != NO_TOKEN && enc->vocab->entries[token].kind == TOKEN_NORMAL ? token : NO_TOKEN;
}

typedef struct {
    const byte_pairs *model;
    encoder *enc;
} word_job;

static void encode_word(void *user, slice word) {
    const word_job *job = user;
    encoder *enc = job->enc;
    token_id whole = job->model->rule->ignore_merges ? whole_word_token(word, enc) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        encoder_emit(enc, whole);
    } else if (encoder_begin_word(enc, word.size)) {
        for (uint32_t at = 0; at < word.size; at++)
            enc->symbols[at] =
                (symbol){at - 1, at + 1, .token = enc->vocab->of_byte[(uint8_t)word.data[at]]};
        encoder_merge(enc, word, join_by_pair, &job->model->merges);
    }
}

keel_status bpe_encode(const byte_pairs *model, slice text, encoder *enc, keel_error *err) {
    return pretokenizer_split(model->pre, text, encode_word, &(word_job){model, enc}, err);
}
