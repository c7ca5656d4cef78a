/* A file's tokens, checked, and what each stands for. */
#pragma once

#include "text/tokenizer.h"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name

/* Like FAIL. The message must name the key. */
#define FAIL_VOCAB(err, ...) FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, __VA_ARGS__)

/* How SentencePiece spells a space: U+2581. */
#define SPACE_MARK "\xe2\x96\x81"

/* All but the byte-level one spell a space as SPACE_MARK. */
typedef enum {
    VOCAB_SENTENCEPIECE,
    VOCAB_BYTE_LEVEL,
    VOCAB_GEMMA4,
    VOCAB_WORDPIECE,
    VOCAB_UNIGRAM
} vocab_family;

/* Loading is bound by cache misses and page faults, so these are packed tightly. */
typedef struct {
    uint32_t text_start, piece_start; /* in the storage; each ends where the next token's starts */
    uint8_t kind;                     /* a token_kind */
    bool ends_generation;
    bool is_shown;     /* in a reply, even if it is a control token */
    bool strips_right; /* it swallows the white space after it */
} vocab_entry;

typedef struct {
    vocab_entry *entries; /* with one more at the end */
    size_t size;
    char *storage;
    uint32_t *index; /* by text: an id plus one within the mask, and bits of the hash above it */
    uint32_t index_mask;
    token_id of_byte[256]; /* NO_TOKEN for a byte that no token stands for */
} vocabulary;

/* Start from {0}, and free it even after a failure. */
keel_status vocab_load(vocabulary *vocab, const gguf_file *file, vocab_family family,
                       keel_error *err);
/* The same from an array of strings. With no file to give their types, they are all normal. */
keel_status vocab_load_list(vocabulary *vocab, const gguf_value *tokens, const gguf_file *file,
                            vocab_family family, keel_error *err);
void vocab_free(vocabulary *vocab);

/* NO_TOKEN unless a token has that spelling. */
token_id vocab_find(const vocabulary *vocab, slice text);

/* A token as the file spells it. */
static inline slice vocab_text(const vocabulary *vocab, size_t id) {
    const vocab_entry *entry = &vocab->entries[id];
    return (slice){vocab->storage + entry->text_start, entry[1].text_start - entry->text_start};
}

/* The bytes that a token stands for. */
static inline slice vocab_piece(const vocabulary *vocab, size_t id) {
    const vocab_entry *entry = &vocab->entries[id];
    return (slice){vocab->storage + entry->piece_start, entry[1].piece_start - entry->piece_start};
}

/* An array that has an item for each token. NULL if the file lacks the key. */
keel_status vocab_parallel_array(const vocabulary *vocab, const gguf_file *file, const char *key,
                                 gguf_items items, const gguf_value **array, keel_error *err);

/* Appends `bytes` as a byte-level vocabulary spells them. */
void spell_byte_level(slice bytes, strbuf *spelling);

static inline bool kind_is_control(token_kind kind) {
    return kind == TOKEN_CONTROL || kind == TOKEN_UNKNOWN;
}

/* Special tokens are found in the text before the rest of it is encoded. */
static inline bool kind_is_special(token_kind kind) {
    return kind_is_control(kind) || kind == TOKEN_USER_DEFINED;
}

/* Only these may come from merging: otherwise plain text could build a control token. */
static inline bool kind_is_text(token_kind kind) {
    return kind == TOKEN_NORMAL || kind == TOKEN_USER_DEFINED;
}

/* NO_TOKEN unless a token has that spelling, and is text. */
static inline token_id vocab_find_text(const vocabulary *vocab, slice text) {
    token_id id = vocab_find(vocab, text);
    return id != NO_TOKEN && kind_is_text(vocab->entries[id].kind) ? id : NO_TOKEN;
}
