/* The list of architectures. Each is a file of this folder. */
#pragma once

#include "model/checkpoint.h"
#include "model/decoder.h"
#include "model/embedding.h"

/* For each row, a file defines NAME_architecture. */
#define EACH_ARCHITECTURE(X) \
    X(bert)                  \
    X(deepseek2)             \
    X(gemma3)                \
    X(gemma4)                \
    X(gemma_embedding)       \
    X(glm4moe)               \
    X(gpt_oss)               \
    X(granite)               \
    X(granitehybrid)         \
    X(lfm2)                  \
    X(lfm2moe)               \
    X(llama)                 \
    X(mistral3)              \
    X(nemotron_h)            \
    X(nemotron_h_moe)        \
    X(nomic_bert)            \
    X(phi3)                  \
    X(qwen2)                 \
    X(qwen3)                 \
    X(qwen35)                \
    X(qwen35moe)             \
    X(qwen3moe)              \
    X(qwen3next)             \
    X(qwen3vl)               \
    X(qwen3vlmoe)            \
    X(qwen4exp)

/* Which columns of a head: with a part, rope.dimension_count says how many. */
typedef enum { ROTATES_WHOLE_HEADS, ROTATES_PART, ROTATES_NOTHING } rotation_rule;

typedef struct architecture {
    const char *name;
    /* Not NULL for a file that is only an MTP block of this other one. Its `finish` goes from the
     * final norm to the hidden state of that model. */
    const struct architecture *assists;
    const tensor_info *tensors;
    const tensor_merge *merges; /* beside those that any file may have; NULL for none */
    const char *final_norm;     /* its name in the table */
    activation_kind activation;
    rotation_rule rotation;
    bool has_own_heads;     /* `configure` sets their sizes, and how much of them rotates */
    bool has_single_blocks; /* a layer may lack its mixer or its FFN */
    bool is_encoder;        /* see embedding_info.sees_ahead */
    bool has_layer_norms;   /* in place of RMS norms, so another key holds their epsilon */

    /* Only `layer` is required of the functions. */

    /* Reads its own keys, into a config that holds those common to all. The converter calls it
     * too, on a file that has keys and no tensors. */
    void (*configure)(key_reader *keys, model_config *config);

    /* The size of a side from OWN_SIDE on. */
    size_t (*side)(const model_config *config, const layer_config *layer, int side);

    /* From the scaled embeddings to the residual stream. */
    value_id (*start)(decoder *d, value_id x);

    /* Builds d->layer: from the residual stream before it to the one after. */
    value_id (*layer)(decoder *d, value_id x);

    /* From the residual stream to hidden states, in place of the final norm. */
    value_id (*finish)(decoder *d, value_id x);

    /* For the converter. */
    const checkpoint_class *classes;
    bool (*is_70b)(const model_sizes *sizes); /* to llama-quantize; NULL if no model is */
} architecture;

#define DECLARE_ARCHITECTURE(name) extern const architecture name##_architecture;
EACH_ARCHITECTURE(DECLARE_ARCHITECTURE)

const architecture *architecture_at(size_t index); /* NULL past the last */

/* NULL if there is none. */
const architecture *architecture_named(slice name);

typedef struct {
    char text[sizeof((keel_error *)0)->remedy];
} remedy_text;

/* For a model of any other. */
remedy_text architectures_remedy(void);

/* Fails for a file that is not a language model that keel runs, saying what it is. */
keel_status model_architecture(const gguf_file *file, const architecture **found, keel_error *err);

/* As model_open, for an architecture that need not be in the list. */
keel_status model_open_as(const gguf_file *file, const architecture *arch, model **opened,
                          keel_error *err);
