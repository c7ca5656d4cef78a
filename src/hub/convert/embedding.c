#include "hub/convert/embedding.h"

#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "hub/convert/vocab.h"
#include "model/architectures.h"

/* As llama.cpp's converter writes it. */
#define QWEN3_RERANK_TEMPLATE                                                                   \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query " \
    "and "                                                                                      \
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"    \
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "  \
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"                    \
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"

typedef struct {
    const conversion *job;
    const checkpoint_config *config;
    safetensors *stored;
    embedding_parts *parts;
    tensor_plan *plan;
    pooling_kind pooling;
    size_t width; /* of the head's last result so far */
} head_job;

bool embedding_reads_file(const char *name) {
    static const char *const endings[] = {"_Pooling/" CONFIG_FILE, "_Dense/" CONFIG_FILE,
                                          "_Dense/" SAFETENSORS_FILE};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (name[0] >= '1' && name[0] <= '9' && strcmp(name + 1, endings[i]) == 0) return true;
    return strcmp(name, MODULES_FILE) == 0;
}

void embedding_parts_close(embedding_parts *parts) {
    for (size_t i = 0; i < MAX_DENSE_MODULES; i++) safetensors_close(&parts->dense[i]);
}

static key_text own_key(const head_job *h, const char *suffix) {
    return key_name(&(key_reader){.architecture = h->config->architecture->name}, suffix);
}

/* Tensors */

static keel_status begin_tensor(head_job *h, const char *stem, const char *suffix, size_t rows,
                                size_t columns, keel_error *err) {
    planned_tensor tensor = {.dim_count = rows ? 2 : 1,
                             .dims = {columns, MAX(rows, 1), 1, 1},
                             .type = TYPE_F32,
                             .keeps_type = true};
    snprintf(tensor.name, sizeof tensor.name, "%s%s", stem, suffix);
    return tensor_plan_add(h->plan, &tensor, err);
}

static keel_status add_rows(head_job *h, stored_tensor *from, size_t first, size_t rows,
                            keel_error *err) {
    size_t columns = from->dims[from->dim_count - 1];
    from->is_used = true;
    tensor_part part = {.data = from->data + type_row_bytes(from->type, first * columns),
                        .type = from->type,
                        .rows = rows,
                        .row_weights = columns,
                        .is_mapped = true};
    return tensor_plan_add_part(h->plan, part, err);
}

static stored_tensor *find_part(const safetensors *stored, const char *stem, const char *suffix) {
    return safetensors_find(stored, name_with(stem, suffix).text);
}

static bool takes_width(const head_job *h, const stored_tensor *matrix) {
    return matrix && matrix->is_float && matrix->dim_count == 2 && matrix->dims[0] &&
           matrix->dims[1] == h->width;
}

/* The next linear layer of the head. */
static keel_status add_linear(head_job *h, const safetensors *stored, const char *source,
                              const char *stem, keel_error *err) {
    stored_tensor *matrix = find_part(stored, source, ".weight");
    stored_tensor *bias = find_part(stored, source, ".bias");
    if (!takes_width(h, matrix) ||
        (bias && !(bias->is_float && bias->dim_count == 1 && bias->dims[0] == matrix->dims[0])))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                    "%s: the layer %s is missing, or does not take %zu numbers",
                    h->job->options->input, source, h->width);
    TRY(begin_tensor(h, stem, ".weight", matrix->dims[0], h->width, err));
    h->width = matrix->dims[0];
    TRY(add_rows(h, matrix, 0, h->width, err));
    if (!bias) return KEEL_OK;
    TRY(begin_tensor(h, stem, ".bias", 0, h->width, err));
    return add_rows(h, bias, 0, 1, err);
}

/* sentence-transformers' modules */

static void read_pooling(head_job *h, settings_reader *reader, json_t *json) {
    static const struct {
        const char *flag, *mode;
        pooling_kind kind;
    } modes[] = {{"pooling_mode_mean_tokens", "mean", POOLING_MEAN},
                 {"pooling_mode_cls_token", "cls", POOLING_FIRST},
                 {"pooling_mode_lasttoken", "lasttoken", POOLING_LAST}};
    size_t chosen = 0;
    const char *key;
    json_t *value;
    json_object_foreach(json, key, value) {
        chosen +=
            slice_starts_with(slice_of(key), slice_of("pooling_mode_")) && json_is_true(value);
    }
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (json_is_true(member(json, modes[i].flag)) ||
            member_is(json, "pooling_mode", modes[i].mode))
            h->pooling = modes[i].kind;
    if (!h->pooling || chosen > 1)
        settings_unsupported(reader, "the pooling must be one of mean, cls and lasttoken");
}

static keel_status read_dense(head_job *h, settings_reader *reader, const char *folder,
                              const json_t *json) {
    if (!h->pooling || h->parts->dense_count == MAX_DENSE_MODULES ||
        !slice_ends_with(text_of(member(json, "activation_function")), slice_of(".Identity")))
        settings_unsupported(reader, "only two Dense modules after the pooling are supported, and "
                                     "with no activation");
    TRY(reader->status);
    const char *stem = h->parts->dense_count ? "dense_3" : "dense_2";
    safetensors *stored = &h->parts->dense[h->parts->dense_count++];
    TRY(safetensors_open(folder, h->job->options->output, stored, reader->err));
    gguf_add_u32(h->job->writer, own_key(h, name_with(stem, "_feat_in").text).text,
                 (uint32_t)h->width);
    TRY(add_linear(h, stored, "linear", stem, reader->err));
    gguf_add_u32(h->job->writer, own_key(h, name_with(stem, "_feat_out").text).text,
                 (uint32_t)h->width);
    return KEEL_OK;
}

static keel_status read_module(head_job *h, settings_reader *list, const json_t *module) {
    slice type = text_of(member(module, "type")), path = text_of(member(module, "path"));
    const char *dot = strrchr(type.data, '.');
    slice kind = dot ? slice_of(dot + 1) : type;
    if (has_word("Transformer Normalize", kind)) return KEEL_OK;
    if (!has_word("Pooling Dense", kind) ||
        !embedding_reads_file(name_with(path.data, "/" CONFIG_FILE).text))
        settings_unsupported(list, "the module %.*s in \"%.*s\" is not supported",
                             SLICE_SHOWN(type), SLICE_SHOWN(path));
    TRY(list->status);
    folder_path folder = folder_join(h->job->options->input, path.data);
    folder_path file = folder_join(folder.text, CONFIG_FILE);
    settings_reader reader = {file.text, list->err, KEEL_OK};
    json_t *json;
    TRY(folder_read_json(folder.text, CONFIG_FILE, &json, list->err));
    if (!json)
        reader.status = FAIL(list->err, KEEL_ERROR_IO, "download the model's whole repository",
                             "%s is missing", file.text);
    else if (slice_is(kind, "Pooling"))
        read_pooling(h, &reader, json);
    else
        reader.status = read_dense(h, &reader, folder.text, json);
    json_decref(json);
    return reader.status;
}

static keel_status read_modules(head_job *h, keel_error *err) {
    const char *folder = h->job->options->input;
    if (!folder_has(folder, MODULES_FILE)) return KEEL_OK;
    folder_path path = folder_join(folder, MODULES_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    strbuf text = {0};
    json_t *modules = NULL;
    reader.status = folder_read_text(folder, MODULES_FILE, &text, err);
    if (reader.status == KEEL_OK) modules = json_loadb(strbuf_string(&text), text.size, 0, NULL);
    if (!json_is_array(modules)) settings_invalid(&reader, "it is not a JSON list");
    for (size_t i = 0; i < json_array_size(modules) && reader.status == KEEL_OK; i++)
        reader.status = read_module(h, &reader, json_array_get(modules, i));
    json_decref(modules);
    strbuf_free(&text);
    return reader.status;
}

/* Rerankers */

static keel_status add_classifier(head_job *h, keel_error *err) {
    bool is_bert = strcmp(h->config->kind->model_type, "bert") == 0;
    h->pooling = POOLING_RANK;
    TRY(add_linear(h, h->stored, is_bert ? "bert.pooler.dense" : "classifier.dense", "cls", err));
    TRY(add_linear(h, h->stored, is_bert ? "classifier" : "classifier.out_proj", "cls.output",
                   err));
    if (h->width == 1) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "choose a reranker, which has one",
                "%s is a classifier with %zu labels", h->job->options->input, h->width);
}

/* Only its name tells Qwen3-Reranker from Qwen3. In the cache, that is two folders up. */
static bool is_qwen3_reranker(const head_job *h) {
    const char *name = "qwen3-reranker", *folder = h->job->options->input;
    if (h->config->architecture != &qwen3_architecture) return false;
    for (const char *at = folder; *at; at++) {
        if (strncasecmp(at, name, strlen(name)) != 0) continue;
        const char *rest = at + strcspn(at, "/\\");
        if (!*rest || !rest[1] || slice_starts_with(slice_of(rest + 1), slice_of("snapshots")))
            return true;
    }
    return false;
}

/* Its head is the output matrix's rows for two words. */
static keel_status add_yes_and_no(head_job *h, const json_t *tokenizer, keel_error *err) {
    const slice labels[] = {slice_of("yes"), slice_of("no")};
    stored_tensor *matrix = safetensors_find(h->stored, "lm_head.weight");
    if (!matrix) matrix = safetensors_find(h->stored, "model.embed_tokens.weight");
    TRY(begin_tensor(h, "cls.output", ".weight", COUNT_OF(labels), h->width, err));
    for (size_t i = 0, id; i < COUNT_OF(labels); i++) {
        const json_t *number = member(member(member(tokenizer, "model"), "vocab"), labels[i].data);
        if (!takes_width(h, matrix) || !whole_number(number, matrix->dims[0] - 1, &id))
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                        "%s is named as a reranker, but has no output for \"%s\"",
                        h->job->options->input, labels[i].data);
        TRY(add_rows(h, matrix, id, 1, err));
    }
    gguf_add_array(h->job->writer, own_key(h, "classifier.output_labels").text, GGUF_STRING, labels,
                   COUNT_OF(labels));
    gguf_add_string(h->job->writer, "tokenizer.chat_template.rerank",
                    slice_of(QWEN3_RERANK_TEMPLATE));
    h->pooling = POOLING_RANK;
    log_line(LOG_INFO, "converting it as a reranker, as its name says");
    return KEEL_OK;
}

static keel_status add_qwen3_head(head_job *h, keel_error *err) {
    json_t *tokenizer;
    TRY(folder_read_json(h->job->options->input, TOKENIZER_FILE, &tokenizer, err));
    keel_status status = add_yes_and_no(h, tokenizer, err);
    json_decref(tokenizer);
    return status;
}

static void leave_out_unused(safetensors *stored) {
    static const char *const endings[] = {"embeddings.position_ids", "pooler.dense.weight",
                                          "pooler.dense.bias", "lm_head.weight"};
    for (size_t i = 0; i < stored->count; i++)
        for (size_t j = 0; j < COUNT_OF(endings); j++)
            if (slice_ends_with(slice_of(stored->tensors[i].name), slice_of(endings[j])))
                stored->tensors[i].is_used = true;
}

keel_status embedding_convert(const conversion *job, const checkpoint_config *config,
                              safetensors *stored, embedding_parts *parts, tensor_plan *plan,
                              keel_error *err) {
    head_job h = {job, config, stored, parts, plan, POOLING_NONE, config->model.sizes.width};
    if (slice_ends_with(slice_of(config->kind->name), slice_of("ForSequenceClassification")))
        TRY(add_classifier(&h, err));
    else if (is_qwen3_reranker(&h))
        TRY(add_qwen3_head(&h, err));
    else
        TRY(read_modules(&h, err));
    /* sentence-transformers takes the mean for a model that has no modules. */
    if (config->architecture->is_encoder && !h.pooling) h.pooling = POOLING_MEAN;
    if (!h.pooling) return KEEL_OK;
    leave_out_unused(stored);
    gguf_add_u32(job->writer, own_key(&h, "pooling_type").text, h.pooling);
    if (config->architecture->is_encoder)
        gguf_add_bool(job->writer, own_key(&h, "attention.causal").text, false);
    if (!table_find(config->architecture->tensors, "token_types")) return KEEL_OK;
    folder_path path = folder_join(job->options->input, CONFIG_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    gguf_add_u32(job->writer, TOKEN_TYPES_KEY,
                 setting_count(&reader, config->model.whole, "type_vocab_size", 1, 2));
    return reader.status;
}
