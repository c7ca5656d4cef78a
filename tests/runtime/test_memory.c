#include "runtime/memory.h"
#include "support/tiny_model.h"
#include "support/unit.h"

static const backend *plain_backend;
static size_t allocated;

static keel_status allocate_and_count(device *dev, size_t size, device_buffer **buffer,
                                      keel_error *err) {
    allocated += size;
    return plain_backend->allocate(dev, size, buffer, err);
}

/* As a back end that can read weights in place. */
static weight_layout lay_out(device *dev, const graph_value *weight, weight_usage usage) {
    (void)dev;
    size_t plain =
        weight->matrices * weight->rows.fixed * type_row_bytes(weight->type, weight->cols);
    return usage.prefer_file ? (weight_layout){1, usage.room / 64 * 64}
                             : (weight_layout){LAYOUT_PLAIN, plain};
}

static memory_needs needs_at(const tiny_model *tiny, size_t context) {
    keel_error err;
    memory_needs needs;
    engine_options options = tiny_options(context, 1, 1);
    CHECK_OK(memory_count(tiny->m, tiny->devices.cpu, &options, &needs, &err));
    return needs;
}

/* A sixteenth of the free memory is kept back. */
static keel_status choose(const tiny_model *tiny, size_t context, uint64_t usable,
                          memory_choice *choice, keel_error *err) {
    engine_options options = tiny_options(context, 1, 1);
    tiny->devices.cpu->info.free_bytes = usable + usable / 15;
    return memory_choose(tiny->m, &tiny->devices, &options, NULL, choice, err);
}

TEST(the_count_is_what_an_engine_takes) {
    tiny_model tiny = tiny_open(TINY_WINDOWED, NULL);
    plain_backend = tiny.devices.cpu->info.backend;
    backend counting = *plain_backend;
    counting.allocate = allocate_and_count;
    tiny.devices.cpu->info.backend = &counting;
    memory_needs needs = needs_at(&tiny, 0);
    CHECK(allocated == 0 && needs.context == TINY_CONTEXT);
    /* Keys and values of 8 halves, for the whole context in one layer and in the other 5 pages, and
     * 2 for each of 32 snapshots. */
    CHECK(needs.kv_cache == 2 * 8 * 2 * (TINY_CONTEXT + (5 + 2 * 32) * PAGE_TOKENS));
    tiny_start(&tiny, tiny_options(0, 1, 1));
    CHECK(allocated + sizeof(float[TINY_VOCAB]) == memory_total(&needs));
    tiny_close(&tiny);
}

TEST(the_context_is_the_largest_that_fits) {
    keel_error err;
    memory_choice choice;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    CHECK_OK(choose(&tiny, 0, GIB, &choice, &err));
    CHECK(choice.needs.context == TINY_CONTEXT && !choice.layout.from_file);
    for (size_t context = 768; context <= TINY_CONTEXT; context += TINY_CONTEXT - 768) {
        memory_needs needs = needs_at(&tiny, context);
        CHECK_OK(choose(&tiny, 0, memory_total(&needs), &choice, &err));
        CHECK(choice.needs.context == context && !choice.layout.from_file);
        CHECK_OK(choose(&tiny, 0, memory_total(&needs) - 1, &choice, &err));
        CHECK(choice.needs.context == context - 256 && !choice.layout.from_file);
    }
    tiny_close(&tiny);
}

TEST(a_context_that_cannot_fit_is_refused_with_one_that_would) {
    keel_error err;
    memory_choice choice;
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    memory_needs needs = needs_at(&tiny, 1024);
    CHECK_FAILS(choose(&tiny, 4096, memory_total(&needs), &choice, &err), KEEL_ERROR_MEMORY,
                "4096 tokens");
    CHECK(strstr(err.cause, format_size(needs_at(&tiny, 4096).kv_cache).text));
    CHECK(strstr(err.remedy, "-c 1024"));
    tiny_close(&tiny);
}

TEST(weights_that_do_not_fit_stay_in_the_file_unless_they_are_far_too_large) {
    keel_error err;
    memory_choice choice;
    tiny_model tiny = tiny_open(TINY_EXPERTS, NULL);
    backend in_place = *tiny.devices.cpu->info.backend;
    in_place.query_weight = lay_out;
    tiny.devices.cpu->info.backend = &in_place;
    memory_needs needs = needs_at(&tiny, 32);
    CHECK(needs.kv_cache + needs.buffers < needs.weights / 3);
    CHECK_OK(choose(&tiny, 32, needs.weights, &choice, &err));
    CHECK(choice.layout.from_file && choice.needs.context == 32);
    /* Experts count for less, since a token reads few of them. */
    CHECK_OK(choose(&tiny, 32, needs.weights * 2 / 5, &choice, &err));
    tiny_close(&tiny);

    tiny = tiny_open(TINY_DENSE, NULL);
    tiny.devices.cpu->info.backend = &in_place;
    needs = needs_at(&tiny, 32);
    CHECK_OK(choose(&tiny, 32, needs.weights, &choice, &err));
    CHECK(choice.layout.from_file);
    CHECK_FAILS(choose(&tiny, 32, needs.weights * 2 / 5, &choice, &err), KEEL_ERROR_MEMORY,
                format_size(needs.weights).text);
    CHECK(strstr(err.remedy, "weights of up to"));
    tiny_close(&tiny);
}

TEST(weights_that_do_not_fit_are_loaded_as_far_as_they_do_with_experts_last) {
    keel_error err;
    memory_choice choice;
    tiny_model tiny = tiny_open(TINY_EXPERTS, NULL);
    backend in_place = *tiny.devices.cpu->info.backend;
    in_place.query_weight = lay_out;
    tiny.devices.cpu->info.backend = &in_place;
    uint64_t usable = needs_at(&tiny, 32).weights;
    CHECK_OK(choose(&tiny, 32, usable, &choice, &err));
    blueprint print;
    engine_options options = tiny_options(32, 1, 1);
    CHECK_OK(blueprint_create(tiny.m, &tiny.devices, &options, &choice.layout, &print, &err));
    uint64_t held = print.on.weights->bytes[HOST] + choice.needs.kv_cache + choice.needs.buffers;
    CHECK(held > usable * 2 / 3 && held <= usable - usable / 16);
    size_t in_file = 0;
    for (size_t id = 0; id < print.pass.graph->value_count; id++) {
        if (print.on.weights->layouts[id].kind == LAYOUT_PLAIN) continue;
        CHECK(print.pass.graph->values[id].matrices > 1);
        in_file++;
    }
    CHECK(in_file > 0);
    blueprint_free(&print);
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_count_is_what_an_engine_takes),
        cmocka_unit_test(the_context_is_the_largest_that_fits),
        cmocka_unit_test(a_context_that_cannot_fit_is_refused_with_one_that_would),
        cmocka_unit_test(weights_that_do_not_fit_stay_in_the_file_unless_they_are_far_too_large),
        cmocka_unit_test(weights_that_do_not_fit_are_loaded_as_far_as_they_do_with_experts_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
