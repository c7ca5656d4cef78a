#include <math.h>

#include "base/alloc.h"
#include "music/acestep/transformer.h"

static keel_status store_branch(ace_transformer *t, const float *condition, size_t rows,
                                const token_run runs[2], keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[t->condition_rows] = rows;
    TRY(runner_begin(t->run, sizes, err));
    TRY(runner_write_layout(t->run, &t->condition_layout, runs, 2, err));
    TRY(runner_write(t->run, t->condition, condition, err));
    return runner_run(t->run, err);
}

keel_status ace_transformer_condition(ace_transformer *t, const float *condition, size_t rows,
                                      keel_error *err) {
    size_t width = t->condition_width;
    float *nothing;
    TRY(tensor_read_floats(t->config->file, "null_condition_emb", SHAPE(width), &nothing, err));
    const token_run first[] = {{ACE_CONDITIONED, 0, 0}, {ACE_UNCONDITIONED, 0, 1}};
    keel_status status = store_branch(t, nothing, 1, first, err);
    mem_free(nothing);
    TRY(status);
    const token_run second[] = {{ACE_CONDITIONED, 0, rows}, {ACE_UNCONDITIONED, 1, 0}};
    return store_branch(t, condition, rows, second, err);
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

/* The velocity replaces the patches. */
static keel_status run_patches(ace_transformer *t, float time, const int32_t *branches, size_t rows,
                               float *patches, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[t->patch_rows] = rows;
    /* The second time is the span of a mean flow, which is zero outside training. */
    float features[2][ACE_TIME_FEATURES];
    time_features(time, features[0]);
    time_features(0, features[1]);
    TRY(runner_begin(t->run, sizes, err));
    TRY(runner_write_layout(t->run, &t->layout, &(token_run){.count = rows}, 1, err));
    TRY(runner_write(t->run, t->time, features, err));
    TRY(runner_write(t->run, t->branch, branches, err));
    TRY(runner_write(t->run, t->patches, patches, err));
    TRY(runner_run(t->run, err));
    return runner_read(t->run, t->velocity, 0, rows, patches, err);
}

keel_status ace_transformer_run(ace_transformer *t, const ace_moment *moment, ace_branch branch,
                                float *velocity, keel_error *err) {
    size_t channels = t->config->channels, rows = ceil_div(moment->frames, t->config->patch);
    float *patches = NEW_ARRAY(float, network_cols(&t->run->net, t->patches) * rows);
    int32_t *branches = NEW_ARRAY(int32_t, rows);
    keel_status status = patches && branches ? KEEL_OK : FAIL_MEMORY(err, "the latent frames");
    if (status == KEEL_OK) {
        join_frames(moment, channels, patches);
        for (size_t i = 0; i < rows; i++) branches[i] = (int32_t)branch;
        status = run_patches(t, moment->time, branches, rows, patches, err);
    }
    if (status == KEEL_OK) memcpy(velocity, patches, moment->frames * channels * sizeof *velocity);
    mem_free(patches);
    mem_free(branches);
    return status;
}
