/* A model cut into stages, each an engine with its own engine_options.stage and the same shape.
 *
 * The last stage has the logits, so it leads: it alone keeps the sequences and their pages. It
 * sends each step's inputs to the first stage, and gets them back with the hidden states from the
 * stage before its own. The other stages only relay. */
#pragma once

#include "runtime/engine.h"

/* The way through the earlier stages. Messages arrive in the order that they were sent. */
typedef struct {
    size_t stages;
    size_t least_batch; /* fewer tokens of a prompt would leave a stage waiting for its memory */
    /* It copies the message, and does not wait. A failure shows in the next `receive`. */
    void (*send)(void *user, slice message);
    /* It waits. The message is aligned as memory from mem_alloc is, and lasts until the next. */
    keel_status (*receive)(void *user, slice *message, keel_error *err);
    void (*close)(void *user); /* engine_free calls it, even with steps in flight */
    void *user;
} stage_link;

/* For the last stage, before its first step or batcher. It can have no cache_store. */
void engine_set_link(engine *e, stage_link earlier);

/* For any other stage: runs a step. `next` is for the next stage, and lasts until the next call. */
keel_status engine_relay(engine *e, slice message, slice *next, keel_error *err);

const forward_shape *engine_shape(const engine *e);

/* Only the last stage drafts, but the others need as much room for a draft. */
static inline engine_options earlier_stage_options(const engine_options *last,
                                                   const model_info *info) {
    engine_options options = *last;
    options.draft =
        (draft_options){.kinds = usable_draft_kinds(&last->draft, info) ? DRAFT_NGRAM : 0,
                        .most = last->draft.most};
    return options;
}
