#include "cli/bench_drafts.h"

#include "os/clock.h"

static keel_status run_requests(batcher *b, double *seconds, keel_error *err) {
    for (*seconds = 0; batcher_pending(b);) {
        const token_event *events;
        size_t count;
        double start = clock_seconds();
        TRY(batcher_step(b, &events, &count, err));
        if (batcher_last_step(b).generated) *seconds += clock_seconds() - start;
    }
    return KEEL_OK;
}

keel_status time_drafted(batcher *b, size_t vocab_size, token_id *prompt, size_t prompt_count,
                         size_t sequences, size_t count, double *seconds, keel_error *err) {
    sampler_options greedy = sampler_defaults();
    greedy.temperature = 0;
    sampler *choosers[MAX_SEQUENCES] = {0};
    request_id ids[MAX_SEQUENCES] = {0};
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < sequences && status == KEEL_OK; i++) {
        prompt[0] = (token_id)(i % vocab_size);
        status = sampler_create(&greedy, vocab_size, &choosers[i], err);
        generation_request request = {.prompt = prompt,
                                      .prompt_count = prompt_count,
                                      .chooser = choosers[i],
                                      .max_tokens = count + 1};
        if (status == KEEL_OK) status = batcher_submit(b, &request, &ids[i], err);
    }
    if (status == KEEL_OK) status = run_requests(b, seconds, err);
    for (size_t i = 0; i < sequences; i++) {
        batcher_cancel(b, ids[i]);
        sampler_free(choosers[i]);
    }
    return status;
}
