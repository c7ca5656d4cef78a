#include "text/sampler_keys.h"

#include <stdio.h>

#define PREFIX "general.sampling."

typedef struct {
    const gguf_file *file;
    const char *overridden;
    keel_error *err;
} key_reader;

static keel_status read_real(const key_reader *r, const char *name, float min, float max,
                             float *value) {
    if (has_word(r->overridden, slice_of(name))) return KEEL_OK;
    char key[64];
    snprintf(key, sizeof key, PREFIX "%s", name);
    return gguf_get_float_or(r->file, key, min, max, *value, value, r->err);
}

/* These are stored signed, and -1 has a meaning. */
static keel_status read_count(const key_reader *r, const char *name, int32_t *value) {
    float count = (float)*value;
    TRY(read_real(r, name, -1, 1 << 24, &count));
    *value = (int32_t)count;
    return KEEL_OK;
}

static keel_status require_off(const key_reader *r, const char *name, const char *flag) {
    float value = 0;
    TRY(read_real(r, name, 0, 2, &value));
    if (value == 0) return KEEL_OK;
    error_set(r->err, KEEL_ERROR_UNSUPPORTED, "",
              "%s: " PREFIX "%s is %g, and keel does not have that sampler", gguf_path(r->file),
              name, value);
    error_remedy(r->err, "give %s 0 to sample without it", flag);
    return KEEL_ERROR_UNSUPPORTED;
}

/* The sequence may leave steps out, which turns them off, but not reorder them. */
static keel_status read_sequence(const key_reader *r, sampler_options *options) {
    enum { PENALTIES, TOP_K, TOP_P, MIN_P, TEMPERATURE, STEPS };
    static const char *const names[STEPS] = {"penalties", "top_k top-k", "top_p top-p nucleus",
                                             "min_p min-p", "temperature temp"};
    static const char *const off_by_default = "dry xtc top_n_sigma top-n-sigma typ_p typ-p typ "
                                              "typical typical-p";
    if (has_word(r->overridden, slice_of("sequence"))) return KEEL_OK;
    slice sequence, name;
    TRY(gguf_get_string_or(r->file, PREFIX "sequence", "", &sequence, r->err));
    if (!sequence.size) return KEEL_OK;
    bool is_used[STEPS] = {0};
    size_t step = 0;
    for (slice rest = sequence; take_part(&rest, ';', &name);) {
        if (!name.size || has_word(off_by_default, name)) continue;
        while (step < STEPS && !has_word(names[step], name)) step++;
        if (step == STEPS)
            return FAIL(r->err, KEEL_ERROR_UNSUPPORTED,
                        "give --samplers '" SAMPLER_ORDER "' to sample in keel's order",
                        "%s: " PREFIX "sequence is \"%.*s\", and keel cannot sample in that order",
                        gguf_path(r->file), SLICE_SHOWN(sequence));
        is_used[step++] = true;
    }
    if (!is_used[PENALTIES]) options->repeat_penalty = 1;
    if (!is_used[TOP_K]) options->top_k = 0;
    if (!is_used[TOP_P]) options->top_p = 1;
    if (!is_used[MIN_P]) options->min_p = 0;
    if (!is_used[TEMPERATURE]) options->temperature = 1;
    return KEEL_OK;
}

keel_status sampler_defaults_of(const gguf_file *file, const char *overridden,
                                sampler_options *options, keel_error *err) {
    const key_reader r = {file, overridden, err};
    *options = sampler_defaults();
    TRY(read_real(&r, "temp", 0, 1e6f, &options->temperature));
    TRY(read_count(&r, "top_k", &options->top_k));
    TRY(read_real(&r, "top_p", 0, 1, &options->top_p));
    TRY(read_real(&r, "min_p", 0, 1, &options->min_p));
    TRY(read_real(&r, "penalty_repeat", 0.01f, 100, &options->repeat_penalty));
    TRY(read_count(&r, "penalty_last_n", &options->repeat_last_n));
    TRY(require_off(&r, "mirostat", "--mirostat"));
    TRY(require_off(&r, "xtc_probability", "--xtc-probability"));
    return read_sequence(&r, options);
}
