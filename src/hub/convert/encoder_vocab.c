/* Reads the WordPiece and Unigram models of tokenizer.json, which encoders have. */
#include <nettle/base64.h>

#include "base/alloc.h"
#include "hub/convert/pieces.h"

enum { WORD_LIMIT = 100 };

static const json_t *vocab_of(const json_t *tokenizer) {
    return member(member(tokenizer, "model"), "vocab");
}

/* Older files do not name their model. */
bool tokenizer_json_is_unigram(const json_t *tokenizer) {
    return json_is_array(vocab_of(tokenizer));
}

bool tokenizer_json_is_wordpiece(const json_t *tokenizer) {
    return member(member(tokenizer, "model"), "max_input_chars_per_word") != NULL;
}

static void write_bert_normalizer(settings_reader *reader, const json_t *tokenizer,
                                  gguf_writer *writer) {
    const json_t *step = member(tokenizer, "normalizer"), *model = member(tokenizer, "model");
    if (!member_is(step, "type", "BertNormalizer") ||
        !setting_flag(reader, step, "clean_text", true) ||
        !setting_flag(reader, step, "handle_chinese_chars", true) ||
        !member_is(member(tokenizer, "pre_tokenizer"), "type", "BertPreTokenizer") ||
        !member_is(model, "continuing_subword_prefix", "##") ||
        setting_count(reader, model, "max_input_chars_per_word", 1, WORD_LIMIT) != WORD_LIMIT)
        settings_unsupported(reader, "WordPiece is supported only with BERT's own settings");
    bool lowers = setting_flag(reader, step, "lowercase", true);
    gguf_add_bool(writer, "tokenizer.ggml.normalizer.lowercase", lowers);
    gguf_add_bool(writer, "tokenizer.ggml.normalizer.strip_accents",
                  setting_flag(reader, step, "strip_accents", lowers));
}

keel_status wordpiece_convert(settings_reader *reader, const json_t *tokenizer, piece_table *pieces,
                              gguf_writer *writer) {
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("bert"));
    gguf_add_string(writer, "tokenizer.ggml.pre", slice_of("default"));
    write_bert_normalizer(reader, tokenizer, writer);
    return read_token_ids(reader, member(member(tokenizer, "model"), "vocab"), pieces);
}

static keel_status write_charsmap(settings_reader *reader, slice text, gguf_writer *writer) {
    size_t size;
    uint8_t *bytes = mem_alloc(BASE64_DECODE_LENGTH(text.size) + 1, 1);
    if (!bytes) return FAIL_MEMORY(reader->err, "the normalizer");
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    if (base64_decode_update(&decoder, &size, bytes, text.size, text.data))
        gguf_add_array(writer, "tokenizer.ggml.precompiled_charsmap", GGUF_U8, bytes, size);
    else
        settings_invalid(reader, "precompiled_charsmap is not base64");
    mem_free(bytes);
    return reader->status;
}

/* Versions of `tokenizers` spell SentencePiece's remove_extra_whitespaces in three ways. */
static bool removes_spaces(const json_t *step) {
    return member_is(step, "type", "WhitespaceSplit") || member_is(step, "type", "Strip") ||
           (member_is(step, "type", "Replace") &&
            member_is(member(step, "pattern"), "Regex", " {2,}"));
}

static keel_status write_unigram_steps(settings_reader *reader, const json_t *tokenizer,
                                       gguf_writer *writer) {
    static const char *const stages[][2] = {{"normalizer", "normalizers"},
                                            {"pre_tokenizer", "pretokenizers"}};
    const json_t *step, *rules = NULL, *marker = NULL;
    bool removes = false;
    for (size_t s = 0; s < COUNT_OF(stages); s++) {
        for (size_t i = 0; (step = stage_step(member(tokenizer, stages[s][0]), stages[s][1], i));
             i++) {
            if (member_is(step, "type", "Precompiled") && !rules)
                rules = step;
            else if (member_is(step, "type", "Metaspace"))
                marker = step;
            else if (removes_spaces(step))
                removes = true;
            else
                settings_unsupported(reader, "this %s is not supported: %.*s", stages[s][0],
                                     SLICE_SHOWN(text_of(member(step, "type"))));
        }
    }
    if (!member_is(marker, "replacement", SPACE_MARK))
        settings_unsupported(reader, "Unigram is supported only with SentencePiece's Metaspace");
    gguf_add_bool(writer, "tokenizer.ggml.add_space_prefix",
                  !member_is(marker, "prepend_scheme", "never") &&
                      !json_is_false(member(marker, "add_prefix_space")));
    gguf_add_bool(writer, "tokenizer.ggml.remove_extra_whitespaces", removes);
    slice text = text_of(member(rules, "precompiled_charsmap"));
    return text.size ? write_charsmap(reader, text, writer) : reader->status;
}

keel_status unigram_convert(settings_reader *reader, const json_t *tokenizer, piece_table *pieces,
                            gguf_writer *writer) {
    const json_t *vocab = vocab_of(tokenizer), *model = member(tokenizer, "model");
    size_t count = json_array_size(vocab), unknown;
    if (count == 0 || count > pieces->count ||
        !whole_number(member(model, "unk_id"), count - 1, &unknown)) {
        settings_invalid(reader, "the vocab needs an unk_id, and at most the model's %zu tokens",
                         pieces->count);
        return reader->status;
    }
    if (setting_flag(reader, model, "byte_fallback", false))
        settings_unsupported(reader, "Unigram with byte_fallback is not supported");
    for (size_t id = 0; id < count; id++) {
        const json_t *pair = json_array_get(vocab, id);
        pieces->texts[id] = text_of(json_array_get(pair, 0));
        pieces->scores[id] = (float)json_number_value(json_array_get(pair, 1));
        pieces->types[id] = id == unknown ? PIECE_UNKNOWN : PIECE_NORMAL;
        if (!pieces->texts[id].size) settings_invalid(reader, "token %zu has no text", id);
    }
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("t5"));
    gguf_add_string(writer, "tokenizer.ggml.pre", slice_of("default"));
    return write_unigram_steps(reader, tokenizer, writer);
}
