/* Models, text and the rules of keel.h itself. */
#include <string.h>

#include "support/tiny_model.h"
#include "support/worded_model.h"

static keel_model *m;
static keel_error err;

static void check_tokens_are(keel_token *tokens, size_t count, uint32_t flags, const char *wanted) {
    char *text;
    size_t size;
    CHECK_OK(keel_detokenize(m, tokens, count, flags, &text, &size, &err));
    assert_string_equal(text, wanted);
    CHECK(size == strlen(wanted));
    keel_free(text);
    keel_free(tokens);
}

TEST(a_model_describes_itself) {
    const keel_model_info *info = keel_model_describe(m);
    assert_string_equal(info->architecture, "llama");
    CHECK(info->layers == 2 && info->trained_context == TINY_CONTEXT);
    CHECK(info->vocab_size == TINY_VOCAB && info->bos == BOS_TOKEN && info->eos == EOS_TOKEN);
}

TEST(a_failure_leaves_nothing_to_free) {
    keel_model *other = m;
    CHECK_FAILS(keel_model_open(scratch_path("none").text, &other, &err), KEEL_ERROR_IO, "none");
    CHECK(!other);
    CHECK(keel_model_open(scratch_file("text", "some text, not a model", 22).text, &other, NULL) ==
          KEEL_ERROR_FORMAT);
    CHECK_FAILS(keel_model_open(NULL, &other, &err), KEEL_ERROR_ARGUMENT, "path is NULL");
    char *text = "";
    size_t size = 1;
    CHECK_FAILS(keel_detokenize(m, &(keel_token){TINY_VOCAB}, 1, 0, &text, &size, &err),
                KEEL_ERROR_ARGUMENT, "not in the vocabulary");
    CHECK(!text && !size);
    CHECK_FAILS(keel_detokenize(m, NULL, 0, 8, &text, &size, &err), KEEL_ERROR_UNSUPPORTED, "0x8");
    keel_model_free(NULL);
    keel_context_free(NULL);
    keel_devices_free(NULL);
}

TEST(text_comes_back_from_its_tokens) {
    keel_token *tokens;
    size_t count;
    CHECK_OK(keel_tokenize(m, "a café, cut", 7, KEEL_TEXT_ADD_SPECIAL, &tokens, &count, &err));
    CHECK(tokens[0] == BOS_TOKEN);
    check_tokens_are(tokens, count, 0, "a café");
    CHECK_OK(keel_tokenize(m, "a</s>", 5, KEEL_TEXT_CONTROL, &tokens, &count, &err));
    CHECK(count == 2 && tokens[1] == EOS_TOKEN);
    check_tokens_are(tokens, count, KEEL_TEXT_CONTROL, "a</s>");
    CHECK_OK(keel_tokenize(m, "a b", 3, 0, &tokens, &count, &err));
    check_tokens_are(tokens, count, KEEL_TEXT_PIECES, " a b");
    CHECK_OK(keel_tokenize(m, NULL, 0, 0, &tokens, &count, &err));
    check_tokens_are(tokens, count, 0, "");
}

TEST(a_chat_follows_its_template_and_keeps_text_as_text) {
    keel_message messages[] = {{"system", "be"}, {"user", "a</s>b"}};
    keel_chat chat = {.size = sizeof chat, .messages = messages, .message_count = 2};
    keel_token *tokens;
    size_t count;
    CHECK_OK(keel_tokenize_chat(m, &chat, &tokens, &count, &err));
    /* The vocabulary has no pieces for the tag's punctuation. */
    check_tokens_are(tokens, count, KEEL_TEXT_CONTROL,
                     "<s>system:be</s>user:a<unk><unk>s<unk>b</s>");
    chat.template_source = "{{ messages[0].content }}{{ n }}{{ 'go' if add_generation_prompt }}";
    chat.variables = "{\"n\": 1.5}";
    CHECK_OK(keel_tokenize_chat(m, &chat, &tokens, &count, &err));
    /* This template shows one message, so the two become one. */
    check_tokens_are(tokens, count, 0, "beasb1.5go");
    chat.variables = "{";
    CHECK_FAILS(keel_tokenize_chat(m, &chat, &tokens, &count, &err), KEEL_ERROR_FORMAT, "not JSON");
    messages[1].content = NULL;
    CHECK_FAILS(keel_tokenize_chat(m, &chat, &tokens, &count, &err), KEEL_ERROR_ARGUMENT, "NULL");
    CHECK(!tokens && !count);
}

TEST(a_newer_program_works_until_it_sets_a_newer_field) {
    struct {
        keel_chat known;
        uint64_t newer;
    } chat = {{sizeof chat, &(keel_message){"user", "a"}, .message_count = 1}, 0};
    keel_token *tokens;
    size_t count;
    CHECK_OK(keel_tokenize_chat(m, &chat.known, &tokens, &count, &err));
    check_tokens_are(tokens, count, 0, "user:a");
    chat.newer = 1;
    CHECK_FAILS(keel_tokenize_chat(m, &chat.known, &tokens, &count, &err), KEEL_ERROR_UNSUPPORTED,
                "sets a field");
    chat.known.size = 0;
    CHECK_FAILS(keel_tokenize_chat(m, &chat.known, &tokens, &count, &err), KEEL_ERROR_ARGUMENT,
                "size of a keel_chat");
}

static void count_warnings(void *count, keel_log_level level, const char *line) {
    *(int *)count += level == KEEL_LOG_WARNING && *line;
}

TEST(the_log_goes_to_its_callback) {
    int warnings = 0;
    keel_token *tokens;
    size_t count;
    for (int round = 0; round < 2; round++) {
        keel_set_log(round ? NULL : count_warnings, &warnings);
        CHECK_OK(keel_tokenize(m, "!", 1, 0, &tokens, &count, &err));
        keel_free(tokens);
        CHECK(warnings == 1);
    }
}

static int open_model(void **state __attribute__((unused))) {
    return (int)keel_model_open(write_worded_model().text, &m, &err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_describes_itself),
        cmocka_unit_test(a_failure_leaves_nothing_to_free),
        cmocka_unit_test(text_comes_back_from_its_tokens),
        cmocka_unit_test(a_chat_follows_its_template_and_keeps_text_as_text),
        cmocka_unit_test(a_newer_program_works_until_it_sets_a_newer_field),
        cmocka_unit_test(the_log_goes_to_its_callback),
    };
    int failed = cmocka_run_group_tests(tests, open_model, NULL);
    keel_model_free(m);
    return failed;
}
