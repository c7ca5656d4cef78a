#include "text/tokenize/vocab.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/tokenize/token_kinds.h"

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

static int hex_digit(char digit) {
    if (digit >= '0' && digit <= '9') return digit - '0';
    return digit >= 'A' && digit <= 'F' ? digit - 'A' + 10 : -1;
}

/* The byte that a text such as <0x0A> names, or -1. */
static int named_byte(slice text) {
    if (text.size != 6 || !slice_starts_with(text, slice_of("<0x")) || text.data[5] != '>')
        return -1;
    int high = hex_digit(text.data[3]), low = hex_digit(text.data[4]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

static size_t make_piece(slice text, token_kind kind, vocab_family family, char *piece) {
    if (kind == TOKEN_BYTE) {
        *piece = (char)named_byte(text);
        return 1;
    }
    if (family != VOCAB_BYTE_LEVEL && kind_is_text(kind)) return read_space_marks(text, piece);
    if (kind == TOKEN_NORMAL) return read_byte_level(text, piece);
    if (!kind_is_special(kind)) return 0;
    memcpy(piece, text.data, text.size);
    return text.size;
}

static void make_pieces(vocabulary *vocab, vocab_family family) {
    token_kind stands_for_byte = family != VOCAB_BYTE_LEVEL ? TOKEN_BYTE : TOKEN_NORMAL;
    for (size_t byte = 0; byte < COUNT_OF(vocab->of_byte); byte++) vocab->of_byte[byte] = NO_TOKEN;
    vocab->entries[0].piece_start = vocab->entries[vocab->size].text_start;
    for (size_t id = 0; id < vocab->size; id++) {
        vocab_entry *entry = &vocab->entries[id];
        slice text = vocab_text(vocab, id);
        char *piece = vocab->storage + entry->piece_start;
        size_t size = make_piece(text, entry->kind, family, piece);
        entry[1].piece_start = entry->piece_start + (uint32_t)size;
        if (entry->kind != stands_for_byte || size != 1) continue;
        token_id *known = &vocab->of_byte[(uint8_t)*piece];
        /* A byte-level vocabulary may also hold a raw space or newline, which no merge uses. */
        if (*known == NO_TOKEN || text.size > 1) *known = (token_id)id;
    }
}

/* The index's slot for the text, or the empty one where it belongs. */
static uint32_t *index_slot(const vocabulary *vocab, slice text, uint32_t *tag) {
    uint64_t hash = text.size;
    for (size_t i = 0; i < text.size; i++) hash = hash * 0x100000001b3 + (uint8_t)text.data[i];
    hash = mix_bits(hash);
    uint32_t mask = vocab->index_mask;
    *tag = (uint32_t)hash & ~mask;
    for (;; hash++) {
        uint32_t *slot = &vocab->index[hash & mask];
        if (!*slot) return slot;
        if ((*slot & ~mask) == *tag && slice_equal(vocab_text(vocab, (*slot & mask) - 1), text))
            return slot;
    }
}

token_id vocab_find(const vocabulary *vocab, slice text) {
    uint32_t tag;
    return (token_id)(*index_slot(vocab, text, &tag) & vocab->index_mask) - 1;
}

static keel_status read_texts(vocabulary *vocab, const gguf_value *tokens, keel_error *err) {
    size_t position = 0;
    for (uint32_t id = 0; id < vocab->size; id++) {
        slice text = gguf_next_string(tokens, &position);
        if (text.size == 0) return FAIL_VOCAB(err, KEY_TOKENS ": token %u is empty", id);
        vocab_entry *entry = &vocab->entries[id];
        memcpy(vocab->storage + entry->text_start, text.data, text.size);
        entry[1].text_start = entry->text_start + (uint32_t)text.size;
        uint32_t tag, *slot = index_slot(vocab, text, &tag);
        if (*slot)
            return FAIL_VOCAB(err, KEY_TOKENS ": token %u, \"%.*s\", is there twice", id,
                              SLICE_SHOWN(text));
        *slot = tag | (id + 1);
    }
    return KEEL_OK;
}

static keel_status read_kinds(vocabulary *vocab, const gguf_file *file, vocab_family family,
                              keel_error *err) {
    const gguf_value *types = NULL;
    if (file) TRY(vocab_parallel_array(vocab, file, KEY_TYPES, GGUF_INTEGERS, &types, err));
    for (size_t id = 0; id < vocab->size; id++) {
        slice text = vocab_text(vocab, id);
        int64_t type = types ? gguf_integer_at(types, id) : TOKEN_NORMAL;
        if (type < TOKEN_UNDEFINED || type > TOKEN_BYTE)
            return FAIL_VOCAB(err, KEY_TYPES ": token %zu has the unknown type %" PRId64, id, type);
        bool names_byte = named_byte(text) >= 0;
        if (type == TOKEN_BYTE && !names_byte)
            return FAIL_VOCAB(err, KEY_TYPES ": token %zu, \"%.*s\", is not a byte", id,
                              SLICE_SHOWN(text));
        vocab->entries[id].kind = family != VOCAB_BYTE_LEVEL && names_byte ? TOKEN_BYTE : type;
    }
    return KEEL_OK;
}

keel_status vocab_load(vocabulary *vocab, const gguf_file *file, vocab_family family,
                       keel_error *err) {
    const gguf_value *tokens;
    TRY(gguf_get_array(file, KEY_TOKENS, GGUF_STRINGS, &tokens, err));
    return vocab_load_list(vocab, tokens, file, family, err);
}

keel_status vocab_load_list(vocabulary *vocab, const gguf_value *tokens, const gguf_file *file,
                            vocab_family family, keel_error *err) {
    if (tokens->count == 0) return FAIL_VOCAB(err, KEY_TOKENS " is empty");
    if (tokens->bytes > GIB)
        return FAIL(err, KEEL_ERROR_LIMIT, REMEDY_DAMAGED,
                    KEY_TOKENS " is past the limit of 1 GiB");
    vocab->size = tokens->count;
    vocab->index_mask = 15;
    while (vocab->index_mask / 8 * 5 < vocab->size) vocab->index_mask = 2 * vocab->index_mask + 1;
    vocab->entries = NEW_ARRAY(vocab_entry, vocab->size + 1);
    vocab->storage = mem_alloc(tokens->bytes, 2); /* the texts, then the pieces */
    vocab->index = NEW_ARRAY(uint32_t, vocab->index_mask + 1);
    if (!vocab->entries || !vocab->storage || !vocab->index)
        return FAIL_MEMORY(err, "the vocabulary");
    TRY(read_texts(vocab, tokens, err));
    TRY(read_kinds(vocab, file, family, err));
    repair_token_kinds(vocab, file);
    make_pieces(vocab, family);
    return KEEL_OK;
}

void vocab_free(vocabulary *vocab) {
    mem_free(vocab->entries);
    mem_free(vocab->storage);
    mem_free(vocab->index);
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
