/* The types that a conversion can be asked for, and the type that each gives to each tensor. The
 * choices are llama-quantize's, so that files of one name are alike in size and quality. */
#pragma once

#include "base/strings.h"
#include "quant/types.h"

enum { MAX_CHECKPOINT_LAYERS = 4096 };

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
    uint32_t layers, experts;
    bool has_output; /* without output.weight, the embedding serves as that too */
    bool is_70b;
    bool lacks_attention[MAX_CHECKPOINT_LAYERS];
} model_outline;

/* Whether a model counts as 70B, where the values are so small a part that more bits cost little.
 */
bool recipe_is_70b(slice architecture, uint32_t layers, uint32_t heads, uint32_t kv_heads);

/* False for vectors and routers, which keep their precision under every recipe. */
bool recipe_applies_to(slice name, const size_t *dims);

tensor_type recipe_choose(const recipe *chosen, const model_outline *model, slice name,
                          size_t row_weights);
