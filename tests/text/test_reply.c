/* Replies that no template would write: odd, malformed, cut off and random. */
#include "support/unit.h"

#include "base/alloc.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "support/parsed_reply.h"

/* The least that shows each format. */
#define HERMES "<think><tool_call>{\"name\": \"pr0be\", \"arguments\": "
#define XML "<tool_call><function=pr0be>"
#define LLAMA "<|end_header_id|>{\"name\": \"pr0be\", \"parameters\": "
#define NEMO "[TOOL_CALLS][{\"name\": \"pr0be"
#define SMALL "[TOOL_CALLS]pr0be[ARGS]"

/* Here and in every reply, ' stands for ". */
#define TOOLS                                                                           \
    "[{'type': 'function', 'function': {'name': 'f', 'parameters': {'properties': "     \
    "{'s': {'type': 'string'}, 'n': {'type': 'integer'}, 'e': {'enum': ['a', 1]}}}}}, " \
    "{'type': 'function', 'function': {'name': 'g'}}]"
#define XML_START "<tool_call>\n<function=f>\n<parameter="

static const struct {
    const char *source, *reply;
} samples[] = {
    {HERMES, "<think>é</think>A<tool_call>{'name': 'f', 'arguments': {'s': 'QQ'}}</tool_call>"},
    {XML,
     XML_START "s>\nQQ\n</parameter>\n<parameter=n>\n1\n</parameter>\n</function></tool_call>"},
    {LLAMA, "<|python_tag|>{'type': 'function', 'name': 'f', 'parameters': {'s': 'QQ'}}"},
    {NEMO, "[TOOL_CALLS][{'arguments': {}, 'name': 'g'}, {'name': 'f', 'arguments': {'s': 'QQ'}}]"},
    {SMALL, "[TOOL_CALLS]g[ARGS]{}[TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{'s': 'QQ'}"},
};

static keel_error err;
static tokenizer *tok;

static int load_vocabulary(void **state) {
    (void)state;
    test_path path = scratch_path("reply.gguf");
    const slice tokens[] = {slice_of("a"), slice_of("aa")}, merge = slice_of("a a");
    gguf_writer *writer;
    gguf_file *file;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    gguf_add_string(writer, "tokenizer.ggml.pre", slice_of("gpt-2"));
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("gpt2"));
    gguf_add_array(writer, "tokenizer.ggml.merges", GGUF_STRING, &merge, 1);
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, COUNT_OF(tokens));
    CHECK_OK(gguf_writer_commit(writer, &err));
    CHECK_OK(gguf_open(path.text, &file, &err));
    CHECK_OK(tokenizer_load(file, &tok, &err));
    gguf_close(file);
    return 0;
}

static int free_vocabulary(void **state) {
    (void)state;
    tokenizer_free(tok);
    return 0;
}

static strbuf with_quotes(const char *text) {
    strbuf changed = {0};
    for (strbuf_puts(&changed, ""); *text; text++)
        strbuf_append(&changed, *text == '\'' ? "\"" : text, 1);
    return changed;
}

typedef struct {
    chat_template *chat;
    json_t *tools;
    reply_format *format;
    reply_plan *plan;
} rig;

static rig load_template(const char *source) {
    strbuf tools = with_quotes(TOOLS);
    rig r = {.tools = json_loads(tools.data, 0, NULL)};
    strbuf_free(&tools);
    CHECK_OK(chat_template_from_source(slice_of(source), tok, &r.chat, &err));
    return r;
}

static keel_status make_plan(rig *r) {
    TRY(reply_format_detect(r->chat, tok, &r->format, &err));
    return reply_plan_create(r->format, &(reply_request){.tools = r->tools}, &r->plan, &err);
}

static rig open_rig(const char *source) {
    rig r = load_template(source);
    CHECK_OK(make_plan(&r));
    return r;
}

static void close_rig(rig r) {
    reply_plan_free(r.plan);
    reply_format_free(r.format);
    chat_template_free(r.chat);
    json_decref(r.tools);
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* As reasoning|content|name arguments|..., and then |ok if the calls are whole. Frees `parsed`. */
static strbuf summarize(json_t *parsed) {
    strbuf shown = {0};
    strbuf_printf(&shown, "%s|%s", text_at(parsed, "reasoning"), text_at(parsed, "content"));
    const json_t *calls = json_object_get(parsed, "calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        strbuf_printf(&shown, "|%s %s", text_at(call, "name"), text_at(call, "arguments"));
    }
    if (json_is_true(json_object_get(parsed, "called"))) strbuf_puts(&shown, "|ok");
    json_decref(parsed);
    return shown;
}

static void check(const char *source, const char *reply, const char *summary) {
    rig r = open_rig(source);
    strbuf text = with_quotes(reply), wanted = with_quotes(summary);
    json_t *parsed;
    CHECK_OK(parse_at_every_cut(r.plan, strbuf_slice(&text), &parsed, &err));
    strbuf got = summarize(parsed);
    assert_string_equal(got.data, wanted.data);
    strbuf_free(&got);
    strbuf_free(&text);
    strbuf_free(&wanted);
    close_rig(r);
}

#define STAYS_CONTENT(source, reply) check(source, reply, "|" reply)

TEST(only_a_leading_think_block_is_reasoning) {
    check(HERMES, "\n<think>\n a <\n\n b\n</think>\n\nc </think>\n", "a <\n\n b|c </think>\n");
    check(HERMES, "<think>a </thi", "a </thi|");
    STAYS_CONTENT(HERMES, " a <think>b</think>");
    STAYS_CONTENT(HERMES, " <thin");
    STAYS_CONTENT(HERMES, " \n");
}

TEST(bytes_that_are_not_utf8_are_replaced) {
    check(HERMES, "é\xFF\xE6\x9Dz\xF0\x9F", "|é���z��");
}

TEST(calls_in_other_spellings) {
    check(HERMES, "<tool_call>{'arguments': {'n': 1}, 'name': 'f'}", "||f {'n': 1}|ok");
    check(HERMES, "<tool_call>{'name': 'f', 'arguments': '{\\'n\\': 1}'}", "||f {'n': 1}|ok");
    check(HERMES, "<tool_call>{'name': 'h'}\n<tool_call>{'id': 7, 'name': 'g', 'arguments': null}",
          "||h {}|g {}|ok");
    check(HERMES, "a\n<tool_call>{'name': 'g', 'arguments': {}\n</tool_call>\nb", "|a\nb|g {}|ok");
    check(XML, XML_START "s>a</parameter><parameter=x>[1]</parameter></tool_call>",
          "||f {'s': 'a', 'x': [1]}|ok");
    check(XML, XML_START "n>\n 12345678901234567890 \n</parameter></function>",
          "||f {'n': 12345678901234567890}|ok");
    check(XML, XML_START "n>\n1 or 2\n</parameter></function>", "||f {'n': '1 or 2'}|ok");
    check(NEMO, "a[TOOL_CALLS] [{'name': 'g', 'arguments': {}}] b", "|a b|g {}|ok");
}

TEST(what_never_became_a_call_is_content) {
    STAYS_CONTENT(HERMES, "a <tool_call> tags </tool_call>");
    STAYS_CONTENT(HERMES, "a\n<tool_call>\n{'name': 'f', 'argum");
    STAYS_CONTENT(HERMES, "<tool_call>{'name': 1, 'arguments': {}}</tool_call>");
    STAYS_CONTENT(HERMES, "<tool_call>{'name': 'f', 'arguments': [1]}</tool_call>");
    STAYS_CONTENT(HERMES, "<tool_call>{'name': 'f', 'input': {'n': 1}}</tool_call>");
    STAYS_CONTENT(XML, "<tool_call>\n<function=>\n<function f>");
    STAYS_CONTENT(LLAMA, "{'name': 'Bob', 'parameters': {}}");
    STAYS_CONTENT(LLAMA, "{'name': 'f'}");
    STAYS_CONTENT(LLAMA, "Say {'name': 'f', 'parameters': {}}");
    STAYS_CONTENT(LLAMA, "<|python_tag|>print({})");
    STAYS_CONTENT(NEMO, "[TOOL_CALLS][]");
    STAYS_CONTENT(SMALL, "[TOOL_CALLS]f {}");
}

TEST(a_broken_call_keeps_its_text_and_is_not_whole) {
    check(HERMES, "<tool_call>{'name': 'f', 'arguments': {'s': 'a", "||f {'s': 'a");
    check(HERMES, "<tool_call>{'name': 'f', 'arguments': {'n': [1</tool_call>b", "|b|f {'n': [1");
    check(HERMES, "<tool_call>{'name': 'g', 'arguments': {}, 'n': 1}", "|, 'n': 1}|g {}|ok");
    check(HERMES, "<tool_call>{'name': 'g', 'arguments': {}}\n</tool_", "||g {}|ok");
    check(XML, XML_START "s>\na\n</param", "||f {'s': 'a\\n");
    check(XML, XML_START "n>\n12", "||f {'n': 12");
    check(XML, XML_START "n>\n1\n</parameter>\n<b>c", "|\n<b>c|f {'n': 1");
}

/* A call's name comes before its end, and the text of its arguments as soon as it is written. */
TEST(arguments_stream) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        rig r = open_rig(samples[i].source);
        strbuf text = with_quotes(samples[i].reply);
        reply_parser *parser;
        CHECK_OK(reply_parser_create(r.plan, 0, &parser, &err));
        size_t size = (size_t)(strstr(text.data, "QQ") - text.data) + 2;
        CHECK_OK(reply_parser_push(parser, (slice){text.data, size}, &err));
        reply_delta last = {0};
        for (reply_delta delta; reply_parser_next(parser, &delta);) last = delta;
        CHECK(last.name && strcmp(last.name, "f") == 0 && slice_is(last.text, "{\"s\": \"QQ"));
        reply_parser_free(parser);
        strbuf_free(&text);
        close_rig(r);
    }
}

static size_t count_of(char byte, const char *text) {
    size_t count = 0;
    for (; *text; text++) count += *text == byte;
    return count;
}

/* Only the value of an id or a type is ever dropped, and the samples' ids hold no Q. */
TEST(no_damage_loses_the_text_of_an_argument) {
    static const char *const litter[] = {
        "<",    ">",           "\"",           "{",           "}", "[", "]", ",", ":", "\\", "\n",
        "\xE6", "<tool_call>", "[TOOL_CALLS]", "</function>", ""};
    rng chance = {1};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        rig r = open_rig(samples[i].source);
        strbuf sound = with_quotes(samples[i].reply);
        for (int round = 0; round < 1500; round++) {
            strbuf text = {0};
            size_t end = round % 2 ? sound.size : rng_below(&chance, (uint32_t)sound.size);
            for (size_t at = 0; at < end; at++)
                if (rng_below(&chance, 50))
                    strbuf_putc(&text, sound.data[at]);
                else
                    strbuf_puts(&text, litter[rng_below(&chance, COUNT_OF(litter))]);
            json_t *whole, *cut;
            slice reply = strbuf_slice(&text);
            CHECK_OK(parse_in_steps(r.plan, reply, reply.size, 1, &whole, &err));
            CHECK_OK(parse_in_steps(r.plan, reply, 1, 1 + rng_below(&chance, 5), &cut, &err));
            CHECK(json_equal(whole, cut));
            json_decref(cut);
            strbuf got = summarize(whole);
            CHECK_THAT(count_of('Q', got.data) == count_of('Q', reply.data), "%s gave %s",
                       reply.data, got.data);
            strbuf_free(&got);
            strbuf_free(&text);
        }
        strbuf_free(&sound);
        close_rig(r);
    }
}

TEST(each_allocation_may_fail) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        strbuf text = with_quotes(samples[i].reply);
        bool unspent = false;
        for (long nth = 1; !unspent; nth++) {
            rig r = load_template(samples[i].source);
            json_t *parsed = NULL;
            mem_fail_nth(nth);
            keel_status status = make_plan(&r);
            if (status == KEEL_OK)
                status = parse_in_steps(r.plan, strbuf_slice(&text), 9, 9, &parsed, &err);
            unspent = mem_fail_nth(0);
            CHECK_THAT(status == (unspent ? KEEL_OK : KEEL_ERROR_MEMORY), "%zu, %ld: %d", i, nth,
                       status);
            CHECK(!unspent || json_is_true(json_object_get(parsed, "called")));
            json_decref(parsed);
            close_rig(r);
        }
        strbuf_free(&text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_leading_think_block_is_reasoning),
        cmocka_unit_test(bytes_that_are_not_utf8_are_replaced),
        cmocka_unit_test(calls_in_other_spellings),
        cmocka_unit_test(what_never_became_a_call_is_content),
        cmocka_unit_test(a_broken_call_keeps_its_text_and_is_not_whole),
        cmocka_unit_test(arguments_stream),
        cmocka_unit_test(no_damage_loses_the_text_of_an_argument),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, load_vocabulary, free_vocabulary);
}
