#include "base/alloc.h"
#include "base/random.h"
#include "runtime/batcher.h"
#include "support/tiny_stages.h"
#include "support/unit.h"

enum { CONTEXT = 160, CLIENTS = 24, DRAFTERS = 8 };

typedef struct {
    size_t prompt_count, count, max_tokens, cached_tokens;
    uint64_t digest; /* of all the logits that it was given */
    sampler *chooser;
    request_id id;
    finish_reason finish;
    draft_counts drafts;
    float temperature;
    bool no_reuse;
    uint32_t scope;
    token_id text[CONTEXT + 1]; /* the prompt, then the reply */
} client;

static client new_client(uint64_t seed, size_t prompt_count, size_t max_tokens) {
    client c = {.prompt_count = prompt_count, .count = prompt_count, .max_tokens = max_tokens};
    tiny_prompt(seed, c.text, prompt_count);
    return c;
}

static generation_request request_of(client *c) {
    keel_error err;
    sampler_options options = sampler_defaults();
    options.temperature = c->temperature;
    options.repeat_penalty = 1.5f;
    CHECK_OK(sampler_create(&options, TINY_VOCAB, &c->chooser, &err));
    return (generation_request){.prompt = c->text,
                                .prompt_count = c->prompt_count,
                                .chooser = c->chooser,
                                .max_tokens = c->max_tokens,
                                .no_reuse = c->no_reuse,
                                .cache_scope = c->scope};
}

static void submit(batcher *b, client *c) {
    keel_error err;
    generation_request request = request_of(c);
    CHECK_OK(batcher_submit(b, &request, &c->id, &err));
}

static void receive(client *c, const token_event *event) {
    CHECK(c->finish == FINISH_NOT_YET && c->chooser);
    c->text[c->count++] = event->token;
    c->finish = event->finish;
    c->drafts = event->drafts;
    c->cached_tokens = event->cached_tokens;
    for (size_t i = 0; i < TINY_VOCAB; i++)
        c->digest = mix_bits(c->digest + (uint64_t)(int64_t)(event->logits[i] * 1e6f));
    if (c->finish != FINISH_NOT_YET) sampler_free(c->chooser);
}

/* Returns the number of events. */
static size_t step(batcher *b, client *clients, size_t client_count) {
    keel_error err;
    const token_event *events;
    size_t count;
    mem_fail_nth(1);
    CHECK_OK(batcher_step(b, &events, &count, &err));
    CHECK_THAT(mem_fail_nth(0), "a step allocated");
    for (size_t i = 0; i < count; i++)
        for (client *c = clients; c < clients + client_count; c++)
            if (c->id == events[i].request) receive(c, &events[i]);
    return count;
}

static void drain(batcher *b, client *clients, size_t count) {
    for (int steps = 0; batcher_pending(b); steps++) {
        CHECK(steps < 10000);
        step(b, clients, count);
    }
}

static batcher *start(tiny_model *tiny, size_t batch, size_t sequences) {
    keel_error err;
    batcher *b;
    tiny_start(tiny, tiny_options(CONTEXT, batch, sequences));
    CHECK_OK(batcher_create(tiny->e, &b, &err));
    return b;
}

static client served(batcher *b, client c) {
    submit(b, &c);
    drain(b, &c, 1);
    return c;
}

static client served_alone(tiny_model *tiny, client c) {
    batcher *b = start(tiny, CONTEXT, 1);
    c = served(b, c);
    batcher_free(b);
    return c;
}

static void check_same(const client *c, const client *alone) {
    CHECK(c->count == alone->count && c->finish == alone->finish && c->digest == alone->digest);
    assert_memory_equal(c->text, alone->text, c->count * sizeof *c->text);
}

static void serve_crowd(tiny_model *tiny, const client *asked, const client *alone, size_t batch,
                        size_t sequences, tiny_starter *starter) {
    keel_error err;
    rng random = {batch};
    client clients[CLIENTS];
    memcpy(clients, asked, sizeof clients);
    batcher *b;
    starter(tiny, tiny_options(CONTEXT, batch, sequences));
    CHECK_OK(batcher_create(tiny->e, &b, &err));
    size_t pages = engine_free_pages(tiny->e), cached = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        submit(b, &clients[i]);
        for (uint32_t steps = rng_below(&random, 30); steps > 0; steps--) step(b, clients, i + 1);
        client *leaver = &clients[i - i % 4];
        if (i % 4 != 1 || leaver->finish != FINISH_NOT_YET) continue;
        batcher_cancel(b, leaver->id);
        sampler_free(leaver->chooser);
        leaver->chooser = NULL;
    }
    drain(b, clients, CLIENTS);
    for (size_t i = 0; i < CLIENTS; i++) {
        if (clients[i].chooser) check_same(&clients[i], &alone[i]);
        cached += clients[i].cached_tokens;
    }
    CHECK(cached > 0 && engine_free_pages(tiny->e) == pages);
    batcher_free(b);
}

/* Most pairs of these requests overfill the context, so they wait, are evicted and are recomputed.
 */
TEST(answers_are_the_same_alone_and_in_a_crowd) {
    for (tiny_kind kind = TINY_EXPERTS; kind < TINY_KINDS; kind++) {
        tiny_model tiny = tiny_open(kind, NULL);
        rng random = {kind};
        client asked[CLIENTS], alone[CLIENTS];
        for (size_t i = 0; i < CLIENTS; i++) {
            asked[i] = new_client(i % 3, 1 + rng_below(&random, 110), 1);
            asked[i].max_tokens += rng_below(&random, 90);
            alone[i] = served_alone(&tiny, asked[i]);
        }
        serve_crowd(&tiny, asked, alone, 2, 4, tiny_start);
        serve_crowd(&tiny, asked, alone, 24, 3, tiny_start);
        serve_crowd(&tiny, asked, alone, 100, 6, tiny_start);
        serve_crowd(&tiny, asked, alone, 20, 5, tiny_start_stages);
        tiny_close(&tiny);
    }
}

/* The model drafts for itself, which is right until the penalty changes a token; or another model
 * does, which is mostly wrong. A least length keeps the clock out of it. */
static draft_counts serve_with_drafts(tiny_model *tiny, draft_options drafts, size_t batch,
                                      const client *asked, const client *alone,
                                      tiny_starter *starter) {
    keel_error err;
    engine_options options = tiny_options(CONTEXT, batch, 3);
    options.draft = drafts;
    starter(tiny, options);
    size_t pages = engine_free_pages(tiny->e);
    batcher *b;
    CHECK_OK(batcher_create(tiny->e, &b, &err));
    client clients[DRAFTERS];
    memcpy(clients, asked, sizeof clients);
    for (size_t i = 0; i < DRAFTERS; i++) submit(b, &clients[i]);
    drain(b, clients, DRAFTERS);
    draft_counts all = {0};
    for (size_t i = 0; i < DRAFTERS; i++) {
        check_same(&clients[i], &alone[i]);
        all.drafted += clients[i].drafts.drafted;
        all.accepted += clients[i].drafts.accepted;
    }
    CHECK(engine_free_pages(tiny->e) == pages);
    batcher_free(b);
    return all;
}

TEST(drafts_change_no_answer) {
    for (tiny_kind kind = TINY_EXPERTS; kind < TINY_KINDS; kind++) {
        tiny_model tiny = tiny_open(kind, NULL), other = tiny_open(TINY_DENSE, NULL);
        rng random = {kind};
        client asked[DRAFTERS], alone[DRAFTERS];
        for (size_t i = 0; i < DRAFTERS; i++) {
            asked[i] = new_client(i % 3, 1 + rng_below(&random, 60), i ? 20 * i : SIZE_MAX);
            asked[i].temperature = i % 2 ? 0.2f : 0;
            alone[i] = served_alone(&tiny, asked[i]);
        }
        const draft_options ways[] = {
            {DRAFT_NGRAM, .least = 2, .most = MAX_DRAFT, .m = NULL},
            {DRAFT_MODEL, .least = 3, .most = 3, .m = tiny.m},
            {DRAFT_MODEL, .least = 1, .most = 9, .m = other.m},
            {DRAFT_ANY, .least_probability = 0.03f, .least = 1, .most = 5, .m = tiny.m},
            {DRAFT_MTP, .least = 2, .most = 4, .m = NULL}};
        for (size_t i = 0; i < COUNT_OF(ways) - (kind != TINY_RECURRENT); i++) {
            draft_counts counts =
                serve_with_drafts(&tiny, ways[i], i == 3 ? 6 : 48, asked, alone, tiny_start);
            CHECK_THAT(counts.accepted > (i == 1 ? 100 : 0) && counts.accepted < counts.drafted,
                       "way %zu of kind %d: %zu of %zu", i, kind, counts.accepted, counts.drafted);
        }
        const draft_options *way = &ways[kind == TINY_RECURRENT ? 4 : kind % 2];
        CHECK(serve_with_drafts(&tiny, *way, 24, asked, alone, tiny_start_stages).accepted);
        tiny_close(&tiny);
        tiny_close(&other);
    }
}

/* Even a wait for another's prompt would show that the prompts are alike. */
TEST(a_pipeline_has_prompts_and_streams_in_flight) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    tiny_start_stages(&tiny, tiny_options(CONTEXT, 8, 4));
    batcher *b;
    CHECK_OK(batcher_create(tiny.e, &b, &err));
    client clients[4] = {new_client(0, 40, 30)};
    submit(b, &clients[0]);
    step(b, clients, 1);
    CHECK(engine_in_flight(tiny.e) == 2 && engine_length(tiny.e, 0) == 24);
    for (size_t i = 1; i < COUNT_OF(clients); i++) {
        clients[i] = new_client(i, 2, 30);
        submit(b, &clients[i]);
    }
    for (int i = 0; i < 20; i++) step(b, clients, 4);
    for (int i = 0; i < 4; i++) CHECK(step(b, clients, 4) == 2 && engine_in_flight(tiny.e) == 1);
    drain(b, clients, 4);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(a_pipeline_cuts_prompts_that_would_fit_one_batch) {
    const struct {
        size_t prompts, each, batch;
    } cases[] = {
        {1, 144, 48}, {4, 24, 48}, {1, 2 * TINY_LEAST_BATCH - 1, 2 * TINY_LEAST_BATCH - 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        keel_error err;
        tiny_model tiny = tiny_open(TINY_DENSE, NULL);
        tiny_start_stages(&tiny, tiny_options(CONTEXT, CONTEXT, 4));
        batcher *b;
        CHECK_OK(batcher_create(tiny.e, &b, &err));
        client clients[4];
        for (size_t k = 0; k < cases[i].prompts; k++) {
            clients[k] = new_client(k, cases[i].each, 1);
            submit(b, &clients[k]);
        }
        step(b, clients, cases[i].prompts);
        CHECK(batcher_last_step(b).prompt == cases[i].batch);
        drain(b, clients, cases[i].prompts);
        batcher_free(b);
        tiny_close(&tiny);
    }
}

TEST(a_step_in_flight_accepts_nothing_for_the_next_holder_of_its_sequence) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    tiny_start_stages(&tiny, tiny_options(CONTEXT, 8, 1));
    client c = new_client(0, 8, 1);
    engine_chunk chunk = {.tokens = c.text, .count = 5, .outputs = 1};
    CHECK_OK(engine_start(tiny.e, &chunk, 1, false, &err));
    engine_clear(tiny.e, 0);
    CHECK_OK(engine_start(tiny.e, &chunk, 1, false, &err));
    for (size_t length = 0; length <= chunk.count; length += chunk.count) {
        CHECK_OK(engine_finish(tiny.e, &err));
        engine_accept(tiny.e, NULL);
        CHECK(engine_length(tiny.e, 0) == length);
    }
    tiny_close(&tiny);
}

static keel_status read_nans(device *dev, device_memory from, void *to, keel_error *err) {
    (void)dev, (void)err;
    memset(to, 0xff, from.size);
    return KEEL_OK;
}

TEST(bad_logits_cost_a_pipeline_only_their_sequence) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    tiny_start_stages(&tiny, tiny_options(CONTEXT, 8, 1));
    const backend *sound = tiny.devices.cpu->info.backend;
    backend faulty = *sound;
    faulty.read = read_nans;
    client c = new_client(0, 30, 1);
    engine_chunk prompt = {.tokens = c.text, .count = 30, .outputs = 20};
    tiny.devices.cpu->info.backend = &faulty;
    CHECK_FAILS(engine_feed(tiny.e, &prompt, NULL, NULL, &err), KEEL_ERROR_NUMERIC, "NaN");
    tiny.devices.cpu->info.backend = sound;
    CHECK(!engine_in_flight(tiny.e) && !engine_length(tiny.e, 0));
    CHECK_OK(engine_feed(tiny.e, &prompt, NULL, NULL, &err));
    tiny_close(&tiny);
}

TEST(scopes_share_no_work) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, CONTEXT, 2);
    client clients[] = {new_client(1, 40, 1), new_client(1, 40, 1)}, later = clients[0];
    clients[1].scope = 1;
    for (size_t i = 0; i < 2; i++) submit(b, &clients[i]);
    CHECK(step(b, clients, 2) == 2);
    for (later.scope = 0; later.scope < 3; later.scope++)
        CHECK(served(b, later).cached_tokens == (later.scope < 2 ? 32 : 0));
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(a_second_turn_reuses_the_first) {
    for (tiny_kind kind = TINY_DENSE; kind < TINY_KINDS; kind++) {
        tiny_model tiny = tiny_open(kind, NULL);
        batcher *b = start(&tiny, 16, 1);
        client first = served(b, new_client(1, 100, 30)), next = new_client(2, 140, 5);
        memcpy(next.text, first.text, first.count * sizeof *next.text);
        client second = served(b, next), whole_pages = served(b, new_client(1, 96, 1));
        batcher_free(b);
        CHECK(first.cached_tokens == 0 && second.cached_tokens == 128);
        CHECK(whole_pages.cached_tokens == (kind == TINY_RECURRENT ? 0 : 64));
        client alone = served_alone(&tiny, next);
        check_same(&second, &alone);
        tiny_close(&tiny);
    }
}

TEST(a_long_prompt_does_not_stop_a_stream) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, 11, 2);
    client clients[] = {new_client(1, 3, 20), new_client(2, 100, 1)};
    submit(b, &clients[0]);
    CHECK(step(b, clients, 2) == 1);
    submit(b, &clients[1]);
    for (int i = 0; i < 9; i++) CHECK(step(b, clients, 2) == 1);
    CHECK(step(b, clients, 2) == 2 && clients[0].count == 3 + 11);
    drain(b, clients, 2);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(the_pace_holds_only_beside_a_stream) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, 40, 2);
    batcher_pace_prompts(b, 7);
    client clients[] = {new_client(1, 20, 3), new_client(2, 100, 1)};
    submit(b, &clients[0]);
    CHECK(step(b, clients, 2) == 1);
    submit(b, &clients[1]);
    for (int i = 0; i < 2; i++) CHECK(step(b, clients, 2) == 1 && batcher_last_step(b).prompt == 7);
    CHECK(step(b, clients, 2) == 0 && batcher_last_step(b).prompt == 40);
    drain(b, clients, 2);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(a_short_prompt_passes_a_long_one) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, 16, 2);
    client clients[] = {new_client(1, 120, 1), new_client(2, 16, 1)};
    for (size_t i = 0; i < 2; i++) submit(b, &clients[i]);
    CHECK(step(b, clients, 2) == 0);
    CHECK(step(b, clients, 2) == 1 && clients[1].count == 17);
    CHECK(engine_length(tiny.e, 0) == 16);
    drain(b, clients, 2);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(requests_that_arrive_together_compute_a_shared_start_once) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, CONTEXT, 3);
    client clients[] = {new_client(1, 70, 2), new_client(1, 75, 2), new_client(1, 70, 2)};
    clients[2].no_reuse = true;
    for (size_t i = 0; i < 3; i++) submit(b, &clients[i]);
    drain(b, clients, 3);
    CHECK(clients[1].cached_tokens == 64 && clients[2].cached_tokens == 0);
    check_same(&clients[0], &clients[2]);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(each_way_to_finish_has_its_reason) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, 64, 1);
    client counted = served(b, new_client(1, 10, 7));
    CHECK(counted.finish == FINISH_MAX_TOKENS && counted.count == 17);
    client full = served(b, new_client(1, CONTEXT - 3, SIZE_MAX));
    CHECK(full.finish == FINISH_CONTEXT_FULL && full.count == CONTEXT + 1);

    client ended = new_client(1, 10, 7);
    generation_request request = request_of(&ended);
    const token_id ends[] = {NO_TOKEN, counted.text[10]};
    request.end_tokens = ends;
    request.end_token_count = 2;
    CHECK_OK(batcher_submit(b, &request, &ended.id, &err));
    drain(b, &ended, 1);
    CHECK(ended.finish == FINISH_END_TOKEN && ended.count == 11);
    batcher_free(b);
    tiny_close(&tiny);
}

TEST(a_refused_request_leaves_nothing_behind) {
    keel_error err;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    batcher *b = start(&tiny, 64, 1);
    client c = new_client(1, CONTEXT + 1, 0);
    generation_request request = request_of(&c);
    CHECK_FAILS(batcher_submit(b, &request, &c.id, &err), KEEL_ERROR_LIMIT,
                "161 tokens, but the context holds 160");
    request.prompt_count = 5;
    CHECK_FAILS(batcher_submit(b, &request, &c.id, &err), KEEL_ERROR_ARGUMENT, "no tokens");
    request.max_tokens = 1;
    for (long nth = 1; nth <= 2; nth++) {
        mem_fail_nth(nth);
        CHECK_FAILS(batcher_submit(b, &request, &c.id, &err), KEEL_ERROR_MEMORY, "request");
    }
    CHECK(batcher_pending(b) == 0 && step(b, &c, 1) == 0);
    CHECK_OK(batcher_submit(b, &request, &c.id, &err));
    batcher_free(b);
    sampler_free(c.chooser);
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_are_the_same_alone_and_in_a_crowd),
        cmocka_unit_test(drafts_change_no_answer),
        cmocka_unit_test(a_pipeline_has_prompts_and_streams_in_flight),
        cmocka_unit_test(a_pipeline_cuts_prompts_that_would_fit_one_batch),
        cmocka_unit_test(a_step_in_flight_accepts_nothing_for_the_next_holder_of_its_sequence),
        cmocka_unit_test(bad_logits_cost_a_pipeline_only_their_sequence),
        cmocka_unit_test(scopes_share_no_work),
        cmocka_unit_test(a_second_turn_reuses_the_first),
        cmocka_unit_test(a_long_prompt_does_not_stop_a_stream),
        cmocka_unit_test(the_pace_holds_only_beside_a_stream),
        cmocka_unit_test(a_short_prompt_passes_a_long_one),
        cmocka_unit_test(requests_that_arrive_together_compute_a_shared_start_once),
        cmocka_unit_test(each_way_to_finish_has_its_reason),
        cmocka_unit_test(a_refused_request_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
