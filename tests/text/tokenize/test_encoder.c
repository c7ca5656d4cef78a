/* The order of merges, against a plain search for the lowest pair. */
#include "support/unit.h"

#include "base/random.h"
#include "text/tokenize/encoder.h"

enum { MAX_SIZE = 48, TOKENS = 6 };

static const char blank[MAX_SIZE];

/* Few ranks make many ties, and a merge often makes a pair of lower rank than its own. */
static joining join_at_random(const void *seed, slice text, token_id left, token_id right) {
    (void)text;
    rng chance = {mix_bits(*(const uint64_t *)seed) + (uint64_t)(left * TOKENS + right)};
    joining join = {rng_below(&chance, 5), (token_id)rng_below(&chance, TOKENS)};
    return rng_below(&chance, 3) ? join : (joining){0, NO_TOKEN};
}

static size_t merge_plainly(token_id *ids, size_t count, uint64_t seed) {
    for (;; count--) {
        joining best = {UINT32_MAX, NO_TOKEN};
        size_t place = 0;
        for (size_t i = 0; i + 1 < count; i++) {
            joining join = join_at_random(&seed, (slice){0}, ids[i], ids[i + 1]);
            if (join.token == NO_TOKEN || join.rank >= best.rank) continue;
            best = join;
            place = i;
        }
        if (best.token == NO_TOKEN) return count;
        ids[place] = best.token;
        memmove(ids + place + 1, ids + place + 2, (count - place - 2) * sizeof *ids);
    }
}

TEST(the_lowest_pair_joins_first_and_the_leftmost_of_equals) {
    token_list tokens = {0};
    encoder enc = {.tokens = &tokens};
    for (uint64_t seed = 0; seed < 20000; seed++) {
        rng chance = {seed};
        uint32_t size = 1 + rng_below(&chance, MAX_SIZE), kinds = 1 + rng_below(&chance, TOKENS);
        token_id ids[MAX_SIZE];
        CHECK(encoder_begin_word(&enc, size));
        for (uint32_t at = 0; at < size; at++) {
            ids[at] = (token_id)rng_below(&chance, kinds);
            enc.symbols[at] = (symbol){at - 1, at + 1, .token = ids[at]};
        }
        tokens.count = 0;
        encoder_merge(&enc, (slice){blank, size}, join_at_random, &seed);
        size_t count = merge_plainly(ids, size, seed);
        CHECK_THAT(tokens.count == count && memcmp(tokens.ids, ids, count * sizeof *ids) == 0,
                   "with seed %d", (int)seed);
    }
    encoder_free(&enc);
    token_list_free(&tokens);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_pair_joins_first_and_the_leftmost_of_equals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
