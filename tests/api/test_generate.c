/* Contexts, requests and logits, through keel.h. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "os/thread.h"
#include "support/faults.h"
#include "support/tiny_model.h"
#include "support/worded_model.h"

enum { LENGTH = 75, CONTEXT = 128 };

static test_path path;
static keel_model *m;
static keel_error err;
static keel_token prompt[LENGTH];

static keel_context_options small(size_t sequences) {
    return (keel_context_options){.size = sizeof(keel_context_options),
                                  .devices = "cpu",
                                  .threads = 1,
                                  .context = CONTEXT,
                                  .batch = 16,
                                  .sequences = sequences};
}

static keel_context *open_context(keel_context_options options) {
    keel_context *context;
    CHECK_OK(keel_context_create(m, &options, &context, &err));
    return context;
}

static keel_request asking(size_t start, size_t count, size_t max_tokens) {
    return (keel_request){.size = sizeof(keel_request),
                          .prompt = prompt + start,
                          .prompt_count = count,
                          .max_tokens = max_tokens,
                          .ignore_end = true};
}

TEST(logits_are_the_reference_engines_however_they_are_asked_for) {
    static float all[LENGTH][TINY_VOCAB], some[LENGTH][TINY_VOCAB];
    keel_context_options options = small(1);
    options.many_logits = true;
    options.key_type = options.value_type = "f32";
    keel_context *context = open_context(options);
    CHECK_OK(keel_logits(context, prompt, LENGTH, LENGTH, all[0], &err));

    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    engine_options plain = tiny_options(CONTEXT, 1, 1);
    plain.key_type = plain.value_type = TYPE_F32;
    tiny_start(&tiny, plain);
    for (size_t i = 0; i < LENGTH; i++) {
        CHECK_OK(engine_step(tiny.e, &(engine_chunk){0, prompt + i, 1, 1}, 1, &err));
        for (size_t k = 0; k < TINY_VOCAB; k++)
            CHECK(fabsf(all[i][k] - engine_logits(tiny.e, 0)[k]) < 1e-4f);
    }
    tiny_close(&tiny);

    /* Shorter, then going on, then after other text and after a request. */
    static const size_t asked[][3] = {{0, 40, 1}, {0, 41, 1}, {0, 70, 3},     {0, 70, 20},
                                      {1, 50, 1}, {0, 74, 2}, {0, LENGTH, 1}, {0, LENGTH, 1}};
    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        size_t start = asked[i][0], count = asked[i][1], rows = asked[i][2];
        if (i == 6) generate(context, asking(3, 70, 50));
        CHECK_OK(keel_logits(context, prompt + start, count, rows, some[0], &err));
        CHECK(!start == !memcmp((void *)some, (void *)all[count - rows], rows * sizeof all[0]));
    }
    CHECK_FAILS(keel_logits(context, prompt, 2, 3, some[0], &err), KEEL_ERROR_ARGUMENT, "3 rows");
    keel_context_free(context);
}

static void add_sampling(gguf_writer *writer) {
    add_worded_vocabulary(writer);
    gguf_add_f32(writer, "general.sampling.temp", 0.5f);
    gguf_add_u32(writer, "general.sampling.top_k", 20);
    gguf_add_value(writer, "general.sampling.penalty_last_n", GGUF_I32, &(int32_t){-1});
}

TEST(a_request_takes_the_sampling_that_its_file_recommends) {
    keel_request request = asking(0, 5, 30);
    CHECK_OK(keel_request_default_sampling(m, &request, &err));
    CHECK(request.temperature == 0.8f && request.top_k == 40 && request.repeat_last_n == 64);
    keel_model *own;
    CHECK_OK(
        keel_model_open(tiny_write("own.gguf", TINY_DENSE, NULL, add_sampling).text, &own, &err));
    CHECK_OK(keel_request_default_sampling(own, &request, &err));
    CHECK(request.temperature == 0.5f && request.top_k == 20 && request.top_p == 0.95f);
    CHECK(request.repeat_last_n == SIZE_MAX && request.max_tokens == 30);
    CHECK_FAILS(keel_request_default_sampling(own, &(keel_request){0}, &err), KEEL_ERROR_ARGUMENT,
                "size");
    keel_model_free(own);
}

TEST(the_default_is_greedy_and_a_seed_repeats) {
    keel_context *context = open_context(small(1));
    keel_request request = asking(0, 5, 30);
    request.ignore_end = false;
    CHECK_OK(keel_submit(context, &request, NULL, &err));
    const keel_event *event;
    float logits[TINY_VOCAB];
    CHECK_FAILS(keel_logits(context, prompt, 5, 1, logits, &err), KEEL_ERROR_ARGUMENT, "queued");
    while (keel_next(context, &event, &err) == KEEL_OK && event)
        for (size_t k = 0; k < TINY_VOCAB; k++)
            CHECK(event->logits[k] <= event->logits[event->token]);

    request = asking(0, 5, 30);
    request.temperature = 2;
    answer first = generate(context, request), again = generate(context, request);
    check_same(&first, &again);
    CHECK(first.count == 30 && first.finish == KEEL_FINISH_MAX_TOKENS && first.id != again.id);
    request.seed = 1;
    CHECK(strcmp(generate(context, request).text, first.text) != 0);
    request.top_k = 1;
    first = generate(context, request);
    again = generate(context, asking(0, 5, 30));
    check_same(&first, &again);
    CHECK(generate(context, asking(0, LENGTH, 0)).finish == KEEL_FINISH_CONTEXT_FULL);
    request.top_p = NAN;
    CHECK(keel_submit(context, &request, NULL, &err) == KEEL_ERROR_ARGUMENT);
    keel_context_free(context);
}

TEST(a_draft_model_changes_no_answer) {
    keel_model *drafting;
    CHECK_FAILS(keel_model_open_with_draft(path.text, "absent.gguf", &drafting, &err),
                KEEL_ERROR_IO, "absent.gguf");
    CHECK_OK(keel_model_open_with_draft(path.text, path.text, &drafting, &err));
    keel_context_options options = small(1);
    options.draft_types = "none";
    keel_context *context = open_context(options);
    keel_request request = asking(0, 5, 60);
    answer plain = generate(context, request);
    keel_context_free(context);

    options.draft_types = "draft-simple";
    CHECK_OK(keel_context_create(drafting, &options, &context, &err));
    CHECK_OK(keel_submit(context, &request, NULL, &err));
    const keel_event *event;
    size_t count = 0, accepted = 0;
    while (keel_next(context, &event, &err) == KEEL_OK && event) {
        CHECK(event->token == plain.tokens[count++]);
        accepted = event->drafts_accepted;
    }
    CHECK(count == plain.count && accepted > 0);
    keel_context_free(context);
    keel_model_free(drafting);
}

TEST(requests_together_answer_as_they_do_alone_and_one_can_be_cancelled) {
    keel_context *context = open_context(small(3));
    answer alone[4], together[4] = {0};
    for (size_t i = 0; i < 4; i++) alone[i] = generate(context, asking(i, 4, 10 + i));
    for (size_t i = 0; i < 4; i++) {
        keel_request request = asking(i, 4, 10 + i);
        CHECK_OK(keel_submit(context, &request, &together[i].id, &err));
    }
    const keel_event *event;
    CHECK_OK(keel_next(context, &event, &err));
    CHECK(event->request == together[0].id && event->token == alone[0].tokens[0]);
    /* The second has a token that has not been taken. */
    keel_cancel(context, together[0].id);
    keel_cancel(context, together[1].id);
    keel_cancel(context, together[1].id);
    CHECK_OK(collect(context, together + 2, 2, &err));
    for (size_t i = 2; i < 4; i++) check_same(&alone[i], &together[i]);
    keel_request left = asking(0, 4, 0);
    CHECK_OK(keel_submit(context, &left, NULL, &err));
    keel_context_free(context);
}

TEST(an_interrupt_fails_one_call_and_loses_nothing) {
    keel_context *context = open_context(small(1));
    keel_request request = asking(0, 40, 9);
    answer wanted = generate(context, request), got = {0};
    CHECK_OK(keel_submit(context, &request, &got.id, &err));
    keel_interrupt(context);
    CHECK_FAILS(collect(context, &got, 1, &err), KEEL_ERROR_CANCELLED, "interrupted");
    CHECK_OK(collect(context, &got, 1, &err));
    check_same(&wanted, &got);
    float logits[TINY_VOCAB];
    keel_interrupt(context);
    CHECK(keel_logits(context, prompt, 9, 1, logits, NULL) == KEEL_ERROR_CANCELLED);
    CHECK_OK(keel_logits(context, prompt, 9, 1, logits, &err));
    keel_context_free(context);
}

TEST(text_follows_its_grammar_in_whole_characters) {
    keel_context *context = open_context(small(2));
    keel_request request = asking(0, 3, 20);
    request.ignore_end = false;
    request.grammar = "root ::= \"é\"";
    answer got = generate(context, request);
    CHECK(got.count == 3 && got.finish == KEEL_FINISH_END_TOKEN && got.tokens[2] == EOS_TOKEN);
    assert_string_equal(got.text, "é");
    request.max_tokens = 1;
    assert_string_equal(generate(context, request).text, "");

    request.max_tokens = 20;
    request.json_schema = "{\"const\": 1.5}";
    CHECK_FAILS(keel_submit(context, &request, NULL, &err), KEEL_ERROR_ARGUMENT, "both");
    answer both[2] = {0};
    request.grammar = NULL;
    CHECK_OK(keel_submit(context, &request, &both[0].id, &err));
    request.json_schema = NULL;
    request.grammar = "root ::= \"a!\"";
    CHECK_OK(keel_submit(context, &request, &both[1].id, &err));
    CHECK_OK(collect(context, both, 2, &err));
    CHECK(strstr(both[0].text, "1.5") && both[0].finish == KEEL_FINISH_END_TOKEN);
    CHECK(both[1].finish == KEEL_FINISH_FAILED && both[1].tokens[1] == -1);
    keel_context_free(context);
}

TEST(a_message_loses_its_first_space) {
    keel_context *context = open_context(small(1));
    keel_request request = asking(0, 3, 4);
    request.temperature = 100;
    answer text = generate(context, request);
    for (; text.text[0] != ' ' || !strchr(text.text + 1, ' '); text = generate(context, request))
        CHECK(++request.seed < 10000);
    request.is_message = true;
    assert_string_equal(generate(context, request).text, text.text + 1);
    keel_context_free(context);
}

static bool stop_at_half(void *calls, const char *job, uint64_t done, uint64_t total) {
    CHECK(*job && done <= total);
    ++*(int *)calls;
    return done < total / 2;
}

TEST(options_are_honoured_or_refused) {
    keel_context_options options = small(2);
    keel_context *context = open_context(options);
    const keel_context_info *info = keel_context_describe(context);
    assert_string_equal(info->devices, "cpu");
    CHECK(info->context == CONTEXT && info->batch == 16 && info->sequences == 2);
    keel_context_free(context);
    int calls = 0;
    options.progress = stop_at_half;
    options.progress_user = &calls;
    CHECK(keel_context_create(m, &options, &context, &err) == KEEL_ERROR_CANCELLED);
    CHECK(!context && calls > 1);
    options.require_gpu = true;
    CHECK_FAILS(keel_context_create(m, &options, &context, &err), KEEL_ERROR_ARGUMENT, "GPU");
    options.threads = (size_t)1 << 32;
    CHECK_FAILS(keel_context_create(m, &options, &context, &err), KEEL_ERROR_LIMIT, "threads");
    options.value_type = "q2_k";
    CHECK_FAILS(keel_context_create(m, &options, &context, &err), KEEL_ERROR_ARGUMENT, "q2_k");
}

typedef struct {
    keel_context *context;
    answer got;
    keel_status status;
} side_job;

static void run_side_job(void *argument) {
    side_job *job = argument;
    keel_error own;
    job->status = collect(job->context, &job->got, 1, &own);
}

TEST(contexts_run_at_once_and_outlive_their_model) {
    keel_model *shared;
    CHECK_OK(keel_model_open(path.text, &shared, &err));
    keel_context_options options = small(1);
    keel_request request = asking(0, 50, 60);
    side_job jobs[2] = {0};
    thread *threads[2];
    for (size_t i = 0; i < 2; i++) {
        CHECK_OK(keel_context_create(shared, &options, &jobs[i].context, &err));
        CHECK_OK(keel_submit(jobs[i].context, &request, &jobs[i].got.id, &err));
    }
    keel_model_free(shared);
    for (size_t i = 0; i < 2; i++)
        CHECK_OK(thread_start(run_side_job, &jobs[i], &threads[i], &err));
    for (size_t i = 0; i < 2; i++) thread_join(threads[i]);
    answer wanted = generate(jobs[0].context, request);
    for (size_t i = 0; i < 2; i++) {
        CHECK(jobs[i].status == KEEL_OK);
        check_same(&wanted, &jobs[i].got);
        keel_context_free(jobs[i].context);
    }
}

typedef struct {
    keel_model *own;
    keel_context *context;
    keel_token *tokens;
    char *text;
    answer got;
    float logits[TINY_VOCAB];
} whole_run;

static keel_status run_all(whole_run *r) {
    keel_context_options options = small(1);
    if (!r->own) TRY(keel_model_open(path.text, &r->own, &err));
    if (!r->context) TRY(keel_context_create(r->own, &options, &r->context, &err));
    keel_chat chat = {sizeof chat, &(keel_message){"user", "a b"}, 1, .variables = "{\"n\": [1]}"};
    keel_request request = asking(0, 0, 6);
    TRY(keel_tokenize_chat(r->own, &chat, &r->tokens, &request.prompt_count, &err));
    size_t size;
    TRY(keel_detokenize(r->own, r->tokens, request.prompt_count, 0, &r->text, &size, &err));
    TRY(keel_logits(r->context, r->tokens, request.prompt_count, 1, r->logits, &err));
    request.prompt = r->tokens;
    request.json_schema = "{\"type\": \"string\", \"minLength\": 9}";
    TRY(keel_submit(r->context, &request, &r->got.id, &err));
    TRY(collect(r->context, &r->got, 1, &err));
    return r->got.finish == KEEL_FINISH_FAILED ? err.status : KEEL_OK;
}

static void forget_results(whole_run *r) {
    keel_free(r->tokens);
    keel_free(r->text);
    *r = (whole_run){.own = r->own, .context = r->context};
}

static void close_run(whole_run *r) {
    forget_results(r);
    keel_context_free(r->context);
    keel_model_free(r->own);
}

TEST(every_allocation_may_fail_and_the_context_goes_on) {
    whole_run wanted = {0};
    CHECK_OK(run_all(&wanted));
    fail_json_too(true);
    long nth = 0;
    for (bool is_past_the_last = false; !is_past_the_last;) {
        whole_run r = {0};
        mem_fail_nth(++nth);
        keel_status status = run_all(&r);
        is_past_the_last = mem_fail_nth(0);
        if (status != KEEL_OK) {
            CHECK_THAT(status == KEEL_ERROR_MEMORY, "allocation %ld: %s", nth, err.cause);
            forget_results(&r);
            CHECK_OK(run_all(&r));
        }
        check_same(&wanted.got, &r.got);
        assert_string_equal(wanted.text, r.text);
        assert_memory_equal(wanted.logits, r.logits, sizeof r.logits);
        close_run(&r);
    }
    fail_json_too(false);
    CHECK(nth > 100);
    close_run(&wanted);
}

static int open_model(void **state __attribute__((unused))) {
    path = write_worded_model();
    tiny_prompt(1, prompt, LENGTH);
    return (int)keel_model_open(path.text, &m, &err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logits_are_the_reference_engines_however_they_are_asked_for),
        cmocka_unit_test(a_request_takes_the_sampling_that_its_file_recommends),
        cmocka_unit_test(the_default_is_greedy_and_a_seed_repeats),
        cmocka_unit_test(a_draft_model_changes_no_answer),
        cmocka_unit_test(requests_together_answer_as_they_do_alone_and_one_can_be_cancelled),
        cmocka_unit_test(an_interrupt_fails_one_call_and_loses_nothing),
        cmocka_unit_test(text_follows_its_grammar_in_whole_characters),
        cmocka_unit_test(a_message_loses_its_first_space),
        cmocka_unit_test(options_are_honoured_or_refused),
        cmocka_unit_test(contexts_run_at_once_and_outlive_their_model),
        cmocka_unit_test(every_allocation_may_fail_and_the_context_goes_on),
    };
    int failed = cmocka_run_group_tests(tests, open_model, NULL);
    keel_model_free(m);
    return failed;
}
