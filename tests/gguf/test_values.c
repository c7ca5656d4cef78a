#include <math.h>

#include "gguf/writer.h"
#include "support/unit.h"

static keel_error err;
static gguf_file *file;

static int open_sample(void **state __attribute__((unused))) {
    char accents[200] = "\n";
    for (size_t i = 1; i < sizeof accents; i++) accents[i] = "é"[(i - 1) % 2];
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(scratch_path("values").text, &writer, &err));
    gguf_add_value(writer, "u8", GGUF_U8, &(uint8_t){200});
    gguf_add_value(writer, "i64", GGUF_I64, &(int64_t){7});
    gguf_add_value(writer, "negative", GGUF_I32, &(int32_t){-1});
    gguf_add_value(writer, "wide", GGUF_U64, &(uint64_t){UINT64_MAX});
    gguf_add_value(writer, "f64", GGUF_F64, &(double){0.25});
    gguf_add_value(writer, "two", GGUF_BOOL, &(uint8_t){2});
    gguf_add_f32(writer, "f32", 1e-5f);
    gguf_add_f32(writer, "nan", NAN);
    gguf_add_bool(writer, "yes", true);
    gguf_add_string(writer, "name", slice_of("llama"));
    gguf_add_string(writer, "long", (slice){accents, sizeof accents});
    gguf_add_array(writer, "shorts", GGUF_I16, (int16_t[]){5, -300}, 2);
    gguf_add_array(writer, "words", GGUF_STRING, (slice[]){{"a\0b", 3}, {"", 0}, {"c", 1}}, 3);
    gguf_add_array(writer, "none", GGUF_I32, NULL, 0);
    CHECK_OK(gguf_writer_commit(writer, &err));
    CHECK_OK(gguf_open(scratch_path("values").text, &file, &err));
    return 0;
}

static int close_sample(void **state __attribute__((unused))) {
    gguf_close(file);
    return 0;
}

#define REFUSED(call, words) CHECK_FAILS(call, KEEL_ERROR_FORMAT, words)

TEST(integers_of_any_width_are_held_to_their_bounds) {
    uint32_t n;
    CHECK(gguf_get_uint(file, "u8", 200, 200, &n, &err) == KEEL_OK && n == 200);
    CHECK(gguf_get_uint_or(file, "i64", 0, 9, 1, &n, &err) == KEEL_OK && n == 7);
    CHECK(gguf_get_uint_or(file, "absent", 1, 9, 77, &n, &err) == KEEL_OK && n == 77);
    REFUSED(gguf_get_uint(file, "absent", 0, 9, &n, &err), "key absent is missing");
    REFUSED(gguf_get_uint(file, "u8", 1, 199, &n, &err), "u8 is 200, but must be from 1 to 199");
    REFUSED(gguf_get_uint(file, "negative", 0, UINT32_MAX, &n, &err), "negative is -1,");
    REFUSED(gguf_get_uint(file, "wide", 0, UINT32_MAX, &n, &err), "is 18446744073709551615,");
    REFUSED(gguf_get_uint_or(file, "f64", 0, 9, 1, &n, &err), "is 0.25, but must be an integer");
    REFUSED(gguf_get_uint(file, "shorts", 0, 9, &n, &err), "is [2 x i16], but");
}

TEST(floats_are_held_to_their_bounds) {
    float x;
    CHECK(gguf_get_float(file, "f32", 0, 1, &x, &err) == KEEL_OK && x == 1e-5f);
    CHECK(gguf_get_float_or(file, "f64", 0, 1, 1, &x, &err) == KEEL_OK && x == 0.25f);
    CHECK(gguf_get_float(file, "negative", -1, 1, &x, &err) == KEEL_OK && x == -1);
    CHECK(gguf_get_float_or(file, "absent", 0, 1, 3, &x, &err) == KEEL_OK && x == 3);
    REFUSED(gguf_get_float(file, "f32", 1, 2, &x, &err), "is 1e-05, but must be from 1 to 2");
    REFUSED(gguf_get_float(file, "nan", -INFINITY, INFINITY, &x, &err), "key nan is nan");
    REFUSED(gguf_get_float(file, "name", 0, 1, &x, &err), "is \"llama\", but must be a number");
}

TEST(bools_and_strings_must_be_stored_as_such) {
    bool flag;
    CHECK(gguf_get_bool_or(file, "yes", false, &flag, &err) == KEEL_OK && flag);
    CHECK(gguf_get_bool_or(file, "absent", false, &flag, &err) == KEEL_OK && !flag);
    REFUSED(gguf_get_bool(file, "two", &flag, &err), "two is 2, but must be true or false");
    slice text;
    CHECK(gguf_get_string_or(file, "name", "x", &text, &err) == KEEL_OK && slice_is(text, "llama"));
    CHECK(gguf_get_string_or(file, "absent", "x", &text, &err) == KEEL_OK && slice_is(text, "x"));
    REFUSED(gguf_get_string(file, "yes", &text, &err), "yes is true, but must be a string");
}

TEST(arrays_give_their_items) {
    const gguf_value *array;
    CHECK_OK(gguf_get_array(file, "shorts", GGUF_NUMBERS, &array, &err));
    CHECK(array->count == 2 && gguf_integer_at(array, 1) == -300 && gguf_number_at(array, 0) == 5);
    CHECK_OK(gguf_get_array(file, "words", GGUF_STRINGS, &array, &err));
    size_t position = 0;
    CHECK(slice_equal(gguf_next_string(array, &position), (slice){"a\0b", 3}));
    CHECK(gguf_next_string(array, &position).size == 0);
    CHECK(slice_is(gguf_next_string(array, &position), "c"));
    CHECK(gguf_get_array(file, "none", GGUF_STRINGS, &array, &err) == KEEL_OK && array->count == 0);
    REFUSED(gguf_get_array(file, "shorts", GGUF_STRINGS, &array, &err), "an array of strings");
    REFUSED(gguf_get_array(file, "u8", GGUF_INTEGERS, &array, &err), "an array of integers");
}

TEST(a_long_string_is_shown_on_one_line_in_whole_characters) {
    gguf_value_text shown = gguf_format_value(gguf_find_value(file, "long"));
    CHECK(slice_starts_with(slice_of(shown.text), slice_of("\"?é")));
    CHECK(slice_ends_with(slice_of(shown.text), slice_of("é\"...")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_of_any_width_are_held_to_their_bounds),
        cmocka_unit_test(floats_are_held_to_their_bounds),
        cmocka_unit_test(bools_and_strings_must_be_stored_as_such),
        cmocka_unit_test(arrays_give_their_items),
        cmocka_unit_test(a_long_string_is_shown_on_one_line_in_whole_characters),
    };
    return cmocka_run_group_tests(tests, open_sample, close_sample);
}
