#include "cli/log_probs.h"

#include <math.h>

#define REMEDY_SAVE "make it with `keel perplexity -f TEXT --kl-divergence-base FILE`"

/* Tokens less likely than the likeliest by more than e to this power share the lowest code. */
static const float LOG_RANGE = 16;

typedef struct {
    char magic[8];
    uint32_t context, vocab_size, chunks;
} file_header;

typedef struct {
    float step, floor;
} row_header;

static const file_header empty_header = {{'_', 'l', 'o', 'g', 'i', 't', 's', '_'}, 0, 0, 0};

size_t log_probs_row_bytes(const scoring_shape *shape) {
    return sizeof(row_header) + round_up(shape->vocab_size, 2) * sizeof(uint16_t);
}

keel_status log_probs_write_header(atomic_file *file, const scoring_shape *shape,
                                   const token_id *tokens, keel_error *err) {
    file_header header = empty_header;
    header.context = (uint32_t)shape->context;
    header.vocab_size = (uint32_t)shape->vocab_size;
    header.chunks = (uint32_t)shape->chunks;
    TRY(atomic_file_write(file, &header, sizeof header, err));
    return atomic_file_write(file, tokens, shape->chunks * shape->context * sizeof *tokens, err);
}

void log_probs_encode(const float *logits, size_t count, double log_total, uint8_t *row) {
    float low = logits[0], high = logits[0];
    for (size_t i = 1; i < count; i++) {
        low = MIN(low, logits[i]);
        high = MAX(high, logits[i]);
    }
    low = MAX(low, high - LOG_RANGE);
    row_header header = {(high - low) / UINT16_MAX, (float)(low - log_total)};
    memcpy(row, &header, sizeof header);
    for (size_t i = 0; i < count; i++) {
        float steps = logits[i] > low ? (logits[i] - low) / header.step : 0;
        uint16_t code = (uint16_t)lrintf(MIN(steps, UINT16_MAX));
        memcpy(row + sizeof header + i * sizeof code, &code, sizeof code);
    }
}

void log_probs_decode(const uint8_t *row, size_t count, float *log_probs) {
    row_header header;
    memcpy(&header, row, sizeof header);
    for (size_t i = 0; i < count; i++) {
        uint16_t code;
        memcpy(&code, row + sizeof header + i * sizeof code, sizeof code);
        log_probs[i] = header.floor + header.step * (float)code;
    }
}

keel_status log_probs_read(const char *path, const file_map *map, scoring_shape *shape,
                           token_list *tokens, const uint8_t **rows, keel_error *err) {
    file_header header = {0};
    if (map->size >= sizeof header) memcpy(&header, map->data, sizeof header);
    if (memcmp(header.magic, empty_header.magic, sizeof header.magic) != 0 || header.context < 4 ||
        !header.chunks)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SAVE, "%s is not a file of log probabilities",
                    path);
    *shape = (scoring_shape){header.context, header.vocab_size, header.chunks};
    /* A double cannot overflow here, and is exact for any size that a file can have. */
    double chunk_bytes = (double)shape->context * sizeof(token_id) +
                         (double)scored_in_chunk(shape) * (double)log_probs_row_bytes(shape);
    double expected = sizeof header + (double)shape->chunks * chunk_bytes;
    if (expected != (double)map->size)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SAVE, "%s has %zu bytes, and should have %.0f",
                    path, map->size, expected);
    size_t count = shape->chunks * shape->context;
    const token_id *ids = (const token_id *)(map->data + sizeof header);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= shape->vocab_size)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SAVE, "%s has the impossible token %d", path,
                        ids[i]);
    *rows = (const uint8_t *)(ids + count);
    return token_list_append(tokens, ids, count) ? KEEL_OK : FAIL_MEMORY(err, path);
}
