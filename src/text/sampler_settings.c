#include "text/sampler_settings.h"

#include <stdio.h>

#define PREFIX "general.sampling."

#define REAL(member, min, max) offsetof(sampler_options, member), min, max, false
#define COUNT(member, min, max) offsetof(sampler_options, member), min, max, true

const sampler_setting sampler_settings[] = {
    {"temperature", "--temp", "temp", REAL(temperature, -1e6, 1e6), false},
    {"dynatemp_range", "--dynatemp-range", NULL, REAL(dynatemp_range, -1e6, 1e6), false},
    {"dynatemp_exponent", "--dynatemp-exp", NULL, REAL(dynatemp_exponent, 0, 1e6), true},
    {"top_k", "--top-k", "top_k", COUNT(top_k, -1, INT32_MAX), false},
    {"top_p", "--top-p", "top_p", REAL(top_p, 0, 1), false},
    {"min_p", "--min-p", "min_p", REAL(min_p, 0, 1), false},
    {"typical_p", "--typical", NULL, REAL(typical_p, 0, 1e6), false},
    {"top_n_sigma", "--top-nsigma", NULL, REAL(top_n_sigma, -1e6, 1e6), false},
    {"xtc_probability", "--xtc-probability", "xtc_probability", REAL(xtc_probability, 0, 1), false},
    {"xtc_threshold", "--xtc-threshold", "xtc_threshold", REAL(xtc_threshold, 0, 1), true},
    {"repeat_penalty", "--repeat-penalty", "penalty_repeat", REAL(repeat_penalty, 0.01, 100),
     false},
    {"repeat_last_n", "--repeat-last-n", "penalty_last_n", COUNT(repeat_last_n, -1, 1 << 24),
     false},
    {"presence_penalty", "--presence-penalty", NULL, REAL(presence_penalty, -100, 100), false},
    {"frequency_penalty", "--frequency-penalty", NULL, REAL(frequency_penalty, -100, 100), false},
    {"dry_multiplier", "--dry-multiplier", NULL, REAL(dry.multiplier, 0, 1e6), false},
    {"dry_base", "--dry-base", NULL, REAL(dry.base, 0, 1e6), true},
    {"dry_allowed_length", "--dry-allowed-length", NULL, COUNT(dry.allowed_length, 0, INT32_MAX),
     true},
    {"dry_penalty_last_n", "--dry-penalty-last-n", NULL, COUNT(dry.last_n, -1, INT32_MAX), true},
};
const size_t sampler_setting_count = COUNT_OF(sampler_settings);

double sampler_get(const sampler_options *options, const sampler_setting *setting) {
    const void *member = (const char *)options + setting->offset;
    return setting->is_count ? (double)*(const int32_t *)member : (double)*(const float *)member;
}

void sampler_set(sampler_options *options, const sampler_setting *setting, double value) {
    void *member = (char *)options + setting->offset;
    if (setting->is_count)
        *(int32_t *)member = (int32_t)MIN(value, setting->max);
    else
        *(float *)member = (float)value;
}

/* The other names are without their underscores and dashes. */
static const struct {
    const char *name, *other_names;
    char letter;
} steps[STEP_COUNT] = {
    [STEP_PENALTIES] = {"penalties", "penalties", 'e'},
    [STEP_DRY] = {"dry", "dry", 'd'},
    [STEP_TOP_N_SIGMA] = {"top_n_sigma", "topnsigma", 's'},
    [STEP_TOP_K] = {"top_k", "topk", 'k'},
    [STEP_TYPICAL] = {"typ_p", "typp typ typical typicalp", 'y'},
    [STEP_TOP_P] = {"top_p", "topp nucleus", 'p'},
    [STEP_MIN_P] = {"min_p", "minp", 'm'},
    [STEP_XTC] = {"xtc", "xtc", 'x'},
    [STEP_TEMPERATURE] = {"temperature", "temperature temp", 't'},
    [STEP_INFILL] = {"infill", "infill", 'i'},
};

const char *sampler_step_name(sampler_step step) {
    return steps[step].name;
}

static bool append_step(sampler_order *order, size_t step) {
    if (step == STEP_COUNT || order->count == MAX_SAMPLER_STEPS) return false;
    order->steps[order->count++] = (uint8_t)step;
    return true;
}

bool sampler_order_add(sampler_order *order, slice name) {
    char plain[24];
    size_t size = 0, step = 0;
    for (size_t i = 0; i < name.size && size < sizeof plain; i++) {
        char byte = name.data[i];
        if (byte >= 'A' && byte <= 'Z') byte = (char)(byte - 'A' + 'a');
        if (byte != '_' && byte != '-' && byte != ' ') plain[size++] = byte;
    }
    slice word = {plain, size};
    order->is_given = true;
    if (!size || has_word("tfs tfsz topa adaptivep mirostat", word)) return true;
    while (step < STEP_COUNT && !has_word(steps[step].other_names, word)) step++;
    return append_step(order, step);
}

bool sampler_order_add_names(sampler_order *order, slice names) {
    order->is_given = true;
    for (slice name; take_part(&names, ';', &name);)
        if (!sampler_order_add(order, name)) return false;
    return true;
}

bool sampler_order_add_letters(sampler_order *order, slice letters) {
    order->is_given = true;
    for (size_t i = 0; i < letters.size; i++) {
        size_t step = 0;
        while (step < STEP_COUNT && steps[step].letter != letters.data[i]) step++;
        bool is_lacking = letters.data[i] == 'f' || letters.data[i] == 'a';
        if (!is_lacking && !append_step(order, step)) return false;
    }
    return true;
}

bool dry_add_breaker(dry_options *dry, slice breaker) {
    enum { LONGEST = 40 };
    size_t used = 0, size = breaker.size ? strnlen(breaker.data, MIN(breaker.size, LONGEST)) : 0;
    while (dry->breakers[used]) used += strlen(dry->breakers + used) + 1;
    if (!size) return true;
    if (used + size + 2 > sizeof dry->breakers) return false;
    memcpy(dry->breakers + used, breaker.data, size);
    memset(dry->breakers + used + size, 0, 2);
    return true;
}

/* A step that the file leaves out is off, but keeps a place, so that a flag can turn it on. */
static void add_unlisted(sampler_options *options, sampler_step step) {
    sampler_order *order = &options->order;
    if (memchr(order->steps, (int)step, order->count) || order->count == MAX_SAMPLER_STEPS) return;
    size_t place = 0;
    while (place < order->count && order->steps[place] < step) place++;
    memmove(order->steps + place + 1, order->steps + place, order->count++ - place);
    order->steps[place] = (uint8_t)step;
    if (step == STEP_PENALTIES) options->repeat_penalty = 1;
    if (step == STEP_TOP_K) options->top_k = 0;
    if (step == STEP_TOP_P) options->top_p = 1;
    if (step == STEP_MIN_P) options->min_p = 0;
    if (step == STEP_XTC) options->xtc_probability = 0;
    if (step == STEP_TEMPERATURE) options->temperature = 1;
}

static keel_status read_sequence(const gguf_file *file, sampler_options *options, keel_error *err) {
    slice sequence;
    TRY(gguf_get_string_or(file, PREFIX "sequence", "", &sequence, err));
    if (!sequence.size) return KEEL_OK;
    if (!sampler_order_add_names(&options->order, sequence))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give an order with --samplers",
                    "%s: " PREFIX
                    "sequence is \"%.*s\", and keel does not know all of those samplers",
                    gguf_path(file), SLICE_SHOWN(sequence));
    for (sampler_step step = 0; step < STEP_INFILL; step++) add_unlisted(options, step);
    return KEEL_OK;
}

static keel_status refuse_mirostat(const gguf_file *file, keel_error *err) {
    float mode;
    TRY(gguf_get_float_or(file, PREFIX "mirostat", 0, 2, 0, &mode, err));
    if (mode == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give --mirostat 0 to sample without it",
                "%s: " PREFIX "mirostat is %g, and keel does not have that sampler",
                gguf_path(file), mode);
}

keel_status sampler_defaults_of(const gguf_file *file, const char *overridden,
                                sampler_options *options, keel_error *err) {
    *options = sampler_defaults();
    for (const sampler_setting *s = sampler_settings; s < sampler_settings + sampler_setting_count;
         s++) {
        if (!s->key || has_word(overridden, slice_of(s->key))) continue;
        char key[64];
        float value;
        snprintf(key, sizeof key, PREFIX "%s", s->key);
        TRY(gguf_get_float_or(file, key, (float)s->min, (float)s->max,
                              (float)sampler_get(options, s), &value, err));
        sampler_set(options, s, value);
    }
    if (!has_word(overridden, slice_of("mirostat"))) TRY(refuse_mirostat(file, err));
    return has_word(overridden, slice_of("sequence")) ? KEEL_OK : read_sequence(file, options, err);
}
