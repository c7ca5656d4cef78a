/* Streams tensors from mapped inputs to a GGUF file, a few megabytes at a time. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert.h"
#include "hub/convert/recipe.h"

/* See tensor_source. */
typedef struct {
    const model_config *config;
    const layer_config *layer;
    index_map *row, *column;
} part_order;

/* Rows that come from one tensor of the input. */
typedef struct {
    const uint8_t *data;
    tensor_type type;
    size_t rows;
    size_t row_weights;
    bool is_mapped;     /* part of a file_map, so its pages can be dropped once read */
    size_t head_rows;   /* if not 0, the two halves of each run of this many rows are interleaved */
    float shift, scale; /* if scale is not 0, each weight becomes (weight + shift) * scale */
    float (*value)(float stored); /* if not NULL, applied before that */
    part_order order;
    size_t stored_weights; /* of the whole input, which a part that is reordered must give */
    /* If not NULL, `data` has only the codes of MXFP4 blocks, in transformers' order, and this has
     * their scales. */
    const uint8_t *scales;
    size_t row_blocks; /* from one such row to the next */
} tensor_part;

typedef struct {
    char name[64]; /* ggml's limit */
    int dim_count;
    size_t dims[GGUF_MAX_DIMS];
    tensor_type type; /* where the recipe does not apply */
    bool keeps_type;  /* whatever the recipe */
    size_t part_count;
} planned_tensor;

/* Start from {0}. The parts are in the order of their tensors. */
typedef struct {
    planned_tensor *tensors;
    size_t count, capacity;
    tensor_part *parts;
    size_t part_count, part_capacity;
    model_outline outline;
} tensor_plan;

/* A new tensor has no parts. A part goes to the newest tensor. */
keel_status tensor_plan_add(tensor_plan *plan, const planned_tensor *tensor, keel_error *err);
keel_status tensor_plan_add_part(tensor_plan *plan, tensor_part part, keel_error *err);
void tensor_plan_free(tensor_plan *plan);

/* What each kind of input is converted with. */
typedef struct {
    const convert_options *options;
    const recipe *chosen;
    gguf_writer *writer;
} conversion;

/* Adds the keys that name the type, then all of the tensors. The other keys come before this. */
keel_status stream_tensors(const conversion *job, const tensor_plan *plan, keel_error *err);

/* Fails if `output`, which may be NULL, is the file at `path`. */
keel_status check_not_output(const char *path, const char *output, keel_error *err);
