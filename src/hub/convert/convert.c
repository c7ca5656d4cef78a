#include "hub/convert.h"

#include "base/alloc.h"
#include "hub/convert/chat_templates.h"
#include "hub/convert/embedding.h"
#include "hub/convert/projector.h"
#include "hub/convert/requantize.h"
#include "hub/convert/sampling.h"
#include "hub/convert/vocab.h"
#include "hub/convert/weights.h"

/* All that a conversion may read from a folder, but for the shards. */
static const char *const folder_files[] = {
    CONFIG_FILE,       GENERATION_CONFIG_FILE, SAFETENSORS_FILE,      SAFETENSORS_INDEX,
    TOKENIZER_FILE,    SENTENCEPIECE_FILE,     TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE,
    ADDED_TOKENS_FILE, TEMPLATE_FILE,          TOOL_TEMPLATE_FILE,    TEMPLATE_JSON_FILE,
    PREPROCESSOR_FILE, PROCESSOR_FILE,
};

static bool is_safetensors(const char *name) {
    return slice_ends_with(slice_of(name), slice_of(".safetensors"));
}

bool convert_reads_file(const char *name) {
    for (size_t i = 0; i < COUNT_OF(folder_files); i++)
        if (strcmp(name, folder_files[i]) == 0) return true;
    if (embedding_reads_file(name)) return true;
    /* Mistral publishes the weights twice, and its own layout is the "consolidated" one. */
    return is_safetensors(name) && strstr(name, "-of-") && !strchr(name, '/') &&
           !slice_starts_with(slice_of(name), slice_of("consolidated"));
}

const char *convert_type_at(size_t index) {
    const recipe *row = recipe_at(index);
    return row ? row->name : NULL;
}

static keel_status find_recipe(const char *name, const recipe **found, keel_error *err) {
    *found = recipe_named(name ? name : CONVERT_DEFAULT_TYPE);
    if (*found) return KEEL_OK;
    strbuf names = {0};
    for (size_t i = 0; convert_type_at(i); i++)
        strbuf_printf(&names, "%s%s", i ? ", " : "", convert_type_at(i));
    error_set(err, KEEL_ERROR_ARGUMENT, "", "cannot convert to the type \"%.200s\"", name);
    error_remedy(err, "choose one of %s", strbuf_string(&names));
    strbuf_free(&names);
    return KEEL_ERROR_ARGUMENT;
}

keel_status convert_check_type(const char *name, const char **canonical, keel_error *err) {
    const recipe *found;
    TRY(find_recipe(name, &found, err));
    *canonical = found->name;
    return KEEL_OK;
}

keel_status convert_check_config(const char *folder, keel_error *err) {
    json_t *json;
    checkpoint_config config;
    TRY(config_read(folder, &json, &config, err));
    json_decref(json);
    return KEEL_OK;
}

keel_status convert_has_projector(const char *folder, bool *has_one, keel_error *err) {
    json_t *json;
    TRY(folder_read_json(folder, CONFIG_FILE, &json, err));
    *has_one = projector_is_described(json);
    json_decref(json);
    return KEEL_OK;
}

typedef struct {
    json_t *config_json;
    safetensors stored;
    embedding_parts embedding;
    tensor_plan plan;
    checkpoint_config config;
    plan_storage storage;
} checkpoint;

static keel_status convert_checkpoint(const conversion *job, checkpoint *input, keel_error *err) {
    const char *folder = job->options->input, *output = job->options->output;
    checkpoint_config *config = &input->config;
    TRY(config_read(folder, &input->config_json, config, err));
    TRY(safetensors_open(folder, output, &input->stored, err));
    if (!weights_have_mtp(config, &input->stored)) config->model.mtp_layers = 0;
    TRY(weights_fill_arrays(&config->model, &input->stored, err));
    config_write(config, job->writer);
    TRY(embedding_convert(job, config, &input->stored, &input->embedding, &input->plan, err));
    keel_status status = config_read_back(config, job->writer, &input->storage.loaded, err);
    if (status == KEEL_OK)
        status = weights_plan(config, &input->stored, &input->storage, &input->plan, err);
    if (status != KEEL_OK) {
        error_prefix(err, "%s", folder);
        return status;
    }
    TRY(sampling_convert(folder, job->writer, err));
    TRY(vocab_convert(folder, input->config_json, config->model.sizes.vocabulary, job->writer,
                      err));
    return stream_tensors(job, &input->plan, err);
}

static keel_status convert_folder(const conversion *job, keel_error *err) {
    const convert_options *options = job->options;
    for (size_t i = 0; i < COUNT_OF(folder_files); i++)
        TRY(check_not_output(folder_join(options->input, folder_files[i]).text, options->output,
                             err));
    if (options->projector) return projector_convert(job, err);
    checkpoint *input = NEW(checkpoint);
    if (!input) return FAIL_MEMORY(err, "the checkpoint's settings");
    keel_status status = convert_checkpoint(job, input, err);
    tensor_plan_free(&input->plan);
    safetensors_close(&input->stored);
    embedding_parts_close(&input->embedding);
    json_decref(input->config_json);
    mem_free(input);
    return status;
}

keel_status convert_model(const convert_options *options, keel_error *err) {
    conversion job = {.options = options};
    TRY(find_recipe(options->type, &job.chosen, err));
    bool is_folder = file_is_folder(options->input);
    if (!is_folder && options->projector)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the folder of the model's safetensors",
                    "a projector is made from a folder, and %s is none", options->input);
    if (!is_folder && is_safetensors(options->input))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the folder that holds it and config.json",
                    "%s has only a model's weights", options->input);
    TRY(gguf_writer_create_output(options->output, !options->keep_existing, &job.writer, err));
    keel_status status = is_folder ? convert_folder(&job, err) : requantize_gguf(&job, err);
    if (status == KEEL_OK) return gguf_writer_commit(job.writer, err);
    gguf_writer_discard(job.writer);
    return status;
}

/* The tensors and the tokenizer are the same in every version so far. */
static keel_status update(const conversion *job, const char *older, keel_error *err) {
    const char *folder = job->options->input;
    json_t *json;
    checkpoint_config config;
    TRY(config_read(folder, &json, &config, err));
    json_decref(json);
    config_write(&config, job->writer);
    TRY(sampling_convert(folder, job->writer, err));
    return copy_tokenizer_and_tensors(job, older, err);
}

keel_status convert_update(const convert_options *options, const char *older, keel_error *err) {
    conversion job = {.options = options};
    TRY(find_recipe(options->type, &job.chosen, err));
    TRY(gguf_writer_create(options->output, &job.writer, err));
    keel_status status = update(&job, older, err);
    if (status == KEEL_OK) return gguf_writer_commit(job.writer, err);
    gguf_writer_discard(job.writer);
    return status;
}
