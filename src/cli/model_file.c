#include "cli/model_file.h"

#include "cli/console.h"
#include "cli/parse.h"
#include "cli/settings.h"
#include "hub/file_names.h"
#include "os/file.h"
#include "os/terminal.h"

keel_status use_stored_model(cli_options *options, const stored_model *m, keel_error *err) {
    options->operand_count = 0;
    /* Through the hub, keel's own are verified, and outdated conversions are made again. */
    bool own = m->store == STORE_KEEL;
    options->model.path = own ? NULL : m->path;
    options->model.repository = own ? m->name : NULL;
    options->model.offline |= own;
    flag_setting usable[MAX_LIST_ITEMS];
    size_t count = 0;
    for (size_t i = 0; i < m->setting_count && count < COUNT_OF(usable); i++) {
        const stored_setting *each = &m->settings[i];
        /* These are as if -hf had fetched them: if keel cannot use one, the model still runs. */
        if (strcmp(each->name, "mmproj") == 0)
            options->model.companions[COMPANION_PROJECTOR] = each->value;
        else if (strcmp(each->name, "spec-draft-model") == 0)
            options->model.companions[COMPANION_MTP] = each->value;
        else if (options_can_set(options, each->name))
            usable[count++] = (flag_setting){each->name, each->value};
    }
    keel_status status = options_set(options, usable, count, err);
    if (status != KEEL_OK) error_prefix(err, "the settings stored with %s", m->name);
    return status;
}

keel_status resolve_model_name(cli_options *options, stored_list *stored, keel_error *err) {
    const model_flags *named = &options->model;
    if (named->repository || (named->path && options->operand_count)) return KEEL_OK;
    if (options->operand_count == 2 && !options->prompt.text)
        options->prompt.text = options->operands[--options->operand_count];
    const char *name = named->path ? named->path : options->operands[0];
    if (!name || options->operand_count > 1 || file_exists(name)) return KEEL_OK;
    TRY(stored_list_all(stored, err));
    const stored_model *found = stored_find(stored, name);
    if (!found) return stored_refuse_ambiguous(stored, name, err);
    if (!options->serve.alias) options->serve.alias = found->name; /* Ollama's file is a hash */
    return use_stored_model(options, found, err);
}

keel_status check_model_flags(const cli_options *options, keel_error *err) {
    const model_flags *named = &options->model;
    if (named->path && named->repository)
        return FAIL_USAGE(err, "give only one", "both -m and -hf name a model");
    size_t model_operands = !named->path && !named->repository;
    if (options->operand_count > model_operands)
        return FAIL_USAGE(err, "put -p before a prompt, and quotes round it if it has spaces",
                          "'%s' belongs to no flag", options->operands[model_operands]);
    if (named->file && !named->repository)
        return FAIL_USAGE(err, "add -hf OWNER/REPO", "--hf-file names no repository");
    if (!named->path && !named->repository && !options->operand_count)
        return FAIL_USAGE(err,
                          "give a name from `keel list`, -m FILE for a GGUF file, or -hf "
                          "OWNER/REPO to download one",
                          "no model is given");
    return KEEL_OK;
}

static keel_status download(const model_flags *named, bool tokenizer_only,
                            strbuf *const *companions, const hub_set *sets, strbuf *path,
                            const hub_set **set, keel_error *err) {
    hub_request request = {.model = named->repository,
                           .file = named->file,
                           .token = named->token,
                           .offline = named->offline,
                           .tokenizer_only = tokenizer_only,
                           .threads = (int)MAX(named->threads, 0),
                           .progress = progress_of_bytes()};
    if (companions) memcpy(request.companions, companions, sizeof request.companions);
    interrupts_hold();
    keel_status status =
        sets ? hub_get_set(&request, sets, path, set, err) : hub_get_model(&request, path, err);
    interrupts_release();
    progress_end();
    if (status == KEEL_OK && interrupt_pending())
        status = FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
    return status;
}

keel_status download_model(const model_flags *named, const hub_set *sets, strbuf *path,
                           const hub_set **set, keel_error *err) {
    return download(named, false, NULL, sets, path, set, err);
}

keel_status download_model_files(const model_flags *named, strbuf *const *companions, strbuf *path,
                                 keel_error *err) {
    return download(named, false, companions, NULL, path, NULL, err);
}

static keel_status open_from_hub(const model_flags *named, bool tokenizer_only,
                                 strbuf *const *companions, gguf_file **file, keel_error *err) {
    strbuf path = {0};
    keel_status status = download(named, tokenizer_only, companions, NULL, &path, NULL, err);
    if (status == KEEL_OK) status = gguf_open(path.data, file, err);
    strbuf_free(&path);
    return status;
}

static bool looks_like_repository(const char *path) {
    if (strstr(path, "://") || slice_starts_with(slice_of(path), slice_of("hf.co/"))) return true;
    const char *slash = strchr(path, '/');
    return slash && slash != path && slash == strrchr(path, '/') && path[0] != '.' &&
           !strstr(path, ".gguf") && !file_exists(path);
}

static keel_status open_file(const cli_options *options, bool tokenizer_only,
                             strbuf *const *companions, gguf_file **file, keel_error *err) {
    if (options->model.repository)
        return open_from_hub(&options->model, tokenizer_only, companions, file, err);
    for (companion_kind kind = 0; companions && kind < COMPANION_COUNT; kind++) {
        if (!companions[kind] || !options->model.companions[kind]) continue;
        strbuf_puts(companions[kind], options->model.companions[kind]);
        if (companions[kind]->failed) return FAIL_MEMORY(err, "a path");
    }
    const char *path = options->model.path ? options->model.path : options->operands[0];
    keel_status status = gguf_open(path, file, err);
    if (status != KEEL_OK && looks_like_repository(path))
        error_remedy(err, "check the path; for a Hugging Face repository, give -hf %s", path);
    else if (status != KEEL_OK && !strchr(path, '/') && !is_gguf(path) && !file_exists(path))
        error_remedy(err, "check the path, or give a name from `keel list`");
    return status;
}

keel_status open_model_file(const cli_options *options, gguf_file **file, keel_error *err) {
    return open_file(options, false, NULL, file, err);
}

keel_status open_model_files(const cli_options *options, strbuf *const *companions,
                             gguf_file **file, keel_error *err) {
    return open_file(options, false, companions, file, err);
}

keel_status open_vocabulary_file(const cli_options *options, gguf_file **file, keel_error *err) {
    return open_file(options, true, NULL, file, err);
}
