/* PyTorch's convolutions as OP_CONV. Their weights are rearranged at load, without loss. */
#include <math.h>

#include "base/alloc.h"
#include "nn/layers.h"

typedef enum { PLAIN, TRANSPOSED, STRIDED } conv_kind;

/* The file holds [outputs, inputs, kernel], or for a transposed one [inputs, outputs, kernel]. */
typedef struct {
    tensor_name direction, magnitude; /* the second is empty without weight norm */
    size_t outer, middle, kernel;
    conv_kind kind;
    size_t first_tap; /* of a strided one's half */
} conv_recipe;

static void apply_magnitudes(const conv_recipe *r, const float *magnitudes, float *stored) {
    size_t count = r->middle * r->kernel;
    for (size_t o = 0; o < r->outer; o++, stored += count) {
        double squares = 0;
        for (size_t i = 0; i < count; i++) squares += (double)stored[i] * stored[i];
        float factor = (float)(magnitudes[o] / sqrt(squares));
        for (size_t i = 0; i < count; i++) stored[i] *= factor;
    }
}

static void rearrange_plain(const conv_recipe *r, const float *stored, float *weights) {
    for (size_t o = 0; o < r->outer; o++, stored += r->middle * r->kernel)
        for (size_t tap = 0; tap < r->kernel; tap++)
            for (size_t i = 0; i < r->middle; i++) *weights++ = stored[i * r->kernel + tap];
}

/* The second half of the kernel belongs to the row before, which is tap 0. The inputs go a few at a
 * time, so that each cache line is visited once. */
static void rearrange_transposed(const conv_recipe *r, const float *stored, float *weights) {
    enum { TOGETHER = 32 };
    size_t inputs = r->outer, outputs = r->middle, stride = r->kernel / 2;
    for (size_t first = 0; first < inputs; first += TOGETHER)
        for (size_t o = 0; o < outputs; o++)
            for (size_t k = 0; k < r->kernel; k++) {
                size_t tap = k < stride, phase = tap ? k : k - stride;
                float *to = weights + ((phase * outputs + o) * 2 + tap) * inputs;
                for (size_t i = first; i < MIN(first + TOGETHER, inputs); i++)
                    to[i] = stored[(i * outputs + o) * r->kernel + k];
            }
}

/* Half a stride of rows, side by side, meets two parts of the kernel that are a stride apart. */
static void rearrange_strided(const conv_recipe *r, const float *stored, float *weights) {
    size_t stride = r->kernel / 2;
    for (size_t o = 0; o < r->outer; o++, stored += r->middle * r->kernel)
        for (size_t part = r->first_tap; part < r->kernel; part += stride)
            for (size_t tap = part; tap < part + stride / 2; tap++)
                for (size_t i = 0; i < r->middle; i++) *weights++ = stored[i * r->kernel + tap];
}

static keel_status make_weights(const gguf_file *file, const void *recipe, float *weights,
                                keel_error *err) {
    const conv_recipe *r = recipe;
    float *stored, *magnitudes = NULL;
    keel_status status = tensor_read_floats(file, r->direction.text,
                                            SHAPE(r->outer, r->middle, r->kernel), &stored, err);
    if (status == KEEL_OK && r->magnitude.text[0])
        status = tensor_read_floats(file, r->magnitude.text, SHAPE(r->outer), &magnitudes, err);
    if (status == KEEL_OK) {
        if (magnitudes) apply_magnitudes(r, magnitudes, stored);
        if (r->kind == PLAIN) rearrange_plain(r, stored, weights);
        if (r->kind == TRANSPOSED) rearrange_transposed(r, stored, weights);
        if (r->kind == STRIDED) rearrange_strided(r, stored, weights);
    }
    mem_free(stored);
    mem_free(magnitudes);
    return status;
}

/* The ends of the names of a weight's direction and magnitude. */
static const char *const *weight_suffixes(const network *net, const char *stem) {
    static const char *const suffixes[][2] = {
        {".weight", NULL},
        {".weight_v", ".weight_g"},
        {".parametrizations.weight.original1", ".parametrizations.weight.original0"}};
    size_t i = COUNT_OF(suffixes) - 1;
    while (i && !network_has(net, name_with(stem, suffixes[i][0]).text)) i--;
    return suffixes[i];
}

size_t layer_conv_inputs(network *net, const char *stem) {
    return network_side(net, name_with(stem, weight_suffixes(net, stem)[0]).text, 1);
}

size_t layer_conv_kernel(network *net, const char *stem) {
    return network_side(net, name_with(stem, weight_suffixes(net, stem)[0]).text, 0);
}

static conv_recipe find_weights(network *net, const char *stem, size_t inputs, conv_kind kind) {
    bool transposed = kind == TRANSPOSED;
    const char *const *suffixes = weight_suffixes(net, stem);
    tensor_name direction = name_with(stem, suffixes[0]);
    conv_recipe r = {.direction = network_name(net, direction.text), .kind = kind};
    if (suffixes[1]) r.magnitude = network_name(net, name_with(stem, suffixes[1]).text);
    r.kernel = layer_conv_kernel(net, stem);
    r.middle = transposed ? network_side(net, direction.text, 1) : inputs;
    r.outer = transposed ? inputs : network_side(net, direction.text, 2);

    const gguf_tensor *tensor;
    keel_error *err = &net->b.error;
    if (!network_failed(net))
        (void)tensor_get_shaped(net->file, r.direction.text, SHAPE(r.outer, r.middle, r.kernel),
                                &tensor, err);
    if (!network_failed(net) && r.magnitude.text[0])
        (void)tensor_get_shaped(net->file, r.magnitude.text, SHAPE(r.outer), &tensor, err);
    if (!network_failed(net) && (kind == PLAIN ? r.kernel % 2 == 0 : r.kernel % 4 != 0))
        error_set(err, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                  "%s: tensor %s has a kernel of %zu, but keel needs %s", gguf_path(net->file),
                  r.direction.text, r.kernel,
                  kind == PLAIN ? "an odd one" : "twice an even stride");
    return r;
}

static value_id convolve(network *net, const char *stem, value_id x, const conv_recipe *r,
                         conv_settings settings, bool has_bias) {
    size_t outputs = r->kind == TRANSPOSED ? r->middle : r->outer;
    value_id weight =
        network_computed(net, name_with(stem, ".weight").text, settings.phases * outputs,
                         settings.taps * network_cols(net, x), make_weights, r, sizeof *r);
    tensor_name name = name_with(stem, ".bias");
    value_id bias = has_bias ? network_vector(net, name.text, outputs)
                             : network_constant(net, name.text, NULL, 1, outputs);
    return build_conv(&net->b, weight, x, bias, &settings);
}

static value_id plain_conv(network *net, const char *stem, value_id x, size_t dilation,
                           bool has_bias) {
    conv_recipe r = find_weights(net, stem, network_cols(net, x), PLAIN);
    conv_settings settings = {r.kernel, dilation, .padding = r.kernel / 2 * dilation, .phases = 1};
    return convolve(net, stem, x, &r, settings, has_bias);
}

value_id layer_conv(network *net, const char *stem, value_id x, size_t dilation) {
    return plain_conv(net, stem, x, dilation, true);
}

value_id layer_conv_without_bias(network *net, const char *stem, value_id x) {
    return plain_conv(net, stem, x, 1, false);
}

value_id layer_conv_transposed(network *net, const char *stem, value_id x) {
    conv_recipe r = find_weights(net, stem, network_cols(net, x), TRANSPOSED);
    size_t stride = r.kernel / 2;
    conv_settings settings = {
        .taps = 2, .dilation = 1, .padding = 1, .phases = stride, .skip = stride / 2};
    return convolve(net, stem, x, &r, settings, true);
}

/* The padding is half a stride. So the first half of each stride's rows bears on its own output and
 * the one before, and the second half on its own and the next: two taps each, and none wasted. */
value_id layer_conv_strided(network *net, const char *stem, value_id x, const value_id halves[2]) {
    conv_recipe r = find_weights(net, stem, network_cols(net, x), STRIDED);
    value_id sum = NO_VALUE;
    for (size_t half = 0; half < 2; half++) {
        value_id rows = build_gather(&net->b, x, halves[half]);
        r.first_tap = half ? 0 : r.kernel / 4;
        conv_settings settings = {.taps = 2, .dilation = 1, .padding = half, .phases = 1};
        value_id part = convolve(net, stem, rows, &r, settings, !half);
        sum = half ? build_add(&net->b, part, sum) : part;
    }
    return sum;
}
