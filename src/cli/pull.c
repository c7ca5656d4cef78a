#include "cli/console.h"
#include "cli/model_file.h"
#include "cli/parse.h"

static keel_status print_json(const strbuf *path, const strbuf *projector, const strbuf *mtp_file,
                              keel_error *err) {
    json_t *all = json_pack("{si so}", "version", 1, "model", json_text(strbuf_slice(path)));
    if (projector->size) all = with_field(all, "projector", json_text(strbuf_slice(projector)));
    if (mtp_file->size) all = with_field(all, "draft", json_text(strbuf_slice(mtp_file)));
    keel_status status = out_json(all, true, err);
    json_decref(all);
    return status;
}

static keel_status pull(const cli_options *options, const char *repository, keel_error *err) {
    if (!strchr(repository, '/')) {
        error_set(err, KEEL_ERROR_ARGUMENT, "", "'%s' is no repository on Hugging Face",
                  repository);
        error_remedy(err,
                     "give OWNER/REPO; or run `ollama pull %s`, and keel will find it by that name",
                     repository);
        return KEEL_ERROR_ARGUMENT;
    }
    model_flags named = options->model;
    named.repository = repository;
    strbuf path = {0}, projector = {0}, mtp_file = {0};
    strbuf *companions[COMPANION_COUNT] = {[COMPANION_MTP] = &mtp_file};
    if (!options->pictures.is_blind) companions[COMPANION_PROJECTOR] = &projector;
    keel_status status = download_model_files(&named, companions, &path, err);
    if (status == KEEL_OK && options->json) status = print_json(&path, &projector, &mtp_file, err);
    if (status == KEEL_OK && !options->json) out_printf("%s\n", path.data);
    strbuf_free(&path);
    strbuf_free(&mtp_file);
    strbuf_free(&projector);
    return status;
}

keel_status pull_main(const cli_options *options, keel_error *err) {
    const model_flags *named = &options->model;
    if (!named->repository && !options->operand_count)
        return FAIL_USAGE(err, "write `keel pull OWNER/REPO`", "no model is given");
    if (named->repository) TRY(pull(options, named->repository, err));
    for (size_t i = 0; i < options->operand_count; i++)
        TRY(pull(options, options->operands[i], err));
    return KEEL_OK;
}
