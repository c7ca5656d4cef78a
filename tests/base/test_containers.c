#include "support/unit.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/name_map.h"
#include "base/random.h"
#include "base/strbuf.h"

TEST(slices_compare_by_size_not_by_nul) {
    slice whole = {"ab\0cd", 5};
    CHECK(!slice_is(whole, "ab") && slice_is((slice){NULL, 0}, ""));
    CHECK(slice_starts_with(whole, slice_of("ab")) && !slice_starts_with(slice_of("ab"), whole));
    CHECK(slice_ends_with(whole, slice_of("cd")) && !slice_ends_with(whole, slice_of("ab")));
}

TEST(a_buffer_always_ends_in_nul) {
    strbuf text = {0};
    assert_string_equal(strbuf_string(&text), "");
    strbuf_puts(&text, "a");
    strbuf_putc(&text, 'b');
    strbuf_printf(&text, "%0500d", 7);
    CHECK(text.size == 502 && strlen(text.data) == 502 && text.data[501] == '7');
    strbuf_truncate(&text, 3);
    strbuf_truncate(&text, 100);
    CHECK(slice_is(strbuf_slice(&text), "ab0") && text.data[3] == '\0');
    strbuf_free(&text);
}

TEST(a_buffers_failure_is_sticky) {
    strbuf text = {0};
    strbuf_puts(&text, "kept");
    mem_fail_nth(1);
    strbuf_printf(&text, "%500d", 1);
    strbuf_putc(&text, 'x');
    CHECK(text.failed);
    assert_string_equal(text.data, "kept");
    strbuf_free(&text);
    strbuf_append(&text, "", SIZE_MAX);
    CHECK(text.failed && text.size == 0);
}

TEST(a_map_finds_every_name_after_growing_or_failing_to) {
    enum { COUNT = 4096 };
    static char names[COUNT][24];
    name_map map = {0};
    CHECK(name_map_get(&map, slice_of("")) == -1);
    for (int i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof names[i], "blk.%d.weight", i);
        CHECK(name_map_put(&map, slice_of(names[i]), i));
    }
    mem_fail_nth(1);
    CHECK(!name_map_reserve(&map, map.capacity) && !name_map_reserve(&map, SIZE_MAX));
    for (int i = 0; i < COUNT; i++) CHECK(name_map_get(&map, slice_of(names[i])) == i);
    CHECK(name_map_get(&map, slice_of("blk.1.weigh")) == -1);
    CHECK(name_map_put(&map, slice_of("blk.5.weight"), 0) && map.count == COUNT);
    CHECK(name_map_get(&map, slice_of(names[5])) == 0);
    CHECK(name_map_put(&map, slice_of(""), 9) && name_map_get(&map, slice_of("")) == 9);
    CHECK(name_map_get(&map, (slice){"", 1}) == -1);
    name_map_free(&map);
}

/* java.util.SplittableRandom(0) gives the same two numbers. */
TEST(random_numbers_are_splitmix64s_and_stay_in_range) {
    rng generator = {0};
    CHECK(rng_next(&generator) == 0xe220a8397b1dcdaf);
    CHECK(rng_next(&generator) == 0x6e789e6aa1b965f4);
    unsigned seen = 0;
    for (int i = 0; i < 1000; i++) {
        double unit = rng_unit(&generator);
        CHECK(unit >= 0 && unit < 1);
        seen |= 1u << rng_below(&generator, 7);
    }
    CHECK(seen == 0x7f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_compare_by_size_not_by_nul),
        cmocka_unit_test(a_buffer_always_ends_in_nul),
        cmocka_unit_test(a_buffers_failure_is_sticky),
        cmocka_unit_test(a_map_finds_every_name_after_growing_or_failing_to),
        cmocka_unit_test(random_numbers_are_splitmix64s_and_stay_in_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
