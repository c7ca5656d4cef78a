/* Stop strings, reasoning and tool calls, through keel.h. A grammar or a forced call makes the
 * random model write what each test needs. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "support/faults.h"
#include "support/worded_model.h"

#define TOOL(name)                                                                     \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"parameters\": " \
    "{\"properties\": {\"city\": {\"const\": \"oslo\"}}, \"required\": [\"city\"], "   \
    "\"additionalProperties\": false}}}"

static keel_model *m;
static keel_context *context;
static keel_error err;
static const keel_message question = {"user", "hi"};

typedef char text[512];

typedef struct {
    text content, reasoning, id, name, arguments, stop, message;
    size_t events, call_parts;
    keel_finish finish;
} reply;

static void append(char *to, const char *more) {
    size_t used = strlen(to);
    snprintf(to + used, sizeof(text) - used, "%s", more ? more : "");
}

static void take_event(reply *got, const keel_event *event) {
    CHECK(got->finish == KEEL_FINISH_NOT_YET && strlen(event->text) == event->text_size);
    CHECK(strlen(event->reasoning) == event->reasoning_size);
    append(got->content, event->text);
    append(got->reasoning, event->reasoning);
    append(got->stop, event->stop);
    append(got->message, event->message);
    for (const keel_call_delta *part = event->calls; part < event->calls + event->call_count;
         part++) {
        if (!got->call_parts++) append(got->id, part->id), append(got->name, part->name);
        CHECK(part->index == 0 && !strcmp(got->id, part->id) && !strcmp(got->name, part->name));
        append(got->arguments, part->arguments);
    }
    got->events++;
    got->finish = event->finish;
}

static keel_status take_reply(reply *got) {
    *got = (reply){0};
    for (const keel_event *event;;) {
        keel_status status = keel_next(context, &event, &err);
        if (status != KEEL_OK || !event) return status;
        take_event(got, event);
        if (event->error) return (err = *event->error).status;
    }
}

static keel_status try_asking(keel_request request, reply *got) {
    request.size = sizeof request;
    keel_status status = keel_submit(context, &request, NULL, &err);
    return status == KEEL_OK ? take_reply(got) : status;
}

static reply ask(keel_request request) {
    reply got;
    CHECK_OK(try_asking(request, &got));
    return got;
}

static keel_chat chat_with(const char *messages_json, const char *tools) {
    return (keel_chat){.size = sizeof(keel_chat),
                       .messages = &question,
                       .message_count = 1,
                       .messages_json = messages_json,
                       .tools = tools};
}

static void check_prompt(const keel_chat *chat, const char *part) {
    keel_token *tokens;
    char *prompt;
    size_t count, size;
    CHECK_OK(keel_tokenize_chat(m, chat, &tokens, &count, &err));
    CHECK_OK(keel_detokenize(m, tokens, count, 0, &prompt, &size, &err));
    CHECK_THAT(strstr(prompt, part), "%s", prompt);
    keel_free(tokens);
    keel_free(prompt);
}

static keel_request writing(const char *grammar) {
    static const keel_token start = BOS_TOKEN;
    return (keel_request){
        .size = sizeof(keel_request), .prompt = &start, .prompt_count = 1, .grammar = grammar};
}

TEST(the_first_stop_string_ends_the_text_and_is_left_out) {
    keel_request request = writing("root ::= \"one, two, three\"");
    char late[] = "o, th";
    request.stops = (const char *[]){"", "ree", late, "one, four"};
    request.stop_count = 4;
    CHECK_OK(keel_submit(context, &request, NULL, &err));
    late[0] = 'x'; /* keel has its own copy */
    reply got;
    CHECK_OK(take_reply(&got));
    assert_string_equal(got.content, "one, tw");
    assert_string_equal(got.stop, "o, th");
    CHECK(got.finish == KEEL_FINISH_STOP_STRING && got.events == 12 && !*got.message);

    /* What was held back comes with the end. */
    request.stops = (const char *[]){"three, four"};
    request.stop_count = 1;
    got = ask(request);
    assert_string_equal(got.content, "one, two, three");
    CHECK(got.finish == KEEL_FINISH_END_TOKEN && !*got.stop);
}

TEST(reasoning_is_parted_from_the_text_or_left_in_it) {
    keel_chat chat = chat_with(NULL, NULL);
    keel_request request = {.chat = &chat, .grammar = "root ::= \"<think>let me see</think>so\""};
    reply got = ask(request);
    assert_string_equal(got.reasoning, "let me see");
    assert_string_equal(got.content, "so");
    assert_string_equal(got.message, "{\"role\":\"assistant\",\"content\":\"so\","
                                     "\"reasoning_content\":\"let me see\"}");
    request.inline_reasoning = true;
    got = ask(request);
    assert_string_equal(got.content, "<think>let me see</think>so");
    assert_string_equal(got.reasoning, "");

    chat.reasoning_effort = "none";
    check_prompt(&chat, "assistant:<think></think>");
    chat.reasoning_effort = "low";
    check_prompt(&chat, "assistant:low");
    chat.variables = "{\"reasoning_effort\": \"high\"}";
    check_prompt(&chat, "assistant:high");
}

TEST(a_prefill_is_continued_and_not_repeated) {
    keel_chat chat = chat_with("[{\"role\": \"assistant\", \"content\": \"one, t\"}]", NULL);
    keel_request request = {.chat = &chat, .grammar = "root ::= \"one, two\""};
    assert_string_equal(ask(request).content, "one, two");
    chat.prefill = true;
    assert_string_equal(ask(request).content, "wo");
}

static keel_request calling(keel_chat *chat, const char *name) {
    *chat = chat_with(NULL, "[" TOOL("time") "," TOOL("weather") "]");
    chat->reasoning_effort = "none";
    return (keel_request){.chat = chat, .tool_choice = name, .max_tokens = 200};
}

TEST(a_call_streams_and_its_message_goes_into_the_next_turn) {
    keel_chat chat;
    assert_string_equal(ask(calling(&chat, "time")).name, "time");
    reply got = ask(calling(&chat, "weather"));
    CHECK(got.finish == KEEL_FINISH_TOOL_CALLS && got.call_parts > 3 && !*got.content);
    assert_string_equal(got.name, "weather");
    CHECK(*got.arguments == '{' && strstr(got.arguments, "\"oslo\"") &&
          strstr(got.message, got.id));

    char later[2 * sizeof(text)];
    snprintf(later, sizeof later, "[%s, {\"role\": \"tool\", \"content\": \"cold\"}]", got.message);
    chat.messages_json = later;
    check_prompt(&chat, "\"weather\", \"arguments\": {\"city\": \"oslo\"}}</tool_call>tool:cold");

    keel_request request = calling(&chat, "required");
    request.single_call = true;
    CHECK(ask(request).finish == KEEL_FINISH_TOOL_CALLS);
    request = calling(&chat, "weather");
    request.max_tokens = got.events - 6;
    CHECK(ask(request).finish == KEEL_FINISH_MAX_TOKENS);
}

TEST(an_event_outlasts_its_request) {
    keel_request request = writing("root ::= \"ab\"");
    uint64_t id;
    const keel_event *event;
    CHECK_OK(keel_submit(context, &request, &id, &err));
    CHECK_OK(keel_next(context, &event, &err));
    keel_cancel(context, id);
    CHECK_OK(keel_submit(context, &request, &id, &err));
    keel_cancel(context, id);
    assert_string_equal(event->text, "a");
}

TEST(mistakes_are_refused) {
    keel_chat chat;
    reply got;
    CHECK_FAILS(try_asking(calling(&chat, "news"), &got), KEEL_ERROR_ARGUMENT, "'news'");
    keel_request request = calling(&chat, NULL);
    chat.template_source = "chatml";
    CHECK(try_asking(request, &got) != KEEL_OK && strstr(err.cause, "tool"));
    chat = chat_with("{}", NULL);
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_FORMAT, "messages_json is not a JSON array");
    chat = chat_with(NULL, "[");
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_FORMAT, "tools is not JSON");
    chat = chat_with(NULL, NULL);
    request.grammar = "";
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_FORMAT, "root");

    request = writing(NULL);
    request.chat = &chat;
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_ARGUMENT, "both a prompt and a chat");
    request = writing(NULL);
    request.tool_choice = "required";
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_ARGUMENT, "conversation");

    request = writing(NULL);
    request.stop_count = 1;
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_ARGUMENT, "NULL");
    request.stops = (const char *[]){"\xa9"};
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_FORMAT, "UTF-8");
    const char *many[65];
    for (size_t i = 0; i < 65; i++) many[i] = "a";
    request.stops = many;
    request.stop_count = 65;
    CHECK_FAILS(try_asking(request, &got), KEEL_ERROR_LIMIT, "more than 64");
}

TEST(an_older_programs_structs_are_not_read_past_their_size) {
    keel_request request = writing("root ::= \"ab\"");
    request.size = offsetof(keel_request, stops);
    memset(&request.stops, 0xff, sizeof request - request.size);
    reply got;
    CHECK_OK(keel_submit(context, &request, NULL, &err));
    CHECK_OK(take_reply(&got));
    assert_string_equal(got.content, "ab");
    keel_chat chat = chat_with(NULL, NULL);
    chat.size = offsetof(keel_chat, messages_json);
    memset(&chat.messages_json, 0xff, sizeof chat - chat.size);
    check_prompt(&chat, "user:hi");
}

TEST(every_allocation_of_a_call_may_fail) {
    keel_chat chat;
    keel_request request = calling(&chat, "time");
    chat.tools = "[" TOOL("time") "]";
    request.stops = (const char *[]){"never"};
    request.stop_count = 1;
    reply wanted = ask(request), got;
    fail_json_too(true);
    long nth = 0;
    for (bool is_past_the_last = false; !is_past_the_last;) {
        mem_fail_nth(++nth);
        keel_status status = try_asking(request, &got);
        is_past_the_last = mem_fail_nth(0);
        CHECK_THAT(status == KEEL_OK || status == KEEL_ERROR_MEMORY, "%ld: %s", nth, err.cause);
        if (status != KEEL_OK) continue;
        assert_string_equal(got.arguments, wanted.arguments);
        CHECK(got.finish == wanted.finish && strlen(got.message) == strlen(wanted.message));
    }
    fail_json_too(false);
    CHECK(nth > 100);
}

static int open_context(void **state __attribute__((unused))) {
    keel_context_options options = {
        .size = sizeof options, .devices = "cpu", .threads = 1, .context = 512};
    return keel_model_open(write_calling_model().text, &m, &err) ||
           keel_context_create(m, &options, &context, &err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_stop_string_ends_the_text_and_is_left_out),
        cmocka_unit_test(reasoning_is_parted_from_the_text_or_left_in_it),
        cmocka_unit_test(a_prefill_is_continued_and_not_repeated),
        cmocka_unit_test(a_call_streams_and_its_message_goes_into_the_next_turn),
        cmocka_unit_test(an_event_outlasts_its_request),
        cmocka_unit_test(mistakes_are_refused),
        cmocka_unit_test(an_older_programs_structs_are_not_read_past_their_size),
        cmocka_unit_test(every_allocation_of_a_call_may_fail),
    };
    int failed = cmocka_run_group_tests(tests, open_context, NULL);
    keel_context_free(context);
    keel_model_free(m);
    return failed;
}
