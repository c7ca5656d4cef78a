/* Reads the BPE model in tokenizer.json, byte-level or with byte fallback. */
#include <stdio.h>

#include "base/alloc.h"
#include "hub/convert/pieces.h"
#include "hub/convert/pre_tokenizer.h"

const json_t *stage_step(const json_t *stage, const char *list, size_t index) {
    if (member_is(stage, "type", "Sequence")) return json_array_get(member(stage, list), index);
    return index == 0 ? stage : NULL;
}

bool tokenizer_json_is_byte_level(const json_t *tokenizer) {
    const json_t *stage = member(tokenizer, "pre_tokenizer"), *step;
    for (size_t i = 0; (step = stage_step(stage, "pretokenizers", i)); i++)
        if (member_is(step, "type", "ByteLevel")) return true;
    return false;
}

keel_status read_token_ids(settings_reader *reader, json_t *vocab, piece_table *pieces) {
    json_t *value;
    const char *text;
    json_object_foreach(vocab, text, value) {
        size_t id;
        if (!whole_number(value, pieces->count - 1, &id) || pieces->types[id] != PIECE_ABSENT) {
            settings_invalid(reader,
                             "token \"%.200s\" needs an id of its own below the model's "
                             "vocab_size of %zu",
                             text, pieces->count);
            break;
        }
        pieces->texts[id] = slice_of(text);
        pieces->types[id] = PIECE_NORMAL;
    }
    return reader->status;
}

static keel_status read_vocab(settings_reader *reader, const json_t *model, piece_table *pieces) {
    if (member(model, "type") && !member_is(model, "type", "BPE"))
        settings_unsupported(reader, "the tokenizer model %.*s is not supported",
                             SLICE_SHOWN(text_of(member(model, "type"))));
    if (text_of(member(model, "continuing_subword_prefix")).size ||
        text_of(member(model, "end_of_word_suffix")).size)
        settings_unsupported(reader,
                             "continuing_subword_prefix and end_of_word_suffix are not supported");
    json_t *vocab = member(model, "vocab");
    if (json_object_size(vocab) == 0 || !json_is_array(member(model, "merges")))
        settings_invalid(reader, "the model's vocab or merges are missing");
    return read_token_ids(reader, vocab, pieces);
}

/* A merge is "left right", or in newer files a pair of strings. */
static keel_status read_merge(settings_reader *reader, const json_t *merges, size_t rank,
                              slice *left, slice *right) {
    const json_t *merge = json_array_get(merges, rank);
    *left = text_of(json_array_get(merge, 0));
    *right = text_of(json_array_get(merge, 1));
    slice text = text_of(merge);
    const char *gap = memchr(text.data, ' ', text.size);
    if (gap) {
        *left = (slice){text.data, (size_t)(gap - text.data)};
        *right = (slice){gap + 1, text.size - left->size - 1};
    }
    if (left->size == 0 || right->size == 0 || json_array_size(merge) > 2)
        settings_invalid(reader, "merge %zu is not a pair of tokens", rank);
    return reader->status;
}

/* Fills `bytes` with the merges as GGUF has them, end to end, and `texts` with their sizes. */
static keel_status join_merges(settings_reader *reader, const json_t *merges, strbuf *bytes,
                               slice *texts) {
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        slice left, right;
        TRY(read_merge(reader, merges, rank, &left, &right));
        if (memchr(left.data, ' ', left.size) || memchr(right.data, ' ', right.size))
            settings_invalid(reader, "merge %zu holds a space, which GGUF cannot store", rank);
        strbuf_append(bytes, left.data, left.size);
        strbuf_putc(bytes, ' ');
        strbuf_append(bytes, right.data, right.size);
        texts[rank].size = left.size + 1 + right.size;
    }
    return bytes->failed ? FAIL_MEMORY(reader->err, "the merges") : reader->status;
}

void add_joined_strings(gguf_writer *writer, const char *key, const strbuf *bytes, slice *texts,
                        size_t count) {
    for (size_t i = 0, at = 0; i < count; at += texts[i++].size)
        texts[i].data = strbuf_string(bytes) + at;
    gguf_add_array(writer, key, GGUF_STRING, texts, count);
}

keel_status write_merges(settings_reader *reader, const json_t *merges, gguf_writer *writer) {
    slice *texts = NEW_ARRAY(slice, json_array_size(merges));
    if (!texts) return FAIL_MEMORY(reader->err, "the merges");
    strbuf bytes = {0};
    keel_status status = join_merges(reader, merges, &bytes, texts);
    if (status == KEEL_OK)
        add_joined_strings(writer, "tokenizer.ggml.merges", &bytes, texts, json_array_size(merges));
    strbuf_free(&bytes);
    mem_free(texts);
    return status;
}

static void refuse_step(settings_reader *reader, const char *stage, const json_t *step) {
    settings_unsupported(reader, "this %s is not supported: %.*s", stage,
                         SLICE_SHOWN(text_of(member(step, "type"))));
}

keel_status byte_level_convert(settings_reader *reader, const json_t *tokenizer,
                               piece_table *pieces, gguf_writer *writer) {
    const json_t *model = member(tokenizer, "model"), *step;
    /* No GGUF reader applies Qwen's NFC, but nearly all text is in that form already. */
    for (size_t i = 0; (step = stage_step(member(tokenizer, "normalizer"), "normalizers", i)); i++)
        if (!member_is(step, "type", "NFC")) refuse_step(reader, "normalizer", step);
    TRY(read_vocab(reader, model, pieces));
    const char *pre_tokenizer = pre_tokenizer_identify(reader, tokenizer);
    if (!pre_tokenizer) return reader->status;
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("gpt2"));
    gguf_add_string(writer, "tokenizer.ggml.pre", slice_of(pre_tokenizer));
    return write_merges(reader, member(model, "merges"), writer);
}

/* SentencePiece joins first the pair whose result scores highest, so a token's score is minus the
 * rank of the first merge that makes it. */
static keel_status score_by_merges(settings_reader *reader, const json_t *model,
                                   piece_table *pieces, strbuf *merged) {
    const json_t *merges = member(model, "merges"), *vocab = member(model, "vocab");
    size_t count = json_array_size(merges);
    for (size_t id = 0; id < pieces->count; id++) pieces->scores[id] = -(float)count;
    for (size_t rank = count; rank-- > 0;) {
        slice left, right;
        TRY(read_merge(reader, merges, rank, &left, &right));
        strbuf_truncate(merged, 0);
        strbuf_append(merged, left.data, left.size);
        strbuf_append(merged, right.data, right.size);
        if (merged->failed) return FAIL_MEMORY(reader->err, "the merges");
        size_t id;
        if (whole_number(member(vocab, merged->data), pieces->count - 1, &id))
            pieces->scores[id] = -(float)rank;
        else
            settings_invalid(reader, "merge %zu makes a token that is not in the vocab", rank);
    }
    return reader->status;
}

keel_status byte_fallback_read(settings_reader *reader, const json_t *tokenizer,
                               piece_table *pieces) {
    const json_t *model = member(tokenizer, "model"), *vocab = member(model, "vocab");
    TRY(read_vocab(reader, model, pieces));
    if (!setting_flag(reader, model, "byte_fallback", false))
        settings_unsupported(reader, "BPE that is neither byte-level nor has byte_fallback is not "
                                     "supported");
    if (setting_flag(reader, model, "ignore_merges", false))
        settings_unsupported(reader, "ignore_merges is not supported with byte_fallback");
    size_t id;
    for (unsigned byte = 0; byte < 256; byte++) {
        char text[8];
        snprintf(text, sizeof text, "<0x%02X>", byte);
        if (whole_number(member(vocab, text), pieces->count - 1, &id))
            pieces->types[id] = PIECE_BYTE;
    }
    if (whole_number(member(vocab, text_of(member(model, "unk_token")).data), pieces->count - 1,
                     &id))
        pieces->types[id] = PIECE_UNKNOWN;
    strbuf merged = {0};
    keel_status status = score_by_merges(reader, model, pieces, &merged);
    strbuf_free(&merged);
    return status;
}

static bool matches_space(const json_t *step, const char *type) {
    return member_is(step, "type", type) && member_is(member(step, "pattern"), "String", " ");
}

/* Without such a token, splitting the text before each space changes nothing. */
static bool has_token_with_inner_space(const piece_table *pieces) {
    for (size_t id = 0; id < pieces->count; id++) {
        slice text = pieces->texts[id];
        if (text.size > 1 && memmem(text.data + 1, text.size - 1, SPACE_MARK, strlen(SPACE_MARK)))
            return true;
    }
    return false;
}

keel_status byte_fallback_read_spaces(settings_reader *reader, const json_t *tokenizer,
                                      piece_table *pieces) {
    const json_t *stage = member(tokenizer, "normalizer"), *step;
    bool marks_spaces = false;
    pieces->adds_space_prefix = false;
    for (size_t i = 0; (step = stage_step(stage, "normalizers", i)); i++) {
        if (member_is(step, "type", "Prepend") && member_is(step, "prepend", SPACE_MARK))
            pieces->adds_space_prefix = true;
        else if (matches_space(step, "Replace") && member_is(step, "content", SPACE_MARK))
            marks_spaces = true;
        else
            refuse_step(reader, "normalizer", step);
    }
    stage = member(tokenizer, "pre_tokenizer");
    for (size_t i = 0; (step = stage_step(stage, "pretokenizers", i)); i++) {
        if (member_is(step, "type", "Metaspace") && member_is(step, "replacement", SPACE_MARK)) {
            marks_spaces = true;
            if (!json_is_false(member(step, "split")) && has_token_with_inner_space(pieces))
                settings_unsupported(reader, "Metaspace with split is not supported");
            if (!member_is(step, "prepend_scheme", "never") &&
                !json_is_false(member(step, "add_prefix_space")))
                pieces->adds_space_prefix = true;
        } else if (!marks_spaces || !matches_space(step, "Split")) {
            /* Gemma splits at spaces, when none are left. */
            refuse_step(reader, "pre-tokenizer", step);
        }
    }
    if (!marks_spaces)
        settings_unsupported(reader, "a tokenizer that is neither byte-level nor marks spaces as "
                                     "SentencePiece does is not supported");
    return reader->status;
}
