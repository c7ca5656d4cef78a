/* Limits, the marks on typed text, threads and failed allocations. The language itself is compared
 * with jinja2 in tests/program. */
#include "support/unit.h"

#include <pthread.h>

#include "base/alloc.h"
#include "text/jinja/jinja.h"

/* AddressSanitizer makes frames several times larger. */
#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define STACK_SIZE (8 * MIB)
#else
#define STACK_SIZE MIB
#endif

static keel_error err;

/* Takes over `variables`. In `shown`, typed text is between « and ». */
static keel_status render_with(const char *source, json_t *variables, strbuf *shown) {
    jinja_template *compiled;
    jinja_output output = {0};
    keel_status status = jinja_compile(slice_of(source), &compiled, &err);
    if (status == KEEL_OK) status = jinja_render(compiled, variables, NULL, &output, &err);
    const char *text = strbuf_string(&output.text);
    size_t done = 0;
    for (size_t i = 0; shown && i < output.typed_count; done = output.typed[i++].end) {
        byte_range typed = output.typed[i];
        strbuf_printf(shown, "%.*s«%.*s»", (int)(typed.start - done), text + done,
                      (int)(typed.end - typed.start), text + typed.start);
    }
    if (shown) strbuf_puts(shown, text + done);
    jinja_output_free(&output);
    jinja_free(compiled);
    json_decref(variables);
    return status;
}

static json_t *sample_variables(void) {
    return json_pack("{sssis{ss}}", "s", " é<x> ", "n", 7, "d", "k", "v\n");
}

static keel_status render(const char *source) {
    return render_with(source, sample_variables(), NULL);
}

static void check_shown(const char *source, json_t *variables, const char *wanted) {
    strbuf shown = {0};
    CHECK_OK(render_with(source, variables, &shown));
    assert_string_equal(strbuf_string(&shown), wanted);
    strbuf_free(&shown);
}

TEST(typed_text_keeps_its_mark) {
    static const char *const cases[][2] = {
        {"a{{ 'b' + s ~ 'c' }}", "ab« é<x> »c"},
        {"{{ ('[' + s + ']')[::-1] }}", "]« >x<é »["},
        {"{{ (s|trim + '!')|upper }}", "«É<X>»!"},
        {"{{ s.split('x')|join('x') }}", "« é<»x«> »"},
        {"{{ s|replace('x', 'y') }}{{ 'ab'.replace('a', d.k) }}", "« é<»y«> v\n»b"},
        {"{{ d|tojson }}{{ d }}", "{\"«k»\": \"«v\\n»\"}{'«k»': '«v\\n»'}"},
        {"{{ '<%s|%d>' % (s[2], n) }}{{ '<{}>'.format(n + 1) }}", "<«<»|«7»><«8»>"},
        {"{% for c in s|trim %}{{ c }}{% endfor %}{{ 1 }}", "«é<x>»1"},
        {"{% macro f(x) %}[{{ x }}]{% endmacro %}{% set y %}{{ f(n) }}{% endset %}{{ y }}",
         "[«7»]"},
        {"{{ s|trim|e }}-{{ strftime_now(s[2:5]) }}-{{ n|string|int }}", "«é&lt;x&gt;»-«<x>»-«7»"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_shown(cases[i][0], sample_variables(), cases[i][1]);
}

TEST(bytes_that_are_not_utf8_pass_through_data_but_not_source) {
    json_t *variables = json_object();
    json_object_set_new(variables, "s", json_string_nocheck("\xff\xe2\x82"));
    check_shown("\xef\xbb\xbf{{ s }}\r\n\r\n", variables, "«\xff\xe2\x82»\n");
    CHECK_FAILS(render("\xff\xfe"), KEEL_ERROR_FORMAT, "UTF-8");
}

static keel_status render_repeated(const char *const parts[5], int times) {
    strbuf source = {0};
    for (int part = 0; part < 5; part++)
        for (int i = 0; i < (part % 2 ? times : 1); i++) strbuf_puts(&source, parts[part]);
    keel_status status = render(source.data);
    strbuf_free(&source);
    return status;
}

#define NEST(start, step)                                                                \
    "{% set ns = namespace(x=" start ") %}{% for i in range(2000) %}{% set ns.x = " step \
    " %}{% endfor %}"

static void *check_depth(void *unused) {
    static const char *const shapes[][5] = {
        {"{{ ", "(", "1", ")", " }}"},
        {"{{ ", "s|d(", "1", ")", " }}"},
        {"{{ ", "s is eq [", "1", "]", " }}"},
        {"{{ ", "-", "1", "", " }}"},
        {"{{ ", "not ", "1", "", " }}"},
        {"{{ s", "|trim", "", "", " }}"},
        {"{{ s", "[0]", "", "", " }}"},
        {"{{ ", "0 if 0 else ", "1", "", " }}"},
        {"", "{% for a in [1] %}", "", "{% endfor %}", ""},
        {"{% set ", "(", "a", ",)", " = 'a' %}"},
    };
    static const char *const recursions[] = {
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        NEST("1", "[ns.x]") "{{ ns.x }}",
        NEST("1", "{1: ns.x}") "{{ ns.x|tojson }}",
        NEST("1", "[ns.x]") "{{ ns.x == ns.x + [] }}",
        NEST("1", "(ns.x,)") "{{ {ns.x: 1}|length }}",
        NEST("[1]", "ns.x|select") "{{ ns.x|list }}",
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        CHECK_OK(render_repeated(shapes[i], 50));
        CHECK_FAILS(render_repeated(shapes[i], 2000), KEEL_ERROR_LIMIT, "nesting");
    }
    for (size_t i = 0; i < COUNT_OF(recursions); i++)
        CHECK_FAILS(render(recursions[i]), KEEL_ERROR_LIMIT, "nesting");
    json_t *deep = json_object();
    for (int i = 0; i <= JINJA_MAX_DEPTH; i++) deep = json_pack("{so}", "a", deep);
    CHECK_FAILS(render_with("", deep, NULL), KEEL_ERROR_LIMIT, "nesting");
    return unused;
}

TEST(depth_is_refused_within_a_small_stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0);
    CHECK(pthread_create(&thread, &attributes, check_depth, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);
}

TEST(long_chains_are_not_deep) {
    CHECK_OK(render_repeated((const char *[]){"{{ s", " + s", "", " or s", " }}"}, 5000));
    CHECK_OK(render_repeated((const char *[]){"{% if 0 %}", "{% elif 0 %}", "", "", "{% endif %}"},
                             5000));
}

TEST(each_limit_is_named) {
    CHECK_OK(render("{{ range(100000)|length }}"));
    CHECK_FAILS(render("{{ range(100001)|length }}"), KEEL_ERROR_LIMIT, "100000 numbers");
    CHECK_FAILS(
        render("{% set l = [0] * 9999 %}{% for a in l %}{% for b in l %}{% endfor %}{% endfor %}"),
        KEEL_ERROR_LIMIT, "passes");
    CHECK_FAILS(render("{% set a = 'a' * 99999 %}{{ a + 'b' in a + a }}"), KEEL_ERROR_LIMIT,
                "steps");
    CHECK_FAILS(render("{% set a = 'a' * 9999 %}{% for c in a %}{{ a }}{% endfor %}"),
                KEEL_ERROR_LIMIT, "characters");
    CHECK_FAILS(render(NEST("'a'", "ns.x + ns.x")), KEEL_ERROR_LIMIT, "characters");
    CHECK_FAILS(render(NEST("[1]", "ns.x + ns.x")), KEEL_ERROR_LIMIT, "memory");
}

/* Done naively, each of these is quadratic, and would pass a limit. */
TEST(gathering_and_looking_up_are_linear) {
    json_t *words = json_object();
    for (int i = 0; i < 30000; i++) {
        strbuf key = {0};
        strbuf_printf(&key, "%05d", i);
        json_object_set_new(words, key.data, json_string("0123456789"));
        strbuf_free(&key);
    }
    check_shown("{% set ns = namespace(s='', l=[]) %}{% for k in d %}{% set ns.s = ns.s + d[k] %}"
                "{% set ns.l = ns.l + [ns.s[1:]|length] %}{% endfor %}{{ ns.l[-1] }}",
                json_pack("{so}", "d", words), "299999");
}

static void *render_often(void *compiled) {
    json_t *variables = sample_variables();
    bool same = true;
    for (int i = 0; i < 200; i++) {
        jinja_output output = {0};
        keel_error own;
        same &= jinja_render(compiled, variables, NULL, &output, &own) == KEEL_OK &&
                slice_is(strbuf_slice(&output.text), "abcd7");
        jinja_output_free(&output);
    }
    json_decref(variables);
    return same ? compiled : NULL;
}

TEST(threads_share_a_template) {
    jinja_template *compiled;
    CHECK_OK(jinja_compile(slice_of("{{ 'abc' 'd' ~ n }}"), &compiled, &err));
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, render_often, compiled) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        CHECK(pthread_join(threads[i], &result) == 0 && result);
    }
    jinja_free(compiled);
}

TEST(every_allocation_may_fail) {
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = render("{% for i in range(200) %}{{ (d|tojson) * 9 }}{% endfor %}");
        if (mem_fail_nth(0)) {
            CHECK(status == KEEL_OK && nth > 10);
            return;
        }
        CHECK_FAILS(status, KEEL_ERROR_MEMORY, "memory");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(typed_text_keeps_its_mark),
        cmocka_unit_test(bytes_that_are_not_utf8_pass_through_data_but_not_source),
        cmocka_unit_test(depth_is_refused_within_a_small_stack),
        cmocka_unit_test(long_chains_are_not_deep),
        cmocka_unit_test(each_limit_is_named),
        cmocka_unit_test(gathering_and_looking_up_are_linear),
        cmocka_unit_test(threads_share_a_template),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
