/* llama-perplexity's method: the text is cut into chunks of one context, each is computed from an
 * empty cache, and only its second half is scored. */
#include <math.h>

#include "base/alloc.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/load.h"
#include "cli/log_probs.h"
#include "cli/parse.h"
#include "os/terminal.h"

typedef struct {
    double count, sum, squares;
} tally;

static void tally_add(tally *t, double value) {
    *t = (tally){t->count + 1, t->sum + value, t->squares + value * value};
}

static double mean(const tally *t) {
    return t->sum / t->count;
}

static double standard_error(const tally *t) {
    double variance = t->squares / t->count - mean(t) * mean(t);
    return variance > 0 && t->count > 1 ? sqrt(variance / (t->count - 1)) : 0;
}

typedef struct {
    const cli_options *options;
    loaded_model loaded;
    scoring_shape shape;
    token_list tokens;
    const token_id *chunk;
    tally loss; /* negative log likelihood */

    atomic_file *saving;
    uint8_t *row;
    keel_status save_status;
    keel_error save_error;

    file_map base;
    const uint8_t *next_base_row;
    float *base_log_probs;
    tally base_loss, extra_loss, divergence, same_top;
    double most_divergence;
} scoring;

static size_t index_of_largest(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    return best;
}

static void compare_with_base(scoring *s, const float *logits, size_t top, double log_total,
                              token_id actual) {
    /* Below this the file holds only its floor, which llama-perplexity leaves out too. */
    const float least_log_prob = -16;
    size_t count = s->shape.vocab_size;
    float *base = s->base_log_probs;
    log_probs_decode(s->next_base_row, count, base);
    s->next_base_row += log_probs_row_bytes(&s->shape);
    double divergence = 0;
    for (size_t i = 0; i < count; i++)
        if (base[i] > least_log_prob)
            divergence += expf(base[i]) * (base[i] - logits[i] + log_total);
    tally_add(&s->divergence, divergence);
    s->most_divergence = MAX(s->most_divergence, divergence);
    tally_add(&s->base_loss, -base[actual]);
    tally_add(&s->extra_loss, log_total - logits[actual] + base[actual]);
    tally_add(&s->same_top, index_of_largest(base, count) == top);
}

static bool score_token(void *user, size_t index, const float *logits) {
    scoring *s = user;
    if (index + 1 == s->shape.context) return true;
    size_t count = s->shape.vocab_size, top = index_of_largest(logits, count);
    double total = 0;
    for (size_t i = 0; i < count; i++) total += expf(logits[i] - logits[top]);
    double log_total = logits[top] + log(total);
    token_id actual = s->chunk[index + 1];
    tally_add(&s->loss, log_total - logits[actual]);
    if (s->base_log_probs) compare_with_base(s, logits, top, log_total, actual);
    if (s->saving) {
        log_probs_encode(logits, count, log_total, s->row);
        s->save_status =
            atomic_file_write(s->saving, s->row, log_probs_row_bytes(&s->shape), &s->save_error);
    }
    return s->save_status == KEEL_OK && !interrupt_pending();
}

static keel_status score_chunks(scoring *s, keel_error *err) {
    const tokenizer_info *vocab = tokenizer_describe(s->loaded.vocab);
    size_t context = s->shape.context;
    for (size_t i = 0; i < s->shape.chunks; i++) {
        token_id *tokens = s->tokens.ids + i * context;
        if (vocab->add_bos) tokens[0] = vocab->bos;
        s->chunk = tokens;
        engine_clear(s->loaded.engine, 0);
        engine_chunk chunk = {0, tokens, context, context - context / 2};
        keel_status status = engine_feed(s->loaded.engine, &chunk, score_token, s, err);
        if (s->save_status != KEEL_OK) *err = s->save_error;
        if (status != KEEL_OK) return err->status;
        out_printf("[%zu]%.4f%s", i + 1, exp(mean(&s->loss)), i + 1 < s->shape.chunks ? "," : "\n");
        TRY(out_flush(err));
    }
    return KEEL_OK;
}

static keel_status score_and_save(scoring *s, keel_error *err) {
    s->row = mem_alloc(log_probs_row_bytes(&s->shape), 1);
    if (!s->row) return FAIL_MEMORY(err, "the log probabilities");
    interrupts_hold();
    keel_status status =
        output_file_create(s->options->perplexity.base_file, s->options->force, &s->saving, err);
    if (status == KEEL_OK)
        status = log_probs_write_header(s->saving, &s->shape, s->tokens.ids, err);
    if (status == KEEL_OK) status = score_chunks(s, err);
    if (status == KEEL_OK)
        status = atomic_file_commit(s->saving, err);
    else
        atomic_file_discard(s->saving);
    interrupts_release();
    return status;
}

static keel_status take_tokens_from_text(scoring *s, keel_error *err) {
    strbuf text = {0};
    unsigned rules = TEXT_DROP_NEWLINE | escape_rule(s->options, false);
    keel_status status = read_one_text(&s->options->prompt, rules, &text, err);
    if (status == KEEL_OK) status = load_model(s->options, &s->loaded, err);
    if (status == KEEL_OK)
        status = tokenizer_encode(s->loaded.vocab, strbuf_slice(&text),
                                  (encode_options){.add_special = true}, &s->tokens, err);
    strbuf_free(&text);
    TRY(status);
    size_t context = (size_t)s->options->model.context;
    if (s->tokens.count < 2 * context)
        return FAIL(err, KEEL_ERROR_LIMIT, "give a longer text, or a smaller -c",
                    "the text has %zu tokens, and a context of %zu needs at least %zu",
                    s->tokens.count, context, 2 * context);
    s->shape = (scoring_shape){context, model_describe(s->loaded.model)->vocab_size,
                               s->tokens.count / context};
    return KEEL_OK;
}

static keel_status take_tokens_from_base(scoring *s, keel_error *err) {
    const char *path = s->options->perplexity.base_file;
    if (!path)
        return FAIL_USAGE(err, "add --kl-divergence-base FILE",
                          "--kl-divergence has nothing to compare with");
    TRY(file_map_open(path, &s->base, err));
    TRY(log_probs_read(path, &s->base, &s->shape, &s->tokens, &s->next_base_row, err));
    TRY(load_model(s->options, &s->loaded, err));
    size_t vocab_size = model_describe(s->loaded.model)->vocab_size;
    if (vocab_size != s->shape.vocab_size)
        return FAIL(err, KEEL_ERROR_FORMAT, "compare files that were made from the same model",
                    "%s is for a vocabulary of %zu tokens, and this model has %zu", path,
                    s->shape.vocab_size, vocab_size);
    s->base_log_probs = NEW_ARRAY(float, vocab_size);
    return s->base_log_probs ? KEEL_OK : FAIL_MEMORY(err, path);
}

static keel_status check_not_an_input(const scoring *s, const char *output, keel_error *err) {
    const char *text = s->options->prompt.file;
    bool is_input = text && file_is_same(output, text);
    for (size_t i = 0; i < gguf_shard_count(s->loaded.file); i++)
        is_input |= file_is_same(output, gguf_shard_path(s->loaded.file, i));
    if (!is_input) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "give --kl-divergence-base another path",
                "saving to %s would overwrite an input", output);
}

static void print_comparison(const scoring *s) {
    double base = exp(mean(&s->base_loss)), ratio = exp(mean(&s->extra_loss));
    out_printf("Mean PPL(base)        : %.6f +/- %.6f\n", base,
               base * standard_error(&s->base_loss));
    out_printf("Mean PPL(Q)/PPL(base) : %.6f +/- %.6f\n", ratio,
               ratio * standard_error(&s->extra_loss));
    out_printf("Mean    KLD: %.6f +/- %.6f\n", mean(&s->divergence),
               standard_error(&s->divergence));
    out_printf("Maximum KLD: %.6f\n", s->most_divergence);
    out_printf("Same top p: %.3f +/- %.3f %%\n", 100 * mean(&s->same_top),
               100 * standard_error(&s->same_top));
}

static keel_status measure(scoring *s, keel_error *err) {
    const perplexity_flags *flags = &s->options->perplexity;
    if (flags->chunks == 0)
        return FAIL_USAGE(err, "give 1 or more, or -1 for all", "--chunks cannot be 0");
    bool saves = flags->base_file && !flags->divergence;
    if (saves) TRY(output_file_check(flags->base_file, s->options->force, err));
    TRY(flags->divergence ? take_tokens_from_base(s, err) : take_tokens_from_text(s, err));
    if (flags->chunks > 0) s->shape.chunks = MIN(s->shape.chunks, (size_t)flags->chunks);
    if (saves) TRY(check_not_an_input(s, flags->base_file, err));

    engine_options wanted = engine_options_from(&s->options->model);
    wanted.context = s->shape.context;
    wanted.many_logits = true;
    TRY(load_engine(&s->options->model, wanted, &s->loaded, err));
    log_line(LOG_INFO, "scoring %zu chunks of %zu tokens", s->shape.chunks, s->shape.context);
    TRY(saves ? score_and_save(s, err) : score_chunks(s, err));

    if (flags->divergence) print_comparison(s);
    double perplexity = exp(mean(&s->loss));
    out_printf("Final estimate: PPL = %.4f +/- %.5f\n", perplexity,
               perplexity * standard_error(&s->loss));
    return KEEL_OK;
}

keel_status perplexity_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    scoring s = {.options = options};
    keel_status status = measure(&s, err);
    mem_free(s.base_log_probs);
    mem_free(s.row);
    file_map_close(&s.base);
    token_list_free(&s.tokens);
    unload(&s.loaded);
    return status;
}
