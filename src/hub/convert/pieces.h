/* A vocabulary while it is gathered, and the readers of its two sources. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"

/* The numbers are both GGUF's and SentencePiece's. */
typedef enum {
    PIECE_ABSENT = 0,
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN = 2,
    PIECE_CONTROL = 3,
    PIECE_USER_DEFINED = 4,
    PIECE_UNUSED = 5,
    PIECE_BYTE = 6,
} piece_type;

/* How SentencePiece writes a space. */
#define SPACE_MARK "\xe2\x96\x81"

typedef struct {
    size_t count; /* the embedding's rows, and the length of each array */
    slice *texts; /* borrowed from the files */
    float *scores;
    int32_t *types;
    bool adds_space_prefix; /* SentencePiece's */
} piece_table;

/* Fills the table from the bytes of tokenizer.model. */
keel_status sentencepiece_read(const char *path, file_map file, piece_table *pieces,
                               keel_error *err);

/* The rest take tokenizer.json. */

bool tokenizer_json_is_byte_level(const json_t *tokenizer);

/* Fills the table, and adds the keys for the merges and the pre-tokenizer. */
keel_status byte_level_convert(settings_reader *reader, const json_t *tokenizer,
                               piece_table *pieces, gguf_writer *writer);

/* Fills the table from an object that has an id for each token. */
keel_status read_token_ids(settings_reader *reader, json_t *vocab, piece_table *pieces);

bool tokenizer_json_is_wordpiece(const json_t *tokenizer);
bool tokenizer_json_is_unigram(const json_t *tokenizer);

/* Each fills the table, and adds the keys for the model and its normalizer. */
keel_status wordpiece_convert(settings_reader *reader, const json_t *tokenizer, piece_table *pieces,
                              gguf_writer *writer);
keel_status unigram_convert(settings_reader *reader, const json_t *tokenizer, piece_table *pieces,
                            gguf_writer *writer);

keel_status write_merges(settings_reader *reader, const json_t *merges, gguf_writer *writer);

/* Fills the table, with scores that give the merges' order. */
keel_status byte_fallback_read(settings_reader *reader, const json_t *tokenizer,
                               piece_table *pieces);

/* Checks that the text reaches a byte-fallback model as SentencePiece would pass it, and sets
 * adds_space_prefix. */
keel_status byte_fallback_read_spaces(settings_reader *reader, const json_t *tokenizer,
                                      piece_table *pieces);

/* A stage such as the normalizer is absent, one step, or a "Sequence" with its steps under `list`.
 * Gives NULL past the last step. */
const json_t *stage_step(const json_t *stage, const char *list, size_t index);

/* Adds an array of strings that lie end to end in `bytes`. `texts` comes with only their sizes. */
void add_joined_strings(gguf_writer *writer, const char *key, const strbuf *bytes, slice *texts,
                        size_t count);
