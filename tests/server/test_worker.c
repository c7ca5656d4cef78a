/* `make races` runs this under ThreadSanitizer. Only the main thread may fail a test. */
#include <sys/socket.h>

#include "base/random.h"
#include "os/socket.h"
#include "os/thread.h"
#include "server/worker.h"
#include "support/tiny_model.h"
#include "support/unit.h"

enum { CONTEXT = 128, PROMPTS = 6, REPLY = 24, CLIENTS = 6, ROUNDS = 25, LOGPROBS = 3 };

typedef struct {
    token_id prompt[CONTEXT], reply[REPLY];
    size_t prompt_count;
} question;

typedef enum { STAYS, DROPS_ONE, LEAVES } manner;

/* A job of two like requests. */
typedef struct {
    sampler *choosers[2];
    generation_request requests[2];
    wakeup news;
    job *job;
    token_id replies[2][REPLY];
    size_t counts[2];
    bool logprobs_are_wrong;
} visit;

static keel_status arrive(visit *v, worker *w, const question *q, keel_error *err) {
    sampler_options greedy = sampler_defaults();
    greedy.temperature = 0;
    *v = (visit){0};
    TRY(wakeup_open(&v->news, err));
    for (size_t i = 0; i < 2; i++) {
        TRY(sampler_create(&greedy, TINY_VOCAB, &v->choosers[i], err));
        v->requests[i] = (generation_request){.prompt = q->prompt,
                                              .prompt_count = q->prompt_count,
                                              .chooser = v->choosers[i],
                                              .max_tokens = REPLY};
    }
    return worker_submit(w, (job_order){v->requests, 2, LOGPROBS, .news = v->news}, &v->job, err);
}

static keel_status listen_until(visit *v, size_t wanted, keel_error *err) {
    pick_list picks = {0};
    keel_status status = KEEL_OK;
    while (status == KEEL_OK && v->counts[0] < wanted) {
        status = job_wait(v->job, NO_SOCKET, &picks, err);
        for (size_t i = 0; i < picks.count; i++) {
            const pick *p = &picks.items[i];
            v->replies[p->request][v->counts[p->request]++] = p->token;
            v->logprobs_are_wrong |= picks.logprobs[i * LOGPROBS + 1].token != p->token;
        }
    }
    pick_list_free(&picks);
    return status;
}

static void leave(visit *v) {
    job_close(v->job);
    wakeup_close(v->news);
    sampler_free(v->choosers[0]);
    sampler_free(v->choosers[1]);
}

static keel_status ask(visit *v, worker *w, const question *q, manner how, keel_error *err) {
    keel_status status = arrive(v, w, q, err);
    if (status == KEEL_OK && how == DROPS_ONE) job_drop(v->job, 1);
    if (status == KEEL_OK)
        status = listen_until(v, how == LEAVES ? q->prompt_count % 3 : REPLY, err);
    leave(v);
    return status;
}

static question question_of(uint64_t seed, size_t prompt_count) {
    question q = {.prompt_count = prompt_count};
    tiny_prompt(seed, q.prompt, prompt_count);
    return q;
}

static worker *start(tiny_model *tiny, size_t queue_limit) {
    keel_error err;
    worker *w;
    tiny_start(tiny, tiny_options(CONTEXT, 24, 3));
    CHECK_OK(worker_start(tiny->e, queue_limit, &w, &err));
    return w;
}

typedef struct {
    worker *w;
    const question *questions;
    rng random;
    size_t answered, faults;
} client;

static void keep_asking(void *self) {
    client *c = self;
    keel_error err;
    for (int round = 0; round < ROUNDS; round++) {
        const question *q = &c->questions[rng_below(&c->random, PROMPTS)];
        visit v;
        c->faults += ask(&v, c->w, q, (manner)rng_below(&c->random, 3), &err) != KEEL_OK;
        for (size_t i = 0; i < 2; i++)
            c->faults += memcmp(v.replies[i], q->reply, v.counts[i] * sizeof *q->reply) != 0;
        c->faults += v.logprobs_are_wrong || worker_measure(c->w).running > 3;
        c->faults += worker_health(c->w, &err) != KEEL_OK;
        c->answered += v.counts[0] == REPLY;
    }
}

static void check_idle(worker *w) {
    worker_figures figures = worker_measure(w);
    CHECK(figures.running == 0 && figures.waiting == 0 && figures.pages_held == 0);
}

TEST(threads_that_come_and_go_get_the_answers_they_would_alone) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_WINDOWED, NULL);
    worker *w = start(&tiny, 2 * CLIENTS);
    question questions[PROMPTS];
    for (size_t i = 0; i < PROMPTS; i++) {
        visit alone;
        questions[i] = question_of(i % 2, 5 + 17 * i);
        CHECK_OK(ask(&alone, w, &questions[i], STAYS, &err));
        memcpy(questions[i].reply, alone.replies[0], sizeof alone.replies[0]);
    }
    client clients[CLIENTS];
    thread *threads[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.w = w, .questions = questions, .random = {i}};
        CHECK_OK(thread_start(keep_asking, &clients[i], &threads[i], &err));
    }
    for (size_t i = 0; i < CLIENTS; i++) thread_join(threads[i]);
    for (size_t i = 0; i < CLIENTS; i++) CHECK(clients[i].answered > 0 && clients[i].faults == 0);
    check_idle(w);
    worker_stop(w);
    tiny_close(&tiny);
}

TEST(a_wait_ends_when_the_peer_hangs_up) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    worker *w = start(&tiny, 0);
    question q = question_of(1, 10);
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    socket_close(ends[1]);
    visit v;
    pick_list picks = {0};
    CHECK_OK(arrive(&v, w, &q, &err));
    CHECK_OK(job_wait(v.job, ends[0], &picks, &err));
    CHECK(picks.count == 0);
    leave(&v);
    check_idle(w);
    socket_close(ends[0]);
    worker_stop(w);
    tiny_close(&tiny);
}

TEST(a_halt_fails_jobs_under_way_and_later_ones) {
    keel_error err, reason;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    worker *w = start(&tiny, 0);
    question q = question_of(1, 10);
    visit early, late;
    CHECK_OK(arrive(&early, w, &q, &err));
    error_set(&reason, KEEL_ERROR_CANCELLED, "come back later", "closed");
    worker_halt(w, &reason);
    CHECK_FAILS(ask(&late, w, &q, STAYS, &err), KEEL_ERROR_CANCELLED, "closed");
    keel_status status = listen_until(&early, REPLY, &err);
    CHECK(status == KEEL_ERROR_CANCELLED || early.counts[0] == REPLY);
    leave(&early);
    check_idle(w);
    worker_stop(w);
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_that_come_and_go_get_the_answers_they_would_alone),
        cmocka_unit_test(a_wait_ends_when_the_peer_hangs_up),
        cmocka_unit_test(a_halt_fails_jobs_under_way_and_later_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
