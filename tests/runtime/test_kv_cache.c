/* Random work against a pretend device, whose slots each hold a hash of the tokens up to theirs. */
#include "base/random.h"
#include "runtime/kv_cache.h"
#include "support/unit.h"

enum { SEQUENCES = 3, CONTEXT = 600, BATCH = 70, MAX_PAGES = 32, DEPTH = 5, MAX_SLOTS = 16 };

typedef struct {
    kv_cache kv;
    rng random;
    token_id text[SEQUENCES][CONTEXT]; /* what each sequence is, and will be */
    uint64_t slots[MAX_POOLS][MAX_PAGES * PAGE_TOKENS];
    uint64_t states[MAX_SLOTS];
    token_id log[2 * SEQUENCES * DEPTH];
    size_t reused;
} world;

/* A window of zero is none, and only the second may be none alone. */
static void start(world *w, uint64_t seed, size_t window, size_t second_window, size_t snapshots,
                  bool is_recurrent) {
    *w = (world){.random = {seed}};
    forward_shape shape = {.tokens = BATCH, .sequences = SEQUENCES, .snapshots = snapshots};
    kv_choose_pages(CONTEXT, window, &shape);
    if (is_recurrent) slots_choose(&shape, DEPTH, snapshots);
    CHECK(shape.pool_pages[POOL_FULL] <= MAX_PAGES);
    const size_t windows[] = {window, second_window};
    CHECK(kv_init(&w->kv, &shape, windows, !window ? 0 : !second_window ? 1 : 2));
}

static size_t length_of(const world *w, size_t sequence) {
    return w->kv.sequences[sequence].length;
}

/* Stores tokens `first` to `end`, then checks all that they, and the next token, would see. */
static void run(world *w, size_t sequence, size_t first, size_t end) {
    for (size_t pool = 0; pool < w->kv.pool_count; pool++) {
        const page_pool *pages = &w->kv.pools[pool].pages;
        size_t window = w->kv.pools[pool].window;
        uint64_t hash = w->kv.sequences[sequence].scope * 1000003ull;
        for (size_t position = 0; position < end; position++) {
            hash = mix_bits(hash + 1 + w->text[sequence][position]);
            if (window && position + window <= first) continue;
            int32_t slot = kv_slot(&w->kv, pool, sequence, position);
            CHECK(slot >= 0 && slot < pages->count * PAGE_TOKENS);
            if (position >= first) {
                CHECK(pages->pages[slot / PAGE_TOKENS].holders == 1);
                w->slots[pool][slot] = hash;
            }
            CHECK(w->slots[pool][slot] == hash);
        }
    }
}

static uint64_t advance(uint64_t state, token_id token) {
    return mix_bits(state + 1 + token);
}

/* As a recurrent operation does it. `users` counts the runs that read each slot, and adds more than
 * they all could for one that writes it. */
static void run_recurrent(world *w, size_t sequence, int *users) {
    recurrent_run run;
    recurrent_mark marks[BATCH];
    kv_describe_run(&w->kv, sequence, 0, &run, marks);
    uint64_t state = run.slot < 0 ? 0 : w->states[run.slot], wanted = 0;
    for (int32_t i = 0; i < run.replay; i++) state = advance(state, w->log[run.log + i]);
    if (run.replay) w->states[run.slot] = state;
    if (run.slot >= 0) users[run.slot] += run.replay ? SEQUENCES : 1;
    slots_note_replayed(&w->kv.states, sequence);
    const token_id *text = w->text[sequence];
    for (size_t i = 0; i < length_of(w, sequence); i++) wanted = advance(wanted, *text++);
    CHECK(state == wanted);
    for (int32_t i = 0; i < run.count; i++) {
        state = advance(state, text[i]);
        CHECK(marks[i].log < run.log || marks[i].log >= run.log + run.replay);
        if (marks[i].log >= 0) w->log[marks[i].log] = text[i];
        if (marks[i].slot < 0) continue;
        w->states[marks[i].slot] = state;
        users[marks[i].slot] += SEQUENCES;
    }
}

static void check_slots(const world *w) {
    int32_t holders[MAX_SLOTS] = {0};
    for (size_t s = 0; s < SEQUENCES; s++)
        if (length_of(w, s)) holders[w->kv.states.sequences[s].slot]++;
    for (int32_t i = 0; i < w->kv.snapshots.count; i++)
        if (w->kv.snapshots.items[i].reason) holders[w->kv.snapshots.items[i].slot]++;
    for (int32_t slot = 0; slot < w->kv.states.slots.count; slot++)
        CHECK(w->kv.states.slots.pages[slot].holders == holders[slot]);
}

static void count_saved_pages(const world *w, const kv_pool *pool, int32_t *holders) {
    for (int32_t i = 0; pool->window && i < w->kv.snapshots.count; i++) {
        const snapshot *s = &w->kv.snapshots.items[i];
        size_t seen = MIN(s->length, pool->window - 1), room = ceil_div(pool->window, PAGE_TOKENS);
        for (size_t j = 0; s->reason && j < ceil_div(seen, PAGE_TOKENS); j++)
            holders[pool->saved[i * room + j]]++;
    }
}

static void check_accounts(const world *w, size_t kind) {
    const page_pool *pool = &w->kv.pools[kind].pages;
    int32_t holders[MAX_PAGES] = {0}, unheld = 0, queued = 0;
    for (size_t i = 0; i < SEQUENCES * w->kv.table_pages; i++)
        if (w->kv.pools[kind].tables[i] != NO_PAGE) holders[w->kv.pools[kind].tables[i]]++;
    count_saved_pages(w, &w->kv.pools[kind], holders);
    for (int32_t page = 0; page < pool->count; page++) {
        CHECK(pool->pages[page].holders == holders[page]);
        unheld += holders[page] == 0;
    }
    for (int32_t page = pool->count; (page = pool->pages[page].after) != pool->count; queued++)
        CHECK(holders[page] == 0 && queued < unheld);
    CHECK(queued == unheld && pool->free_count == unheld);
}

/* Texts are made of few different pages, so that they often share a start, or only a middle. */
static void restart(world *w, size_t sequence) {
    token_id *text = w->text[sequence];
    for (size_t i = 0; i < CONTEXT; i++)
        text[i] = i % PAGE_TOKENS == 7 && rng_below(&w->random, 6) == 0;
    kv_clear(&w->kv, sequence);
    kv_set_scope(&w->kv, sequence, rng_below(&w->random, 4) == 0);
    if (rng_below(&w->random, 4)) kv_reuse(&w->kv, sequence, text, rng_below(&w->random, CONTEXT));
    w->reused += length_of(w, sequence);
    for (size_t marks = rng_below(&w->random, 8); marks > 0; marks--)
        kv_mark(&w->kv, sequence, rng_below(&w->random, CONTEXT),
                1 + rng_below(&w->random, SNAPSHOT_PARTING));
}

static void step(world *w) {
    size_t counts[SEQUENCES], room = BATCH, total = 0;
    for (size_t s = 0; s < SEQUENCES; s++) total += length_of(w, s);
    for (size_t s = 0; s < SEQUENCES; s++) {
        size_t most = rng_below(&w->random, 2) ? room : MIN(room, DEPTH + 1);
        size_t count = rng_below(&w->random, MIN(most, CONTEXT - length_of(w, s)) + 1);
        if (kv_pages_needed(&w->kv, s, count) > kv_free_pages(&w->kv)) {
            CHECK(total + count > CONTEXT);
            count = 0;
        }
        kv_reserve(&w->kv, s, w->text[s] + length_of(w, s), count);
        counts[s] = count;
        room -= count;
        total += count;
    }
    for (size_t s = 0; s < SEQUENCES; s++) kv_plan_snapshots(&w->kv, s);
    int users[MAX_SLOTS] = {0};
    bool fails_early = rng_below(&w->random, 20) == 0;
    for (size_t s = 0; s < SEQUENCES && !fails_early; s++) {
        run(w, s, length_of(w, s), length_of(w, s) + counts[s]);
        if (w->kv.is_recurrent && counts[s]) run_recurrent(w, s, users);
    }
    for (size_t slot = 0; slot < MAX_SLOTS; slot++) CHECK(users[slot] <= SEQUENCES);
    /* Some keep only a part, and a few are emptied first. What follows the part may then differ. */
    for (size_t s = 0; s < SEQUENCES; s++) {
        size_t kept = rng_below(&w->random, 4) ? counts[s] : rng_below(&w->random, counts[s] + 1);
        if (fails_early) kept = 0;
        bool keeps_none = w->kv.is_recurrent && counts[s] > DEPTH && kept < counts[s];
        size_t end = length_of(w, s) + (keeps_none ? 0 : kept);
        if (rng_below(&w->random, 50) == 0) {
            restart(w, s);
            end = length_of(w, s);
        } else if (kept < counts[s]) {
            w->text[s][end] ^= 1;
        }
        kv_accept(&w->kv, s, kept);
        CHECK(length_of(w, s) == end);
    }
}

TEST(random_work_sees_the_right_tokens_and_leaks_no_page) {
    const size_t windows[] = {0, 1, 2, 31, 32, 33, 34, 65, 100, 1000}, count = COUNT_OF(windows);
    for (uint64_t seed = 0; seed < 8 * count; seed++) {
        world w;
        start(&w, seed, windows[seed % count],
              seed % (4 * count) < 2 * count ? 0 : windows[seed * 7 / 2 % count], seed % 7,
              seed >= 4 * count);
        for (int round = 0; round < 600; round++) {
            if (rng_below(&w.random, 3) == 0) restart(&w, rng_below(&w.random, SEQUENCES));
            step(&w);
            for (size_t pool = 0; pool < w.kv.pool_count; pool++) check_accounts(&w, pool);
            if (w.kv.is_recurrent) check_slots(&w);
        }
        CHECK_THAT(w.reused > 300 || (w.kv.is_recurrent && !w.kv.snapshots.count),
                   "%zu tokens were reused", w.reused);
        for (size_t s = 0; s < SEQUENCES; s++) kv_clear(&w.kv, s);
        for (size_t pool = 0; pool < w.kv.pool_count; pool++) check_accounts(&w, pool);
        CHECK(kv_free_pages(&w.kv) == (size_t)w.kv.pools[POOL_FULL].pages.count);
        kv_free(&w.kv);
    }
}

static void fill(world *w, size_t sequence, size_t count) {
    for (size_t i = 0; i < count; i++) {
        kv_reserve(&w->kv, sequence, w->text[sequence] + length_of(w, sequence), 1);
        kv_accept(&w->kv, sequence, 1);
    }
}

TEST(sequences_share_pages_and_eviction_takes_a_prefix_from_its_end) {
    world w;
    start(&w, 0, 0, 0, 0, false);
    int32_t pages = w.kv.pools[POOL_FULL].pages.count;
    fill(&w, 0, 10 * PAGE_TOKENS);
    kv_reuse(&w.kv, 1, w.text[0], 4 * PAGE_TOKENS + 5);
    CHECK(length_of(&w, 1) == 4 * PAGE_TOKENS &&
          w.kv.pools[POOL_FULL].pages.free_count == pages - 10);
    kv_clear(&w.kv, 1);
    kv_clear(&w.kv, 0);
    w.text[2][0] = 9;
    fill(&w, 2, (pages - 7) * PAGE_TOKENS);
    kv_reuse(&w.kv, 1, w.text[0], CONTEXT);
    CHECK(length_of(&w, 1) == 7 * PAGE_TOKENS);
    kv_free(&w.kv);
}

TEST(windowed_layers_keep_only_their_window) {
    forward_shape shape = {.tokens = 512, .sequences = 1};
    kv_choose_pages(131072, 1024, &shape);
    CHECK(shape.pool_pages[POOL_FULL] == 4096 && shape.pool_pages[POOL_WINDOW] == 50);

    world w;
    start(&w, 0, 40, 0, 0, false);
    fill(&w, 0, CONTEXT);
    CHECK(w.kv.pools[POOL_WINDOW].pages.free_count == w.kv.pools[POOL_WINDOW].pages.count - 2);
    kv_free(&w.kv);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_work_sees_the_right_tokens_and_leaks_no_page),
        cmocka_unit_test(sequences_share_pages_and_eviction_takes_a_prefix_from_its_end),
        cmocka_unit_test(windowed_layers_keep_only_their_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
