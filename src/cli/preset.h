/* llama-server's preset file: a [section] for each model, of lines "flag = value". */
#pragma once

#include "base/error.h"
#include "cli/options.h"

enum { MAX_PRESETS = 1024, MAX_PRESET_SETTINGS = 256 };

typedef struct {
    const char *name;
    size_t line;
    flag_setting *settings;
    size_t count, capacity;
} preset;

/* Start from {0}, and free it even after a failure. */
typedef struct {
    preset *items;
    size_t count, capacity;
} preset_list;

/* It cuts `text` into the strings that the list borrows. Lines end in '\n'. Settings before the
 * first section are those of the preset "default". */
keel_status presets_parse(char *text, preset_list *list, keel_error *err);
void presets_free(preset_list *list);

/* Its last value for any of `keys`, which have spaces between them; or NULL. */
const char *preset_value(const preset *p, const char *keys);
