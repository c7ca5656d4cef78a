#include "support/tiny_stages.h"

#include "base/alloc.h"
#include "runtime/pipeline.h"

enum { MESSAGE_WORDS = 1 << 14 };

typedef struct {
    engine *first;
    size_t sent, received, sizes[MAX_IN_FLIGHT];
    float messages[MAX_IN_FLIGHT][MESSAGE_WORDS];
} queue;

static void send_step(void *user, slice message) {
    queue *q = user;
    keel_error err;
    slice next;
    CHECK_OK(engine_relay(q->first, message, &next, &err));
    CHECK(next.size <= sizeof q->messages[0]);
    size_t slot = q->sent++ % MAX_IN_FLIGHT;
    memcpy(q->messages[slot], next.data, q->sizes[slot] = next.size);
}

static keel_status receive_step(void *user, slice *message, keel_error *err) {
    (void)err;
    queue *q = user;
    CHECK(q->received < q->sent);
    size_t slot = q->received++ % MAX_IN_FLIGHT;
    *message = (slice){.data = (const char *)q->messages[slot], .size = q->sizes[slot]};
    return KEEL_OK;
}

static void close_queue(void *user) {
    engine_free(((queue *)user)->first);
    mem_free(user);
}

void tiny_start_stages(tiny_model *tiny, engine_options options) {
    keel_error err;
    queue *q = NEW(queue);
    CHECK(q);
    engine_options first = earlier_stage_options(&options, model_describe(tiny->m));
    first.stage.after = model_describe(tiny->m)->layers - 1;
    CHECK_OK(engine_create(tiny->m, &tiny->devices, &first, &q->first, &err));
    options.stage.before = 1;
    tiny_start(tiny, options);
    engine_set_link(tiny->e, (stage_link){.stages = 1,
                                          .least_batch = TINY_LEAST_BATCH,
                                          .send = send_step,
                                          .receive = receive_step,
                                          .close = close_queue,
                                          .user = q});
}
