#include "model/recurrent.h"

#include <math.h>

#include "base/rounded_math.h"

static size_t channel_count(const recurrent_config *ssm) {
    return 2 * (size_t)ssm->key_heads * ssm->state_size + (size_t)ssm->heads * ssm->head_size;
}

size_t recurrent_side(const model_config *config, const layer_config *layer, int side) {
    (void)config;
    const recurrent_config *ssm = &layer->recurrent;
    size_t values = (size_t)ssm->heads * ssm->head_size;
    switch (side) {
    case SSM_HEADS:
        return ssm->heads;
    case SSM_HEAD:
        return ssm->head_size;
    case SSM_VALUES:
        return values;
    case SSM_CHANNELS:
        return channel_count(ssm);
    case SSM_TAPS:
        return ssm->conv_taps;
    case SSM_GROUPS:
        return ssm->key_heads;
    case SSM_GROUP:
        return values / MAX(ssm->key_heads, 1);
    default:
        return values + channel_count(ssm) + ssm->heads;
    }
}

recurrent_config recurrent_read(key_reader *keys) {
    recurrent_config ssm = {0};
    ssm.conv_taps = key_uint(keys, "ssm.conv_kernel", 2, MAX_SHORT_CONV_TAPS);
    ssm.state_size = key_uint(keys, "ssm.state_size", 1, MAX_SCAN_SIZE);
    ssm.key_heads = key_uint(keys, "ssm.group_count", 1, MAX_HEADS);
    ssm.heads = key_uint(keys, "ssm.time_step_rank", 1, MAX_HEADS);
    uint32_t values = key_uint(keys, "ssm.inner_size", ssm.heads, ssm.heads * MAX_SCAN_SIZE);
    ssm.head_size = values / ssm.heads;
    if (values % ssm.heads)
        key_invalid(keys, "ssm.time_step_rank", ssm.heads, "divide ssm.inner_size");
    if (ssm.heads % ssm.key_heads)
        key_invalid(keys, "ssm.group_count", ssm.key_heads, "divide ssm.time_step_rank");
    return ssm;
}

recurrent_context decoder_runs(const decoder *d) {
    return (recurrent_context){d->in.runs, d->in.marks, d->shape->state_slots, d->shape->log_rows};
}

value_id decoder_causal_conv(decoder *d, const char *name, value_id x, size_t dilation) {
    tensor_name weight = name_with(name, ".weight"), bias = name_with(name, ".bias");
    size_t columns = network_cols(d->net, x), taps = network_side(d->net, weight.text, 0);
    value_id weights = network_columns(d->net, weight.text, columns, taps);
    value_id biases =
        network_has(d->net, bias.text) ? network_vector(d->net, bias.text, columns) : NO_VALUE;
    recurrent_context runs = decoder_runs(d);
    return build_causal_conv(d->b, x, weights, biases, dilation, ACTIVATION_SILU, &runs);
}

value_id decoder_mamba(decoder *d, value_id x, value_id *residual) {
    const recurrent_config *ssm = &d->layer->recurrent;
    builder *b = d->b;
    size_t values = (size_t)ssm->heads * ssm->head_size, channels = channel_count(ssm);
    size_t keys = (size_t)ssm->key_heads * ssm->state_size;
    value_id all = decoder_linear(d, "ssm_in", x);
    value_id mixed =
        decoder_causal_conv(d, "ssm_conv1d", build_view_cols(b, all, values, channels), 1);

    scan_inputs in;
    in.values = build_view_cols(b, mixed, 0, values);
    in.keys = build_view_cols(b, mixed, values, keys);
    in.queries = build_view_cols(b, mixed, values + keys, keys);
    in.rates = build_view_cols(b, all, values + channels, ssm->heads);
    in.rates = build_add(b, in.rates, decoder_vector(d, "ssm_dt.bias"));
    in.rates = build_activate(b, in.rates, ACTIVATION_SOFTPLUS);
    in.decays = build_mul(b, in.rates, decoder_vector(d, "ssm_a"));
    recurrent_context runs = decoder_runs(d);
    scan_settings settings = {.heads = ssm->heads, .key_heads = ssm->key_heads};
    value_id h = build_scan(b, &in, &settings, 0, &runs);

    value_id skipped = build_mul(b, in.values, decoder_vector(d, "ssm_d"));
    h = build_add(b, skipped, h);
    h = build_glu(b, build_view_cols(b, all, 0, values), h, ACTIVATION_SILU);
    h = decoder_plain_norm(d, h, values / ssm->key_heads);
    h = build_mul(b, h,
                  network_flat(d->net, "ssm_norm.weight", ssm->key_heads, values / ssm->key_heads));
    h = decoder_wanted_rows(d, h);
    *residual = decoder_wanted_rows(d, *residual);
    return decoder_linear(d, "ssm_out", h);
}

/* Conversion */

float negative_exp(float stored) {
    return -rounded_exp(stored);
}

void mamba_locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                  tensor_source *source) {
    (void)config, (void)layer;
    if (row->shape[1] == ONE || row->shape[0] == SSM_GROUPS)
        source->shape = (tensor_shape){1, {source->shape.sides[0] * source->shape.sides[1]}};
    if (strcmp(row->name, "ssm_a") == 0) source->value = negative_exp;
}

void mamba_check_time_step(settings_reader *reader, const json_t *json) {
    const json_t *limits = member(json, "time_step_limit");
    if (!limits) limits = member(json, "mamba_dt_limit");
    /* transformers writes infinity as an object. */
    const json_t *most = json_array_get(limits, 1);
    if (json_number_value(json_array_get(limits, 0)) != 0 ||
        (json_is_number(most) && json_number_value(most) < 1e30))
        settings_unsupported(reader, "a time_step_limit is not supported");
}
