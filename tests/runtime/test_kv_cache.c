/* Random work against a pretend device, whose slots each hold a hash of the tokens up to theirs. */
#include "base/random.h"
#include "runtime/kv_cache.h"
#include "support/unit.h"

enum { SEQUENCES = 3, CONTEXT = 600, BATCH = 70, MAX_PAGES = 32 };

typedef struct {
    kv_cache kv;
    rng random;
    token_id text[SEQUENCES][CONTEXT]; /* what each sequence is, and will be */
    uint64_t slots[POOL_COUNT][MAX_PAGES * PAGE_TOKENS];
    size_t reused;
} world;

static void start(world *w, uint64_t seed, size_t window) {
    *w = (world){.random = {seed}};
    forward_shape shape = {.tokens = BATCH, .sequences = SEQUENCES};
    kv_choose_pages(CONTEXT, window, &shape);
    CHECK(shape.pool_pages[POOL_FULL] <= MAX_PAGES);
    CHECK(kv_init(&w->kv, &shape, window));
}

static pool_kind pools_in_use(const world *w) {
    return w->kv.window ? POOL_COUNT : POOL_WINDOW;
}

/* Stores tokens `first` to `end`, then checks all that they, and the next token, would see. */
static void run(world *w, size_t sequence, size_t first, size_t end) {
    for (pool_kind pool = 0; pool < pools_in_use(w); pool++) {
        uint64_t hash = 0;
        for (size_t position = 0; position < end; position++) {
            hash = mix_bits(hash + 1 + w->text[sequence][position]);
            if (pool == POOL_WINDOW && position + w->kv.window <= first) continue;
            int32_t slot = kv_slot(&w->kv, pool, sequence, position);
            CHECK(slot >= 0 && slot < w->kv.pools[pool].count * PAGE_TOKENS);
            if (position >= first) {
                CHECK(w->kv.pools[pool].pages[slot / PAGE_TOKENS].holders == 1);
                w->slots[pool][slot] = hash;
            }
            CHECK(w->slots[pool][slot] == hash);
        }
    }
}

static void check_accounts(const world *w, pool_kind kind) {
    const page_pool *pool = &w->kv.pools[kind];
    int32_t holders[MAX_PAGES] = {0}, unheld = 0, queued = 0;
    for (size_t i = 0; i < SEQUENCES * w->kv.table_pages; i++)
        if (w->kv.tables[kind][i] != NO_PAGE) holders[w->kv.tables[kind][i]]++;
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
    if (rng_below(&w->random, 4)) kv_reuse(&w->kv, sequence, text, rng_below(&w->random, CONTEXT));
    w->reused += w->kv.lengths[sequence];
}

static void step(world *w) {
    size_t counts[SEQUENCES], room = BATCH, total = 0;
    for (size_t s = 0; s < SEQUENCES; s++) total += w->kv.lengths[s];
    for (size_t s = 0; s < SEQUENCES; s++) {
        size_t count = rng_below(&w->random, MIN(room, CONTEXT - (size_t)w->kv.lengths[s]) + 1);
        if (kv_pages_needed(&w->kv, s, count) > (size_t)w->kv.pools[POOL_FULL].free_count) {
            CHECK(total + count > CONTEXT);
            count = 0;
        }
        kv_reserve(&w->kv, s, count);
        counts[s] = count;
        room -= count;
        total += count;
    }
    bool fails = rng_below(&w->random, 8) == 0;
    for (size_t s = 0; s < SEQUENCES; s++) {
        size_t length = w->kv.lengths[s];
        run(w, s, length, length + counts[s]);
        if (fails)
            kv_roll_back(&w->kv, s, counts[s]);
        else
            kv_commit(&w->kv, s, w->text[s] + length, counts[s]);
        CHECK((size_t)w->kv.lengths[s] == length + (fails ? 0 : counts[s]));
    }
}

TEST(random_work_sees_the_right_tokens_and_leaks_no_page) {
    const size_t windows[] = {0, 1, 2, 31, 32, 33, 34, 65, 100, 1000};
    for (uint64_t seed = 0; seed < 3 * COUNT_OF(windows); seed++) {
        world w;
        start(&w, seed, windows[seed % COUNT_OF(windows)]);
        for (int round = 0; round < 600; round++) {
            if (rng_below(&w.random, 3) == 0) restart(&w, rng_below(&w.random, SEQUENCES));
            step(&w);
            for (pool_kind pool = 0; pool < POOL_COUNT; pool++) check_accounts(&w, pool);
        }
        CHECK(w.reused > 1000);
        for (size_t s = 0; s < SEQUENCES; s++) kv_clear(&w.kv, s);
        for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
            CHECK(w.kv.pools[pool].free_count == w.kv.pools[pool].count);
        kv_free(&w.kv);
    }
}

static void fill(world *w, size_t sequence, size_t count) {
    for (size_t i = 0; i < count; i++) {
        kv_reserve(&w->kv, sequence, 1);
        kv_commit(&w->kv, sequence, w->text[sequence] + w->kv.lengths[sequence], 1);
    }
}

TEST(sequences_share_pages_and_eviction_takes_a_prefix_from_its_end) {
    world w;
    start(&w, 0, 0);
    int32_t pages = w.kv.pools[POOL_FULL].count;
    fill(&w, 0, 10 * PAGE_TOKENS);
    kv_reuse(&w.kv, 1, w.text[0], 4 * PAGE_TOKENS + 5);
    CHECK(w.kv.lengths[1] == 4 * PAGE_TOKENS && w.kv.pools[POOL_FULL].free_count == pages - 10);
    kv_clear(&w.kv, 1);
    kv_clear(&w.kv, 0);
    w.text[2][0] = 9;
    fill(&w, 2, (pages - 7) * PAGE_TOKENS);
    kv_reuse(&w.kv, 1, w.text[0], CONTEXT);
    CHECK(w.kv.lengths[1] == 7 * PAGE_TOKENS);
    kv_free(&w.kv);
}

TEST(windowed_layers_keep_only_their_window) {
    forward_shape shape = {.tokens = 512, .sequences = 1};
    kv_choose_pages(131072, 1024, &shape);
    CHECK(shape.pool_pages[POOL_FULL] == 4096 && shape.pool_pages[POOL_WINDOW] == 50);

    world w;
    start(&w, 0, 40);
    fill(&w, 0, CONTEXT);
    CHECK(w.kv.pools[POOL_WINDOW].free_count == w.kv.pools[POOL_WINDOW].count - 2);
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
