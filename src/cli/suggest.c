#include "cli/suggest.h"

#include <ctype.h>

enum { LONGEST_WORD = 40 };

static slice without_dashes(slice word) {
    while (word.size && word.data[0] == '-') word = (slice){word.data + 1, word.size - 1};
    return word;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(slice a, slice b) {
    uint8_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};
    for (size_t i = 0; i <= a.size; i++) cost[i][0] = (uint8_t)i;
    for (size_t j = 0; j <= b.size; j++) cost[0][j] = (uint8_t)j;
    for (size_t i = 1; i <= a.size; i++) {
        for (size_t j = 1; j <= b.size; j++) {
            int least = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            least = MIN(least, cost[i - 1][j - 1] + !same_letter(a.data[i - 1], b.data[j - 1]));
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a.size][b.size];
}

void suggestion_offer(suggestion *search, const char *words) {
    slice typed = without_dashes(search->typed);
    for (slice rest = slice_of(words), word; take_part(&rest, ' ', &word);) {
        slice bare = without_dashes(word);
        if (typed.size > LONGEST_WORD || bare.size > LONGEST_WORD) continue;
        /* In halves of an edit: a word cut short ranks above one with a slip. */
        size_t cost = 2 * edit_distance(typed, bare);
        if (typed.size >= 3 && slice_starts_with(bare, typed))
            cost = MIN(cost, 1);
        else if (cost > 2 * (typed.size / 3))
            continue;
        if (!search->best.size || cost < search->cost) {
            search->best = word;
            search->cost = cost;
        }
    }
}
