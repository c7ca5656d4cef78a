#include "support/unit.h"

#include "base/alloc.h"

TEST(sizes_are_checked) {
    size_t result;
    CHECK(checked_add(SIZE_MAX - 1, 1, &result) && result == SIZE_MAX);
    CHECK(!checked_add(SIZE_MAX, 1, &result));
    CHECK(!checked_mul(SIZE_MAX / 2 + 1, 2, &result));
    CHECK(ceil_div(SIZE_MAX, 2) == SIZE_MAX / 2 + 1);
    CHECK(round_up(0, 64) == 0 && round_up(64, 64) == 64 && round_up(65, 64) == 128);
    CHECK(!mem_alloc(SIZE_MAX / 2 + 2, 2) && !mem_alloc(SIZE_MAX, 1));
    CHECK(!mem_alloc_aligned(SIZE_MAX - 1));
}

TEST(memory_is_zeroed_aligned_and_never_null_for_nothing) {
    for (size_t size = 0; size < 200; size += 33) {
        uint8_t *plain = mem_alloc(size, 1), *aligned = mem_alloc_aligned(size);
        CHECK(plain && aligned && (uintptr_t)aligned % 64 == 0);
        for (size_t i = 0; i < size; i++) {
            CHECK(plain[i] == 0 && aligned[i] == 0);
            plain[i] = aligned[i] = 0xff;
        }
        mem_free(plain);
        mem_free_aligned(aligned);
    }
}

TEST(only_the_nth_allocation_fails) {
    mem_fail_nth(2);
    char *first = mem_strdup("a"), *second = mem_strdup("b"), *third = mem_strdup("c");
    CHECK(first && !second && third);
    assert_string_equal(third, "c");
    CHECK(!mem_fail_nth(5));
    CHECK(mem_fail_nth(0));
    mem_free(first);
    mem_free(third);
}

TEST(an_array_keeps_its_items_as_it_grows_or_fails_to) {
    size_t *items = NULL, capacity = 0;
    for (size_t i = 0; i < 1000; i++) {
        CHECK(RESERVE(items, capacity, i + 1) && capacity > i);
        items[i] = i;
    }
    size_t before = capacity;
    CHECK(!RESERVE(items, capacity, SIZE_MAX / 4));
    mem_fail_nth(1);
    CHECK(!RESERVE(items, capacity, before + 1) && capacity == before);
    for (size_t i = 0; i < 1000; i++) CHECK(items[i] == i);
    mem_free(items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_checked),
        cmocka_unit_test(memory_is_zeroed_aligned_and_never_null_for_nothing),
        cmocka_unit_test(only_the_nth_allocation_fails),
        cmocka_unit_test(an_array_keeps_its_items_as_it_grows_or_fails_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
