/* A rig: a sample made ready to run on a device. And ways to compare what runs give. */
#pragma once

#include "plan/executable.h"
#include "support/sample.h"

typedef struct {
    const sample *sample;
    const device *dev; /* for messages */
    weight_set *weights;
    state_set *states;
    executable *exe;
} rig;

/* Loads the weights and makes the states, but no plan. */
rig rig_load(const sample *s, device *dev, bool prefer_file);

/* The same, for a placement of the sample's graph. */
rig rig_load_placed(const sample *s, const placement *where, bool prefer_file);

/* Replaces the plan, and writes the inputs. NULL means the usual options at the graph's bounds. */
void rig_plan(rig *r, const plan_options *options);

/* Both of those. */
rig rig_open(const sample *s, device *dev, const plan_options *options);
void rig_close(rig *r);

/* Every output of one run, one after another. */
typedef struct {
    const sample *sample;
    const device *dev;
    symbol_sizes sizes;
    float *data;
    size_t count;
} results;

/* Room for the results, all zero. */
results results_new(const sample *s, const device *dev, symbol_sizes sizes);
float *result_of(const results *made, value_id output);
void results_free(results *made);

results rig_run(rig *r, symbol_sizes sizes);

/* One run at the bounds, on a rig of its own. */
results run_once(const sample *s, device *dev);

/* These two free `got`. */
void check_same_bits(results got, const results *wanted, const char *what);

/* For each output, `tolerance` bounds the error's RMS over the output's, and ten times that bounds
 * the largest error. Ids are equal, and NaNs are in the same places. */
void check_close(results got, const results *wanted, double tolerance);

/* What sums in F32 and fast exponentials may cost. */
#define FLOAT_TOLERANCE 3e-6

/* Rounding x to int8 adds an error of RMS max|x| / 127 / sqrt(12). That is 0.4% of an even spread's
 * RMS, and 0.7% of a normal one's, whose largest of 256 is near three deviations. */
#define INT8_TOLERANCE 1e-2

/* Finishes the sample, and holds every listed device to the reference: planned at the bounds, and
 * with the first symbol at each of `counts` in turn. Then frees the sample. */
void check_conformance(sample *s, const size_t *counts, size_t count_count, double tolerance);
#define CONFORMS(s, tolerance, ...) \
    check_conformance(s, (size_t[]){__VA_ARGS__}, COUNT_OF(((size_t[]){__VA_ARGS__})), tolerance)

/* On every device, a run fails if number `index` of an input of ids is outside [0, end), and the
 * next sound run gives what it gave before. */
void check_range_is_enforced(const sample *s, value_id input, size_t index, int32_t end);

/* A back end may round x to BF16 for BF16 weights, which adds an error of about 0.17% RMS. */
#define BF16_TOLERANCE 3e-3

/* Rounding to F16 adds an error of about 0.02% RMS, and attention may round several of its factors.
 */
#define F16_TOLERANCE 6e-4
