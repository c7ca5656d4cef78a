/* The conformance suite: scans and causal convolutions, over many steps. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "support/devices.h"
#include "support/lavapipe.h"
#include "support/rig.h"
#include "support/unit.h"

enum { SEQUENCES = 3, LENGTH = 41, TOKENS = SEQUENCES * LENGTH, DRAFT = 5 };

/* A sequence has slots to move between, and two sets of log rows that it uses in turn. */
enum { OWN_SLOTS = 3, SLOTS = SEQUENCES * OWN_SLOTS, LOG_ROWS = SEQUENCES * 2 * DRAFT };

/* Every operand is a view of x, whose first contents are the sequences one after another. */
typedef struct {
    sample *s;
    value_id x, out;
    size_t cols;
    recurrent_context context;
} scene;

static scene scene_new(sample *s, size_t cols) {
    row_count tokens = build_symbol(&s->b, TOKENS);
    scene c = {.s = s, .cols = cols, .x = sample_floats(s, tokens, cols)};
    c.context = (recurrent_context){.runs = sample_ids(s, fixed_rows(SEQUENCES + 1), 5, 1),
                                    .slots = SLOTS,
                                    .log_rows = LOG_ROWS};
    c.context.marks = sample_ids(s, tokens, 2, 1);
    recurrent_run *runs = (recurrent_run *)ids_of(s, c.context.runs);
    for (int32_t i = 0; i < SEQUENCES; i++) runs[i] = (recurrent_run){i * LENGTH, LENGTH, -1, 0, 0};
    memset(ids_of(s, c.context.marks), 0xff, TOKENS * sizeof(recurrent_mark));
    return c;
}

static scene scan_scene(scan_settings settings, size_t key_size, size_t value_size) {
    size_t heads = settings.heads, keys = settings.key_heads * key_size;
    scene c = scene_new(sample_new("scan of %zu heads on %zu, %zu by %zu, delta %d, cycle %d",
                                   heads, settings.key_heads, key_size, value_size,
                                   settings.delta_rule, settings.keys_cycle),
                        1 + 2 * heads + 2 * keys + heads * value_size);
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t h = 0; h < heads; h++) {
            float *decay = floats_of(c.s, c.x) + t * c.cols + 1 + h, *rate = decay + heads;
            *decay = t == 20 && h ? -200 : -*decay * *decay * (h % 2 ? 2 : 0.1f);
            *rate = fabsf(*rate);
        }
    builder *b = &c.s->b;
    scan_inputs in;
    in.decays = build_view_cols(b, c.x, 1, heads);
    in.rates = build_view_cols(b, c.x, 1 + heads, heads);
    in.queries = build_view_cols(b, c.x, 1 + 2 * heads, keys);
    in.keys = build_view_cols(b, c.x, 1 + 2 * heads + keys, keys);
    in.values = build_view_cols(b, c.x, 1 + 2 * heads + 2 * keys, heads * value_size);
    c.out = sample_output(c.s, build_scan(b, &in, &settings, 0.25f, &c.context));
    return c;
}

static scene conv_scene(size_t cols, size_t taps, size_t dilation, bool biased,
                        activation_kind activation) {
    scene c =
        scene_new(sample_new("causal convolution of %zu, %zu taps %zu apart", cols, taps, dilation),
                  cols + 3);
    value_id x = build_view_cols(&c.s->b, c.x, 1, cols);
    value_id weights = sample_vector(c.s, taps * cols, 0);
    value_id bias = biased ? sample_vector(c.s, cols, 0) : NO_VALUE;
    c.out = sample_output(
        c.s, build_causal_conv(&c.s->b, x, weights, bias, dilation, activation, &c.context));
    return c;
}

/* Where a sequence has got to, and the run that would go on from there. */
typedef struct {
    size_t done, logs;
    recurrent_run next;
} progress;

typedef struct {
    float *x;
    recurrent_run runs[SEQUENCES + 1];
    recurrent_mark marks[TOKENS];
    size_t run_count, tokens;
    int32_t kept_as[TOKENS]; /* the row of the whole, or -1 for a token that is dropped */
} step;

/* Some tokens are run, and only the first `kept` are the sequence's own. They are kept as a draft
 * is, by a replay, or as a prompt is, by a saved state. */
static void add_run(const scene *c, size_t sequence, progress *p, step *to) {
    bool drafts = p->next.slot >= 0 && sample_pick(c->s, 3);
    size_t count = 1 + sample_pick(c->s, drafts ? DRAFT : 20);
    size_t kept = drafts ? sample_pick(c->s, count + 1) : 1 + sample_pick(c->s, count);
    kept = MIN(kept, LENGTH - p->done);
    recurrent_run *run = &to->runs[to->run_count++];
    *run = p->next;
    run->first = (int32_t)to->tokens, run->count = (int32_t)count;
    p->next.log = (int32_t)((2 * sequence + p->logs++ % 2) * DRAFT);
    p->next.replay = drafts ? (int32_t)kept : 0;
    size_t saved = sample_pick(c->s, OWN_SLOTS), first_slot = sequence * OWN_SLOTS;
    if (!drafts) p->next.slot = (int32_t)(first_slot + saved);
    for (size_t i = 0; i < count; i++, to->tokens++) {
        size_t row = i < kept ? sequence * LENGTH + p->done + i : sample_pick(c->s, TOKENS);
        memcpy(to->x + to->tokens * c->cols, floats_of(c->s, c->x) + row * c->cols,
               c->cols * sizeof(float));
        to->kept_as[to->tokens] = i < kept ? (int32_t)row : -1;
        int32_t other = i + 1 == count ? (int32_t)(first_slot + (saved + 1) % OWN_SLOTS) : -1;
        to->marks[to->tokens] = drafts ? (recurrent_mark){-1, p->next.log + (int32_t)i}
                                       : (recurrent_mark){i + 1 == kept ? p->next.slot : other, -1};
    }
    p->done += kept;
}

static results run_in_steps(const scene *c, rig *r) {
    keel_error err;
    symbol_sizes sizes = c->s->graph->bounds;
    results all = results_new(c->s, r->dev, sizes);
    size_t cols = c->s->graph->values[c->out].cols;
    progress sequences[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) sequences[i] = (progress){.next.slot = -1};
    float *x = NEW_ARRAY(float, TOKENS * c->cols);
    CHECK(x);
    for (size_t turn = 0;; turn++) {
        step s = {.x = x};
        for (size_t i = turn; i < turn + SEQUENCES; i++)
            if (sequences[i % SEQUENCES].done < LENGTH)
                add_run(c, i % SEQUENCES, &sequences[i % SEQUENCES], &s);
        if (!s.tokens) break;
        sizes.of[0] = s.tokens;
        CHECK_OK(executable_write(r->exe, c->x, x, s.tokens, &err));
        CHECK_OK(executable_write(r->exe, c->context.runs, s.runs, SEQUENCES + 1, &err));
        CHECK_OK(executable_write(r->exe, c->context.marks, s.marks, s.tokens, &err));
        results got = rig_run(r, sizes);
        for (size_t t = 0; t < s.tokens; t++)
            if (s.kept_as[t] >= 0)
                memcpy(result_of(&all, c->out) + (size_t)s.kept_as[t] * cols,
                       result_of(&got, c->out) + t * cols, cols * sizeof(float));
        results_free(&got);
    }
    mem_free(x);
    return all;
}

static void check_scene(scene c, bool in_steps) {
    sample_finish(c.s);
    if (!in_test_share()) {
        sample_free(c.s);
        return;
    }
    results wanted = run_once(c.s, listed_device(0));
    device *dev;
    FOR_EACH_DEVICE (dev) {
        rig r = rig_open(c.s, dev, NULL);
        results whole = rig_run(&r, c.s->graph->bounds), none = rig_run(&r, (symbol_sizes){0});
        results_free(&none);
        if (in_steps && (dev->info.kind == DEVICE_CPU || dev == listed_device(0)))
            check_same_bits(run_in_steps(&c, &r), &whole, "cutting it into steps");
        else if (in_steps)
            check_close(run_in_steps(&c, &r), &wanted, FLOAT_TOLERANCE);
        check_close(whole, &wanted, FLOAT_TOLERANCE);
        rig_close(&r);
    }
    results_free(&wanted);
    sample_free(c.s);
}

TEST(scans_however_they_are_cut_drafted_and_saved) {
    static const size_t shapes[][4] = {
        {6, 2, 16, 16},           {1, 1, 1, 1},   {4, 2, 7, 45},
        {2, 1, 128, 128},         {6, 3, 33, 64}, {1, 1, 24, MAX_SCAN_SIZE},
        {1, 1, MAX_SCAN_SIZE, 40}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        const size_t *n = shapes[i / 2];
        check_scene(
            scan_scene((scan_settings){n[0], n[1], i % 2, i % 4 == 1 || i == 4}, n[2], n[3]), true);
    }
}

TEST(causal_convolutions_however_they_are_cut_drafted_and_saved) {
    check_scene(conv_scene(1100, 4, 1, false, ACTIVATION_SILU), true);
    check_scene(conv_scene(37, 4, 3, true, ACTIVATION_SILU), true);
    check_scene(conv_scene(1, 2, 1, true, ACTIVATION_IDENTITY), true);
    check_scene(conv_scene(64, 9, 8, false, ACTIVATION_IDENTITY), true);
}

TEST(a_nan_reaches_its_own_sequence_and_no_other) {
    /* A decay, a rate, a query, a key and a value. */
    static const size_t columns[] = {1, 4, 7, 25, 60};
    for (size_t i = 0; i < 2 * COUNT_OF(columns); i++) {
        scene c = scan_scene((scan_settings){2, 2, i % 2, false}, 8, 20);
        floats_of(c.s, c.x)[(LENGTH + 9) * c.cols + columns[i / 2]] = NAN;
        check_scene(c, false);
    }
    scene c = conv_scene(20, 3, 2, true, ACTIVATION_SILU);
    floats_of(c.s, c.x)[(2 * LENGTH - 3) * c.cols + 5] = NAN;
    check_scene(c, false);
}

static void check_refused(const scene *c, value_id input, size_t index, int32_t wrong) {
    keel_error err;
    int32_t *ids = ids_of(c->s, input), sound = ids[index];
    ids[index] = wrong;
    device *dev;
    FOR_EACH_DEVICE (dev) {
        rig r = rig_open(c->s, dev, NULL);
        CHECK_FAILS(executable_run(r.exe, &c->s->graph->bounds, &err), KEEL_ERROR_ARGUMENT, "");
        rig_close(&r);
    }
    ids[index] = sound;
}

TEST(a_row_slot_or_log_row_out_of_range_is_an_error) {
    /* A field of the last run, and what it must not hold. */
    static const int32_t wrong[][2] = {
        {0, -1}, {0, TOKENS - LENGTH + 1}, {1, -1},       {1, INT32_MAX}, {2, SLOTS}, {2, -1},
        {3, -1}, {3, LOG_ROWS - 1},        {4, INT32_MAX}};
    for (int kind = 0; kind < 2; kind++) {
        scene c = kind ? conv_scene(20, 4, 1, false, ACTIVATION_SILU)
                       : scan_scene((scan_settings){2, 1, true, false}, 8, 8);
        recurrent_run *last = (recurrent_run *)ids_of(c.s, c.context.runs) + SEQUENCES - 1;
        last->slot = 1, last->replay = 2;
        sample_finish(c.s);
        results sound = run_once(c.s, listed_device(1));
        results_free(&sound);
        for (size_t i = 0; i < COUNT_OF(wrong); i++)
            check_refused(&c, c.context.runs, 5 * (SEQUENCES - 1) + wrong[i][0], wrong[i][1]);
        check_refused(&c, c.context.marks, 8, SLOTS);
        check_refused(&c, c.context.marks, 9, LOG_ROWS);
        sample_free(c.s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scans_however_they_are_cut_drafted_and_saved),
        cmocka_unit_test(causal_convolutions_however_they_are_cut_drafted_and_saved),
        cmocka_unit_test(a_nan_reaches_its_own_sequence_and_no_other),
        cmocka_unit_test(a_row_slot_or_log_row_out_of_range_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
