/* Reads the protocol buffer in tokenizer.model. The field numbers are sentencepiece_model.proto's.
 */
#include <math.h>

#include "hub/convert/pieces.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_ALGORITHM = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum { NORMALIZER_RULES = 2, NORMALIZER_PREFIX, NORMALIZER_TRIM, NORMALIZER_ESCAPE };
enum { ALGORITHM_UNIGRAM = 1, ALGORITHM_BPE = 2 };

typedef struct {
    slice rest;
    bool *damaged;
} message;

typedef struct {
    uint64_t number, integer;
    slice bytes; /* empty for a varint */
} field;

static bool read_varint(slice *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool read_field(slice *rest, field *found) {
    uint64_t tag, size;
    if (!read_varint(rest, &tag)) return false;
    *found = (field){.number = tag >> 3, .bytes = slice_of("")};
    uint64_t wire = tag & 7;
    if (wire == WIRE_VARINT) return read_varint(rest, &found->integer);
    if (wire == WIRE_FIXED32 || wire == WIRE_FIXED64)
        size = wire == WIRE_FIXED32 ? 4 : 8;
    else if (wire != WIRE_BYTES || !read_varint(rest, &size))
        return false;
    if (size > rest->size) return false;
    found->bytes = (slice){rest->data, size};
    *rest = (slice){rest->data + size, rest->size - size};
    return true;
}

static bool next_field(message *from, field *found) {
    if (*from->damaged || from->rest.size == 0) return false;
    *from->damaged = !read_field(&from->rest, found);
    return !*from->damaged;
}

static void read_piece(message from, piece_table *pieces, size_t id) {
    uint64_t type = PIECE_NORMAL;
    for (field item; next_field(&from, &item);) {
        if (item.number == PIECE_TEXT) pieces->texts[id] = item.bytes;
        if (item.number == PIECE_SCORE && item.bytes.size == sizeof(float))
            memcpy(&pieces->scores[id], item.bytes.data, sizeof(float));
        if (item.number == PIECE_TYPE) type = item.integer;
    }
    if (type < PIECE_NORMAL || type > PIECE_BYTE || pieces->texts[id].size == 0 ||
        !isfinite(pieces->scores[id]))
        *from.damaged = true;
    pieces->types[id] = (int32_t)type;
}

/* Each of these two gives the setting that GGUF's tokenizer cannot follow, or NULL. */

static const char *read_trainer(message from) {
    uint64_t algorithm = ALGORITHM_UNIGRAM;
    bool as_suffix = false, byte_fallback = false;
    for (field item; next_field(&from, &item);) {
        if (item.number == TRAINER_ALGORITHM) algorithm = item.integer;
        if (item.number == TRAINER_SPACE_AS_SUFFIX) as_suffix = item.integer;
        if (item.number == TRAINER_BYTE_FALLBACK) byte_fallback = item.integer;
    }
    if (algorithm != ALGORITHM_BPE) return "a model_type other than BPE";
    if (as_suffix) return "treat_whitespace_as_suffix";
    return byte_fallback ? NULL : "a vocabulary without byte_fallback";
}

static const char *read_normalizer(message from, piece_table *pieces) {
    bool has_rules = false, trims = true, escapes = true;
    pieces->adds_space_prefix = true;
    for (field item; next_field(&from, &item);) {
        if (item.number == NORMALIZER_RULES) has_rules = item.bytes.size > 0;
        if (item.number == NORMALIZER_PREFIX) pieces->adds_space_prefix = item.integer;
        if (item.number == NORMALIZER_TRIM) trims = item.integer;
        if (item.number == NORMALIZER_ESCAPE) escapes = item.integer;
    }
    if (has_rules) return "a normalization rule other than identity";
    if (trims) return "remove_extra_whitespaces";
    return escapes ? NULL : "a normalizer without escape_whitespaces";
}

keel_status sentencepiece_read(const char *path, file_map file, piece_table *pieces,
                               keel_error *err) {
    bool damaged = false;
    message model = {{(const char *)file.data, file.size}, &damaged};
    message trainer = {{NULL, 0}, &damaged}, normalizer = trainer;
    size_t count = 0;
    for (field item; next_field(&model, &item);) {
        if (item.number == MODEL_TRAINER) trainer.rest = item.bytes;
        if (item.number == MODEL_NORMALIZER) normalizer.rest = item.bytes;
        if (item.number == MODEL_PIECE && count++ < pieces->count)
            read_piece((message){item.bytes, &damaged}, pieces, count - 1);
    }
    const char *unsupported = read_trainer(trainer);
    if (!unsupported) unsupported = read_normalizer(normalizer, pieces);
    if (damaged || count == 0 || !trainer.rest.data)
        return FAIL(err, KEEL_ERROR_FORMAT, "download it again, or add the model's tokenizer.json",
                    "%s is truncated, or is not a SentencePiece model", path);
    if (unsupported)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_OTHER_CONVERTER, "%s: %s is not supported",
                    path, unsupported);
    if (count > pieces->count)
        return FAIL(err, KEEL_ERROR_FORMAT, "use the tokenizer that belongs to this model",
                    "%s has %zu tokens, but the model has only %zu", path, count, pieces->count);
    return KEEL_OK;
}
