/* BOS, control tokens and the forms of messages, on a vocabulary of single characters. */
#include "support/unit.h"

#include "base/alloc.h"
#include "gguf/writer.h"
#include "text/chat.h"

#define USER(content) "{'role': 'user', 'content': " content "}"
#define HI "[" USER("'hi'") "]"
#define TOOLS "[{'name': 'f'}]"
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define CONTENTS EACH("{{ m.content }}")
#define NAMES EACH("{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}")
#define CALL(arguments)                                                                      \
    "[" USER("'hi'") ", {'role': 'assistant', 'content': null, 'tool_calls': [{'function': " \
                     "{'name': 'f', 'arguments': " arguments "}}]}]"

typedef struct {
    const char *source, *tool_source;
    bool no_bos;
    const char *messages, *tools, *variables; /* JSON, with ' for " */
} scene;

static keel_error err;

static void add_vocabulary(gguf_writer *writer) {
    static const char *const special[] = {"<s>", "</s>", "<|user|>", "<|end|>", "Ġ", "Ċ", "QQ"};
    enum { CONTROLS = 4, SIZE = COUNT_OF(special) + '~' - ' ' };
    char letters[SIZE];
    slice tokens[SIZE];
    int32_t kinds[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        letters[i] = (char)('!' + i - COUNT_OF(special));
        tokens[i] = i < COUNT_OF(special) ? slice_of(special[i]) : (slice){&letters[i], 1};
        kinds[i] = i < CONTROLS ? TOKEN_CONTROL : TOKEN_NORMAL;
    }
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("gpt2"));
    gguf_add_string(writer, "tokenizer.ggml.pre", slice_of("gpt-2"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, SIZE);
    gguf_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, kinds, SIZE);
    gguf_add_array(writer, "tokenizer.ggml.merges", GGUF_STRING, &(slice){"Q Q", 3}, 1);
    gguf_add_u32(writer, "tokenizer.ggml.bos_token_id", 0);
    gguf_add_u32(writer, "tokenizer.ggml.eos_token_id", 1);
    gguf_add_bool(writer, "tokenizer.ggml.add_eos_token", true);
}

static tokenizer *open_model(scene s, gguf_file **file) {
    test_path path = scratch_path("chat.gguf");
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    add_vocabulary(writer);
    gguf_add_bool(writer, "tokenizer.ggml.add_bos_token", !s.no_bos);
    if (s.source) gguf_add_string(writer, "tokenizer.chat_template", slice_of(s.source));
    if (s.tool_source)
        gguf_add_string(writer, "tokenizer.chat_template.tool_use", slice_of(s.tool_source));
    CHECK_OK(gguf_writer_commit(writer, &err));
    tokenizer *tok;
    CHECK_OK(gguf_open(path.text, file, &err));
    CHECK_OK(tokenizer_load(*file, &tok, &err));
    return tok;
}

static json_t *parse(const char *text) {
    if (!text) return NULL;
    strbuf json = {0};
    for (; *text; text++) strbuf_putc(&json, *text == '\'' ? '"' : *text);
    json_t *parsed = json_loads(json.data, JSON_DECODE_ANY, NULL);
    strbuf_free(&json);
    CHECK(parsed);
    return parsed;
}

/* In `shown`, each control token is between « and ». Allocation `fault` fails, unless it is 0. */
static keel_status play(scene s, long fault, strbuf *shown) {
    gguf_file *file;
    tokenizer *tok = open_model(s, &file);
    json_t *given = json_pack("[oo?o?]", parse(s.messages ? s.messages : HI), parse(s.tools),
                              parse(s.variables));
    json_t *before = json_deep_copy(given);
    chat_request request = {.messages = json_array_get(given, 0),
                            .tools = json_array_get(given, 1),
                            .variables = json_array_get(given, 2),
                            .add_generation_prompt = true};
    chat_template *chat;
    token_list tokens = {0};
    mem_fail_nth(fault);
    keel_status status = chat_template_from_file(file, tok, &chat, &err);
    if (status == KEEL_OK) status = chat_render_tokens(chat, &request, &tokens, &err);
    CHECK(!fault || mem_fail_nth(0) == (status == KEEL_OK));
    CHECK(json_equal(given, before));
    for (size_t i = 0; shown && i < tokens.count; i++) {
        slice piece = tokenizer_piece(tok, tokens.ids[i], true);
        bool control = tokenizer_kind(tok, tokens.ids[i]) == TOKEN_CONTROL;
        strbuf_printf(shown, control ? "«%.*s»" : "%.*s", SLICE_SHOWN(piece));
    }
    token_list_free(&tokens);
    json_decref(given);
    json_decref(before);
    chat_template_free(chat);
    tokenizer_free(tok);
    gguf_close(file);
    return status;
}

static void check_prompt(const char *wanted, scene s) {
    strbuf shown = {0};
    CHECK_OK(play(s, 0, &shown));
    assert_string_equal(strbuf_string(&shown), wanted);
    strbuf_free(&shown);
}

#define PROMPT_IS(wanted, ...) check_prompt(wanted, (scene){__VA_ARGS__})
#define REFUSED(status, words, ...) CHECK_FAILS(play((scene){__VA_ARGS__}, 0, NULL), status, words)

TEST(bos_comes_once_and_eos_is_not_added) {
    PROMPT_IS("«<s>»hi", .source = CONTENTS);
    PROMPT_IS("«<s>»hi", .source = "{{ bos_token }}" CONTENTS);
    PROMPT_IS("«<s>»hi", .source = "{{ bos_token }}<s>" CONTENTS);
    PROMPT_IS(" «<s>»hi", .source = " <s>" CONTENTS);
    PROMPT_IS("«<s>» hi", .source = "{{ ' ' }}" CONTENTS);
    PROMPT_IS("«<s>»hi", .source = "{{ bos_token }}" CONTENTS, .no_bos = true);
    PROMPT_IS("hi", .source = CONTENTS, .no_bos = true);
    PROMPT_IS("«<s>»<s>", .source = CONTENTS, .messages = "[" USER("'<s>'") "]");
}

TEST(bos_is_on_every_turn_only_if_the_template_writes_it) {
    const char *two = "[" USER("'a'") "," USER("'b'") "]";
    PROMPT_IS("«<s>»a«</s>»b«</s>»", .source = EACH("{{ m.content + eos_token }}"),
              .messages = two);
    PROMPT_IS("«<s>»a«<s>»b", .source = EACH("<s>{{ m.content }}"), .messages = two);
}

TEST(typed_control_tokens_stay_text) {
    PROMPT_IS("«<s>»<|end|>«<|end|>»", .source = CONTENTS "<|end|>",
              .messages = "[" USER("'<|e'") "," USER("'nd|>'") "]");
    PROMPT_IS("«<s>»<|end|>", .source = EACH("{{ m.content|replace('x', '')|trim }}"),
              .messages = "[" USER("' <|exnd|>'") "]");
    PROMPT_IS("«<s>»</s><s>", .source = "{{ x }}{{ tools[0]|first if tools }}",
              .tools = "[{'<s>': 1}]", .variables = "{'x': '</s>'}",
              .messages = "[" USER("''") "]");
}

TEST(only_standard_roles_make_control_tokens) {
    PROMPT_IS("«<s>»«<|user|>»<|end|><|</s>|><|user|><|end|>",
              .source = EACH("{{ '<|' + m['role'] + '|>' }}"),
              .messages =
                  "[{'role': 'user'}, {'role': 'end'}, {'role': '</s>'}, {'role': 'user|><|end'}]");
}

TEST(content_takes_the_form_that_the_template_reads) {
    const char *parts =
        "[" USER("[{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]") "]";
    const char *reads_parts = EACH("{% for p in m.content %}({{ p.text }}){% endfor %}");
    PROMPT_IS("«<s>»a\nb", .source = CONTENTS, .messages = parts);
    PROMPT_IS("«<s>»(a)(b)", .source = reads_parts, .messages = parts);
    PROMPT_IS("«<s>»(hi)", .source = reads_parts);
    PROMPT_IS("«<s>»hif", .source = CONTENTS NAMES, .messages = CALL("{}"));
    PROMPT_IS("«<s>»hi.f", .source = EACH("{{ m.content + '.' if m.content is not none }}") NAMES,
              .messages = CALL("{}"));
    PROMPT_IS("«<s>»xx", .source = EACH("{{ m.thinking }}{{ m.reasoning_content }}"),
              .messages = "[{'role': 'assistant', 'reasoning': 'x'}]");
}

TEST(arguments_reach_the_template_as_an_object) {
    const char *source = "{{ messages[0].content }}" NAMES
                         "{{ messages[1].tool_calls[0].function.arguments|items|list }}";
    PROMPT_IS("«<s>»hif[('a', 1)]", .source = source, .messages = CALL("'{\\'a\\': 1}'"));
    PROMPT_IS("«<s>»hif[]", .source = source, .messages = CALL("''"));
    PROMPT_IS("«<s>»hif[('unparsed_arguments', '{')]", .source = source, .messages = CALL("'{'"));
}

TEST(tools_choose_the_tool_use_variant) {
    const char *plain = "plain " CONTENTS, *tools = "tools " CONTENTS;
    PROMPT_IS("«<s>»plain hi", .source = plain, .tool_source = tools, .tools = "[]");
    PROMPT_IS("«<s>»tools hi", .source = plain, .tool_source = tools, .tools = TOOLS);
    PROMPT_IS("«<s>»tools hi", .tool_source = tools, .tools = TOOLS);
    PROMPT_IS("«<s>»plain hi", .source = plain, .tool_source = "{{");
    REFUSED(KEEL_ERROR_FORMAT, "tool_use", .source = "plain", .tool_source = "{{", .tools = TOOLS);
}

TEST(faults_are_explained) {
    REFUSED(KEEL_ERROR_ARGUMENT, "line 2: the template refuses: no",
            .source = "\n{{ raise_exception('no') }}");
    REFUSED(KEEL_ERROR_ARGUMENT, "no messages", .source = "a", .messages = "[]");
    REFUSED(KEEL_ERROR_ARGUMENT, "no role", .source = "a", .messages = "[1]");
    REFUSED(KEEL_ERROR_ARGUMENT, "not text", .source = "a", .messages = "[" USER("1") "]");
    REFUSED(KEEL_ERROR_UNSUPPORTED, "image_url", .source = "a",
            .messages = "[" USER("[{'type': 'image_url'}]") "]");
    REFUSED(KEEL_ERROR_ARGUMENT, "tools", .source = "a", .tools = "{}");
    REFUSED(KEEL_ERROR_ARGUMENT, "'messages'", .source = "a", .variables = "{'messages': 1}");
    chat_template *chat;
    char *large = mem_alloc(CHAT_TEMPLATE_MAX_SIZE + 1, 1);
    CHECK_FAILS(
        chat_template_from_source((slice){large, CHAT_TEMPLATE_MAX_SIZE + 1}, NULL, &chat, &err),
        KEEL_ERROR_LIMIT, "1048576");
    mem_free(large);
}

static void check_each_fault(scene s) {
    long nth = 1;
    for (keel_status status; (status = play(s, nth, NULL)) != KEEL_OK; nth++)
        CHECK_FAILS(status, KEEL_ERROR_MEMORY, "memory");
    CHECK(nth > 10);
}

TEST(every_allocation_may_fail) {
    check_each_fault((scene){.source = CONTENTS,
                             .tool_source = CONTENTS,
                             .tools = TOOLS,
                             .messages = "[" USER("[{'type': 'text', 'text': 'a'}]") "]"});
    /* This one moves system text, and parts a call from its text. */
    check_each_fault((scene){
        .source = EACH("{{ m.content if m.role != 'system' and not m.tool_calls }}") NAMES,
        .messages = "[{'role': 'System', 'content': 'a'}," USER(
            "'b'") ",{'role': 'system', "
                   "'content': 'c'}, {'role': 'assistant', 'content': 'd', 'function_call': "
                   "{'name': 'f'}}]"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bos_comes_once_and_eos_is_not_added),
        cmocka_unit_test(bos_is_on_every_turn_only_if_the_template_writes_it),
        cmocka_unit_test(typed_control_tokens_stay_text),
        cmocka_unit_test(only_standard_roles_make_control_tokens),
        cmocka_unit_test(content_takes_the_form_that_the_template_reads),
        cmocka_unit_test(arguments_reach_the_template_as_an_object),
        cmocka_unit_test(tools_choose_the_tool_use_variant),
        cmocka_unit_test(faults_are_explained),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
