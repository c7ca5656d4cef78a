/* The types that a conversion can be asked for, and the type that each gives to each tensor. The
 * choices are llama-quantize's, so that files of one name are alike in size and quality. */
#pragma once

#include "base/strings.h"
#include "model/checkpoint.h"
#include "quant/types.h"

typedef struct {
    const char *name, *alias;
    tensor_type base;
    uint32_t file_type; /* the value of general.file_type */
    bool is_mix;        /* some layers get more bits */
} recipe;

const recipe *recipe_named(const char *name); /* in any case; NULL if there is none */
const recipe *recipe_at(size_t index);        /* NULL past the last */

/* What the choices depend on. */
typedef struct {
    const struct architecture *architecture;
    uint32_t layers, experts;
    bool has_output; /* without output.weight, the embedding serves as that too */
    bool is_70b;     /* the values are so small a part that more bits cost little */
    bool has_values[MAX_LAYERS];
} model_outline;

/* Then call recipe_note_tensor with each name. */
model_outline recipe_outline(const struct architecture *arch, const model_sizes *sizes);

void recipe_note_tensor(model_outline *outline, slice name);

/* False for vectors, routers and convolutions, which keep their precision under every recipe. */
bool recipe_applies_to(const model_outline *outline, slice name, const size_t *dims);

tensor_type recipe_choose(const recipe *chosen, const model_outline *outline, slice name,
                          size_t row_weights);
