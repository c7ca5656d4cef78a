#include "cli/sampling.h"

#include "base/log.h"
#include "cli/input.h"
#include "cli/parse.h"
#include "text/fields.h"
#include "text/json_values.h"
#include "text/sampler_keys.h"

static const struct {
    const char *flag, *key;
} flag_keys[] = {{"--temp", "temp"},
                 {"--top-k", "top_k"},
                 {"--top-p", "top_p"},
                 {"--min-p", "min_p"},
                 {"--repeat-penalty", "penalty_repeat"},
                 {"--repeat-last-n", "penalty_last_n"},
                 {"--mirostat", "mirostat"},
                 {"--xtc-probability", "xtc_probability"},
                 {"--samplers", "sequence"}};

/* `taken` gains the flag that would set the same value. */
static double choose(const cli_options *options, const char *flag, double given, double usual,
                     double from_file, strbuf *taken) {
    if (flag_is_given(options, flag) || from_file == usual) return given;
    strbuf_printf(taken, " %s %g", flag, from_file);
    return from_file;
}

keel_status choose_sampling(const cli_options *options, const gguf_file *file,
                            sampling_flags *chosen, keel_error *err) {
    strbuf overridden = {0}, taken = {0};
    for (size_t i = 0; i < COUNT_OF(flag_keys); i++)
        if (flag_is_given(options, flag_keys[i].flag))
            strbuf_printf(&overridden, "%s ", flag_keys[i].key);
    sampler_options own, usual = sampler_defaults();
    keel_status status = overridden.failed ? FAIL_MEMORY(err, "the sampling")
                                           : sampler_defaults_of(file, overridden.data, &own, err);
    strbuf_free(&overridden);
    TRY(status);

    *chosen = options->sampling;
#define CHOOSE(flag, field) \
    choose(options, flag, (double)chosen->field, usual.field, own.field, &taken)
    chosen->temperature = CHOOSE("--temp", temperature);
    chosen->top_k = (int64_t)CHOOSE("--top-k", top_k);
    chosen->top_p = CHOOSE("--top-p", top_p);
    chosen->min_p = CHOOSE("--min-p", min_p);
    chosen->repeat_penalty = CHOOSE("--repeat-penalty", repeat_penalty);
    chosen->repeat_last_n = (int64_t)CHOOSE("--repeat-last-n", repeat_last_n);
#undef CHOOSE
    if (taken.size) log_line(LOG_INFO, "sampling as the file recommends:%s", taken.data);
    strbuf_free(&taken);
    return KEEL_OK;
}

keel_status read_stop_flags(const cli_options *options, completion_request *request, json_t **stops,
                            keel_error *err) {
    const text_list *given = &options->sampling.stops;
    *stops = json_array();
    for (size_t i = 0; *stops && i < given->count; i++) {
        strbuf text = {0};
        keel_status status =
            read_text_argument(given->items[i], escape_rule(options, true), &text, err);
        *stops = with_item(*stops, status == KEEL_OK ? json_text(strbuf_slice(&text)) : NULL);
        strbuf_free(&text);
        if (*stops) TRY(request_add_stop(request, slice_of_json(json_array_get(*stops, i)), err));
    }
    return *stops ? KEEL_OK : FAIL_MEMORY(err, "the stop strings");
}
