#include "runtime/ngram.h"

#include "base/alloc.h"
#include "base/random.h"

enum {
    LEAST_MATCH = 2,
    LONG_MATCH = 32,  /* no better one is looked for */
    MOST_PLACES = 32, /* that one search compares */
    MOST_HASHES = 1 << 16,
};

/* The shortest match of each class, and how often it is expected to go on. That counts as much as
 * PRIOR_TRIES of the text's own, which fade at each try. */
static const struct {
    size_t shortest;
    float chance;
} classes[MATCH_CLASSES] = {{2, 0.25f}, {3, 0.4f},   {4, 0.55f},  {6, 0.7f},
                            {9, 0.8f},  {14, 0.88f}, {24, 0.93f}, {48, 0.96f}};
static const float PRIOR_TRIES = 6, FADE = 0.99f;

bool ngram_init(ngram_index *index, size_t prompt_count, size_t capacity) {
    size_t hashes = 1;
    while (hashes < MIN(capacity, MOST_HASHES)) hashes *= 2;
    *index = (ngram_index){.latest = NEW_ARRAY(uint32_t, hashes),
                           .earlier = NEW_ARRAY(uint32_t, capacity + 1),
                           .hash_mask = hashes - 1,
                           .prompt_count = prompt_count};
    return index->latest && index->earlier;
}

void ngram_free(ngram_index *index) {
    mem_free(index->latest);
    mem_free(index->earlier);
}

static size_t class_of(size_t matched) {
    size_t c = MATCH_CLASSES - 1;
    while (c && matched < classes[c].shortest) c--;
    return c;
}

static void search(ngram_index *index, const token_id *tokens, size_t end) {
    size_t place = index->earlier[end];
    for (size_t i = 0; place && i < MOST_PLACES && index->matched < LONG_MATCH; i++) {
        size_t matched = 0, most = MIN(place, classes[MATCH_CLASSES - 1].shortest);
        while (matched < most && tokens[place - 1 - matched] == tokens[end - 1 - matched])
            matched++;
        if (matched >= LEAST_MATCH && matched > index->matched) {
            index->source = place;
            index->matched = matched;
        }
        place = index->earlier[place];
    }
}

static void follow(ngram_index *index, bool was_right) {
    size_t c = class_of(index->matched);
    index->hits[c] = index->hits[c] * FADE + (float)was_right;
    index->tries[c] = index->tries[c] * FADE + 1;
    index->matched = was_right ? index->matched + 1 : 0;
    index->source++;
}

static void add_token(ngram_index *index, const token_id *tokens) {
    size_t end = ++index->indexed;
    if (index->matched) follow(index, tokens[index->source] == tokens[end - 1]);
    if (end < LEAST_MATCH) return;
    uint64_t pair = (uint64_t)(uint32_t)tokens[end - 2] << 32 | (uint32_t)tokens[end - 1];
    uint32_t *latest = &index->latest[mix_bits(pair) & index->hash_mask];
    index->earlier[end] = *latest;
    *latest = (uint32_t)end;
    if (end >= index->prompt_count) search(index, tokens, end);
}

size_t ngram_draft(ngram_index *index, token_id *tokens, size_t count, size_t most,
                   float *chances) {
    while (index->indexed < count) add_token(index, tokens);
    float chance = 1;
    size_t length = 0;
    /* A copy may run on into itself, as a repeating text does. A negative id is no token. */
    for (; index->matched && length < most && tokens[index->source + length] >= 0; length++) {
        size_t c = class_of(index->matched + length);
        chance *=
            (index->hits[c] + PRIOR_TRIES * classes[c].chance) / (index->tries[c] + PRIOR_TRIES);
        chances[length] = chance;
        tokens[count + length] = tokens[index->source + length];
    }
    return length;
}
