/* The projectors of Idefics3 (SmolVLM) and Gemma 3, which both encode square tiles with SigLIP. */
#include <stdio.h>

#include "base/alloc.h"
#include "vision/projector.h"

/* Idefics3's processor never scales a picture past this. */
enum { MAX_TILED_SIDE = 4096 };

static void configure_tiles(key_reader *keys, vision_config *config, uint32_t usual_merge) {
    config->merge = key_uint_or(keys, "vision.projector.scale_factor", 1, 16, usual_merge);
    config->tile_side = key_uint(keys, "vision.image_size", 16, MAX_TILED_SIDE);
    size_t side = config->tile_side / config->patch, tokens = side / config->merge;
    if (!side || side % config->merge || side * side != config->position_rows)
        key_invalid(keys, "vision.image_size", config->tile_side,
                    "hold whole tokens, and a patch for each learned position");
    config->min_tokens = config->max_tokens = tokens * tokens;
}

static position_mix position(const vision_config *config, patch_place place) {
    (void)config;
    return (position_mix){1, {place.y * place.columns + place.x}, {1}};
}

static value_id siglip(tower *t, value_id x) {
    for (uint32_t i = 0; i < t->config->layers; i++) {
        tower_enter(t, i);
        x = tower_layer(t, x, NO_VALUE);
    }
    tower_enter(t, t->config->layers);
    return layer_norm(t->net, tower_stem(t, "v.post_ln", "v.post_layernorm"), x,
                      t->config->epsilon);
}

/* Idefics3 */

static void configure_idefics3(key_reader *keys, vision_config *config) {
    configure_tiles(keys, config, 2);
    uint32_t most = MIN(MAX_TILED_SIDE, 8 * config->tile_side);
    config->longest_side = key_uint_or(keys, "vision.preproc_image_size", 1, most, 0);
}

/* The longer side becomes `longest`, rounded up to `unit`. The arithmetic is transformers'. */
static void scale_sides(const picture *from, size_t longest, size_t unit, size_t *width,
                        size_t *height) {
    double ratio = (double)from->width / (double)from->height;
    bool is_wide = from->width >= from->height;
    size_t shorter = (size_t)(is_wide ? (double)longest / ratio : (double)longest * ratio);
    shorter = MAX(round_up(shorter, unit), unit == 2 ? 1 : unit);
    *width = is_wide ? longest : shorter;
    *height = is_wide ? shorter : longest;
}

static keel_status cut_grid(const picture *whole, size_t side, tiled_picture *cut,
                            keel_error *err) {
    for (size_t row = 0; row < whole->height / side; row++) {
        for (size_t column = 0; column < whole->width / side; column++) {
            char before[96];
            snprintf(before, sizeof before, "%s<fake_token_around_image><row_%zu_col_%zu>",
                     row && !column ? "\n" : "", row + 1, column + 1);
            picture_tile *tile = tiled_picture_add(cut, before);
            if (tile) tile->pixels = (picture){side, side, mem_alloc(side * side, 3)};
            if (!tile || !tile->pixels.rgb) return FAIL_MEMORY(err, "the picture's tiles");
            for (size_t y = 0; y < side; y++)
                memcpy(tile->pixels.rgb + 3 * y * side,
                       whole->rgb + 3 * ((row * side + y) * whole->width + column * side),
                       3 * side);
        }
    }
    return KEEL_OK;
}

/* Scales the picture, stretches it to whole tiles and cuts it. A last tile shows all of it. */
static keel_status cut_idefics3(const vision_config *config, const picture *whole,
                                tiled_picture *cut, keel_error *err) {
    size_t side = config->tile_side, width, height;
    size_t longest = config->longest_side ? config->longest_side : side;
    picture scaled, stretched;
    scale_sides(whole, longest, 2, &width, &height);
    TRY(picture_resize(whole, width, height, RESIZE_LANCZOS, &scaled, err));
    scale_sides(&scaled, round_up(MAX(width, height), side), side, &width, &height);
    keel_status status = picture_resize(&scaled, width, height, RESIZE_LANCZOS, &stretched, err);
    picture_free(&scaled);
    if (status == KEEL_OK && MAX(width, height) > side)
        status = cut_grid(&stretched, side, cut, err);
    const char *before = cut->count ? "\n\n<fake_token_around_image><global-img>"
                                    : "<fake_token_around_image><global-img>";
    if (status == KEEL_OK)
        status =
            tiled_picture_add_resized(cut, before, &stretched, side, side, RESIZE_LANCZOS, err);
    picture_free(&stretched);
    cut->after = "<fake_token_around_image>";
    return status;
}

static value_id build_idefics3(tower *t, value_id x) {
    x = tower_join(t, siglip(t, x));
    return layer_linear_without_bias(t->net, "mm.model.fc", x);
}

const projector idefics3_projector = {.name = "idefics3",
                                      .architectures = "llama granite",
                                      .configure = configure_idefics3,
                                      .cut = cut_idefics3,
                                      .position = position,
                                      .build = build_idefics3};

/* Gemma 3 */

static void configure_gemma3(key_reader *keys, vision_config *config) {
    configure_tiles(keys, config, 4);
}

static keel_status cut_gemma3(const vision_config *config, const picture *whole, tiled_picture *cut,
                              keel_error *err) {
    cut->after = "<end_of_image>\n\n";
    return tiled_picture_add_resized(cut, "\n\n<start_of_image>", whole, config->tile_side,
                                     config->tile_side, RESIZE_BILINEAR, err);
}

/* The file holds the matrix with a row for each input. */
static value_id project_transposed(tower *t, const char *stem, value_id x) {
    tensor_name name = name_with(stem, ".weight");
    size_t inputs = t->config->width, outputs = network_side(t->net, name.text, 0);
    float *stored;
    if (network_failed(t->net) ||
        tensor_read_floats(t->net->file, name.text, SHAPE(inputs, outputs), &stored,
                           &t->b->error) != KEEL_OK)
        return NO_VALUE;
    float *turned = NEW_ARRAY(float, inputs *outputs);
    if (!turned) (void)FAIL_MEMORY(&t->b->error, "the projector");
    for (size_t i = 0; turned && i < inputs * outputs; i++)
        turned[i % outputs * inputs + i / outputs] = stored[i];
    value_id weight = network_constant(t->net, name.text, turned, outputs, inputs);
    mem_free(turned);
    mem_free(stored);
    return build_matmul(t->b, weight, x);
}

static value_id build_gemma3(tower *t, value_id x) {
    x = tower_pool(t, siglip(t, x));
    x = layer_rms_norm(t->net, tower_stem(t, "mm.soft_emb_norm", "mm.mm_soft_emb_norm"), x,
                       t->config->width, t->config->epsilon);
    return project_transposed(t, tower_stem(t, "mm.input_projection", "mm.mm_input_projection"), x);
}

const projector gemma3_projector = {.name = "gemma3",
                                    .architectures = "gemma3",
                                    .configure = configure_gemma3,
                                    .cut = cut_gemma3,
                                    .position = position,
                                    .build = build_gemma3};
