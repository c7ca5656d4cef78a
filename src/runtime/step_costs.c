/* An extended Kalman filter on the logarithms. */
#include "runtime/step_costs.h"

#include <math.h>

static const double FIRST_SLOPE = 0.08, FADE = 0.001;
/* The variances of one timing, and of the scale's change in one step. */
static const double NOISE = 0.01, DRIFT = 0.0005;
/* A step that was interrupted must not count for much. */
static const double MOST_DEVIATIONS = 2;

/* One token often has kernels of its own. */
static double first_variance(size_t factor) {
    return factor == COST_SLOPE ? 1 : factor == COST_BUMPS ? 0.05 : 0.01;
}

void costs_init(step_costs *costs) {
    *costs = (step_costs){0};
    for (size_t i = 0; i < COST_FACTORS; i++) costs->covariance[i][i] = first_variance(i);
    costs->covariance[COST_SCALE][COST_SCALE] = 1;
}

static double growth(const step_costs *costs, size_t tokens) {
    return FIRST_SLOPE * exp(costs->logs[COST_SLOPE]) * (double)(tokens - 1);
}

static bool has_bump(size_t tokens) {
    return COST_BUMPS + tokens <= COST_FACTORS;
}

double costs_seconds(const step_costs *costs, size_t tokens) {
    double bump = has_bump(tokens) ? costs->logs[COST_BUMPS + tokens - 1] : 0;
    return exp(costs->logs[COST_SCALE] + bump) * (1 + growth(costs, tokens));
}

static double kept_of(size_t factor) {
    return factor == COST_SCALE ? 1 : 1 - FADE;
}

static void let_time_pass(step_costs *costs) {
    for (size_t i = 0; i < COST_FACTORS; i++) {
        costs->logs[i] *= kept_of(i);
        for (size_t j = 0; j < COST_FACTORS; j++)
            costs->covariance[i][j] *= kept_of(i) * kept_of(j);
        costs->covariance[i][i] += first_variance(i) * (1 - kept_of(i) * kept_of(i));
    }
    costs->covariance[COST_SCALE][COST_SCALE] += DRIFT;
}

/* The product of `row` with how much each factor moves the prediction. */
static double effect_on(const double *row, size_t tokens, double slope_effect) {
    double bump = has_bump(tokens) ? row[COST_BUMPS + tokens - 1] : 0;
    return row[COST_SCALE] + row[COST_SLOPE] * slope_effect + bump;
}

void costs_add(step_costs *costs, size_t tokens, double seconds) {
    if (seconds <= 0) return;
    let_time_pass(costs);
    double error = log(seconds / costs_seconds(costs, tokens));
    /* The very first step also faults in its memory, so the second starts afresh. */
    if (costs->steps++ < 2) {
        costs->logs[COST_SCALE] += error;
        if (costs->steps == 1) return;
        error = 0;
    }
    double slope_effect = growth(costs, tokens) / (1 + growth(costs, tokens));
    double shared[COST_FACTORS];
    for (size_t i = 0; i < COST_FACTORS; i++)
        shared[i] = effect_on(costs->covariance[i], tokens, slope_effect);
    double variance = NOISE + effect_on(shared, tokens, slope_effect);
    double limit = MOST_DEVIATIONS * sqrt(variance);
    error = fmax(-limit, fmin(error, limit));
    for (size_t i = 0; i < COST_FACTORS; i++) {
        double gain = shared[i] / variance;
        costs->logs[i] += gain * error;
        for (size_t j = 0; j < COST_FACTORS; j++) costs->covariance[i][j] -= gain * shared[j];
    }
}
