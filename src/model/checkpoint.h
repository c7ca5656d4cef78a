/* How an architecture's file describes its transformers checkpoints to the converter. The settings
 * that all decoders share, such as the sizes and the rotations, are the converter's own work. */
#pragma once

#include "model/settings.h"
#include "model/tensor_table.h"

enum { MAX_OWN_KEYS = 32, MAX_OWN_ARRAYS = 8 };

typedef struct {
    uint32_t vocabulary, width, ffn_width, layers, heads, kv_heads, head_size, context, window;
    uint32_t experts, experts_used;
} model_sizes;

typedef enum {
    COUNT_SETTING, /* from 1 to `limit`, if that is not zero */
    REAL_SETTING,  /* positive */
    SIZE_SETTING,  /* a count that may be zero, and is written even so */
    FLAG_SETTING,
    /* These have no key: a GGUF can express only the one value. */
    MUST_BE_FALSE,
    MUST_BE_TRUE,
    MUST_BE_ONE,
    MUST_BE_UNSET, /* absent, null or an empty list */
} setting_kind;

typedef struct {
    const char *source; /* in config.json */
    const char *key;    /* GGUF's, without the architecture */
    double fallback;    /* transformers' default; with zero, a count or a real may have no key */
    setting_kind kind;
    uint32_t limit;
} setting_info; /* a table ends with a row that has no source */

/* Which layers have the window that sliding_window gives. */
typedef enum {
    NO_WINDOWS,
    LISTED_WINDOWS, /* those that layer_types says, or else all */
    ASKED_WINDOWS,  /* with use_sliding_window: those listed, or else from max_window_layers on */
    OWN_WINDOWS,    /* the class's hook writes their pattern */
} window_rule;

typedef struct checkpoint_model checkpoint_model;

/* What a place in the GGUF's tensor adds to the index of its weight in the checkpoint's. */
typedef size_t index_map(const model_config *config, const layer_config *layer, size_t place);

/* Where the converter finds a tensor. Its rows are counted through all of a stack's matrices, and a
 * vector is one row. */
typedef struct {
    const char *name;             /* within the scope, with or without its ".weight" */
    tensor_shape shape;           /* in the checkpoint */
    index_map *row;               /* NULL for row * the GGUF's columns */
    index_map *column;            /* NULL for the column itself */
    float (*value)(float stored); /* NULL to keep it */
} tensor_source;

typedef struct {
    const char *name, *model_type; /* transformers' */

    /* Its defaults. kv_heads and head_size are 0 where they are derived. */
    model_sizes sizes;
    unsigned biases; /* the flags of the tensor table's rows that have one */
    double rope_base;
    double window_rope_base; /* if layers with a window rotate otherwise */
    double rotated_share;    /* partial_rotary_factor; 0 if the class has none */

    window_rule windows;
    bool tied;
    bool reads_layer_settings; /* its hook reads per_layer_config */
    bool takes_mxfp4; /* its experts may be in NAME_blocks and NAME_scales, as gpt-oss has them */
    const setting_info *settings;
    const char *activation_key;       /* if it is not hidden_act */
    const char *activation_name;      /* what that must say, if not the activation's usual name */
    const char *other_layer_types[4]; /* in layer_types, in place of sliding_attention */
    const char *left_out[6];          /* parts of the names of tensors for images or sound */

    const char *layer_root; /* before a layer's number, if it is not "layers." */

    /* Starts the names of an MTP layer's tensors: "mtp." for "mtp.fc" and "mtp.layers.0.mlp". With
     * NULL, they are all those of one more layer. */
    const char *mtp_root;

    /* For what no table can say. It runs last, unless something failed, and may be NULL. */
    void (*read)(settings_reader *reader, const json_t *json, checkpoint_model *stated);

    /* Likewise for a tensor. `source` starts with the row's source and the GGUF's shape. */
    void (*locate)(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source);
} checkpoint_class; /* a list ends with a class that has no name */

typedef struct {
    const char *name;
    gguf_kind kind; /* GGUF_U32, GGUF_F32 or GGUF_BOOL */
    double value;
} checkpoint_key;

typedef struct {
    const char *name;
    gguf_kind kind; /* of integers or bools */
    size_t count;
    int64_t items[MAX_LAYERS];
    const char *source; /* if not NULL, the end of the name of a tensor that gives the items */
} checkpoint_array;

typedef enum {
    ROPE_PLAIN,
    ROPE_LINEAR,
    ROPE_YARN,
    ROPE_LLAMA3,
    ROPE_PROPORTIONAL,
    ROPE_LONG
} rope_scaling;

typedef struct {
    rope_scaling scaling;
    double base, factor;
    double rotated_share; /* partial_rotary_factor */
    uint32_t original_context;
    double beta_fast, beta_slow, extrapolation; /* YaRN's; 0 for the defaults */
    bool is_unrounded;                          /* YaRN's truncate is false */
    double attention_gain;                      /* over what readers of the GGUF will assume */
    double low_factor, high_factor;             /* Llama 3's */
    const json_t *parameters;                   /* in config.json; NULL if it has none */
} checkpoint_rope;

/* What config.json says of one model. */
struct checkpoint_model {
    const json_t *whole; /* the file, of which a hook is given the language model's part */
    const struct architecture *architecture; /* if a hook chooses another than the class's */
    model_sizes sizes;                       /* a size that is 0 gets no key */
    uint32_t mtp_layers; /* the converter makes it 0 if their tensors are absent */
    checkpoint_rope rope;
    bool tied;
    unsigned biases;
    double query_gain; /* over the scale that readers of the GGUF will assume */

    /* From the class's settings and its hook. They take the place of the converter's own keys. */
    checkpoint_key keys[MAX_OWN_KEYS];
    checkpoint_array arrays[MAX_OWN_ARRAYS];
    size_t key_count, array_count;
};

/* Adds the key, or replaces its value. */
void checkpoint_set_key(settings_reader *reader, checkpoint_model *stated, checkpoint_key key);

static inline void checkpoint_set_count(settings_reader *reader, checkpoint_model *stated,
                                        const char *name, uint32_t count) {
    checkpoint_set_key(reader, stated, (checkpoint_key){name, GGUF_U32, count});
}

/* As layer_types says; or without it, unless the layer ends a period. */
bool checkpoint_has_window(const json_t *json, size_t layer, size_t period);

/* Adds a key with `count` zeros, up to MAX_LAYERS, and gives them to be filled. A `count` of 0
 * stands for one item for each layer, MTP layers included. Never NULL. */
int64_t *checkpoint_add_array(settings_reader *reader, checkpoint_model *stated, const char *name,
                              gguf_kind kind, size_t count);

/* Adds a key that holds a tensor of 64-bit integers. */
void checkpoint_copy_array(settings_reader *reader, checkpoint_model *stated, const char *name,
                           const char *source);

/* Adds rope.dimension_sections, from mrope_section or else from `usual`. */
void checkpoint_read_sections(settings_reader *reader, checkpoint_model *stated,
                              const uint32_t usual[3]);

/* NULL if it was not set. */
const checkpoint_key *checkpoint_find_key(const checkpoint_model *stated, const char *name);

void checkpoint_read_settings(settings_reader *reader, const json_t *json,
                              const setting_info *table, checkpoint_model *stated);
