#include "music/codec_layers.h"

#include <math.h>

#include "base/alloc.h"

static value_id snake_vector(network *net, const char *name, size_t count, snake_kind kind,
                             bool inverted) {
    float *values;
    if (network_failed(net) || tensor_read_floats(net->file, network_name(net, name).text,
                                                  SHAPE(count), &values, &net->b.error) != KEEL_OK)
        return NO_VALUE;
    for (size_t i = 0; i < count; i++) {
        if (kind == SNAKE_LOGARITHMIC) values[i] = expf(values[i]);
        if (inverted) values[i] = 1 / (values[i] + 1e-9f);
    }
    value_id vector = network_constant(net, name, values, 1, count);
    mem_free(values);
    return vector;
}

value_id codec_snake(network *net, const char *stem, value_id x, snake_kind kind) {
    size_t count = network_cols(net, x);
    tensor_name alpha = name_with(stem, ".alpha");
    tensor_name beta = kind == SNAKE_LOGARITHMIC ? name_with(stem, ".beta") : alpha;
    value_id frequency = snake_vector(net, alpha.text, count, kind, false);
    value_id gain = snake_vector(net, beta.text, count, kind, true);
    return build_snake(&net->b, x, frequency, gain);
}

value_id codec_residual_units(network *net, value_id x, snake_kind kind) {
    static const size_t dilations[] = {1, 3, 9};
    tensor_name scope = net->scope;
    for (size_t unit = 0; unit < COUNT_OF(dilations); unit++) {
        network_scope(net, "%sres_unit%zu.", scope.text, unit + 1);
        value_id h = codec_snake(net, "snake1", x, kind);
        h = layer_conv(net, "conv1", h, dilations[unit]);
        h = codec_snake(net, "snake2", h, kind);
        h = layer_conv(net, "conv2", h, 1);
        x = build_add(&net->b, h, x);
    }
    net->scope = scope;
    return x;
}

/* By the last that is there, so that one missing before it is named. */
size_t codec_count_blocks(network *net, const char *stem) {
    tensor_name scope = net->scope;
    size_t count = MAX_CODEC_BLOCKS + 1;
    for (; count > 1; count--) {
        network_scope(net, "%s%s.%zu.", scope.text, stem, count - 1);
        if (network_has(net, "snake1.alpha") || network_has(net, "res_unit1.conv1.bias")) break;
    }
    net->scope = scope;
    if (count > MAX_CODEC_BLOCKS && !network_failed(net))
        error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                  "%s: %s has more than %d blocks", gguf_path(net->file), net->title,
                  MAX_CODEC_BLOCKS);
    return MIN(count, MAX_CODEC_BLOCKS);
}
