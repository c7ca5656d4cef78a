/* The conformance suite: the chains that back ends fuse, and the promises about equal bits. */
#include "base/alloc.h"
#include "support/devices.h"
#include "support/lavapipe.h"
#include "support/layers.h"
#include "support/rig.h"
#include "support/unit.h"

typedef struct {
    const char *name;
    size_t width;
    layer_shape shape;
} family;

/* The first few round nothing: F32 or F16 weights, and F32 states. */
enum { FLOAT_FAMILIES = 4 };
static const family families[] = {
    {"plain", 50, {TYPE_F32, TYPE_F32, 3, 3, 20, 77, .pairing = ROPE_NEIGHBOURS}},
    {"biased", 72, {TYPE_F16, TYPE_F32, 7, 1, 8, 100, .biases = true, .pairing = ROPE_HALVES}},
    {"windowed",
     40,
     {TYPE_F16, TYPE_F32, 2, 1, 80, 64, .window = 9, .head_norms = true, .post_norms = true,
      .activation = ACTIVATION_GELU_TANH, .pairing = ROPE_HALVES}},
    {"sparse", 48, {TYPE_F32, TYPE_F32, 4, 2, 16, 33, .experts = 5, .head_norms = true}},
    {"plain BF16", 40, {TYPE_BF16, TYPE_F32, 2, 1, 20, 64, .pairing = ROPE_HALVES}},
    {"biased Q4_0",
     96,
     {TYPE_Q4_0, TYPE_F16, 4, 2, 24, 160, .biases = true, .pairing = ROPE_HALVES}},
    {"normed Q4_K",
     256,
     {TYPE_Q4_K, TYPE_Q8_0, 4, 1, 64, 256, .head_norms = true, .pairing = ROPE_HALVES}},
    {"windowed Q8_0",
     64,
     {TYPE_Q8_0, TYPE_F16, 2, 2, 32, 96, .window = 33, .post_norms = true,
      .activation = ACTIVATION_GELU_TANH}},
};

/* Rounding could change which experts win, so this one is compared only with itself. */
static const family sparse_q5 = {
    "sparse Q5_1", 64, {TYPE_Q5_1, TYPE_F16, 2, 1, 32, 96, .experts = 4}};

static const family *family_at(size_t index) {
    return index < COUNT_OF(families)    ? &families[index]
           : index == COUNT_OF(families) ? &sparse_q5
                                         : NULL;
}

static sample *decoder_of(const family *kind, size_t tokens, decoder *made) {
    sample *s = sample_new("a %s decoder", kind->name);
    *made = sample_decoder(s, &kind->shape, kind->width, 1, tokens);
    return s;
}

/* The error of a layer is that of several operations in a row. */
static double tolerance_of(size_t index) {
    return 3 * (index < FLOAT_FAMILIES ? FLOAT_TOLERANCE : INT8_TOLERANCE);
}

TEST(layers_match_the_reference) {
    decoder made;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        CONFORMS(decoder_of(&families[i], 70, &made), tolerance_of(i), 0, 1, 2, 13, 70);
}

TEST(fused_matches_unfused) {
    decoder made;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (size_t tokens = 1; tokens < 50; tokens += 36) {
            if (!in_test_share()) continue;
            sample *s = decoder_of(&families[i], tokens, &made);
            sample_finish(s);
            device *dev;
            FOR_EACH_DEVICE (dev) {
                results fused = run_once(s, dev);
                rig r = rig_open(s, dev,
                                 &(plan_options){.bounds = s->graph->bounds, .no_fusion = true});
                check_close(rig_run(&r, s->graph->bounds), &fused, tolerance_of(i));
                results_free(&fused);
                rig_close(&r);
            }
            sample_free(s);
        }
}

/* A chain must still deliver a result that is wanted outside it. */
TEST(any_result_inside_a_layer_can_be_an_output) {
    decoder made;
    for (size_t i = 1; i < FLOAT_FAMILIES; i++)
        for (size_t node = 0, count = 1; node < count; node++) {
            sample *s = decoder_of(&families[i], 5, &made);
            count = s->b.made.node_count;
            value_id result = s->b.made.nodes[node].result;
            if (s->b.made.values[result].role == ROLE_TEMPORARY) sample_output(s, result);
            CONFORMS(s, tolerance_of(i), 1, 5);
        }
}

TEST(replay_gives_the_same_bits_and_allocates_nothing) {
    keel_error err;
    decoder made;
    for (size_t i = 0; family_at(i); i++) {
        if (!in_test_share()) continue;
        sample *s = decoder_of(family_at(i), 13, &made);
        sample_finish(s);
        device *dev;
        FOR_EACH_DEVICE (dev) {
            rig r = rig_open(s, dev, NULL);
            results first = rig_run(&r, s->graph->bounds);
            mem_fail_nth(1);
            CHECK_OK(executable_write(r.exe, made.ids, s->contents[made.ids], 13, &err));
            for (size_t tokens = 0; tokens <= 13; tokens += 4)
                CHECK_OK(executable_run(r.exe, &(symbol_sizes){{tokens}}, &err));
            CHECK(mem_fail_nth(0));
            check_same_bits(rig_run(&r, s->graph->bounds), &first, "a replay");
            results_free(&first);
            rig_close(&r);
        }
        sample_free(s);
    }
}

/* Runs the sample's sequence `chunk` tokens at a time, on a plan of that bound. */
static results run_in_chunks(const sample *s, const decoder *made, device *dev, size_t chunk) {
    keel_error err;
    const attention_context *context = &made->inputs.context;
    const value_id by_token[] = {made->ids, made->inputs.slots, context->positions};
    size_t tokens = s->graph->bounds.of[0], cols = s->graph->values[made->logits].cols;
    results all = results_new(s, dev, s->graph->bounds);
    rig r = rig_open(s, dev, &(plan_options){.bounds = {{chunk}}});
    for (size_t first = 0; first < tokens; first += chunk) {
        size_t count = MIN(chunk, tokens - first);
        for (size_t i = 0; i < COUNT_OF(by_token); i++)
            CHECK_OK(
                executable_write(r.exe, by_token[i], ids_of(s, by_token[i]) + first, count, &err));
        CHECK_OK(executable_write(r.exe, context->lengths, &(int32_t){(int32_t)(first + count)}, 1,
                                  &err));
        CHECK_OK(executable_run(r.exe, &(symbol_sizes){{count}}, &err));
        CHECK_OK(executable_read(r.exe, made->logits, 0, count, all.data + first * cols, &err));
    }
    rig_close(&r);
    return all;
}

static void check_chunks(const family *kind, size_t tokens, const size_t *chunks,
                         size_t first_device) {
    if (!in_test_share()) return;
    decoder made;
    sample *s = decoder_of(kind, tokens, &made);
    sample_finish(s);
    device *dev;
    for (size_t i = first_device; (dev = listed_device(i)); i++) {
        results whole = run_once(s, dev);
        for (const size_t *chunk = chunks; *chunk; chunk++) {
            results in_chunks = run_in_chunks(s, &made, dev, *chunk);
            /* A GPU, which has no threads to count, sums in another order for another batch. */
            if (dev->threads)
                check_same_bits(in_chunks, &whole, "a smaller batch");
            else
                check_close(in_chunks, &whole, (kind == &sparse_q5 ? 30 : 3) * INT8_TOLERANCE);
        }
        results_free(&whole);
    }
    sample_free(s);
}

static const family narrow = {
    "narrow", 32, {TYPE_Q8_0, TYPE_F16, 2, 1, 16, 32, .head_norms = true}};

TEST(a_token_has_the_same_bits_in_any_batch) {
    for (size_t i = 0; family_at(i); i++)
        check_chunks(family_at(i), 41, (size_t[]){1, 2, 5, 13, 0}, 0);
    check_chunks(&narrow, 1150, (size_t[]){1, 300, 0}, 1);
}

static void check_threads(const family *kind, size_t tokens, size_t chunk) {
    static const int counts[] = {1, 3, 7};
    decoder made;
    sample *s = decoder_of(kind, tokens, &made);
    sample_finish(s);
    for (size_t i = 1; listed_device(i) && listed_device(i)->threads; i++) {
        results on_two = run_in_chunks(s, &made, listed_device(i), chunk);
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            device *dev = open_listed_device(i, counts[j]);
            check_same_bits(run_in_chunks(s, &made, dev, chunk), &on_two,
                            "another count of threads");
            close_device(dev);
        }
        results_free(&on_two);
    }
    sample_free(s);
}

TEST(any_count_of_threads_gives_the_same_bits) {
    for (size_t i = 0; family_at(i); i++) check_threads(family_at(i), 71, 70);
    check_threads(&narrow, 1141, 570);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_match_the_reference),
        cmocka_unit_test(fused_matches_unfused),
        cmocka_unit_test(any_result_inside_a_layer_can_be_an_output),
        cmocka_unit_test(replay_gives_the_same_bits_and_allocates_nothing),
        cmocka_unit_test(a_token_has_the_same_bits_in_any_batch),
        cmocka_unit_test(any_count_of_threads_gives_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
