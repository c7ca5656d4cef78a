/* jansson's own reader is the reference. */
#include "support/unit.h"

#include "base/alloc.h"
#include "base/json_parse.h"
#include "base/random.h"
#include "support/faults.h"
#include "text/json_values.h"

static const char *const samples[] = {
    ("{\"a key of more than sixteen bytes\": [1, -0, 2.5e+3, 1E-400, true, false, null],\n"
     " \"b\": {\"c\": {}, \"d\": [[]], \"c\": \"again\"}, \"\": \"\"}"),
    "[\"\\\"\\\\\\/\\b\\f\\n\\r\\t \\u00e9\\uD83D\\ude00\\uffff é€😀\x7f\"]",
    "[9223372036854775807, -9223372036854775808, 1.7e308, 0.10000000000000001]",
    "{\"\\u0001\": \"\\u0000\"}",
    " -12.5 ",
    "\"text\"",
};

static const size_t all_flags[] = {JSON_DECODE_ANY, JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL,
                                   JSON_REJECT_DUPLICATES};

/* The dumps show the order of keys too. Returns whether the text is JSON. */
static bool check_like_jansson(slice text, size_t flags) {
    json_error_t fault;
    json_t *values[] = {json_parse(text, flags, &fault),
                        json_loadb(text.data, text.size, flags, NULL)};
    strbuf dumps[2] = {0};
    for (int i = 0; i < 2; i++) json_append(&dumps[i], values[i], JSON_ENCODE_ANY);
    CHECK_THAT(slice_equal(strbuf_slice(&dumps[0]), strbuf_slice(&dumps[1])),
               "with flags %zu: %.*s", flags, SLICE_SHOWN(text));
    bool is_json = values[0];
    CHECK(is_json || (fault.text[0] && !json_lacked_memory(&fault)));
    for (int i = 0; i < 2; i++) json_decref(values[i]), strbuf_free(&dumps[i]);
    return is_json;
}

TEST(it_agrees_with_jansson_on_damaged_text) {
    static const char bytes[] = "\"\\{}[],:-+.eEu0189dDc \n\x01\x80\xa0\xc0\xed\xf4";
    rng random = {1};
    size_t accepted = 0, rounds = 30000;
    for (size_t round = 0; round < rounds; round++) {
        slice sample = slice_of(samples[round % COUNT_OF(samples)]);
        size_t size = rng_below(&random, 8) ? sample.size : rng_below(&random, sample.size);
        char *text = mem_alloc(size, 1);
        CHECK(text);
        memcpy(text, sample.data, size);
        for (uint32_t changes = rng_below(&random, 3); size && changes--;)
            text[rng_below(&random, size)] = bytes[rng_below(&random, sizeof bytes - 1)];
        size_t flags = 0;
        for (size_t i = 0; i < COUNT_OF(all_flags); i++)
            flags |= rng_below(&random, 2) * all_flags[i];
        accepted += check_like_jansson((slice){text, size}, flags);
        mem_free(text);
    }
    CHECK(accepted > rounds / 10 && accepted < rounds / 2);
}

TEST(it_has_janssons_limit_on_depth) {
    for (size_t depth = 2048; depth <= 2049; depth++) {
        strbuf text = {0};
        for (size_t i = 0; i < 2 * depth; i++) strbuf_putc(&text, i < depth ? '[' : ']');
        CHECK(check_like_jansson(strbuf_slice(&text), 0) == (depth == 2048));
        strbuf_free(&text);
    }
}

TEST(a_fault_has_its_place) {
    json_error_t fault;
    CHECK(!json_parse(slice_of("{\"a\": 1,\n \"é\" 2}"), 0, &fault));
    CHECK(fault.line == 2 && fault.column == 6 && strcmp(fault.text, "expected ':'") == 0);
    CHECK(!json_parse((slice){"[1]\0", 4}, 0, &fault) && strstr(fault.text, "more text"));
    CHECK(!json_parse((slice){0}, JSON_DECODE_ANY, &fault) && strstr(fault.text, "text ends"));
}

/* Reads, copies and writes. */
static strbuf pass_through(const char *text) {
    json_error_t fault;
    strbuf written = {0};
    json_t *value = json_parse(slice_of(text), JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    CHECK(value || json_lacked_memory(&fault));
    json_t *copy = json_duplicate(value);
    json_append(&written, copy, JSON_ENCODE_ANY);
    json_decref(copy);
    json_decref(value);
    return written;
}

TEST(each_allocation_may_fail) {
    fail_json_too(true);
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        strbuf wanted = pass_through(samples[i]);
        bool is_spared = false;
        for (long nth = 1; !is_spared; nth++) {
            mem_fail_nth(nth);
            strbuf got = pass_through(samples[i]);
            is_spared = mem_fail_nth(0);
            CHECK(got.failed ? !is_spared : slice_equal(strbuf_slice(&got), strbuf_slice(&wanted)));
            strbuf_free(&got);
        }
        strbuf_free(&wanted);
    }
    fail_json_too(false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_jansson_on_damaged_text),
        cmocka_unit_test(it_has_janssons_limit_on_depth),
        cmocka_unit_test(a_fault_has_its_place),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
