/* A model's eyes: the projector that turns a picture into rows of embeddings.
 *
 *     vision_open, vision_load; then for each picture vision_cut, and vision_encode for its tiles
 *
 * Any thread may cut pictures. Only the thread that runs the devices may encode them. */
#pragma once

#include "device/devices.h"
#include "media/picture.h"
#include "model/model.h"
#include "runtime/options.h"

typedef struct vision vision;

enum { MAX_PICTURE_TOKENS = 16384 };

typedef struct {
    /* Of a picture, for projectors that take any size. Zero is the projector's default. */
    size_t min_tokens, max_tokens;
    bool stays_on_cpu;
} vision_options;

typedef struct {
    const char *projector;          /* its type, as GGUF names it */
    size_t width;                   /* of a row of embeddings */
    uint8_t digest[32];             /* sets it apart from other projectors */
    uint64_t weight_bytes;          /* in its file */
    uint64_t host_bytes, gpu_bytes; /* once it is loaded */
} vision_info;

/* Opens the projector at `path`. With NULL it opens the one inside the model's file, where Ollama
 * puts it, or gives NULL if there is none. No large tensor is read. */
keel_status vision_open(const model *m, const char *path, vision_options options, vision **opened,
                        keel_error *err);
void vision_close(vision *v); /* before its devices and its model; NULL does nothing */

const vision_info *vision_describe(const vision *v);

/* Loads it once, before the engine, and changes the engine's options to take its pictures and to
 * leave it its memory. */
keel_status vision_load(vision *v, const device_set *devices, engine_options *engine,
                        keel_error *err);

/* A part of a picture that is encoded on its own. Its tokens are a grid, row by row. */
typedef struct {
    char before[96]; /* the prompt's text before it, with control tokens spelled out */
    picture pixels;
    size_t columns, rows;
} picture_tile;

typedef struct {
    picture_tile *tiles;
    size_t count, capacity;
    const char *after; /* the last tile */
} tiled_picture;

/* Resizes and cuts a picture as the model's authors do. Free `cut` even after a failure. */
keel_status vision_cut(const vision *v, const picture *whole, tiled_picture *cut, keel_error *err);
void tiled_picture_free(tiled_picture *cut);

/* Gives a row for each of the tile's tokens. */
keel_status vision_encode(vision *v, const picture_tile *tile, float *embeddings, keel_error *err);
