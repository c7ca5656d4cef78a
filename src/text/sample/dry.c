#include "text/sample/dry.h"

#include <math.h>

#include "base/alloc.h"
#include "text/sample/filters.h"

bool dry_open(dry_history *dry, const dry_options *options, const tokenizer *tok) {
    size_t window =
        options->last_n < 0 ? MAX_DRY_WINDOW : MIN((size_t)options->last_n, MAX_DRY_WINDOW);
    *dry = (dry_history){.options = options,
                         .tok = tok,
                         .tokens = NEW_ARRAY(token_id, window),
                         .lengths = NEW_ARRAY(uint32_t, window),
                         .window = window};
    return dry->tokens && dry->lengths;
}

void dry_close(dry_history *dry) {
    mem_free(dry->tokens);
    mem_free(dry->lengths);
}

static slice piece_of(const dry_history *dry, token_id token) {
    return dry->tok ? tokenizer_piece(dry->tok, token, true) : slice_of("");
}

void dry_accept(dry_history *dry, token_id token) {
    dry->tokens[dry->count++ % dry->window] = token;
    dry->since_breaker++;
    slice piece = piece_of(dry, token);
    for (size_t i = 0; i < piece.size; i++) {
        recent_add(&dry->text, piece.data[i]);
        for (const char *each = dry->options->breakers; *each; each += strlen(each) + 1)
            if (recent_ends_with(&dry->text, each)) dry->since_breaker = 0;
    }
}

void dry_forget(dry_history *dry) {
    dry->count = dry->since_breaker = dry->text.size = 0;
}

static bool holds_breaker(const dry_history *dry, token_id token) {
    slice piece = piece_of(dry, token);
    for (const char *each = dry->options->breakers; *each; each += strlen(each) + 1)
        if (memmem(piece.data, piece.size, each, strlen(each))) return true;
    return false;
}

/* 0 is the last token. */
static token_id token_back(const dry_history *dry, size_t back) {
    return dry->tokens[(dry->count - 1 - back) % dry->window];
}

/* The Z algorithm, backwards: lengths[k] is how many of the last tokens also came k tokens earlier.
 * The match from `start` reaches furthest, up to `end`. */
void dry_find_penalties(dry_history *dry, penalty_handler *handler, void *user) {
    const dry_options *o = dry->options;
    size_t count = MIN(dry->count, dry->window), allowed = (size_t)o->allowed_length;
    if (count <= allowed || dry->since_breaker < allowed) return;
    for (size_t k = 1, start = 0, end = 0; k < count; k++) {
        size_t length = k < end ? MIN(dry->lengths[k - start], end - k) : 0;
        while (k + length < count && token_back(dry, length) == token_back(dry, k + length))
            length++;
        dry->lengths[k] = (uint32_t)length;
        if (k + length > end) {
            start = k;
            end = k + length;
        }
        length = MIN(length, dry->since_breaker);
        if (length < allowed || holds_breaker(dry, token_back(dry, k - 1))) continue;
        handler(user, token_back(dry, k - 1),
                clamp_finite(o->multiplier * pow(o->base, (double)(length - allowed))));
    }
}
