#include "model/keys.h"

#include <stdarg.h>
#include <stdio.h>

key_text key_name(const key_reader *keys, const char *suffix) {
    key_text key;
    snprintf(key.text, sizeof key.text, "%s.%s", keys->architecture, suffix);
    return key;
}

const gguf_value *key_find(key_reader *keys, const char *suffix) {
    const gguf_value *value = gguf_find_value(keys->file, key_name(keys, suffix).text);
    if (keys->status == KEEL_OK && value && !name_map_put(&keys->read, value->key, 0))
        keys->status = FAIL_MEMORY(keys->err, "the model's keys");
    return keys->status == KEEL_OK ? value : NULL;
}

uint32_t key_uint(key_reader *keys, const char *suffix, uint32_t min, uint32_t max) {
    uint32_t value = min;
    (void)key_find(keys, suffix);
    if (keys->status == KEEL_OK)
        keys->status =
            gguf_get_uint(keys->file, key_name(keys, suffix).text, min, max, &value, keys->err);
    return keys->status == KEEL_OK ? value : min;
}

uint32_t key_uint_or(key_reader *keys, const char *suffix, uint32_t min, uint32_t max,
                     uint32_t fallback) {
    return key_find(keys, suffix) ? key_uint(keys, suffix, min, max) : fallback;
}

float key_float(key_reader *keys, const char *suffix, float min, float max) {
    float value = min;
    (void)key_find(keys, suffix);
    if (keys->status == KEEL_OK)
        keys->status =
            gguf_get_float(keys->file, key_name(keys, suffix).text, min, max, &value, keys->err);
    return keys->status == KEEL_OK ? value : min;
}

float key_float_or(key_reader *keys, const char *suffix, float min, float max, float fallback) {
    return key_find(keys, suffix) ? key_float(keys, suffix, min, max) : fallback;
}

bool key_bool_or(key_reader *keys, const char *suffix, bool fallback) {
    bool value = fallback;
    if (key_find(keys, suffix))
        keys->status = gguf_get_bool(keys->file, key_name(keys, suffix).text, &value, keys->err);
    return keys->status == KEEL_OK ? value : fallback;
}

slice key_string_or(key_reader *keys, const char *suffix, const char *fallback) {
    slice value = slice_of(fallback);
    if (key_find(keys, suffix))
        keys->status = gguf_get_string(keys->file, key_name(keys, suffix).text, &value, keys->err);
    return keys->status == KEEL_OK ? value : slice_of(fallback);
}

const gguf_value *key_array(key_reader *keys, const char *suffix, size_t count) {
    const gguf_value *array = key_find(keys, suffix);
    if (!array || !array->is_array) return NULL;
    gguf_items items = array->kind == GGUF_BOOL ? GGUF_BOOLS : GGUF_INTEGERS;
    keys->status =
        gguf_get_array(keys->file, key_name(keys, suffix).text, items, &array, keys->err);
    if (keys->status == KEEL_OK && array->count != count)
        key_invalid(keys, suffix, array->count, "have one item for each layer");
    return keys->status == KEEL_OK ? array : NULL;
}

void keys_fail(key_reader *keys, keel_status status, const char *remedy, const char *format, ...) {
    if (keys->status != KEEL_OK) return;
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    keys->status = FAIL(keys->err, status, remedy, "%s: %s", gguf_path(keys->file), cause);
}

void key_invalid(key_reader *keys, const char *suffix, size_t value, const char *rule) {
    keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "key %s gives %zu, but it must %s",
              key_name(keys, suffix).text, value, rule);
}

static void refuse(key_reader *keys, const gguf_value *value) {
    keys_fail(keys, KEEL_ERROR_UNSUPPORTED,
              "use another file of the model, or make one from its safetensors with keel convert",
              "key %.*s is %s, which keel cannot apply to a %s model, and the results could be "
              "wrong without it",
              SLICE_SHOWN(value->key), gguf_format_value(value).text, keys->architecture);
}

void key_unsupported(key_reader *keys, const char *suffix) {
    const gguf_value *value = key_find(keys, suffix);
    if (value) refuse(keys, value);
}

typedef enum { ANY_VALUE, ONLY_ZERO, ZERO_OR_ONE, ONLY_TRUE } harmless_values;

/* The values that an unread key may have, by the first row that starts its suffix. Zero is GGUF's
 * "not set". A key that is in no row describes the model, or gives the shapes of tensors, which are
 * checked on their own. */
static const struct {
    const char *start;
    harmless_values values;
} unread_keys[] = {
    {"attention.layer_norm_epsilon", ANY_VALUE}, /* some files give it beside the RMS one */
    {"attention.output_scale", ZERO_OR_ONE},
    {"attention.value_scale", ZERO_OR_ONE},
    {"attention.", ONLY_ZERO},
    {"rope.dimension_sections", ANY_VALUE}, /* for text, all the sections have one position */
    {"rope.scaling.finetuned", ANY_VALUE},
    {"rope.scaling.alpha", ZERO_OR_ONE},
    {"rope.", ONLY_ZERO},
    {"expert_feed_forward_length", ANY_VALUE},
    {"expert_shared_", ANY_VALUE},
    {"expert_gating_func", ZERO_OR_ONE}, /* 1 is the softmax */
    {"expert_group_", ZERO_OR_ONE},
    {"expert_weights_norm", ONLY_TRUE},
    {"expert_weights_scale", ZERO_OR_ONE},
    {"expert", ONLY_ZERO},
    {"attn_logit_softcapping", ONLY_ZERO},
    {"embedding_scale", ZERO_OR_ONE},
    {"final_logit_softcapping", ONLY_ZERO},
    {"full_attention_interval", ZERO_OR_ONE},
    {"logit_scale", ZERO_OR_ONE},
    {"num_loops", ZERO_OR_ONE},
    {"rescale_every_n_layers", ONLY_ZERO},
    {"residual_scale", ZERO_OR_ONE},
    {"router_logit_softcapping", ONLY_ZERO},
    {"swiglu_clamp", ONLY_ZERO},
    {"swin_norm", ONLY_ZERO},
};

static bool is_harmless(const gguf_value *value, slice suffix) {
    size_t row = 0;
    while (row < COUNT_OF(unread_keys) &&
           !slice_starts_with(suffix, slice_of(unread_keys[row].start)))
        row++;
    harmless_values allowed = row < COUNT_OF(unread_keys) ? unread_keys[row].values : ANY_VALUE;
    if (allowed == ANY_VALUE) return true;
    if (value->kind == GGUF_STRING) return false;
    for (size_t i = 0; i < value->count; i++) {
        double number = gguf_number_at(value, i);
        if (!(number == 0 && allowed != ONLY_TRUE) && !(number == 1 && allowed != ONLY_ZERO))
            return false;
    }
    return true;
}

keel_status keys_finish(key_reader *keys) {
    key_text own = key_name(keys, "");
    slice prefix = slice_of(own.text);
    for (size_t i = 0; i < gguf_value_count(keys->file) && keys->status == KEEL_OK; i++) {
        const gguf_value *value = gguf_value_at(keys->file, i);
        slice key = value->key;
        if (slice_starts_with(key, prefix) && name_map_get(&keys->read, key) < 0 &&
            !is_harmless(value, (slice){key.data + prefix.size, key.size - prefix.size}))
            refuse(keys, value);
    }
    name_map_free(&keys->read);
    return keys->status;
}
