#include "cli/sampling.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/parse.h"
#include "text/fields.h"
#include "text/json_values.h"
#include "text/sampler_settings.h"

static keel_status read_file_defaults(const cli_options *options, const gguf_file *file,
                                      sampler_options *own, keel_error *err) {
    strbuf overridden = {0};
    for (const sampler_setting *s = sampler_settings; s < sampler_settings + sampler_setting_count;
         s++)
        if (s->key && flag_is_given(options, s->flag)) strbuf_printf(&overridden, "%s ", s->key);
    if (flag_is_given(options, "--mirostat")) strbuf_puts(&overridden, "mirostat ");
    if (options->sampling.order || options->sampling.order_letters)
        strbuf_puts(&overridden, "sequence");
    keel_status status = overridden.failed ? FAIL_MEMORY(err, "the sampling")
                                           : sampler_defaults_of(file, overridden.data, own, err);
    strbuf_free(&overridden);
    return status;
}

static double flag_value(const cli_options *options, const sampler_setting *setting) {
    const void *value =
        (const char *)options + find_flag(options->command, slice_of(setting->flag))->offset;
    return setting->is_count ? (double)*(const int64_t *)value : *(const double *)value;
}

static keel_status read_order(const sampling_flags *given, sampler_order *order, keel_error *err) {
    if (given->order && given->order_letters)
        return FAIL_USAGE(err, "give only one", "both --samplers and --sampler-seq give an order");
    if (given->order && !sampler_order_add_names(order, slice_of(given->order)))
        return FAIL_USAGE(err, "give up to 32 of " SAMPLER_NAMES ", with ';' between them",
                          "--samplers cannot be '%.200s'", given->order);
    if (given->order_letters && !sampler_order_add_letters(order, slice_of(given->order_letters)))
        return FAIL_USAGE(err, "give up to 32 of the letters in edskypmxti",
                          "--sampler-seq cannot be '%.200s'", given->order_letters);
    return KEEL_OK;
}

static keel_status read_breakers(const cli_options *options, dry_options *dry, keel_error *err) {
    const text_list *given = &options->sampling.dry_breakers;
    for (size_t i = 0; i < given->count; i++) {
        bool is_none = strcmp(given->items[i], "none") == 0;
        if (i == 0 || is_none) dry->breakers[0] = '\0';
        if (is_none) continue;
        strbuf text = {0};
        keel_status status =
            read_text_argument(given->items[i], escape_rule(options, true), &text, err);
        if (status == KEEL_OK && !dry_add_breaker(dry, strbuf_slice(&text)))
            status =
                FAIL_USAGE(err, "give fewer", "the sequence breakers have more than 1000 bytes");
        strbuf_free(&text);
        TRY(status);
    }
    return KEEL_OK;
}

keel_status choose_sampling(const cli_options *options, const gguf_file *file,
                            sampler_options *chosen, keel_error *err) {
    TRY(read_file_defaults(options, file, chosen, err));
    sampler_options usual = sampler_defaults();
    strbuf taken = {0};
    for (const sampler_setting *s = sampler_settings; s < sampler_settings + sampler_setting_count;
         s++) {
        if (flag_is_given(options, s->flag))
            sampler_set(chosen, s, flag_value(options, s));
        else if (sampler_get(chosen, s) != sampler_get(&usual, s))
            strbuf_printf(&taken, " %s %g", s->flag, sampler_get(chosen, s));
    }
    if (taken.size) log_line(LOG_INFO, "sampling as the file recommends:%s", taken.data);
    strbuf_free(&taken);
    TRY(read_order(&options->sampling, &chosen->order, err));
    return read_breakers(options, &chosen->dry, err);
}

keel_status read_bias_flags(const cli_options *options, const tokenizer *vocab, logit_bias *biases,
                            keel_error *err) {
    const text_list *given = &options->sampling.biases;
    size_t size = tokenizer_describe(vocab)->vocab_size;
    for (size_t i = 0; i < given->count; i++) {
        const char *text = given->items[i];
        char *sign, *end;
        long long id = strtoll(text, &sign, 10);
        float bias = strtof(sign, &end);
        if (sign == text || (*sign != '+' && *sign != '-') || *end || isnan(bias))
            return FAIL_USAGE(err, "give a token's id, a sign and a number, as in 15043+1",
                              "--logit-bias cannot be '%.100s'", text);
        if (id < 0 || (size_t)id >= size)
            return FAIL_USAGE(err, "use ids from `keel tokenize`",
                              "--logit-bias names token %lld, but ids run from 0 to %zu", id,
                              size - 1);
        biases[i] = (logit_bias){.token = (token_id)id, .bias = fminf(bias, 1e30f)};
    }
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
