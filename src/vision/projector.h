/* What each type of projector is written with. Most are vision transformers: a tile is cut into
 * patches, which attend to each other, and each square of patches then becomes one token. */
#pragma once

#include "model/keys.h"
#include "nn/layers.h"
#include "vision/vision.h"

typedef struct {
    uint32_t layers, width, heads, head_size;
    uint32_t patch, merge;         /* the sides of a patch in pixels, and of a token in patches */
    uint32_t tile_side;            /* in pixels, if all tiles are one square */
    uint32_t longest_side;         /* in pixels, of a picture that is cut into such tiles */
    size_t min_tokens, max_tokens; /* of one tile */
    size_t position_rows;          /* in the table of learned positions */
    float epsilon, mean[3], deviation[3];
} vision_config;

/* The graph, while it is built. The patches of one token are neighbouring rows. */
typedef struct {
    network *net;
    builder *b;
    const vision_config *config;
    value_id learned; /* each patch's learned position */
    value_id places;  /* I32 [patches, 2]: each one's column and row */
    value_id members; /* I32 [tokens, merge * merge]: each one's patches */
    kv_store store;
} tower;

/* A patch's learned position is a weighted sum of rows of the table. */
typedef struct {
    size_t count, rows[4];
    float shares[4];
} position_mix;

typedef struct {
    size_t x, y, columns, rows; /* in patches */
} patch_place;

typedef struct {
    const char *name;
    const char *architectures; /* of the language models that take it */
    /* Reads its own keys. The config has the common ones, and the caller's counts of tokens. */
    void (*configure)(key_reader *keys, vision_config *config);
    keel_status (*cut)(const vision_config *config, const picture *whole, tiled_picture *cut,
                       keel_error *err);
    position_mix (*position)(const vision_config *config, patch_place place);
    /* From the embedded patches to the tokens' rows. */
    value_id (*build)(tower *t, value_id x);
    bool is_bare; /* It has no layers, and `build` takes the patches' pixels. */
} projector;

extern const projector gemma3_projector, gemma4v_projector, gemma4uv_projector, idefics3_projector,
    qwen3vl_projector;

/* Adds a tile with the text before it, for the caller to give its pixels. NULL if out of memory. */
picture_tile *tiled_picture_add(tiled_picture *cut, const char *before);

/* The same, with all of `whole` resized as its pixels. */
keel_status tiled_picture_add_resized(tiled_picture *cut, const char *before, const picture *whole,
                                      size_t width, size_t height, resize_filter filter,
                                      keel_error *err);

/* Blocks. Files from llama.cpp and from Ollama name some tensors differently. */

/* `usual`, unless only `other` has a weight in the network's scope. */
const char *tower_stem(const tower *t, const char *usual, const char *other);

/* Enters the scope of a layer, or with the count of layers, leaves the last. */
void tower_enter(tower *t, uint32_t layer);

/* The table for build_rope that turns `pairs` pairs by the patch's place on each of `axes`. */
value_id tower_rope_table(tower *t, float base, size_t pairs, const char *axes);

/* Every patch sees every other. A `scale` of zero is the usual one. */
value_id tower_attend(tower *t, value_id q, value_id k, value_id v, float scale);

/* SigLIP's layer, with LayerNorms, biases and an ungated FFN. The table may be NO_VALUE. */
value_id tower_layer(tower *t, value_id x, value_id rope_table);

/* A row for each token: its patches side by side, or their mean. */
value_id tower_join(tower *t, value_id x);
value_id tower_pool(tower *t, value_id x);
