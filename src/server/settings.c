#include "server/settings.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "server/mixed_text.h"
#include "text/json_values.h"
#include "text/sampler_settings.h"

enum { MAX_BIAS_TEXT = 256 * KIB, MAX_BUDGET_MESSAGE = 16 * KIB };

static void read_sampler_list(sampler_order *order, fields *f) {
    const json_t *list = field_value(f, "samplers");
    if (!list) return;
    bool is_sound = json_is_array(list) ||
                    (json_is_string(list) && sampler_order_add_letters(order, slice_of_json(list)));
    order->is_given = true;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_sound &= json_is_string(json_array_get(list, i)) &&
                    sampler_order_add(order, slice_of_json(json_array_get(list, i)));
    if (!is_sound) field_refuse(f, "samplers", "up to 32 of " SAMPLER_NAMES);
}

static void read_breakers(dry_options *dry, fields *f) {
    const json_t *list = field_of_type(f, "dry_sequence_breakers", JSON_ARRAY);
    if (list) dry->breakers[0] = '\0';
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)) ||
            !dry_add_breaker(dry, slice_of_json(json_array_get(list, i))))
            field_refuse(f, "dry_sequence_breakers", "strings of up to 1000 bytes in all");
}

/* Nothing is asked of the details of a sampler that is off. */
static void read_sampling(completion_request *r, fields *f) {
    sampler_options *o = &r->sampling;
    *o = sampler_defaults();
    bool is_on = false;
    for (const sampler_setting *s = sampler_settings; s < sampler_settings + sampler_setting_count;
         s++) {
        if (s->is_detail && !is_on) continue;
        double value = sampler_get(o, s);
        value = s->is_count ? (double)field_integer(f, s->field, (int64_t)s->min, (int64_t)s->max,
                                                    (int64_t)value)
                            : field_number(f, s->field, s->min, s->max, value);
        sampler_set(o, s, value);
        if (!s->is_detail) is_on = value != 0;
    }
    o->repeat_penalty = (float)field_number(f, "repetition_penalty", 0.01, 100, o->repeat_penalty);
    o->typical_p = (float)field_number(f, "typ_p", 0, 1e6, o->typical_p);
    if (o->dry.multiplier != 0) read_breakers(&o->dry, f);
    o->seed = choose_seed(field_integer(f, "seed", INT64_MIN, INT64_MAX, -1));
    r->ignore_end = field_flag(f, "ignore_eos", false);
    read_sampler_list(&o->order, f);
}

/* As in llama-server, -1 in a request leaves the server's own. */
static void read_reasoning_budget(completion_request *r, fields *f) {
    static const char *const names[] = {"reasoning_budget", "thinking_budget_tokens",
                                        "reasoning_budget_tokens"};
    const json_t *usual = json_object_get(f->defaults, "reasoning_budget");
    int64_t tokens = usual ? json_integer_value(usual) : -1;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        int64_t given = field_integer(f, names[i], -1, INT32_MAX, -1);
        if (given >= 0) tokens = given;
    }
    r->limits_reasoning = tokens >= 0;
    r->reasoning_tokens = (size_t)MAX(tokens, 0);
    r->reasoning_end = field_text(f, "reasoning_budget_message");
    if (r->reasoning_end.size > MAX_BUDGET_MESSAGE)
        field_refuse(f, "reasoning_budget_message", "a text of up to 16384 bytes");
}

/* `target` is a token id, or text whose tokens all get the bias. It takes that value over. */
static keel_status add_bias(generation_settings *s, const tokenizer *vocab, json_t *target,
                            const json_t *amount, keel_error *err) {
    s->bias_text_size += json_string_length(target);
    if (s->bias_text_size > MAX_BIAS_TEXT) {
        json_decref(target);
        return FAIL(err, KEEL_ERROR_LIMIT, "give token ids in its place",
                    "the field 'logit_bias' has more than %d bytes of text", MAX_BIAS_TEXT);
    }
    json_t *mixed = with_item(json_array(), target);
    if (!mixed) return FAIL_MEMORY(err, "logit_bias");
    token_list tokens = {0};
    keel_status status =
        encode_mixed(vocab, "logit_bias", mixed, (encode_options){0}, &tokens, err);
    size_t *count = &s->request.sampling.bias_count;
    if (status == KEEL_OK && !RESERVE(s->biases, s->bias_capacity, *count + tokens.count))
        status = FAIL_MEMORY(err, "logit_bias");
    float bias = json_is_false(amount) ? -INFINITY
                                       : (float)fmax(fmin(json_number_value(amount), 1e30), -1e30);
    for (size_t i = 0; status == KEEL_OK && i < tokens.count; i++)
        s->biases[(*count)++] = (logit_bias){tokens.ids[i], bias};
    s->request.sampling.biases = s->biases;
    token_list_free(&tokens);
    json_decref(mixed);
    return status;
}

static bool is_bias(const json_t *amount) {
    return json_is_number(amount) || json_is_false(amount);
}

static keel_status read_biases(generation_settings *s, fields *f, const tokenizer *vocab,
                               keel_error *err) {
    json_t *biases = (json_t *)field_value(f, "logit_bias"), *item;
    bool is_sound = !biases || json_is_object(biases) || json_is_array(biases);
    const char *key;
    json_object_foreach(biases, key, item) {
        char *end;
        long long id = strtoll(key, &end, 10);
        is_sound &= is_bias(item);
        TRY(add_bias(s, vocab, end > key && !*end ? json_integer(id) : json_string(key), item,
                     err));
    }
    for (size_t i = 0; is_sound && (item = json_array_get(biases, i)); i++) {
        const json_t *amount = json_array_get(item, 1);
        is_sound = json_array_size(item) == 2 && is_bias(amount);
        if (is_sound) TRY(add_bias(s, vocab, json_incref(json_array_get(item, 0)), amount, err));
    }
    if (!is_sound) field_refuse(f, "logit_bias", "{\"ID\": BIAS, ...} or [[ID, BIAS], ...]");
    return KEEL_OK;
}

void settings_read_stops(completion_request *r, fields *f, const char *name) {
    const json_t *stops = field_value(f, name);
    if (stops) r->stop_count = 0;
    size_t count = json_is_array(stops) ? json_array_size(stops) : stops != NULL;
    for (size_t i = 0; i < count; i++) {
        slice stop = slice_of_json(json_is_array(stops) ? json_array_get(stops, i) : stops);
        if (!stop.data || count > MAX_STOPS ||
            request_add_stop(r, stop, &(keel_error){0}) != KEEL_OK) {
            field_refuse(f, name, "a string, or up to 64 of them, each of up to 1024 bytes");
            return;
        }
    }
}

void settings_read_logprobs(completion_request *r, fields *f) {
    int64_t top_count = field_integer(f, "top_logprobs", 0, MAX_TOP_TOKENS, 0);
    if (field_flag(f, "logprobs", false))
        r->logprob_count = (size_t)top_count + 1;
    else if (top_count)
        field_refuse(f, "top_logprobs", "it only with \"logprobs\": true");
}

static void read_lengths(completion_request *r, fields *f) {
    static const char *const names[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    r->max_tokens = json_integer_value(json_object_get(f->defaults, "n_predict"));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        int64_t given = field_integer(f, names[i], -2, INT64_MAX, -1);
        if (given >= 0) r->max_tokens = given;
    }
    r->least_indent = (size_t)field_integer(f, "n_indent", 0, INT32_MAX, 0);
    r->most_seconds = field_number(f, "t_max_predict_ms", -1, 1e12, 0) / 1e3;
    r->choices = (size_t)field_integer(f, "n_cmpl", 1, MAX_CHOICES, 1);
    r->choices = (size_t)field_integer(f, "n", 1, MAX_CHOICES, (int64_t)r->choices);
}

static void read_response_format(output_form *form, fields *f, const json_t *format) {
    const json_t *type = json_object_get(format, "type");
    const json_t *wrapper = json_object_get(format, "json_schema");
    const json_t *schema = json_object_get(wrapper ? wrapper : format, "schema");
    bool needs_schema = json_string_is(type, "json_schema");
    form->json = needs_schema || json_string_is(type, "json_object");
    form->schema = json_is_null(schema) ? NULL : schema;
    if (!form->json || (needs_schema && !form->schema))
        field_refuse(f, "response_format",
                     "{\"type\": \"json_object\"}, or {\"type\": \"json_schema\", \"json_schema\": "
                     "{\"schema\": ...}}");
}

static keel_status read_structure(output_form *form, fields *f, keel_error *err) {
    const json_t *format = field_of_type(f, "response_format", JSON_OBJECT);
    if (!json_object_size(format) || json_string_is(json_object_get(format, "type"), "text"))
        format = NULL;
    /* The request's own structure stands in for any from the command line. */
    const json_t *defaults = f->defaults;
    f->defaults = NULL;
    if (!format && !field_text(f, "grammar").size && !field_value(f, "json_schema"))
        f->defaults = defaults;
    form->gbnf = field_text(f, "grammar");
    form->schema = field_value(f, "json_schema");
    f->defaults = defaults;
    form->json = form->schema != NULL;
    if (!form->gbnf.size) form->gbnf = (slice){0};
    if ((format != NULL) + (form->gbnf.size > 0) + form->json > 1)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "more than one of 'response_format', 'json_schema' and 'grammar' is given");
    if (format) read_response_format(form, f, format);
    return KEEL_OK;
}

keel_status settings_read(generation_settings *s, fields *f, const tokenizer *vocab,
                          keel_error *err) {
    completion_request *r = &s->request;
    read_sampling(r, f);
    read_reasoning_budget(r, f);
    TRY(read_biases(s, f, vocab, err));
    settings_read_stops(r, f, "stop");
    read_lengths(r, f);
    int64_t top_count = field_integer(f, "n_probs", 0, MAX_TOP_TOKENS, 0);
    r->logprob_count = top_count ? (size_t)top_count + 1 : 0;
    s->stream = field_flag(f, "stream", false);
    r->no_reuse = !field_flag(f, "cache_prompt", true);
    s->timings_per_token = field_flag(f, "timings_per_token", false);
    s->reports_progress = field_flag(f, "return_progress", false);
    s->include_usage = json_is_true(
        json_object_get(field_of_type(f, "stream_options", JSON_OBJECT), "include_usage"));
    return read_structure(&r->form, f, err);
}

void settings_free(generation_settings *s) {
    mem_free(s->biases);
}

json_t *sampling_json(const sampler_options *o) {
    json_t *all = json_object(), *order = json_array(), *breakers = json_array();
    for (const sampler_setting *s = sampler_settings; s < sampler_settings + sampler_setting_count;
         s++) {
        double value = sampler_get(o, s);
        /* A float may lie just outside the range in which it was given. */
        all = with_field(all, s->field,
                         s->is_count ? json_integer((json_int_t)value)
                                     : json_real(fmax(value, s->min)));
    }
    for (size_t i = 0; i < (o->order.is_given ? o->order.count : STEP_INFILL); i++)
        order = with_item(
            order, json_string(sampler_step_name(o->order.is_given ? o->order.steps[i] : i)));
    for (const char *each = o->dry.breakers; *each; each += strlen(each) + 1)
        breakers = with_item(breakers, json_text(slice_of(each)));
    return with_field(with_field(all, "samplers", order), "dry_sequence_breakers", breakers);
}

json_t *settings_json(const generation_settings *s) {
    const completion_request *r = &s->request;
    json_t *stops = json_array();
    for (size_t i = 0; i < r->stop_count; i++)
        stops = with_item(stops, json_stringn(r->stops[i].data, r->stops[i].size));
    json_t *rest =
        json_pack("{sIsosIsIsbsbsisb}", "seed", (json_int_t)r->sampling.seed, "stop", stops,
                  "max_tokens", (json_int_t)r->max_tokens, "n_predict", (json_int_t)r->max_tokens,
                  "ignore_eos", r->ignore_end, "stream", s->stream, "n_probs",
                  (int)MAX(r->logprob_count, 1) - 1, "timings_per_token", s->timings_per_token);
    return with_fields(sampling_json(&r->sampling), rest);
}
