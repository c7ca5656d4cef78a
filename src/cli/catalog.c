#include "cli/catalog.h"

#include <strings.h>

#include "base/alloc.h"
#include "cli/input.h"
#include "cli/model_file.h"
#include "cli/parse.h"
#include "cli/settings.h"
#include "os/tree.h"

#define PATH_KEYS "m model LLAMA_ARG_MODEL"
#define REPOSITORY_KEYS "hf hfr hf-repo LLAMA_ARG_HF_REPO"
#define ALIAS_KEYS "a alias LLAMA_ARG_ALIAS"
/* These are for the catalog, or for llama-server's child processes. */
#define OWN_KEYS ALIAS_KEYS " load-on-startup stop-timeout"

static bool is_for_all(const preset *p) {
    return strcmp(p->name, "*") == 0;
}

static bool has_own_model(const preset *p) {
    return !is_for_all(p) && preset_value(p, PATH_KEYS " " REPOSITORY_KEYS);
}

static keel_status apply(const catalog *c, const preset *p, cli_options *options, keel_error *err) {
    flag_setting kept[MAX_PRESET_SETTINGS];
    size_t count = 0;
    for (size_t i = 0; i < p->count; i++)
        if (!has_word(OWN_KEYS, slice_of(p->settings[i].name))) kept[count++] = p->settings[i];
    keel_status status = options_set(options, kept, count, err);
    if (status != KEEL_OK)
        error_prefix(err, "%s, in [%.200s]", c->options->serve.models_preset, p->name);
    return status;
}

/* Left without effect, these would leave the server more open than its owner thinks. */
static keel_status check_access(const cli_options *given, const cli_options *set, keel_error *err) {
    if (set->serve.keys == given->serve.keys && set->serve.key_file == given->serve.key_file)
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "give --api-key or --api-key-file on the command line",
                "%s sets an API key, which is the whole server's and no model's",
                given->serve.models_preset);
}

/* A fault in one model's section costs only that model. */
static keel_status check_presets(const catalog *c, const stored_list *list, keel_error *err) {
    for (size_t i = 0; i < c->presets.count; i++) {
        const preset *p = &c->presets.items[i];
        cli_options options = *c->options;
        keel_status status = apply(c, p, &options, err);
        if (status != KEEL_OK && is_for_all(p)) return status;
        if (status != KEEL_OK) log_line(LOG_WARNING, "%s; %s", err->cause, err->remedy);
        TRY(check_access(c->options, &options, err));
        if (!is_for_all(p) && !stored_find(list, p->name))
            log_line(LOG_WARNING,
                     "the preset [%s] is for no model that is here; give it a line model = FILE",
                     p->name);
    }
    return KEEL_OK;
}

static keel_status read_presets(catalog *c, const char *path, keel_error *err) {
    TRY(read_text_file(path, TEXT_FOR_READING, &c->preset_text, err));
    keel_status status = presets_parse(c->preset_text.data, &c->presets, err);
    if (status != KEEL_OK) error_prefix(err, "%s", path);
    return status;
}

static keel_status open_several(catalog *c, keel_error *err) {
    const char *path = c->options->serve.models_preset;
    if (path) TRY(read_presets(c, path, err));
    stored_list list = {0};
    keel_status status = catalog_list(c, &list, err);
    if (status == KEEL_OK) status = check_presets(c, &list, err);
    stored_list_free(&list);
    return status;
}

keel_status catalog_open(catalog *c, const cli_options *options, keel_error *err) {
    const model_flags *named = &options->model;
    const serve_flags *flags = &options->serve;
    c->options = options;
    if (!named->path && !named->repository && !named->file && !options->operand_count)
        return open_several(c, err);
    TRY(check_model_flags(options, err));
    if (flags->models_dir || flags->models_preset)
        return FAIL_USAGE(err, "leave out the model to serve several",
                          "both a model and %s are given",
                          flags->models_dir ? "--models-dir" : "--models-preset");
    c->only_name = flags->alias        ? flags->alias
                   : named->repository ? named->repository
                                       : base_name(named->path ? named->path : *options->operands);
    return KEEL_OK;
}

void catalog_close(catalog *c) {
    presets_free(&c->presets);
    strbuf_free(&c->preset_text);
    mem_free(c->only_path);
}

/* In place of any model of that name. A file that is missing shows when the model is loaded. */
static keel_status put_model(stored_list *list, const char *name, const char *path,
                             keel_error *err) {
    file_facts facts = {0};
    if (path) file_examine(path, &facts);
    stored_model added = {.name = mem_strdup(name),
                          .path = path ? mem_strdup(path) : NULL,
                          .bytes = facts.size,
                          .modified = facts.modified};
    size_t at = 0;
    while (at < list->count && strcasecmp(list->models[at].name, name) != 0) at++;
    bool is_whole = added.name && (added.path || !path);
    if (is_whole && at < list->count) {
        stored_model replaced = list->models[at];
        list->models[at] = added;
        stored_model_free(&replaced);
    } else if (is_whole && RESERVE(list->models, list->capacity, at + 1)) {
        list->models[list->count++] = added;
    } else {
        stored_model_free(&added);
        return FAIL_MEMORY(err, "the list of models");
    }
    return KEEL_OK;
}

keel_status catalog_list(const catalog *c, stored_list *list, keel_error *err) {
    if (c->only_name) return put_model(list, c->only_name, c->only_path, err);
    const char *folder = c->options->serve.models_dir;
    TRY(folder ? stored_list_folder(list, folder, err) : stored_list_all(list, err));
    for (size_t i = 0; i < c->presets.count; i++) {
        const preset *p = &c->presets.items[i];
        if (!has_own_model(p)) continue;
        const char *path = preset_value(p, PATH_KEYS);
        const stored_model *fetched =
            path ? NULL : stored_find(list, preset_value(p, REPOSITORY_KEYS));
        TRY(put_model(list, p->name, fetched ? fetched->path : path, err));
    }
    return KEEL_OK;
}

static bool has_alias(const preset *p, const char *name) {
    const char *aliases = preset_value(p, ALIAS_KEYS);
    for (slice rest = slice_of(aliases ? aliases : ""), alias; take_part(&rest, ',', &alias);) {
        while (alias.size && *alias.data == ' ') alias = (slice){alias.data + 1, alias.size - 1};
        while (alias.size && alias.data[alias.size - 1] == ' ') alias.size--;
        if (alias.size && slice_is(alias, name)) return true;
    }
    return false;
}

const stored_model *catalog_find(const catalog *c, const stored_list *list, const char *name) {
    const stored_model *found = stored_find(list, name);
    if (found && strcasecmp(found->name, name) == 0) return found;
    for (size_t i = 0; i < c->presets.count; i++)
        if (has_alias(&c->presets.items[i], name))
            return stored_find(list, c->presets.items[i].name);
    return found;
}

/* A section of the model's whole name comes before one that leaves out its tag. NULL if none. */
static const preset *find_preset(const catalog *c, const stored_list *list, const stored_model *m) {
    const preset *found = NULL;
    for (size_t i = 0; i < c->presets.count; i++) {
        const preset *p = &c->presets.items[i];
        if (m ? strcasecmp(p->name, m->name) == 0 : is_for_all(p)) return p;
        if (m && stored_find(list, p->name) == m) found = p;
    }
    return found;
}

keel_status catalog_options(const catalog *c, const stored_list *list, const stored_model *m,
                            cli_options *options, keel_error *err) {
    *options = *c->options;
    /* A model that wakes is the one that went to sleep. */
    options->model.offline |= c->only_path != NULL;
    if (c->only_name) return KEEL_OK;
    const preset *own = find_preset(c, list, m), *shared = find_preset(c, list, NULL);
    if (own) TRY(apply(c, own, options, err));
    if (shared) TRY(apply(c, shared, options, err));
    return own && has_own_model(own) ? check_model_flags(options, err)
                                     : use_stored_model(options, m, err);
}

bool catalog_loads_on_startup(const catalog *c, const stored_list *list, const stored_model *m) {
    const preset *own = find_preset(c, list, m), *shared = find_preset(c, list, NULL);
    const char *value = own ? preset_value(own, "load-on-startup") : NULL;
    if (!value && shared) value = preset_value(shared, "load-on-startup");
    return value && has_word("1 true on enabled", slice_of(value));
}
