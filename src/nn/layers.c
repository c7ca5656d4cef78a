#include "nn/layers.h"

#include "base/alloc.h"

static size_t output_count(network *net, const char *stem, value_id x) {
    tensor_name weight = name_with(stem, ".weight");
    size_t count = 1;
    for (int side = 0; side < GGUF_MAX_DIMS; side++) count *= network_side(net, weight.text, side);
    return MAX(count / network_cols(net, x), 1);
}

static value_id project(network *net, const char *stem, value_id x, size_t first, size_t count) {
    value_id weight =
        network_matrix_rows(net, name_with(stem, ".weight").text, output_count(net, stem, x),
                            network_cols(net, x), first, count);
    return build_matmul(&net->b, weight, x);
}

value_id layer_linear_part(network *net, const char *stem, value_id x, size_t first, size_t count) {
    value_id y = project(net, stem, x, first, count);
    tensor_name name = name_with(stem, ".bias");
    if (network_failed(net)) return NO_VALUE;
    float *all;
    if (tensor_read_floats(net->file, network_name(net, name.text).text,
                           SHAPE(output_count(net, stem, x)), &all, &net->b.error) != KEEL_OK)
        return NO_VALUE;
    value_id bias = network_constant(net, name.text, all + first, 1, count);
    mem_free(all);
    return build_add(&net->b, y, bias);
}

value_id layer_linear(network *net, const char *stem, value_id x) {
    return layer_linear_part(net, stem, x, 0, output_count(net, stem, x));
}

static void refuse_tensor(network *net, const char *name, const char *why) {
    if (!network_failed(net) && network_has(net, name))
        error_set(&net->b.error, KEEL_ERROR_FORMAT, "download the model's files again",
                  "%s has the tensor %s, which is %s", gguf_path(net->file),
                  network_name(net, name).text, why);
}

value_id layer_linear_without_bias(network *net, const char *stem, value_id x) {
    refuse_tensor(net, name_with(stem, ".bias").text, "no part of the model");
    return project(net, stem, x, 0, output_count(net, stem, x));
}

value_id layer_optional_bias(network *net, const char *stem, value_id x) {
    tensor_name name = name_with(stem, ".bias");
    if (!network_has(net, name.text)) return x;
    return build_add(&net->b, x, network_vector(net, name.text, network_cols(net, x)));
}

void layer_linears(network *net, const char *const *stems, size_t count, value_id x, bias_rule rule,
                   value_id *y) {
    for (size_t i = 0; i < count; i++)
        y[i] = rule == NO_BIAS ? layer_linear_without_bias(net, stems[i], x)
                               : project(net, stems[i], x, 0, output_count(net, stems[i], x));
    for (size_t i = 0; i < count; i++) y[i] = layer_optional_bias(net, stems[i], y[i]);
}

void refuse_extra_layer(network *net, const char *name) {
    refuse_tensor(net, name, "past the last layer in its config");
}

value_id layer_rms_norm(network *net, const char *stem, value_id x, size_t group, float epsilon) {
    value_id gain = network_vector(net, name_with(stem, ".weight").text, group);
    return build_rms_norm(&net->b, x, gain, epsilon);
}

value_id layer_norm(network *net, const char *stem, value_id x, float epsilon) {
    value_id gain = network_vector(net, name_with(stem, ".weight").text, network_cols(net, x));
    value_id bias = network_vector(net, name_with(stem, ".bias").text, network_cols(net, x));
    return build_layer_norm(&net->b, x, gain, bias, epsilon);
}

value_id layer_gated_ffn(network *net, ffn_stems stems, value_id x, activation_kind activation,
                         bias_rule rule) {
    value_id gate_up[2];
    layer_linears(net, (const char *[]){stems.gate, stems.up}, 2, x, rule, gate_up);
    value_id h = build_glu(&net->b, gate_up[0], gate_up[1], activation);
    layer_linears(net, &stems.down, 1, h, rule, &h);
    return h;
}

value_id layer_experts(network *net, ffn_stems stems, value_id x, value_id scores,
                       const expert_settings *settings) {
    builder *b = &net->b;
    size_t count = settings->count, inner = settings->width, outer = network_cols(net, x);
    value_id chosen = build_top_k(b, scores, settings->used);
    value_id shares = build_softmax_at(b, scores, chosen);
    b->is_expert = true;
    value_id gate =
        build_expert_matmul(b, network_experts(net, stems.gate, count, inner, outer), x, chosen);
    value_id up =
        build_expert_matmul(b, network_experts(net, stems.up, count, inner, outer), x, chosen);
    value_id h = build_glu(b, gate, up, settings->activation);
    h = build_expert_matmul(b, network_experts(net, stems.down, count, outer, inner), h, chosen);
    h = build_weighted_sum(b, h, shares);
    b->is_expert = false;
    return h;
}

value_id layer_swiglu(network *net, const char *stem, value_id x) {
    tensor_name gate = name_with(stem, ".gate_proj"), up = name_with(stem, ".up_proj");
    tensor_name down = name_with(stem, ".down_proj");
    return layer_gated_ffn(net, (ffn_stems){gate.text, up.text, down.text}, x, ACTIVATION_SILU,
                           NO_BIAS);
}

value_id layer_rope_spectrum(network *net, const char *name, value_id positions,
                             const rope_spectrum *spectrum, size_t rotated) {
    value_id frequencies = network_constant(net, name, spectrum->frequencies, 1, rotated / 2);
    return build_rope_table(&net->b, positions, frequencies, spectrum->factor);
}

value_id layer_rope_table(network *net, value_id positions, size_t rotated, float base) {
    if (!network_failed(net) && (rotated % 2 || rotated > MAX_HEAD_SIZE))
        error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED, REMEDY_DAMAGED,
                  "%s: %s rotates %zu columns of a head, but that must be even and at most %d",
                  gguf_path(net->file), net->title, rotated, MAX_HEAD_SIZE);
    if (network_failed(net)) return NO_VALUE;
    rope_spectrum spectrum;
    rope_compute(&(rope_config){.base = base, .stretch = 1, .magnitude = 1}, rotated, NULL,
                 &spectrum);
    return layer_rope_spectrum(net, "rope frequencies", positions, &spectrum, rotated);
}

value_id layer_mix_rows(network *net, value_id x, value_id table, value_id ids, value_id shares) {
    builder *b = &net->b;
    value_id kept = build_weighted_sum(b, x, build_view_cols(b, shares, 0, 1));
    value_id taken = build_gather(b, table, ids);
    taken = build_weighted_sum(b, taken, build_view_cols(b, shares, 1, 1));
    return build_add(b, kept, taken);
}
