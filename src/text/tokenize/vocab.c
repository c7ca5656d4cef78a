#include "text/tokenize/vocab.h"

#include <inttypes.h>

#include "base/alloc.h"

#define KEY_TOKENS TOKENIZER_KEY("tokens")
#define KEY_TYPES TOKENIZER_KEY("token_type")

/* A byte-level vocabulary spells a printable Latin-1 byte as that character, and the 68 others, in
 * order, as the characters from U+0100. */
enum { FIRST_STAND_IN = 0x100, LOW_HIDDEN = 0x21, MIDDLE_HIDDEN = 0x22, SOFT_HYPHEN = 0xad };

static uint32_t code_of_byte(uint8_t byte) {
    if (byte < LOW_HIDDEN) return FIRST_STAND_IN + byte;
    if (byte >= 0x7f && byte < 0x7f + MIDDLE_HIDDEN)
        return FIRST_STAND_IN + LOW_HIDDEN + (byte - 0x7f);
    return byte == SOFT_HYPHEN ? FIRST_STAND_IN + LOW_HIDDEN + MIDDLE_HIDDEN : byte;
}

/* -1 if the character spells no byte. */
static int byte_of_code(uint32_t code) {
    if (code < FIRST_STAND_IN) return (int)code;
    int index = (int)code - FIRST_STAND_IN;
    if (index < LOW_HIDDEN) return index;
    if (index < LOW_HIDDEN + MIDDLE_HIDDEN) return 0x7f + index - LOW_HIDDEN;
    return index == LOW_HIDDEN + MIDDLE_HIDDEN ? SOFT_HYPHEN : -1;
}

void spell_byte_level(slice bytes, strbuf *spelling) {
    for (size_t i = 0; i < bytes.size; i++) {
        uint32_t code = code_of_byte((uint8_t)bytes.data[i]);
        if (code >= 0x80) strbuf_putc(spelling, (char)(0xc0 | code >> 6));
        strbuf_putc(spelling, (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code));
    }
}

/* Each of these writes a piece, which is never longer than its text, and returns its size. */

static size_t read_byte_level(slice text, char *piece) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        bool pair = (bytes[at] & 0xe0) == 0xc0 && at + 1 < text.size;
        int byte = pair ? byte_of_code((bytes[at] & 0x1fu) << 6 | (bytes[at + 1] & 0x3f)) : -1;
        piece[size++] = (char)(byte < 0 ? bytes[at] : byte);
        at += byte >= 0;
    }
    return size;
}

static size_t read_space_marks(slice text, char *piece) {
    slice mark = slice_of(SPACE_MARK);
    size_t size = 0;
    for (size_t at = 0; at < text.size;) {
        bool marked = slice_starts_with((slice){text.data + at, text.size - at}, mark);
        piece[size++] = (char)(marked ? ' ' : text.data[at]);
        at += marked ? mark.size : 1;
    }
    return size;
}

/* The byte that a text such as <0x0A> names, or -1. */
static int named_byte(slice text) {
    static const char digits[16] = "0123456789ABCDEF";
    if (text.size != 6 || !slice_starts_with(text, slice_of("<0x")) || text.data[5] != '>')
        return -1;
    const char *high = memchr(digits, text.data[3], 16), *low = memchr(digits, text.data[4], 16);
    return high && low ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

static slice make_piece(const vocab_entry *entry, vocab_family family, char *room) {
    if (entry->kind == TOKEN_BYTE) {
        *room = (char)named_byte(entry->text);
        return (slice){room, 1};
    }
    if (family == VOCAB_SENTENCEPIECE && kind_is_text(entry->kind))
        return (slice){room, read_space_marks(entry->text, room)};
    if (entry->kind == TOKEN_NORMAL) return (slice){room, read_byte_level(entry->text, room)};
    return kind_is_special(entry->kind) ? entry->text : (slice){"", 0};
}

static void make_pieces(vocabulary *vocab, vocab_family family, char *room) {
    token_kind stands_for_byte = family == VOCAB_SENTENCEPIECE ? TOKEN_BYTE : TOKEN_NORMAL;
    for (size_t byte = 0; byte < COUNT_OF(vocab->of_byte); byte++) vocab->of_byte[byte] = NO_TOKEN;
    for (size_t id = 0; id < vocab->size; id++) {
        vocab_entry *entry = &vocab->entries[id];
        entry->piece = make_piece(entry, family, room);
        room += entry->piece.size;
        if (entry->kind != stands_for_byte || entry->piece.size != 1) continue;
        token_id *known = &vocab->of_byte[(uint8_t)entry->piece.data[0]];
        /* A byte-level vocabulary may also hold a raw space or newline, which no merge uses. */
        if (*known == NO_TOKEN || entry->text.size > 1) *known = (token_id)id;
    }
}

static keel_status read_texts(vocabulary *vocab, const gguf_value *tokens, char **room,
                              keel_error *err) {
    size_t position = 0;
    for (size_t id = 0; id < vocab->size; id++) {
        slice text = gguf_next_string(tokens, &position);
        if (text.size == 0) return FAIL_VOCAB(err, KEY_TOKENS ": token %zu is empty", id);
        text.data = memcpy(*room, text.data, text.size);
        *room += text.size;
        vocab->entries[id].text = text;
        if (!name_map_put(&vocab->by_text, text, (token_id)id))
            return FAIL_MEMORY(err, "the vocabulary");
        if (vocab->by_text.count != id + 1)
            return FAIL_VOCAB(err, KEY_TOKENS ": token %zu, \"%.*s\", is there twice", id,
                              SLICE_SHOWN(text));
    }
    return KEEL_OK;
}

static keel_status read_kinds(vocabulary *vocab, const gguf_file *file, vocab_family family,
                              keel_error *err) {
    const gguf_value *types;
    TRY(vocab_parallel_array(vocab, file, KEY_TYPES, GGUF_INTEGERS, &types, err));
    for (size_t id = 0; id < vocab->size; id++) {
        vocab_entry *entry = &vocab->entries[id];
        int64_t type = types ? gguf_integer_at(types, id) : TOKEN_NORMAL;
        if (type < TOKEN_UNDEFINED || type > TOKEN_BYTE)
            return FAIL_VOCAB(err, KEY_TYPES ": token %zu has the unknown type %" PRId64, id, type);
        bool names_byte = named_byte(entry->text) >= 0;
        if (type == TOKEN_BYTE && !names_byte)
            return FAIL_VOCAB(err, KEY_TYPES ": token %zu, \"%.*s\", is not a byte", id,
                              SLICE_SHOWN(entry->text));
        entry->kind = family == VOCAB_SENTENCEPIECE && names_byte ? TOKEN_BYTE : (token_kind)type;
    }
    return KEEL_OK;
}

/* Many files give their control tokens the wrong type, and name only one of their end tokens.
 * These are the spellings by which llama.cpp knows them. */
static const char *const known_ends[] = {
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>",
    "<end_of_turn>", "<end_of_utterance>", "<｜end▁of▁sentence｜>", "<EOT>", "_<EOT>", "[EOT]",
    "[EOS]", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<turn|>", "<|tool_response>",
    /* Padding and separators of fill-in-the-middle. */
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>",
    "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>"};

static const char *const known_controls[] = {
    "<|fim_prefix|>",  "<fim-prefix>",   "<fim_prefix>",   "<｜fim▁begin｜>", "<PRE>",
    "▁<PRE>",          "<|fim_suffix|>", "<fim-suffix>",   "<fim_suffix>",    "<｜fim▁hole｜>",
    "<SUF>",           "▁<SUF>",         "<|fim_middle|>", "<fim-middle>",    "<fim_middle>",
    "<｜fim▁end｜>",   "<MID>",          "▁<MID>",         "<|code_prefix|>", "<|code_suffix|>",
    "<|code_middle|>", "<|prefix|>",     "<|suffix|>",     "<|middle|>"};

/* These end generation only where the file makes them control tokens: Qwen and Gemma hold </s> as
 * an HTML tag. */
static const char *const possible_ends[] = {"</s>", "<eos>"};

static vocab_entry *entry_spelled(vocabulary *vocab, const char *text) {
    token_id id = name_map_get(&vocab->by_text, slice_of(text));
    return id == NO_TOKEN ? NULL : &vocab->entries[id];
}

static void mark_known_tokens(vocabulary *vocab) {
    for (size_t i = 0; i < COUNT_OF(known_controls); i++) {
        vocab_entry *entry = entry_spelled(vocab, known_controls[i]);
        if (entry) entry->kind = TOKEN_CONTROL;
    }
    for (size_t i = 0; i < COUNT_OF(known_ends); i++) {
        vocab_entry *entry = entry_spelled(vocab, known_ends[i]);
        if (!entry) continue;
        entry->kind = TOKEN_CONTROL;
        entry->ends_generation = true;
    }
    for (size_t i = 0; i < COUNT_OF(possible_ends); i++) {
        vocab_entry *entry = entry_spelled(vocab, possible_ends[i]);
        if (entry) entry->ends_generation = entry->kind == TOKEN_CONTROL;
    }
}

keel_status vocab_load(vocabulary *vocab, const gguf_file *file, vocab_family family,
                       keel_error *err) {
    const gguf_value *tokens;
    TRY(gguf_get_array(file, KEY_TOKENS, GGUF_STRINGS, &tokens, err));
    if (tokens->count == 0) return FAIL_VOCAB(err, KEY_TOKENS " is empty");
    vocab->size = tokens->count;
    vocab->entries = NEW_ARRAY(vocab_entry, vocab->size);
    vocab->storage = mem_alloc(tokens->bytes, 2); /* the texts, then the pieces */
    if (!vocab->entries || !vocab->storage || !name_map_reserve(&vocab->by_text, vocab->size))
        return FAIL_MEMORY(err, "the vocabulary");
    char *room = vocab->storage;
    TRY(read_texts(vocab, tokens, &room, err));
    TRY(read_kinds(vocab, file, family, err));
    mark_known_tokens(vocab);
    make_pieces(vocab, family, room);
    return KEEL_OK;
}

void vocab_free(vocabulary *vocab) {
    mem_free(vocab->entries);
    mem_free(vocab->storage);
    name_map_free(&vocab->by_text);
}

keel_status vocab_parallel_array(const vocabulary *vocab, const gguf_file *file, const char *key,
                                 gguf_items items, const gguf_value **array, keel_error *err) {
    *array = NULL;
    if (!gguf_find_value(file, key)) return KEEL_OK;
    TRY(gguf_get_array(file, key, items, array, err));
    if ((*array)->count != vocab->size)
        return FAIL_VOCAB(err, "%s has %zu items, but " KEY_TOKENS " has %zu", key, (*array)->count,
                          vocab->size);
    return KEEL_OK;
}
