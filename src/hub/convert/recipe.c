#include "hub/convert/recipe.h"

#include <strings.h>

#include "model/architectures.h"

static const recipe recipes[] = {
    {"F32", NULL, TYPE_F32, 0, false},       {"F16", NULL, TYPE_F16, 1, false},
    {"BF16", NULL, TYPE_BF16, 32, false},    {"Q8_0", NULL, TYPE_Q8_0, 7, false},
    {"Q6_K", NULL, TYPE_Q6_K, 18, false},    {"Q5_K_M", "Q5_K", TYPE_Q5_K, 17, true},
    {"Q4_K_M", "Q4_K", TYPE_Q4_K, 15, true}, {"Q4_0", NULL, TYPE_Q4_0, 2, false},
};

const recipe *recipe_at(size_t index) {
    return index < COUNT_OF(recipes) ? &recipes[index] : NULL;
}

const recipe *recipe_named(const char *name) {
    for (const recipe *row = recipes; row < recipes + COUNT_OF(recipes); row++)
        if (strcasecmp(name, row->name) == 0 || (row->alias && strcasecmp(name, row->alias) == 0))
            return row;
    return NULL;
}

model_outline recipe_outline(const architecture *arch, const model_sizes *sizes) {
    return (model_outline){.architecture = arch,
                           .layers = sizes->layers,
                           .experts = sizes->experts,
                           .is_70b = arch->is_70b && arch->is_70b(sizes)};
}

bool recipe_applies_to(const model_outline *outline, slice name, const size_t *dims) {
    bool is_vector = dims[1] == 1 && dims[2] == 1 && dims[3] == 1;
    if (is_vector || !slice_ends_with(name, slice_of(".weight"))) return false;
    slice stem = {name.data, name.size - strlen(".weight")};
    for (const tensor_info *row = outline->architecture->tensors; row->name; row++)
        if (row->flags & (DEPTHWISE | UNQUANTIZED) && slice_ends_with(stem, slice_of(row->name)))
            return false;
    return !slice_ends_with(stem, slice_of("_norm")) &&
           !slice_ends_with(stem, slice_of("ffn_gate_inp"));
}

static bool gives_values(slice role) {
    return slice_is(role, "attn_v.weight") || slice_is(role, "attn_qkv.weight") ||
           slice_is(role, "attn_kv_b.weight");
}

void recipe_note_tensor(model_outline *outline, slice name) {
    uint64_t layer;
    slice role;
    outline->has_output |= slice_is(name, "output.weight");
    if (table_split_layer(name, &layer, &role) && layer < MAX_LAYERS)
        outline->has_values[layer] |= gives_values(role);
}

/* The first and last eighths of the layers, and every third one between them. */
static bool deserves_more_bits(uint64_t layer, uint64_t layers) {
    uint64_t eighth = layers / 8;
    return layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
}

static tensor_type preferred_type(const recipe *chosen, const model_outline *outline, slice name) {
    tensor_type base = chosen->base;
    if (slice_is(name, outline->has_output ? "output.weight" : "token_embd.weight") ||
        (!outline->has_output && slice_is(name, "per_layer_token_embd.weight")))
        return base == TYPE_Q8_0 ? base : TYPE_Q6_K;
    if (slice_is(name, "per_layer_model_proj.weight")) return TYPE_F16;
    uint64_t layer;
    slice role;
    if (!table_split_layer(name, &layer, &role)) return base;
    bool is_values = gives_values(role);
    /* Beside eight experts, attention is a small part of the file. */
    if (outline->experts == 8) {
        if (is_values || slice_is(role, "attn_k.weight")) return TYPE_Q8_0;
        if (base == TYPE_Q4_K && slice_is(role, "attn_output.weight")) return TYPE_Q5_K;
    }
    /* For values, only the layers that have them are counted. */
    uint64_t rank = layer, count = outline->layers;
    for (uint64_t i = 0; is_values && i < MIN(outline->layers, MAX_LAYERS); i++) {
        count -= !outline->has_values[i];
        rank -= i < layer && !outline->has_values[i];
    }
    bool is_sensitive = is_values || slice_starts_with(role, slice_of("ffn_down"));
    if (chosen->is_mix && is_sensitive && deserves_more_bits(rank, count)) return TYPE_Q6_K;
    return is_values && outline->is_70b && base == TYPE_Q4_K ? TYPE_Q5_K : base;
}

/* A type with smaller blocks, and no less precision. */
static tensor_type fallback_for(tensor_type type) {
    switch (type) {
    case TYPE_Q4_K:
        return TYPE_Q5_0;
    case TYPE_Q5_K:
        return TYPE_Q5_1;
    case TYPE_Q6_K:
        return TYPE_Q8_0;
    default:
        return TYPE_F16;
    }
}

tensor_type recipe_choose(const recipe *chosen, const model_outline *outline, slice name,
                          size_t row_weights) {
    if (type_info_of(chosen->base)->scheme.block_weights == 1) return chosen->base;
    tensor_type type = preferred_type(chosen, outline, name);
    while (row_weights % (size_t)type_info_of(type)->scheme.block_weights != 0)
        type = fallback_for(type);
    return type;
}
