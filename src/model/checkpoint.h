/* How an architecture's file describes its transformers checkpoints to the converter. The settings
 * that all decoders share, such as the sizes and the rotations, are the converter's own work. */
#pragma once

#include "gguf/gguf.h"
#include "model/settings.h"

enum { MAX_CHECKPOINT_LAYERS = 4096, MAX_OWN_KEYS = 32 };

typedef struct {
    uint32_t vocabulary, width, ffn_width, layers, heads, kv_heads, head_size, context, window;
    uint32_t experts, experts_used;
} model_sizes;

typedef enum {
    COUNT_SETTING, /* from 1 to `limit`, if that is not zero */
    REAL_SETTING,  /* positive */
    /* These have no key: a GGUF can express only the one value. */
    MUST_BE_FALSE,
    MUST_BE_TRUE,
    MUST_BE_ONE,
    MUST_BE_UNSET, /* absent, null or an empty list */
} setting_kind;

typedef struct {
    const char *source; /* in config.json */
    const char *key;    /* GGUF's, without the architecture */
    double fallback;    /* transformers' default */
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

typedef struct {
    const char *name, *model_type; /* transformers' */

    /* Its defaults. kv_heads and head_size are 0 where they are derived. */
    model_sizes sizes;
    unsigned biases; /* the flags of the tensor table's rows that have one */
    double rope_base;
    double window_rope_base; /* if layers with a window rotate otherwise */
    bool tied;

    window_rule windows;
    const setting_info *settings;
    const char *activation_key;   /* if it is not hidden_act */
    const char *other_layer_type; /* in layer_types, for a layer that does not attend */
    const char *image_parts[2];   /* of the names of tensors that are left out */

    /* For what no table can say. It runs last, unless something failed, and may be NULL. */
    void (*read)(settings_reader *reader, const json_t *json, checkpoint_model *stated);
} checkpoint_class; /* a list ends with a class that has no name */

/* A number for the GGUF. One that is zero is left out. */
typedef struct {
    const char *name;
    gguf_kind kind; /* GGUF_U32 or GGUF_F32 */
    double value;
} checkpoint_key;

/* What config.json says of one model. */
struct checkpoint_model {
    model_sizes sizes; /* window is 0 if no layer has one */
    bool lacks_attention[MAX_CHECKPOINT_LAYERS];
    bool tied;
    unsigned biases;
    double query_gain;                 /* over the scale that readers of the GGUF will assume */
    checkpoint_key keys[MAX_OWN_KEYS]; /* from the class's settings and its hook */
    size_t key_count;
};

/* Adds the key, or replaces its value. */
void checkpoint_set_key(settings_reader *reader, checkpoint_model *stated, checkpoint_key key);

/* NULL if it was not set. */
const checkpoint_key *checkpoint_find_key(const checkpoint_model *stated, const char *name);

void checkpoint_read_settings(settings_reader *reader, const json_t *json,
                              const setting_info *table, checkpoint_model *stated);
