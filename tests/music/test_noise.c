#include <math.h>

#include "music/noise.h"
#include "support/unit.h"

/* From Random123's kat_vectors. */
TEST(philox_gives_the_known_answers) {
    static const struct {
        philox_block counter;
        uint64_t key;
        philox_block answer;
    } cases[] = {
        {{{0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {{{UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}},
         UINT64_MAX,
         {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         0x299f31d0a4093822,
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_memory_equal(philox(cases[i].counter, cases[i].key).words, cases[i].answer.words,
                            sizeof(philox_block));
}

/* What minimaxmusic.cpp's generator prints for the seed 42. */
TEST(a_seed_gives_the_same_noise_as_elsewhere_from_any_start) {
    static const float wanted[] = {0.1940189f, 2.1613739f,  -0.1720506f,
                                   0.8490601f, -1.9243991f, 0.6529855f};
    float whole[COUNT_OF(wanted)], rest[2];
    noise_fill(42, 0, COUNT_OF(whole), whole);
    for (size_t i = 0; i < COUNT_OF(whole); i++) CHECK(fabsf(whole[i] - wanted[i]) < 1e-6f);
    noise_fill(42, 3, COUNT_OF(rest), rest);
    assert_memory_equal(rest, whole + 3, sizeof rest);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_known_answers),
        cmocka_unit_test(a_seed_gives_the_same_noise_as_elsewhere_from_any_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
