/* Gemma 4's projectors. The layers are Gemma's own, and every picture is scaled to one area. */
#include <math.h>

#include "base/alloc.h"
#include "vision/projector.h"

enum { USUAL_TOKENS = 280 };

static void configure(key_reader *keys, vision_config *config) {
    config->merge = key_uint_or(keys, "vision.projector.scale_factor", 1, 16, 3);
    if (!config->max_tokens) config->max_tokens = MAX(config->min_tokens, USUAL_TOKENS);
    /* The model maps the processor's pixels from 0..1 to -1..1 itself, whatever the keys say. */
    for (int c = 0; c < 3; c++) config->mean[c] = config->deviation[c] = 0.5f;
    if (config->position_rows / 2 < config->merge || config->head_size % 4)
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "the learned positions must span a token, and the head size be a multiple of 4");
}

static keel_status cut_picture(const vision_config *config, const picture *whole,
                               tiled_picture *cut, keel_error *err) {
    size_t unit = (size_t)config->patch * config->merge, most = config->max_tokens;
    double width = (double)whole->width, height = (double)whole->height;
    double factor = sqrt((double)(most * unit * unit) / (width * height));
    size_t longest = MIN(most, config->position_rows / 2 / config->merge);
    size_t columns = MIN(MAX((size_t)(factor * width / (double)unit), 1), longest);
    size_t rows = MIN(MAX((size_t)(factor * height / (double)unit), 1), longest);
    cut->after = "<image|>";
    return tiled_picture_add_resized(cut, "<|image>", whole, columns * unit, rows * unit,
                                     RESIZE_BICUBIC, err);
}

/* The first half of the table is for columns, and the second for rows. */
static position_mix position(const vision_config *config, patch_place place) {
    return (position_mix){2, {place.x, config->position_rows / 2 + place.y}, {1, 1}};
}

/* Infinite if the file sets no limit. */
static float read_limit(tower *t, const char *stem, const char *suffix, float none) {
    tensor_name name = network_name(t->net, name_with(stem, suffix).text);
    const gguf_tensor *tensor;
    if (!network_failed(t->net) && gguf_find_tensor(t->net->file, name.text) &&
        tensor_get_shaped(t->net->file, name.text, SHAPE(1), &tensor, &t->b->error) == KEEL_OK)
        type_decode_row(tensor->type, tensor->data, tensor->weights, &none);
    return none;
}

static value_id add_number(tower *t, value_id x, float number) {
    return build_add(t->b, x, network_constant(t->net, "limit", &number, 1, 1));
}

/* The smaller models were trained with limits on each product's input and output. Those are mapped
 * onto the fixed ones of CLAMPED_UP, which is clamp(x, -7, 7) + 1. */
static value_id clamp(tower *t, const char *stem, const char *side, value_id x) {
    float low = read_limit(t, stem, name_with(side, "_min").text, -INFINITY);
    float high = read_limit(t, stem, name_with(side, "_max").text, INFINITY);
    if (low < -1e30f && high > 1e30f) return x;
    float middle = (high + low) / 2, unit = (high - low) / 14;
    if (!(unit > 0 && unit < 1e6f) && !network_failed(t->net))
        error_set(&t->b->error, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "%s: the limits of %s%s are %g and %g", gguf_path(t->net->file),
                  network_name(t->net, stem).text, side, (double)low, (double)high);
    x = build_scale(t->b, add_number(t, x, -middle), 1 / unit);
    x = build_activate(t->b, x, ACTIVATION_CLAMPED_UP);
    return add_number(t, build_scale(t->b, x, unit), middle - unit);
}

static value_id linear(tower *t, const char *stem, value_id x) {
    x = layer_linear_without_bias(t->net, stem, clamp(t, stem, ".input", x));
    return clamp(t, stem, ".output", x);
}

static value_id norm(tower *t, const char *stem, value_id x, size_t size) {
    return layer_rms_norm(t->net, stem, x, size, t->config->epsilon);
}

/* Each half of a head is rotated as a head of its own: the first by column, the second by row. */
static value_id rotate(tower *t, value_id x, const value_id tables[2]) {
    size_t heads = t->config->heads, half = t->config->head_size / 2;
    value_id halves[2];
    for (size_t i = 0; i < 2; i++) {
        halves[i] = build_slice_heads(t->b, x, heads, i * half, half);
        halves[i] = build_rope(t->b, halves[i], tables[i], half, ROPE_HALVES);
    }
    return build_concat(t->b, halves[0], halves[1], heads);
}

static value_id layer(tower *t, value_id x, const value_id tables[2]) {
    size_t width = t->config->width, head = t->config->head_size;
    value_id h = norm(t, "ln1", x, width);
    value_id q = rotate(t, norm(t, "attn_q_norm", linear(t, "attn_q", h), head), tables);
    value_id k = rotate(t, norm(t, "attn_k_norm", linear(t, "attn_k", h), head), tables);
    value_id v = layer_plain_norm(t->net, linear(t, "attn_v", h), head, 1, t->config->epsilon);
    h = linear(t, "attn_out", tower_attend(t, q, k, v, 1));
    x = build_add(t->b, norm(t, "attn_post_norm", h, width), x);

    h = norm(t, "ln2", x, width);
    value_id gate = linear(t, "ffn_gate", h), up = linear(t, "ffn_up", h);
    h = linear(t, "ffn_down", build_glu(t->b, gate, up, ACTIVATION_GELU_TANH));
    x = build_add(t->b, norm(t, "ffn_post_norm", h, width), x);
    if (!network_has(t->net, "out_scale.weight")) return x;
    return build_mul(t->b, x, network_vector(t->net, "out_scale.weight", 1));
}

static value_id project(tower *t, value_id x) {
    x = layer_plain_norm(t->net, x, t->config->width, 1, t->config->epsilon);
    return linear(t, "mm.input_projection", x);
}

static value_id build(tower *t, value_id x) {
    size_t width = t->config->width;
    value_id tables[2];
    tables[0] = tower_rope_table(t, 100, t->config->head_size / 4, "x");
    tables[1] = tower_rope_table(t, 100, t->config->head_size / 4, "y");
    for (uint32_t i = 0; i < t->config->layers; i++) {
        tower_enter(t, i);
        x = layer(t, x, tables);
    }
    tower_enter(t, t->config->layers);
    x = build_scale(t->b, tower_pool(t, x), sqrtf((float)width));
    if (network_has(t->net, "v.std_bias")) {
        /* The graph cannot subtract, so the sign is turned before and after. */
        x = build_scale(t->b, x, -1);
        x = build_add(t->b, x, network_vector(t->net, "v.std_bias", width));
        x = build_mul(t->b, x, network_vector(t->net, "v.std_scale", width));
        x = build_scale(t->b, x, -1);
    }
    return project(t, x);
}

const projector gemma4v_projector = {.name = "gemma4v",
                                     .architectures = "gemma4",
                                     .configure = configure,
                                     .cut = cut_picture,
                                     .position = position,
                                     .build = build};

/* The 12B has no layers. Each token is one large patch, and the language model does the rest. */

static void configure_unified(key_reader *keys, vision_config *config) {
    config->patch *= key_uint_or(keys, "vision.projector.scale_factor", 1, 4, 3);
    config->merge = 1;
    if (!config->max_tokens) config->max_tokens = MAX(config->min_tokens, USUAL_TOKENS);
    for (int c = 0; c < 3; c++) config->mean[c] = 0, config->deviation[c] = 1;
    if (config->position_rows < 2)
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "the learned positions must span a token");
}

static value_id build_unified(tower *t, value_id pixels) {
    const float epsilon = 1e-5f;
    value_id x = layer_norm(t->net, "v.patch_norm.1", pixels, epsilon);
    x = layer_norm(t->net, "v.patch_norm.2", layer_linear(t->net, "v.patch_embd", x), epsilon);
    x = layer_norm(t->net, "v.patch_norm.3", build_add(t->b, x, t->learned), epsilon);
    return project(t, x);
}

const projector gemma4uv_projector = {.name = "gemma4uv",
                                      .architectures = "gemma4",
                                      .configure = configure_unified,
                                      .cut = cut_picture,
                                      .position = position,
                                      .build = build_unified,
                                      .is_bare = true};
