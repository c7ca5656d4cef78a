#include "runtime/mtp.h"

#include "base/alloc.h"

uint64_t mtp_host_bytes(const model_info *info, const forward_shape *shape) {
    if (!shape->mtp_tokens) return 0;
    return 2 * (shape->tokens + shape->sequences) * sizeof(float) * info->mtp.hidden_width;
}

bool mtp_init(mtp_driver *d, const model_info *info, const blueprint *print) {
    size_t width = info->mtp.hidden_width;
    *d = (mtp_driver){.pass = &print->pass,
                      .info = info->mtp,
                      .of_step = NEW_ARRAY(float, print->shape.tokens *width),
                      .of_last = NEW_ARRAY(float, print->shape.sequences *width),
                      .of_draft = NEW_ARRAY(float, print->shape.sequences *width),
                      .given = NEW_ARRAY(float, print->shape.tokens *width)};
    return d->of_step && d->of_last && d->of_draft && d->given;
}

void mtp_free(mtp_driver *d) {
    mem_free(d->of_step);
    mem_free(d->of_last);
    mem_free(d->of_draft);
    mem_free(d->given);
}

static float *row_of(const mtp_driver *d, float *rows, size_t row) {
    return rows + row * d->info.hidden_width;
}

static void copy_rows(const mtp_driver *d, float *to, const float *from, size_t count) {
    memcpy(to, from, count * d->info.hidden_width * sizeof *to);
}

static keel_status run_block(const mtp_driver *d, const step_inputs *in, const kv_cache *kv,
                             executable *exe, keel_error *err) {
    const mtp_pass *block = &d->pass->mtp;
    symbol_sizes sizes = {0};
    sizes.of[block->token_symbol] = in->tokens;
    sizes.of[block->output_symbol] = in->outputs;
    TRY(inputs_write(in, kv, &block->inputs, d->given, exe, err));
    return executable_run_sequel(exe, &sizes, err);
}

keel_status mtp_follow(mtp_driver *d, step_inputs *in, const kv_cache *kv,
                       const engine_chunk *chunks, size_t count, executable *exe, keel_error *err) {
    TRY(executable_read(exe, d->pass->hidden, 0, in->tokens, d->of_step, err));
    if (d->info.shares_cache) return KEEL_OK;
    for (size_t i = 0, row = 0; i < count; row += chunks[i++].count) {
        copy_rows(d, row_of(d, d->given, row), row_of(d, d->of_last, chunks[i].sequence), 1);
        copy_rows(d, row_of(d, d->given, row + 1), row_of(d, d->of_step, row), chunks[i].count - 1);
    }
    in->outputs = 0;
    return run_block(d, in, kv, exe, err);
}

void mtp_accept(mtp_driver *d, size_t sequence, size_t row) {
    copy_rows(d, row_of(d, d->of_last, sequence), row_of(d, d->of_step, row), 1);
}

void mtp_forget(mtp_driver *d, size_t sequence) {
    memset(row_of(d, d->of_last, sequence), 0, d->info.hidden_width * sizeof *d->of_last);
}

keel_status mtp_round(mtp_driver *d, step_inputs *in, const kv_cache *kv, guess *guesses,
                      size_t count, float least_probability, executable *exe, float *logits,
                      keel_error *err) {
    inputs_clear(in, kv);
    for (const guess *g = guesses; g < guesses + count; g++) {
        if (!guess_wants_more(g)) continue;
        copy_rows(d, row_of(d, d->given, in->tokens),
                  row_of(d, g->length ? d->of_draft : d->of_last, g->sequence), 1);
        size_t last = g->count - 1 + g->length;
        size_t position = d->info.shares_cache ? g->count - 1 : last;
        inputs_add_guess(in, kv, g->sequence, g->tokens[last], position,
                         position + !d->info.shares_cache);
    }
    if (!in->tokens) return KEEL_OK;
    TRY(run_block(d, in, kv, exe, err));
    const mtp_pass *block = &d->pass->mtp;
    TRY(executable_read(exe, block->logits, 0, in->outputs, logits, err));
    TRY(executable_read(exe, block->hidden, 0, in->outputs, d->given, err));
    size_t vocab_size = d->pass->graph->values[block->logits].cols, row = 0;
    for (guess *g = guesses; g < guesses + count; g++) {
        if (!guess_wants_more(g)) continue;
        copy_rows(d, row_of(d, d->of_draft, g->sequence), row_of(d, d->given, row), 1);
        guess_extend(g, logits + row++ * vocab_size, vocab_size, least_probability);
    }
    return KEEL_OK;
}
