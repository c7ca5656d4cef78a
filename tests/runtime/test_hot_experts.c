/* The cache of experts: which it holds, what it computes and takes, and its verifier. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "support/devices.h"
#include "support/fake_gpu.h"
#include "support/hostile_backend.h"
#include "support/tiny_model.h"

enum { EXPERTS = 64, SLOTS = 16, CHOICES = 4 };

/* Returns the refills. A token takes 1 in `common` of its experts from all, and the rest from the
 * SLOTS that start at `first`. */
static size_t play(hot_slots *slots, rng *random, size_t tokens, int32_t first, size_t common) {
    size_t refills = 0;
    for (size_t t = 0; t < tokens; t++) {
        int32_t ids[CHOICES], slot, expert;
        for (size_t j = 0; j < CHOICES; j++)
            ids[j] = j % common ? first + (int32_t)(rng_unit(random) * SLOTS)
                                : (int32_t)(rng_unit(random) * EXPERTS);
        hot_slots_count(slots, ids, 1, CHOICES);
        if (!hot_slots_propose(slots, &slot, &expert)) continue;
        CHECK(hot_slot_of(slots, expert) == NO_SLOT);
        slots->held[slot] = expert;
        refills++;
    }
    return refills;
}

TEST(the_slots_follow_the_most_used_experts_but_not_chance) {
    hot_slots slots;
    rng random = {0};
    CHECK(hot_slots_init(&slots, SLOTS, EXPERTS));
    CHECK(play(&slots, &random, 4000, 0, 1) < SLOTS);
    for (int32_t first = SLOTS; first < EXPERTS; first += SLOTS) {
        CHECK(play(&slots, &random, 2000, first, CHOICES) <= SLOTS + 2);
        for (int32_t expert = first; expert < first + SLOTS; expert++)
            CHECK(hot_slot_of(&slots, expert) != NO_SLOT);
    }
    hot_slots_free(&slots);
}

enum { LENGTH = 160, BATCH = 20 };

static tiny_model tiny;
static fake_gpu *host, *gpus[2];
static token_id tokens[LENGTH];
static float wanted[LENGTH][TINY_VOCAB];
static char lines[8192];

static void keep_line(void *user, log_level level, const char *line) {
    (void)user, (void)level;
    snprintf(lines + strlen(lines), sizeof lines - strlen(lines), "%s\n", line);
}

static keel_status step(size_t count, keel_error *err) {
    engine_chunk chunk = {
        .tokens = tokens + engine_length(tiny.e, 0), .count = count, .outputs = 1};
    return engine_step(tiny.e, &chunk, 1, err);
}

/* The text starts by repeating one token, which always takes the same experts. */
static int open_model(void **state) {
    (void)state;
    keel_error err;
    tiny = tiny_open(TINY_EXPERTS, NULL);
    tiny_prompt(2, tokens, LENGTH);
    for (size_t i = 0; i < 128; i++) tokens[i] = 7;
    tiny_start(&tiny, tiny_options(LENGTH, BATCH, 1));
    for (size_t i = 0; i < LENGTH; i++) {
        CHECK_OK(step(1, &err));
        memcpy(wanted[i], engine_logits(tiny.e, 0), sizeof wanted[0]);
    }
    engine_free(tiny.e);
    tiny.e = NULL;
    host = open_fake_gpu(tiny.devices.cpu, 2);
    host->base.info.kind = DEVICE_CPU;
    tiny.devices.cpu = &host->base;
    for (int g = 0; g < 2; g++) {
        gpus[g] = g ? open_fake_gpu(open_hostile_device(), g) : open_plain_fake_gpu(g);
        tiny.devices.gpus[g] = &gpus[g]->base;
    }
    tiny.devices.gpu_count = 1;
    *lines = '\0';
    return 0;
}

static int close_model(void **state) {
    (void)state;
    tiny.devices.gpu_count = 2;
    tiny_close(&tiny);
    return 0;
}

static memory_choice choice_for(engine_options options) {
    keel_error err;
    memory_choice choice;
    CHECK_OK(memory_choose(tiny.m, &tiny.devices, &options, NULL, &choice, &err));
    return choice;
}

/* With the least memory that gives the first GPU so many slots. */
static engine_options with_slots(size_t slots) {
    engine_options options = tiny_options(LENGTH, BATCH, 1);
    options.offload.layers = options.offload.cpu_experts = LAYERS_ALL;
    options.offload.split[0] = options.offload.split[tiny.devices.gpu_count - 1] = 1;
    options.offload.split[1] *= 2;
    for (options.expert_cache = 0; choice_for(options).hot[1].slots < slots;) {
        options.expert_cache += KIB;
        CHECK(options.expert_cache < MIB);
    }
    return options;
}

static void check_generation(void) {
    keel_error err;
    for (size_t i = 0, done = 0; done < LENGTH; i++) {
        size_t count = MIN(i % 4 ? 1 : 1 + i % BATCH, LENGTH - done);
        CHECK_OK(step(count, &err));
        done += count;
        assert_memory_equal(engine_logits(tiny.e, 0), wanted[done - 1], sizeof wanted[0]);
    }
}

static double hit_rate(void) {
    *lines = '\0';
    engine_log_expert_hits(tiny.e);
    const char *figure = strstr(lines, "a hit rate of ");
    return figure ? strtod(figure + strlen("a hit rate of "), NULL) : -1;
}

TEST(any_number_of_slots_gives_the_same_bits_in_the_memory_that_was_counted) {
    for (size_t count = 1; count <= 2; count++)
        for (size_t slots = 0; slots <= 3; slots++) {
            tiny.devices.gpu_count = count;
            engine_options options = with_slots(slots);
            tiny_start(&tiny, options);
            check_generation();
            const memory_choice *choice = engine_memory(tiny.e);
            for (size_t g = 0; g < count; g++) {
                CHECK(gpus[g]->held == memory_total(&choice->on[g + 1]));
                CHECK(choice->hot_bytes[g + 1] <= options.expert_cache);
                CHECK(choice->hot[g + 1].layers == (slots ? 2 / count : 0));
            }
            CHECK(host->held <= memory_total(&choice->on[HOST]));
            CHECK((hit_rate() > 0) == (slots > 0) && hit_rate() < 0);
        }
}

TEST(refills_raise_the_hit_rate) {
    keel_error err;
    tiny_start(&tiny, with_slots(1));
    CHECK(strstr(lines, "expert cache: fake0 holds the 1 most used of 3 experts, for 2 layers"));
    size_t loaded = gpus[0]->weights_loaded;
    double rates[5];
    for (size_t i = 0; i < LENGTH; i++) {
        CHECK_OK(step(1, &err));
        assert_memory_equal(engine_logits(tiny.e, 0), wanted[i], sizeof wanted[0]);
        if (i % 32 == 31) rates[i / 32] = hit_rate();
    }
    CHECK(gpus[0]->weights_loaded > loaded);
    CHECK_THAT(rates[0] < 45 && rates[3] == 50, "from %f to %f", rates[0], rates[3]);
}

TEST(the_host_computes_its_misses_while_the_gpu_has_the_hits) {
    keel_error err;
    strbuf trace = {0};
    tiny_start(&tiny, with_slots(1));
    host->trace = gpus[0]->trace = &trace;
    for (size_t i = 0; i < 8; i++) CHECK_OK(step(1, &err));
    host->trace = gpus[0]->trace = NULL;
    CHECK_THAT(strstr(trace.data, "ACca") && !strstr(trace.data, "CA"), "%s", trace.data);
    strbuf_free(&trace);
}

TEST(it_takes_only_spare_memory_and_leaves_the_margin) {
    engine_options options = with_slots(0);
    memory_choice plain = choice_for(options);
    uint64_t least = memory_total(&plain.on[1]);
    size_t seen = 0;
    for (uint64_t bytes = least; bytes < 3 * least + 64 * KIB; bytes += KIB) {
        gpus[0]->base.info.free_bytes = bytes;
        options.expert_cache = 0;
        plain = choice_for(options);
        options.expert_cache = EXPERT_CACHE_AUTO;
        memory_choice choice = choice_for(options);
        CHECK(memory_total(&choice.on[1]) == memory_total(&plain.on[1]) + choice.hot_bytes[1]);
        CHECK(!choice.hot_bytes[1] || memory_total(&choice.on[1]) <= bytes - bytes / 8);
        seen |= 1u << choice.hot[1].slots;
    }
    CHECK(seen == 15);
    gpus[0]->base.info.kind = DEVICE_INTEGRATED;
    CHECK(!choice_for(options).hot[1].layers);
}

TEST(a_gpu_that_holds_less_than_it_says_gets_a_smaller_cache) {
    engine_options options = with_slots(0);
    memory_choice plain = choice_for(options);
    options.expert_cache = EXPERT_CACHE_AUTO;
    gpus[0]->capacity = memory_total(&plain.on[1]);
    tiny_start(&tiny, options);
    CHECK(strstr(lines, "trying again") && !engine_memory(tiny.e)->hot[1].layers);
    check_generation();
}

TEST(each_allocation_may_fail) {
    engine_options options = with_slots(2);
    keel_status status = KEEL_ERROR_MEMORY;
    for (long nth = 1; status != KEEL_OK; nth++) {
        keel_error err;
        *lines = '\0';
        mem_fail_nth(nth);
        status = tiny_try(&tiny, options, &err);
        if (!mem_fail_nth(0) && status == KEEL_OK)
            status = KEEL_ERROR_MEMORY; /* it tried again */
        else if (status != KEEL_OK)
            CHECK_FAILS(status, KEEL_ERROR_MEMORY, "");
    }
    check_generation();
}

TEST(a_lost_gpu_fails_the_step) {
    keel_error err;
    engine_options options = with_slots(2);
    for (long nth = 1; nth < 48; nth++) {
        gpus[0]->lost = false;
        tiny_start(&tiny, options);
        gpus[0]->calls_until_lost = nth;
        keel_status status = KEEL_OK;
        for (long i = 0; i < nth && status == KEEL_OK; i++) status = step(1, &err);
        CHECK_FAILS(status, KEEL_ERROR_DEVICE, "fake0 was lost");
    }
}

#define CHECK_REFUSED(place, wrong, words)                                          \
    do {                                                                            \
        __typeof__(place) right = (place);                                          \
        (place) = (wrong);                                                          \
        CHECK_FAILS(executable_reserve(weights, states, print.buckets, &exe, &err), \
                    KEEL_ERROR_INTERNAL, words);                                    \
        (place) = right;                                                            \
    } while (0)

TEST(the_verifier_refuses_a_cache_that_would_compute_anything_else) {
    keel_error err;
    engine_options options = with_slots(2);
    memory_choice choice = choice_for(options);
    blueprint print;
    state_set *states;
    executable *exe;
    CHECK_OK(blueprint_create(tiny.m, &tiny.devices, &options, &choice.layout, &print, &err));
    weight_set *weights = print.on.weights;
    CHECK_OK(weights_reserve(weights, &err));
    CHECK_OK(states_create_placed(&weights->where, &states, &err));
    CHECK_OK(executable_reserve(weights, states, print.buckets, &exe, &err));
    executable_free(exe);

    hot_experts *hot = weights->hot;
    hot_layer *layer = hot->layers;
    graph *g = &hot->placed->made;
    /* The hits' gate, up, GLU and down come first, and then the misses'. */
    graph_node *hits = g->nodes, *misses = hits + 4;
    value_id gate = hits[0].operands[0], up = hits[1].operands[0];
    weight_stream *streams = hot->weights->streams;
    CHECK_REFUSED(g->values[gate].source, g->values[up].source, "unlike its stand-in");
    CHECK_REFUSED(hits[2].operands[0], hits[1].result, "unlike its stand-in");
    CHECK_REFUSED(hits[2].activation, ACTIVATION_SIGMOID, "unlike its stand-in");
    CHECK_REFUSED(layer->slots.count, 3, "unlike its stand-in");
    CHECK_REFUSED(layer->sides[HITS].slots, layer->sides[MISSES].slots, "unlike its stand-in");
    CHECK_REFUSED(streams[misses[0].operands[0]].twin, streams[misses[1].operands[0]].twin,
                  "unlike its stand-in");
    CHECK_REFUSED(layer->sides[HITS].y, layer[1].sides[HITS].y, "has no result");
    CHECK_REFUSED(layer->node_count, layer->node_count - 1, "not a sum of the host's experts");
    CHECK_REFUSED(hot->weights->offsets[up], hot->weights->offsets[gate], "overlaps");

    states_free(states);
    blueprint_free(&print);
}

#define WITH_MODEL(test) cmocka_unit_test_setup_teardown(test, open_model, close_model)

int main(void) {
    log_set_handler(keep_line, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_slots_follow_the_most_used_experts_but_not_chance),
        WITH_MODEL(any_number_of_slots_gives_the_same_bits_in_the_memory_that_was_counted),
        WITH_MODEL(refills_raise_the_hit_rate),
        WITH_MODEL(the_host_computes_its_misses_while_the_gpu_has_the_hits),
        WITH_MODEL(it_takes_only_spare_memory_and_leaves_the_margin),
        WITH_MODEL(a_gpu_that_holds_less_than_it_says_gets_a_smaller_cache),
        WITH_MODEL(each_allocation_may_fail),
        WITH_MODEL(a_lost_gpu_fails_the_step),
        WITH_MODEL(the_verifier_refuses_a_cache_that_would_compute_anything_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
