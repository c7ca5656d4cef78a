#include "model/checkpoint.h"

const checkpoint_key *checkpoint_find_key(const checkpoint_model *stated, const char *name) {
    for (size_t i = 0; i < stated->key_count; i++)
        if (strcmp(stated->keys[i].name, name) == 0) return &stated->keys[i];
    return NULL;
}

void checkpoint_set_key(settings_reader *reader, checkpoint_model *stated, checkpoint_key key) {
    const checkpoint_key *known = checkpoint_find_key(stated, key.name);
    if (known)
        stated->keys[known - stated->keys] = key;
    else if (stated->key_count < MAX_OWN_KEYS)
        stated->keys[stated->key_count++] = key;
    else
        settings_unsupported(reader, "the model has over %d keys of its own", MAX_OWN_KEYS);
}

int64_t *checkpoint_add_array(settings_reader *reader, checkpoint_model *stated, const char *name,
                              gguf_kind kind, size_t count) {
    if (stated->array_count == MAX_OWN_ARRAYS || count > MAX_LAYERS) {
        settings_unsupported(reader, "the key %s is past the limits on arrays", name);
        return stated->arrays[0].items;
    }
    checkpoint_array *array = &stated->arrays[stated->array_count++];
    *array = (checkpoint_array){.name = name, .kind = kind, .count = count};
    return array->items;
}

void checkpoint_copy_array(settings_reader *reader, checkpoint_model *stated, const char *name,
                           const char *source) {
    (void)checkpoint_add_array(reader, stated, name, GGUF_U64, 1);
    stated->arrays[stated->array_count - 1].source = source;
}

void checkpoint_read_sections(settings_reader *reader, checkpoint_model *stated,
                              const uint32_t usual[3]) {
    const json_t *given = member(stated->rope.parameters, "mrope_section");
    int64_t *items = checkpoint_add_array(reader, stated, "rope.dimension_sections", GGUF_I32, 4);
    for (size_t i = 0; i < 3; i++) {
        size_t pairs = usual[i];
        if (given && !whole_number(json_array_get(given, i), MAX_HEAD_SIZE, &pairs))
            settings_invalid(reader, "mrope_section must hold three counts");
        items[i] = (int64_t)pairs;
    }
}

static void read_setting(settings_reader *reader, const json_t *json, const setting_info *row,
                         checkpoint_model *stated) {
    const json_t *value = member(json, row->source);
    switch (row->kind) {
    case COUNT_SETTING:
    case SIZE_SETTING: {
        uint32_t min = row->kind == COUNT_SETTING;
        uint32_t count = setting_count(reader, json, row->source, min, (uint32_t)row->fallback);
        if (row->limit && count > row->limit)
            settings_unsupported(reader, "%s is over the limit of %u", row->source, row->limit);
        if (count >= min)
            checkpoint_set_key(reader, stated, (checkpoint_key){row->key, GGUF_U32, count});
        break;
    }
    case REAL_SETTING: {
        double number = setting_positive(reader, json, row->source, row->fallback);
        if (number != 0)
            checkpoint_set_key(reader, stated, (checkpoint_key){row->key, GGUF_F32, number});
        break;
    }
    case FLAG_SETTING: {
        bool flag = setting_flag(reader, json, row->source, row->fallback != 0);
        checkpoint_set_key(reader, stated, (checkpoint_key){row->key, GGUF_BOOL, flag});
        break;
    }
    case MUST_BE_FALSE:
        if (setting_flag(reader, json, row->source, row->fallback != 0))
            settings_unsupported(reader, "%s is not supported for this architecture", row->source);
        break;
    case MUST_BE_TRUE:
        if (!setting_flag(reader, json, row->source, row->fallback != 0))
            settings_unsupported(reader, "%s must be true for a GGUF", row->source);
        break;
    case MUST_BE_ONE:
        if (setting_count(reader, json, row->source, 1, (uint32_t)row->fallback) != 1)
            settings_unsupported(reader, "%s must be 1 for a GGUF", row->source);
        break;
    case MUST_BE_UNSET:
        if (json_is_array(value) ? json_array_size(value) > 0 : value != NULL)
            settings_unsupported(reader, "%s is not supported", row->source);
        break;
    }
}

void checkpoint_read_settings(settings_reader *reader, const json_t *json,
                              const setting_info *table, checkpoint_model *stated) {
    for (const setting_info *row = table; row->source; row++)
        read_setting(reader, json, row, stated);
}

bool checkpoint_has_window(const json_t *json, size_t layer, size_t period) {
    const json_t *types = member(json, "layer_types");
    if (!types) return (layer + 1) % period != 0;
    return slice_is(text_of(json_array_get(types, layer)), "sliding_attention");
}
