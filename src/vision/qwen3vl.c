/* The projector of Qwen3-VL and later Qwens. A picture keeps its size, within limits. */
#include <math.h>

#include "vision/projector.h"

static void configure(key_reader *keys, vision_config *config) {
    config->merge = key_uint_or(keys, "vision.spatial_merge_size", 1, 16, 2);
    if (!config->max_tokens) config->max_tokens = MAX(config->min_tokens, 4096);
    if (!config->min_tokens) config->min_tokens = MIN(config->max_tokens, 64);
    size_t side = (size_t)sqrt((double)config->position_rows);
    if (side * side != config->position_rows || config->head_size % 4)
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "the learned positions must be a square, and the head size a multiple of 4");
}

/* As transformers' smart_resize, but a very thin picture is squeezed to fit, and not refused. */
static keel_status cut_picture(const vision_config *config, const picture *whole,
                               tiled_picture *cut, keel_error *err) {
    size_t unit = (size_t)config->patch * config->merge;
    double side = (double)unit, width = (double)whole->width, height = (double)whole->height;
    double least = (double)config->min_tokens, most = (double)config->max_tokens;
    double columns = rint(width / side), rows = rint(height / side);
    if (columns * rows > most) {
        double shrink = sqrt(width * height / (most * side * side));
        columns = fmax(1, floor(width / shrink / side));
        rows = fmax(1, floor(height / shrink / side));
    } else if (columns * rows < least) {
        double grow = sqrt(least * side * side / (width * height));
        columns = ceil(width * grow / side);
        rows = ceil(height * grow / side);
    }
    rows = fmin(rows, most);
    if (columns >= rows)
        columns = fmin(columns, floor(most / rows));
    else
        rows = fmax(1, fmin(rows, floor(most / columns)));
    cut->after = "<|vision_end|>";
    return tiled_picture_add_resized(cut, "<|vision_start|>", whole, (size_t)columns * unit,
                                     (size_t)rows * unit, RESIZE_BICUBIC, err);
}

/* The square table is stretched over the picture, corner to corner. */
static position_mix position(const vision_config *config, patch_place place) {
    size_t side = (size_t)sqrt((double)config->position_rows), last = side - 1;
    double x = (double)(place.x * last) / (double)MAX(place.columns - 1, 1);
    double y = (double)(place.y * last) / (double)MAX(place.rows - 1, 1);
    size_t left = (size_t)x, top = (size_t)y;
    size_t right = MIN(left + 1, last), bottom = MIN(top + 1, last);
    float across = (float)(x - (double)left), down = (float)(y - (double)top);
    return (position_mix){
        4,
        {top * side + left, top * side + right, bottom * side + left, bottom * side + right},
        {(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across}};
}

static value_id merger(tower *t, const char *first, const char *second, value_id joined) {
    value_id h = layer_linear(t->net, first, joined);
    h = build_activate(t->b, h, ACTIVATION_GELU);
    return layer_linear(t->net, second, h);
}

static value_id beside(tower *t, value_id x, value_id y) {
    return x == NO_VALUE ? y : y == NO_VALUE ? x : build_concat(t->b, x, y, 1);
}

/* Qwen3-VL also merges the results of a few layers, for its language model's first layers. */
static value_id add_deep_features(tower *t, uint32_t layer, value_id x, value_id earlier) {
    network_scope(t->net, "v.deepstack.%u.", layer);
    if (!network_has(t->net, "norm.weight")) return earlier;
    value_id h = layer_norm(t->net, "norm", tower_join(t, x), t->config->epsilon);
    return beside(t, earlier, merger(t, "fc1", "fc2", h));
}

static value_id build(tower *t, value_id x) {
    value_id table = tower_rope_table(t, 10000, t->config->head_size / 4, "yx"), deep = NO_VALUE;
    for (uint32_t i = 0; i < t->config->layers; i++) {
        tower_enter(t, i);
        x = tower_layer(t, x, table);
        deep = add_deep_features(t, i, x, deep);
    }
    tower_enter(t, t->config->layers);
    x = layer_norm(t->net, tower_stem(t, "v.post_ln", "v.merger.norm"), x, t->config->epsilon);
    x = merger(t, tower_stem(t, "mm.0", "v.merger.linear_fc1"),
               tower_stem(t, "mm.2", "v.merger.linear_fc2"), tower_join(t, x));
    return beside(t, x, deep);
}

const projector qwen3vl_projector = {.name = "qwen3vl_merger",
                                     .architectures =
                                         "qwen35 qwen35moe qwen3vl qwen3vlmoe qwen4exp",
                                     .configure = configure,
                                     .cut = cut_picture,
                                     .position = position,
                                     .build = build};
