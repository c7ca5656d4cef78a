/* The samplers' settings by name, for requests, flags and a file's general.sampling.* keys. */
#pragma once

#include "gguf/gguf.h"
#include "text/sampler.h"

typedef struct {
    const char *field, *flag;
    const char *key; /* or NULL */
    size_t offset;   /* in sampler_options */
    double min, max;
    bool is_count;  /* an int32_t, and not a float */
    bool is_detail; /* it matters only if the nearest setting before it that is none is not 0 */
} sampler_setting;

extern const sampler_setting sampler_settings[];
extern const size_t sampler_setting_count;

double sampler_get(const sampler_options *options, const sampler_setting *setting);
void sampler_set(sampler_options *options, const sampler_setting *setting, double value);

/* As general.sampling.sequence and --samplers spell the usual order. */
#define SAMPLER_ORDER "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"
#define SAMPLER_NAMES \
    "penalties, dry, top_n_sigma, top_k, typ_p, top_p, min_p, xtc, temperature and infill"

const char *sampler_step_name(sampler_step step);

/* Each appends to the order, which it makes the caller's own. A sampler that keel lacks is always
 * off, so it is passed over. False for any other name or letter, or if there are too many. */
bool sampler_order_add(sampler_order *order, slice name);
bool sampler_order_add_names(sampler_order *order, slice names); /* with ';' between them */
bool sampler_order_add_letters(sampler_order *order, slice letters);

/* Like llama.cpp, it keeps only a breaker's first 40 bytes. False if there is no more room. */
bool dry_add_breaker(dry_options *dry, slice breaker);

/* sampler_defaults, with the file's values in place of llama.cpp's. A key that asks for sampling
 * that keel lacks is KEEL_ERROR_UNSUPPORTED. `overridden` is NULL, or names keys to pass over, with
 * spaces between them, as in "temp top_k". */
keel_status sampler_defaults_of(const gguf_file *file, const char *overridden,
                                sampler_options *options, keel_error *err);
