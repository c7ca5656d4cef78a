#include "support/unit.h"

#include "base/random.h"
#include "base/strbuf.h"
#include "text/tokenize/pretokenizer.h"

static const char *const names[] = {"default", "gpt-2",  "qwen2",         "llama-bpe",
                                    "smollm",  "tekken", "deepseek-coder"};

static void add_word(void *words, slice word) {
    strbuf_append(words, word.data, word.size);
    strbuf_putc(words, '|');
}

static strbuf words_of(const char *name, slice text, bool use_jit) {
    keel_error err;
    const pretokenizer_rule *rule;
    pretokenizer *pre;
    strbuf words = {0};
    CHECK_OK(pretokenizer_find(slice_of(name), &rule, &err));
    CHECK_OK(pretokenizer_create(rule, use_jit, &pre, &err));
    CHECK_OK(pretokenizer_split(pre, text, add_word, &words, &err));
    pretokenizer_free(pre);
    return words;
}

TEST(invalid_bytes_are_words_of_their_own) {
    strbuf words = words_of("qwen2", slice_of("\x80it's é\xff\xe2\x82 42\xf0"), true);
    assert_string_equal(words.data, "\x80|it|'s| é|\xff\xe2\x82| |4|2|\xf0|");
    strbuf_free(&words);
}

TEST(the_words_are_the_same_without_jit) {
    const char *parts[] = {"a", "B", "'s", " ", "\n", "1", ".", "é", "中", "\xcc\x81", "\xff", "/"};
    rng random = {1};
    strbuf text = {0};
    for (int i = 0; i < 5000; i++) strbuf_puts(&text, parts[rng_below(&random, COUNT_OF(parts))]);
    for (size_t part = 0; part < COUNT_OF(parts); part++)
        for (int i = 0; i < 20000; i++) strbuf_puts(&text, parts[part]);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        strbuf compiled = words_of(names[i], strbuf_slice(&text), true);
        strbuf interpreted = words_of(names[i], strbuf_slice(&text), false);
        CHECK(compiled.size > text.size + 1000);
        CHECK(slice_equal(strbuf_slice(&compiled), strbuf_slice(&interpreted)));
        strbuf_free(&compiled);
        strbuf_free(&interpreted);
    }
    strbuf_free(&text);
}

TEST(a_run_of_a_million_characters_is_one_word) {
    for (const char *letter = "aA ."; *letter; letter++) {
        strbuf text = {0};
        while (text.size < MIB) strbuf_putc(&text, *letter);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            strbuf words = words_of(names[i], strbuf_slice(&text), true);
            CHECK(words.size == text.size + 1);
            strbuf_free(&words);
        }
        strbuf_free(&text);
    }
}

TEST(a_name_must_match_whole) {
    keel_error err;
    const pretokenizer_rule *rule;
    const char *unknown[] = {"qwen", "qwen25", "gpt-2 phi-2", " "};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        CHECK_FAILS(pretokenizer_find(slice_of(unknown[i]), &rule, &err), KEEL_ERROR_UNSUPPORTED,
                    unknown[i]);
    CHECK(strstr(err.remedy, "default, gpt-2, qwen2"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_bytes_are_words_of_their_own),
        cmocka_unit_test(the_words_are_the_same_without_jit),
        cmocka_unit_test(a_run_of_a_million_characters_is_one_word),
        cmocka_unit_test(a_name_must_match_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
