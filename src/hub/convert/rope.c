#include "hub/convert/rope.h"

#include <float.h>
#include <math.h>

#include "model/architectures.h"

/* What llama.cpp's files have for a pair that does not turn. */
#define STILL_DIVISOR 1e30f

/* transformers 4 has rope_scaling, with the base beside it. Version 5 has rope_parameters, which
 * holds the base, and may have an object for each kind of layer. */
static const json_t *parameters_of(const json_t *json, const char *layer_type) {
    const json_t *parameters = member(json, "rope_parameters");
    const json_t *nested = member(parameters, layer_type);
    return nested ? nested : parameters;
}

static slice scaling_name(const json_t *parameters) {
    const json_t *name = member(parameters, "rope_type");
    if (!name) name = member(parameters, "type");
    return name ? text_of(name) : slice_of("default");
}

static double unless_default(settings_reader *reader, const json_t *parameters, const char *key,
                             double usual) {
    double value = setting_positive(reader, parameters, key, usual);
    return value == usual ? 0 : value;
}

static void read_yarn(settings_reader *reader, const json_t *parameters, checkpoint_rope *rope) {
    rope->is_unrounded = !setting_flag(reader, parameters, "truncate", true);
    rope->beta_fast = unless_default(reader, parameters, "beta_fast", 32);
    rope->beta_slow = unless_default(reader, parameters, "beta_slow", 1);
    /* This and attn_factor are the YaRN paper's names, which vLLM reads and transformers does not.
     */
    rope->extrapolation = unless_default(reader, parameters, "extrapolation_factor", 1);
    if (rope->extrapolation > 1) settings_invalid(reader, "extrapolation_factor is above 1");
    double usual = yarn_magnitude(rope->factor, 1);
    double gain = usual * setting_positive(reader, parameters, "attn_factor", 1);
    double over = json_number_value(member(parameters, "mscale"));
    double under = json_number_value(member(parameters, "mscale_all_dim"));
    if (over > 0 && under > 0)
        gain = yarn_magnitude(rope->factor, over) / yarn_magnitude(rope->factor, under);
    rope->attention_gain = setting_positive(reader, parameters, "attention_factor", gain) / usual;
}

static void read_llama3(settings_reader *reader, const json_t *parameters, checkpoint_rope *rope) {
    rope->low_factor = setting_positive(reader, parameters, "low_freq_factor", 1);
    rope->high_factor = setting_positive(reader, parameters, "high_freq_factor", 4);
    if (rope->high_factor < rope->low_factor)
        settings_invalid(reader, "high_freq_factor is below low_freq_factor");
}

static void read_longrope(settings_reader *reader, const json_t *parameters,
                          const model_sizes *sizes, checkpoint_rope *rope) {
    if (rope->factor == 0) rope->factor = MAX((double)sizes->context / rope->original_context, 1);
    double usual = sqrt(1 + log(rope->factor) / log(MAX(rope->original_context, 2)));
    rope->attention_gain = setting_positive(reader, parameters, "attention_factor", usual);
    size_t pairs = (size_t)(sizes->head_size * rope->rotated_share) / 2;
    const char *const keys[] = {"long_factor", "short_factor"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *list = member(parameters, keys[i]);
        size_t good = 0;
        while (json_number_value(json_array_get(list, good)) >= FLT_MIN) good++;
        if (good != pairs || json_array_size(list) != pairs)
            settings_invalid(reader, "%s must list %zu positive numbers", keys[i], pairs);
    }
}

static void read_scaling(settings_reader *reader, const json_t *json, const json_t *parameters,
                         checkpoint_config *config) {
    checkpoint_rope *rope = &config->model.rope;
    slice name = scaling_name(parameters);
    if (slice_is(name, "default")) return;
    const char *original = "original_max_position_embeddings";
    rope->original_context =
        setting_count(reader, parameters, original, 1, config->model.sizes.context);
    rope->original_context = setting_count(reader, json, original, 1, rope->original_context);
    rope->factor = setting_positive(reader, parameters, "factor", 0);
    bool has_divisors = table_find(config->architecture->tensors, "rope_freqs") != NULL;
    if (slice_is(name, "linear")) {
        rope->scaling = ROPE_LINEAR;
    } else if (slice_is(name, "yarn")) {
        rope->scaling = ROPE_YARN;
        if (rope->factor == 0)
            rope->factor = (double)config->model.sizes.context / rope->original_context;
        read_yarn(reader, parameters, rope);
    } else if (slice_is(name, "proportional") && has_divisors && rope->rotated_share != 0) {
        rope->scaling = ROPE_PROPORTIONAL;
        if (rope->factor == 0) rope->factor = 1;
    } else if ((slice_is(name, "longrope") || slice_is(name, "su")) &&
               table_find(config->architecture->tensors, "rope_factors_long")) {
        rope->scaling = ROPE_LONG;
        read_longrope(reader, parameters, &config->model.sizes, rope);
    } else if (slice_is(name, "llama3") && has_divisors) {
        rope->scaling = ROPE_LLAMA3;
        read_llama3(reader, parameters, rope);
    } else {
        settings_unsupported(reader, "the rope_type \"%.*s\" is not supported for %s",
                             SLICE_SHOWN(name), config->kind->model_type);
    }
    if (rope->factor < 1) settings_invalid(reader, "rope scaling needs a factor of 1 or more");
}

static void read_rotated_share(settings_reader *reader, const json_t *json,
                               checkpoint_config *config) {
    const char *key = "partial_rotary_factor";
    checkpoint_rope *rope = &config->model.rope;
    double share = setting_positive(reader, json, key, config->kind->rotated_share);
    rope->rotated_share = setting_positive(reader, rope->parameters, key, share);
    if (rope->rotated_share > 1) settings_invalid(reader, "%s is above 1", key);
}

static void check_whole_head_turns(settings_reader *reader, const json_t *object) {
    if (setting_positive(reader, object, "partial_rotary_factor", 1) != 1)
        settings_unsupported(reader, "a partial_rotary_factor other than 1 is not supported");
}

static void read_window_rope(settings_reader *reader, const json_t *json,
                             checkpoint_config *config) {
    const json_t *parameters = member(member(json, "rope_parameters"), "sliding_attention");
    double base =
        setting_positive(reader, json, "rope_local_base_freq", config->kind->window_rope_base);
    config->window_rope_base = setting_positive(reader, parameters, "rope_theta", base);
    check_whole_head_turns(reader, parameters);
    if (!slice_is(scaling_name(parameters), "default"))
        settings_unsupported(reader, "rope scaling in sliding_attention layers is not supported");
    /* Readers apply this gain to every layer. */
    if (config->model.rope.attention_gain != 1)
        settings_unsupported(reader, "YaRN's attention_factor is not supported for %s",
                             config->kind->model_type);
}

void rope_read(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    const json_t *current = parameters_of(json, "full_attention");
    const json_t *older = member(json, "rope_scaling");
    if ((current && !json_is_object(current)) || (older && !json_is_object(older)))
        settings_invalid(reader, "rope_scaling and rope_parameters must be objects");
    const json_t *parameters = json_object_size(older) ? older : current;
    double base = setting_positive(reader, json, "rope_theta", config->kind->rope_base);
    base = setting_positive(reader, current, "rope_theta", base);
    config->model.rope.base = setting_positive(reader, older, "rope_theta", base);
    config->model.rope.attention_gain = 1;
    config->model.rope.parameters = parameters;
    if (config->kind->rotated_share != 0) {
        read_rotated_share(reader, json, config);
    } else {
        check_whole_head_turns(reader, json);
        check_whole_head_turns(reader, parameters);
    }
    read_scaling(reader, json, parameters, config);
    if (config->kind->window_rope_base != 0) read_window_rope(reader, json, config);
}

static float llama3_divisor(const checkpoint_rope *rope, size_t pair, size_t pairs) {
    /* Pairs that turn often within the original context are kept, and slow ones stretched. */
    double turns =
        rope->original_context / (2 * M_PI * pow(rope->base, (double)pair / (double)pairs));
    double kept = turns >= rope->high_factor ? 1 : 0;
    if (turns > rope->low_factor && turns < rope->high_factor)
        kept = (turns - rope->low_factor) / (rope->high_factor - rope->low_factor);
    return (float)(1 / (kept + (1 - kept) / rope->factor));
}

bool rope_fill_divisors(const checkpoint_rope *rope, const tensor_info *row, size_t pairs,
                        float *divisors) {
    for (size_t i = 0; i < pairs; i++) {
        if (rope->scaling == ROPE_LLAMA3)
            divisors[i] = llama3_divisor(rope, i, pairs);
        else if (rope->scaling == ROPE_PROPORTIONAL)
            divisors[i] = i < (size_t)(rope->rotated_share * (double)pairs) ? (float)rope->factor
                                                                            : STILL_DIVISOR;
        else if (rope->scaling == ROPE_LONG)
            divisors[i] =
                (float)json_number_value(json_array_get(member(rope->parameters, row->source), i));
        else
            return false;
    }
    return true;
}
