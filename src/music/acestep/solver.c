#include "music/acestep/solver.h"

#include "music/noise.h"
#include "quant/types.h"

/* STORK drops a derivative that changes the velocity by more than this many times its size. */
#define WILDEST_CHANGE 5.0

/* A weighted sum of this step's velocity and the two before it. */
typedef struct {
    float now, last, before_last;
} blend;

static const blend euler = {1, 0, 0};

/* The authors draw their noise in BF16. */
static void draw_noise(uint64_t seed, size_t count, float *noise) {
    noise_fill(seed, 0, count, noise);
    for (size_t i = 0; i < count; i++) {
        uint16_t rounded;
        type_encode_row(TYPE_BF16, &noise[i], 1, &rounded);
        type_decode_row(TYPE_BF16, &rounded, 1, &noise[i]);
    }
}

void ace_solver_start(ace_solver *s, const float *source) {
    draw_noise(s->seed, s->count, s->latents);
    float time = s->flow->times[0];
    for (size_t i = 0; source && i < s->count; i++)
        s->latents[i] = time * s->latents[i] + (1 - time) * source[i];
}

static float blended(const ace_solver *s, blend b, const float *velocity, size_t i) {
    return b.now * velocity[i] + b.last * s->last[i] + b.before_last * s->before_last[i];
}

static double squared_length(const ace_solver *s, blend b, const float *velocity) {
    double sum = 0;
    for (size_t i = 0; i < s->count; i++) {
        double value = blended(s, b, velocity, i);
        sum += value * value;
    }
    return sum;
}

/* What acestep.cpp calls dpm3m is Adams-Bashforth, with the weights for even steps. */
static blend adams_bashforth(size_t step) {
    static const blend orders[] = {{1, 0, 0}, {1.5f, -0.5f, 0}, {23 / 12.f, -16 / 12.f, 5 / 12.f}};
    return orders[MIN(step, COUNT_OF(orders) - 1)];
}

/* STORK's Runge-Kutta substeps see only a Taylor polynomial of the velocity in time, of degree two.
 * Being of order four they integrate it exactly, however many they are, so this gives its mean over
 * the step. `slope` and `curve` are the derivatives, in units of the last step's length. */
static blend stork(const ace_solver *s, size_t step, const float *velocity) {
    if (!step) return euler;
    const float *time = &s->flow->times[step];
    double limit = WILDEST_CHANGE * WILDEST_CHANGE * squared_length(s, euler, velocity);
    blend slope = {-1, 1, 0};
    float unit = time[-1] - time[0];
    if (squared_length(s, slope, velocity) > limit) return euler;
    float ahead = (time[0] - time[1]) / unit;
    blend mean = {1 + ahead / 2, -ahead / 2, 0};
    if (step < 2) return mean;

    float behind = (time[-2] - time[-1]) / unit;
    blend curve = {2 / (1 + behind), -2 / behind, 2 / (behind * (1 + behind))};
    if (squared_length(s, curve, velocity) > limit) return mean;
    float share = ahead * ahead / 6;
    return (blend){mean.now + share * curve.now, mean.last + share * curve.last,
                   share * curve.before_last};
}

/* Predicts the song, and mixes it with fresh noise. */
static void renoise(ace_solver *s, size_t step, const float *velocity) {
    float time = s->flow->times[step], next = s->flow->times[step + 1], *noise = s->last;
    draw_noise(s->seed + step + 1, s->count, noise);
    for (size_t i = 0; i < s->count; i++)
        s->latents[i] = next * noise[i] + (1 - next) * (s->latents[i] - time * velocity[i]);
}

static void step_with_history(ace_solver *s, size_t step, blend mean, const float *velocity) {
    float span = s->flow->times[step + 1] - s->flow->times[step];
    for (size_t i = 0; i < s->count; i++) {
        s->latents[i] += span * blended(s, mean, velocity, i);
        s->before_last[i] = s->last[i];
        s->last[i] = velocity[i];
    }
}

/* Differential correction in the wavelet domain (arXiv:2604.16044) pushes the latents further from
 * the predicted song. Haar's bands are the mean of each pair of frames, and the rest. */
static void correct_bands(ace_solver *s, size_t step, const float *velocity) {
    const ace_flow_settings *flow = s->flow;
    float time = flow->times[step], next = flow->times[step + 1], scaler = flow->dcw_scaler;
    const float gains[][2] = {
        [ACE_DCW_LOW] = {time * scaler, 0},
        [ACE_DCW_HIGH] = {0, (1 - time) * scaler},
        [ACE_DCW_DOUBLE] = {time * scaler, (1 - time) * flow->dcw_high_scaler},
        [ACE_DCW_PIX] = {scaler, scaler}};
    float low = gains[flow->dcw_mode][0], high = gains[flow->dcw_mode][1];
    for (size_t i = 0; (low || high) && i < s->count; i++) {
        size_t partner = i / s->channels % 2 ? i - s->channels : i + s->channels;
        float mean = (velocity[i] + (partner < s->count ? velocity[partner] : 0)) / 2;
        s->latents[i] += next * (low * mean + high * (velocity[i] - mean));
    }
}

void ace_solver_step(ace_solver *s, size_t step, const float *velocity) {
    const ace_flow_settings *flow = s->flow;
    /* As in acestep.cpp, the last step is always Euler's. */
    ace_solver_kind kind = step + 1 == flow->steps ? ACE_EULER : flow->solver;
    if (kind == ACE_EULER) {
        float span = flow->times[step + 1] - flow->times[step];
        for (size_t i = 0; i < s->count; i++) s->latents[i] += span * velocity[i];
    } else if (kind == ACE_SDE) {
        renoise(s, step, velocity);
    } else {
        blend mean = kind == ACE_DPM3M ? adams_bashforth(step) : stork(s, step, velocity);
        step_with_history(s, step, mean, velocity);
    }
    if (kind != ACE_SDE) correct_bands(s, step, velocity);
}
