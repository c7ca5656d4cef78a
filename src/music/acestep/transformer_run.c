#include <math.h>

#include "base/alloc.h"
#include "music/acestep/transformer.h"
#include "music/system.h"

/* `runs` has one for each condition, and gives the lengths of those that are stored already. */
static keel_status store(ace_transformer *t, size_t index, ace_condition_states condition,
                         token_run *runs, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[t->condition_rows] = runs[index].count = condition.rows;
    TRY(runner_begin(t->run, sizes, err));
    TRY(runner_write_layout(t->run, &t->condition_layout, runs, t->most.conditions + 1, err));
    runs[index] = (token_run){.sequence = index, .first = condition.rows};
    TRY(runner_write(t->run, t->condition, condition.states, err));
    return runner_run(t->run, err);
}

keel_status ace_transformer_condition(ace_transformer *t, const ace_condition_states *conditions,
                                      size_t count, keel_error *err) {
    token_run runs[MAX_SONGS + 1];
    for (size_t i = 0; i < COUNT_OF(runs); i++) runs[i] = (token_run){.sequence = i};
    float *nothing;
    TRY(tensor_read_floats(t->config->file, "null_condition_emb", SHAPE(t->condition_width),
                           &nothing, err));
    keel_status status = store(t, t->most.conditions,
                               (ace_condition_states){.states = nothing, .rows = 1}, runs, err);
    mem_free(nothing);
    for (size_t i = 0; status == KEEL_OK && i < count; i++)
        status = store(t, i, conditions[i], runs, err);
    return status;
}

static void time_features(float time, float *features) {
    enum { HALF = ACE_TIME_FEATURES / 2 };
    for (int i = 0; i < HALF; i++) {
        float angle = time * 1000 * expf(-logf(10000) * (float)i / HALF);
        features[i] = cosf(angle);
        features[HALF + i] = sinf(angle);
    }
}

/* A mask of ones asks for a frame. Frames that only fill the last patch stay zero. */
static void join_frames(const ace_moment *moment, size_t channels, float *patches) {
    for (size_t frame = 0; frame < moment->frames; frame++) {
        float *row = patches + frame * ACE_INPUT_PARTS * channels;
        bool is_asked =
            !moment->span || (frame >= moment->span->first && frame < moment->span->end);
        for (size_t c = 0; c < channels; c++) {
            row[c] = moment->sketch[frame * channels + c];
            row[channels + c] = is_asked;
            row[2 * channels + c] = moment->latents[frame * channels + c];
        }
    }
}

/* The rows of a pass: one take's after another's. The velocity replaces the patches. */
typedef struct {
    token_run runs[MAX_TAKES_IN_PASS];
    size_t takes, rows;
    float *patches;
    int32_t *conditions;
} pass;

static keel_status run_patches(ace_transformer *t, float time, const pass *p, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[t->patch_rows] = p->rows;
    /* The second time is the span of a mean flow, which is zero outside training. */
    float features[2][ACE_TIME_FEATURES];
    time_features(time, features[0]);
    time_features(0, features[1]);
    TRY(runner_begin(t->run, sizes, err));
    TRY(runner_write_layout(t->run, &t->layout, p->runs, p->takes, err));
    TRY(runner_write(t->run, t->time, features, err));
    TRY(runner_write(t->run, t->branch, p->conditions, err));
    TRY(runner_write(t->run, t->patches, p->patches, err));
    TRY(runner_run(t->run, err));
    return runner_read(t->run, t->velocity, 0, p->rows, p->patches, err);
}

keel_status ace_transformer_run(ace_transformer *t, const ace_moment *moments, size_t count,
                                float time, ace_branch branch, keel_error *err) {
    size_t channels = t->config->channels, patch = t->config->patch;
    size_t cols = network_cols(&t->run->net, t->patches);
    pass p = {.takes = count};
    for (size_t i = 0; i < count; i++) {
        p.runs[i] = (token_run){.sequence = i, .count = ceil_div(moments[i].frames, patch)};
        p.rows += p.runs[i].count;
    }
    p.patches = NEW_ARRAY(float, cols *p.rows);
    p.conditions = NEW_ARRAY(int32_t, p.rows);
    keel_status status =
        p.patches && p.conditions ? KEEL_OK : FAIL_MEMORY(err, "the latent frames");
    for (size_t i = 0, row = 0; status == KEEL_OK && i < count; i++) {
        join_frames(&moments[i], channels, p.patches + row * cols);
        size_t condition = branch == ACE_CONDITIONED ? moments[i].condition : t->most.conditions;
        for (size_t j = 0; j < p.runs[i].count; j++) p.conditions[row++] = (int32_t)condition;
    }
    if (status == KEEL_OK) status = run_patches(t, time, &p, err);
    for (size_t i = 0, row = 0; status == KEEL_OK && i < count; row += p.runs[i++].count)
        memcpy(moments[i].velocities[branch], p.patches + row * patch * channels,
               moments[i].frames * channels * sizeof(float));
    mem_free(p.patches);
    mem_free(p.conditions);
    return status;
}
