#include "runtime/draft_model.h"

#include "os/clock.h"

enum { USUAL_CONTEXT = 16384 }; /* unless the user gave one */

engine_options draft_model_options(const model *target, const engine_options *options) {
    size_t trained = MIN(model_describe(target)->trained_context,
                         model_describe(options->draft.m)->trained_context);
    engine_options own = engine_defaults();
    own.context = MIN(options->context ? options->context : USUAL_CONTEXT, trained);
    own.batch = options->batch;
    own.sequences = options->sequences;
    own.quiet = true;
    own.expert_cache = 0; /* the spare memory is the larger model's */
    memcpy(own.set_aside, options->set_aside, sizeof own.set_aside);
    own.offload.layers = options->offload.layers ? LAYERS_AUTO : 0;
    own.snapshots = MIN(options->snapshots, 4);
    return own;
}

keel_status draft_model_set_aside(const model *target, const device_set *devices,
                                  engine_options *options, keel_error *err) {
    if (!(usable_draft_kinds(&options->draft, model_describe(target)) & DRAFT_MODEL))
        return KEEL_OK;
    engine_options own = draft_model_options(target, options);
    memory_choice planned;
    TRY(memory_choose(options->draft.m, devices, &own, NULL, &planned, err));
    for (size_t place = 0; place <= devices->gpu_count; place++)
        options->set_aside[place] += memory_total(&planned.on[place]);
    return KEEL_OK;
}

/* Runs all but the last of the tokens that it lacks, if they are many. */
static keel_status catch_up(engine *e, guess *g, size_t vocab_size, keel_error *err) {
    size_t length = engine_length(e, g->sequence);
    if (!length) length = engine_reuse(e, g->sequence, g->tokens, g->count - 1);
    const engine_limits *limits = engine_describe(e);
    bool can = g->count + g->most <= limits->context &&
               engine_pages_needed(e, g->sequence, g->count - length) <= engine_free_pages(e);
    for (size_t i = length; can && i < g->count; i++)
        can = g->tokens[i] >= 0 && (size_t)g->tokens[i] < MIN(vocab_size, limits->vocab_size);
    if (!can) g->most = 0;
    if (!can || g->count - length <= MAX_DRAFT + 1) return KEEL_OK;
    engine_chunk prompt = {
        .sequence = g->sequence, .tokens = g->tokens + length, .count = g->count - 1 - length};
    return engine_feed(e, &prompt, NULL, NULL, err);
}

/* The first round runs the sure tokens, and keeps them. Each later one runs the whole draft so far,
 * which costs little more than its last token, and leaves nothing to take back. */
static keel_status run_round(engine *e, guess *guesses, size_t count, size_t vocab_size,
                             float least_probability, bool *is_last, keel_error *err) {
    engine_chunk chunks[MAX_SEQUENCES];
    guess *askers[MAX_SEQUENCES];
    size_t kept[MAX_SEQUENCES], asked = 0;
    size_t room = engine_describe(e)->batch, pages = engine_free_pages(e);
    for (guess *g = guesses; g < guesses + count; g++) {
        if (!guess_wants_more(g)) continue;
        size_t length = engine_length(e, g->sequence), tokens = g->count + g->length - length;
        /* With a small batch, the sure tokens may take several rounds. */
        bool is_whole = tokens <= room;
        if (!is_whole && !g->length) tokens = room;
        size_t needed = engine_pages_needed(e, g->sequence, tokens);
        if (!tokens || tokens > room || needed > pages) {
            g->most = g->length;
            continue;
        }
        room -= tokens;
        pages -= needed;
        kept[asked] = g->length ? 0 : tokens;
        askers[asked] = g;
        chunks[asked++] = (engine_chunk){.sequence = g->sequence,
                                         .tokens = g->tokens + length,
                                         .count = tokens,
                                         .outputs = is_whole};
    }
    *is_last = !asked;
    TRY(engine_run(e, chunks, asked, err));
    engine_accept(e, kept);
    for (size_t i = 0, row = 0; i < asked; i++)
        if (chunks[i].outputs)
            guess_extend(askers[i], engine_logits(e, row++), vocab_size, least_probability);
    return KEEL_OK;
}

keel_status draft_model_guess(engine *e, guess *guesses, size_t count, size_t vocab_size,
                              float least_probability, double *catch_up_seconds, keel_error *err) {
    double start = clock_seconds();
    for (size_t i = 0; i < count; i++) TRY(catch_up(e, &guesses[i], vocab_size, err));
    *catch_up_seconds = clock_seconds() - start;
    vocab_size = MIN(vocab_size, engine_describe(e)->vocab_size);
    for (bool is_last = false; !is_last;)
        TRY(run_round(e, guesses, count, vocab_size, least_probability, &is_last, err));
    return KEEL_OK;
}
