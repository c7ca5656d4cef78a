#include "support/unit.h"

#include <utf8proc.h>

#include "base/random.h"
#include "text/utf8.h"

TEST(decoding_agrees_with_utf8proc) {
    static const uint8_t tails[] = {0x00, 0x7f, 0x80, 0xbf, 0xc0};
    for (unsigned head = 0; head < 0x10000; head++) {
        for (size_t tail = 0; tail < COUNT_OF(tails) * COUNT_OF(tails); tail++) {
            uint8_t bytes[4] = {head >> 8, head & 0xff, tails[tail % 5], tails[tail / 5]};
            int32_t wanted;
            uint32_t code;
            ptrdiff_t size = utf8proc_iterate(bytes, 4, &wanted);
            CHECK((ptrdiff_t)utf8_decode((slice){(char *)bytes, 4}, &code) == MAX(size, 0));
            if (size <= 0) continue;
            CHECK(code == (uint32_t)wanted);
            slice cut = {(char *)bytes, (size_t)size - 1};
            CHECK(utf8_decode(cut, NULL) == 0 && utf8_unfinished_size(cut) == cut.size);
        }
    }
}

TEST(the_valid_start_ends_at_the_first_fault) {
    CHECK(utf8_valid_size(slice_of("")) == 0);
    CHECK(utf8_valid_size(slice_of("aé🦙")) == 7);
    CHECK(utf8_valid_size(slice_of("é\xed\xa0\x80z")) == 2);
}

TEST(bytes_that_cannot_become_a_character_are_not_held_back) {
    const char *hopeless[] = {"a\x80", "\xff", "\xc0", "\xed\xa0", "\xf4\x90", "\xe2z", "🦙"};
    for (size_t i = 0; i < COUNT_OF(hopeless); i++)
        CHECK(utf8_unfinished_size(slice_of(hopeless[i])) == 0);
}

TEST(a_stream_gives_whole_characters_and_loses_nothing) {
    slice text = slice_of("aé€🦙🦙 你好\xf0\x9f");
    rng random = {1};
    for (int round = 0; round < 200; round++) {
        utf8_stream stream = {0};
        strbuf out = {0};
        for (size_t at = 0; at < text.size;) {
            size_t size = rng_below(&random, (uint32_t)MIN(text.size - at, 4) + 1);
            utf8_stream_push(&stream, (slice){text.data + at, size}, &out);
            at += size;
            CHECK(out.size == utf8_valid_size((slice){text.data, at}));
        }
        utf8_stream_flush(&stream, &out);
        CHECK(slice_equal(strbuf_slice(&out), text));
        strbuf_free(&out);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_agrees_with_utf8proc),
        cmocka_unit_test(the_valid_start_ends_at_the_first_fault),
        cmocka_unit_test(bytes_that_cannot_become_a_character_are_not_held_back),
        cmocka_unit_test(a_stream_gives_whole_characters_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
