#include "support/unit.h"

#include "base/log.h"
#include "base/strbuf.h"

TEST(an_error_can_be_built_from_itself) {
    keel_error err;
    CHECK_FAILS(FAIL(&err, KEEL_ERROR_IO, "100% sure", "byte %d", 7), KEEL_ERROR_IO, "byte 7");
    error_prefix(&err, "file %s", "a");
    assert_string_equal(err.remedy, "100% sure");
    error_remedy(&err, "be %s", err.remedy);
    CHECK(err.status == KEEL_ERROR_IO);
    assert_string_equal(err.cause, "file a: byte 7");
    assert_string_equal(err.remedy, "be 100% sure");
}

TEST(a_long_context_leaves_room_for_the_cause) {
    keel_error err;
    error_set(&err, KEEL_ERROR_IO, "", "%5000s", "");
    CHECK(strlen(err.cause) == sizeof err.cause - 1);
    error_set(&err, KEEL_ERROR_IO, "", "the cause");
    error_prefix(&err, "%5000s", "");
    CHECK(strstr(err.cause, ": the cause"));
}

TEST(control_characters_are_replaced_and_other_text_is_kept) {
    keel_error err;
    error_set(&err, KEEL_ERROR_IO, "a\nb", "%s", "\x1b[2J \x7f \xc2\x9b \xc2\xa0\xc4\x9b");
    assert_string_equal(err.cause, "?[2J ? ?? \xc2\xa0\xc4\x9b");
    assert_string_equal(err.remedy, "a?b");
}

static void record(void *lines, log_level level, const char *line) {
    strbuf_printf(lines, "%d %s|", level, line);
}

TEST(log_lines_go_to_the_handler_while_it_is_set) {
    strbuf lines = {0};
    log_set_handler(record, &lines);
    log_line(LOG_INFO, "a%sb", "\n");
    log_set_handler(NULL, NULL);
    log_line(LOG_WARNING, "lost");
    assert_string_equal(strbuf_string(&lines), "1 a?b|");
    strbuf_free(&lines);
}

TEST(sizes_take_the_largest_unit_that_fits) {
    assert_string_equal(format_size(1023).text, "1023 bytes");
    assert_string_equal(format_size(KIB).text, "1.0 KiB");
    assert_string_equal(format_size(5 * MIB / 2).text, "2.5 MiB");
    assert_string_equal(format_size(UINT64_MAX).text, "17179869184.00 GiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_can_be_built_from_itself),
        cmocka_unit_test(a_long_context_leaves_room_for_the_cause),
        cmocka_unit_test(control_characters_are_replaced_and_other_text_is_kept),
        cmocka_unit_test(log_lines_go_to_the_handler_while_it_is_set),
        cmocka_unit_test(sizes_take_the_largest_unit_that_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
