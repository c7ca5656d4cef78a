/* The models that a server offers, and each one's flags: the one model of the command line, or else
 * those of the stores or --models-dir, and of the presets. */
#pragma once

#include "base/strbuf.h"
#include "cli/preset.h"
#include "hub/stored.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    const cli_options *options;
    const char *only_name; /* NULL if there are several */
    char *only_path;       /* set when that model is first opened, before other threads look */
    strbuf preset_text;
    preset_list presets;
} catalog;

keel_status catalog_open(catalog *c, const cli_options *options, keel_error *err);
void catalog_close(catalog *c);

/* It looks at the disk afresh. A model that has yet to be downloaded has no path. */
keel_status catalog_list(const catalog *c, stored_list *list, keel_error *err);

/* As stored_find, and by the presets' aliases. */
const stored_model *catalog_find(const catalog *c, const stored_list *list, const char *name);

/* The command line, then the model's preset, the preset [*], and what is stored with the model.
 * `options` borrows from the catalog and the list. */
keel_status catalog_options(const catalog *c, const stored_list *list, const stored_model *m,
                            cli_options *options, keel_error *err);

bool catalog_loads_on_startup(const catalog *c, const stored_list *list, const stored_model *m);
