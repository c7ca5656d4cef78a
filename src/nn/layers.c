#include "nn/layers.h"

value_id layer_linear_part(network *net, const char *stem, value_id x, size_t first, size_t count) {
    projection matrix = {stem, projection_rows(net, stem, x), first, count, NULL};
    network_require(net, name_with(stem, ".bias").text);
    layer_projections(net, &matrix, 1, x, OPTIONAL_BIAS, &x);
    return x;
}

value_id layer_linear(network *net, const char *stem, value_id x) {
    return layer_linear_part(net, stem, x, 0, projection_rows(net, stem, x));
}

value_id layer_linear_without_bias(network *net, const char *stem, value_id x) {
    layer_projections(net, &(projection){.stem = stem}, 1, x, NO_BIAS, &x);
    return x;
}

value_id layer_optional_bias(network *net, const char *stem, value_id x) {
    tensor_name name = name_with(stem, ".bias");
    if (!network_has(net, name.text)) return x;
    return build_add(&net->b, x, network_vector(net, name.text, network_cols(net, x)));
}

void refuse_extra_layer(network *net, const char *name) {
    refuse_tensor(net, name, "past the last layer in its config");
}

value_id layer_rms_norm(network *net, const char *stem, value_id x, size_t group, float epsilon) {
    value_id gain = network_vector(net, name_with(stem, ".weight").text, group);
    return build_rms_norm(&net->b, x, gain, epsilon);
}

value_id layer_plain_norm(network *net, value_id x, size_t group, float factor, float epsilon) {
    return build_rms_norm(&net->b, x, network_filled(net, "plain norm", factor, group), epsilon);
}

value_id layer_norm(network *net, const char *stem, value_id x, float epsilon) {
    value_id gain = network_vector(net, name_with(stem, ".weight").text, network_cols(net, x));
    value_id bias = network_vector(net, name_with(stem, ".bias").text, network_cols(net, x));
    return build_layer_norm(&net->b, x, gain, bias, epsilon);
}

value_id layer_ffn(network *net, const ffn_matrices *matrices, value_id x,
                   activation_kind activation, bias_rule rule) {
    value_id h[2];
    if (matrices->gate.stem) {
        layer_projections(net, (projection[]){matrices->gate, matrices->up}, 2, x, rule, h);
        x = build_glu(&net->b, h[0], h[1], activation);
    } else {
        layer_projections(net, &matrices->up, 1, x, rule, h);
        x = build_activate(&net->b, h[0], activation);
    }
    layer_projections(net, &matrices->down, 1, x, rule, h);
    return h[0];
}

value_id layer_swiglu(network *net, const char *stem, value_id x) {
    tensor_name gate = name_with(stem, ".gate_proj"), up = name_with(stem, ".up_proj");
    tensor_name down = name_with(stem, ".down_proj");
    ffn_matrices matrices = {{.stem = gate.text}, {.stem = up.text}, {.stem = down.text}};
    return layer_ffn(net, &matrices, x, ACTIVATION_SILU, NO_BIAS);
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
