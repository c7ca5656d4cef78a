/* Logits for the caller's own tokens, on sequence 0. */
#include "api/boundary.h"
#include "api/context.h"

void context_forget_scored(keel_context *context) {
    if (context->scored.count) engine_clear(context->e, 0);
    context->scored.count = 0;
}

/* The cache gives back whole pages only, so a caller that adds a token at a time keeps its
 * sequence. Returns how many of `tokens` it holds. */
static size_t keep_start(keel_context *c, const token_id *tokens, size_t count) {
    size_t held = c->scored.count;
    bool goes_on =
        held && held <= count && memcmp(c->scored.ids, tokens, held * sizeof *tokens) == 0;
    return goes_on ? held : engine_reuse(c->e, 0, tokens, count);
}

typedef struct {
    keel_context *context;
    float *next_row;
} row_writer;

static bool write_row(void *user, size_t index __attribute__((unused)), const float *logits) {
    row_writer *writer = user;
    size_t size = writer->context->source->info.vocab_size;
    memcpy(writer->next_row, logits, size * sizeof *logits);
    writer->next_row += size;
    return !atomic_exchange(&writer->context->interrupted, false);
}

static keel_status feed(keel_context *c, const token_id *tokens, size_t count, size_t rows,
                        row_writer *writer, keel_error *err) {
    size_t batch = c->info.batch, start = keep_start(c, tokens, count - rows);
    for (;; start += batch) {
        TRY(context_check_interrupt(c, err));
        if (count - rows - start < batch) break;
        TRY(engine_step(c->e, &(engine_chunk){0, tokens + start, batch, 0}, 1, err));
    }
    return engine_feed(c->e, &(engine_chunk){0, tokens + start, count - start, rows}, write_row,
                       writer, err);
}

keel_status keel_logits(keel_context *context, const keel_token *tokens, size_t count, size_t rows,
                        float *logits, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(context, err);
    if (count) REQUIRE(tokens, err);
    REQUIRE(logits, err);
    if (context->streams)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "finish or cancel it first, or use another context",
                    "logits cannot be computed while a request is queued");
    TRY(engine_check_prompt(context->e, tokens, count, err));
    if (rows == 0 || rows > count)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for at least one row, and at most one a token",
                    "%zu rows of logits were asked of %zu tokens", rows, count);
    keel_status status = feed(context, tokens, count, rows, &(row_writer){context, logits}, err);
    context->scored.count = 0;
    if (status != KEEL_OK || !token_list_append(&context->scored, tokens, count))
        engine_clear(context->e, 0);
    return status;
}
