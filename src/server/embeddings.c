/* The routes that embed and rerank, in OpenAI's, llama-server's, Ollama's, Jina's and TEI's forms.
 */
#include <nettle/base64.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "server/mixed_text.h"
#include "server/ollama/times.h"
#include "server/routes.h"

/* For one request. A reranker reads its query once for each document. */
enum { MAX_INPUTS = 16384, MAX_NUMBERS = 1 << 24, MAX_QUERY_BYTES = 64 << 20 };

typedef struct {
    call *c;
    embedder *model;
    const embedder_info *info;
    embed_inputs inputs;
    float *results;
    size_t size; /* of a vector in the response */
    int norm;
} embedding_call;

typedef keel_status embedding_route(embedding_call *e, keel_error *err);

static keel_status with_model(call *c, bool ranks, embedding_route *handle, keel_error *err) {
    embedding_call e = {.c = c, .model = c->service->served.embedder};
    if (e.model) e.info = embedder_describe(e.model);
    if (!e.info || ranks != (e.info->pooling == POOLING_RANK))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    ranks ? "name a reranker, in a file that has its head"
                          : "name an embedding model",
                    "the model '%s' %s", c->service->name,
                    ranks ? "is no reranker" : "gives no embeddings");
    e.size = e.info->size;
    keel_status status = handle(&e, err);
    embed_inputs_free(&e.inputs);
    mem_free(e.results);
    return status;
}

/* Inputs */

static keel_status check_count(size_t count, keel_error *err) {
    if (count <= MAX_INPUTS) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "send them in several requests",
                "the request has %zu inputs, and the limit is %d", count, MAX_INPUTS);
}

/* Clients that split their texts look for the two lengths. */
static keel_status refuse_input(embedding_call *e, const char *kind, keel_error *err) {
    error_prefix(err, "%s %zu", kind, e->inputs.count);
    if (!e->inputs.refused_length) return err->status;
    json_t *text = call_keep(e->c, json_sprintf("%s; %s", err->cause, err->remedy));
    if (text)
        respond_refusal(
            e->c->x,
            &(refusal){400, slice_of_json(text), e->inputs.refused_length, e->info->longest},
            err->cause);
    return err->status;
}

static keel_status add_input(embedding_call *e, const char *field, const json_t *value,
                             keel_error *err) {
    keel_status status;
    if (json_is_string(value)) {
        status = embedder_add_text(e->model, &e->inputs, slice_of_json(value), err);
    } else {
        token_list tokens = {0};
        encode_options how = {.add_special = true, .parse_control = true};
        status = encode_mixed(e->c->service->served.vocab, field, value, how, &tokens, err);
        if (status == KEEL_OK)
            status = embedder_add_tokens(e->model, &e->inputs, tokens.ids, tokens.count, err);
        token_list_free(&tokens);
    }
    return status == KEEL_OK ? KEEL_OK : refuse_input(e, "input", err);
}

/* A text, an array of token ids, or an array of either. */
static keel_status read_inputs(embedding_call *e, const char *field, keel_error *err) {
    fields *f = &e->c->fields;
    const json_t *value = field_value(f, field);
    if (!json_is_string(value) && !json_array_size(value))
        field_refuse(f, field, "a string, or an array of strings or of tokens that is not empty");
    TRY(fields_check(f, err));
    if (json_is_string(value) || json_is_number(json_array_get(value, 0)))
        return add_input(e, field, value, err);
    TRY(check_count(json_array_size(value), err));
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(add_input(e, field, json_array_get(value, i), err));
    return KEEL_OK;
}

static void read_settings(embedding_call *e, bool truncates) {
    fields *f = &e->c->fields;
    int64_t whole = (int64_t)e->info->size;
    e->inputs.truncates = field_flag(f, "truncate", truncates);
    e->size = (size_t)field_integer(f, "dimensions", 1, whole, whole);
    e->norm = (int)field_integer(f, "embd_normalize", NORMALIZE_NOT, MAX_NORM, NORMALIZE_EUCLIDEAN);
}

/* Running */

/* The signal makes the wait end at once. */
static bool has_client_left(void *x) {
    wakeup_signal(http_wakeup(x));
    return !wakeup_wait(http_wakeup(x), http_socket(x));
}

static keel_status run(embedding_call *e, keel_error *err) {
    TRY(fields_finish(&e->c->fields, err));
    size_t rows = embedder_result_rows(e->model, &e->inputs);
    if (rows > MAX_NUMBERS / e->info->size)
        return FAIL(err, KEEL_ERROR_LIMIT, "send the inputs in several requests",
                    "the response would hold %zu vectors, and the limit for this model is %zu",
                    rows, MAX_NUMBERS / e->info->size);
    e->results = NEW_ARRAY(float, MAX(rows, 1) * e->info->size);
    if (!e->results) return FAIL_MEMORY(err, "the embeddings");
    double start = clock_seconds();
    TRY(embedder_run(e->model, &e->inputs, (cancel_check){has_client_left, e->c->x}, e->results,
                     err));
    log_line(LOG_INFO, "%s: %zu input%s, %zu tokens, in %.2f s", http_path(e->c->x),
             e->inputs.count, e->inputs.count == 1 ? "" : "s", e->inputs.tokens.count,
             clock_seconds() - start);
    return KEEL_OK;
}

static keel_status run_pooled(embedding_call *e, keel_error *err) {
    if (e->info->pooling != POOLING_NONE) return run(e, err);
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "start the server with --pooling, or use /embedding",
                "the model has no pooling, so it gives a vector for each token");
}

static const float *finish_vector(const embedding_call *e, size_t row) {
    float *vector = e->results + row * e->info->size;
    if (e->info->pooling != POOLING_NONE) embedding_normalize(vector, e->size, e->norm);
    return vector;
}

static json_t *numbers_json(const embedding_call *e, size_t row) {
    strbuf text = {0};
    embedding_append(&text, finish_vector(e, row), e->size);
    json_t *array = text.failed ? NULL : packed_text(strbuf_slice(&text));
    strbuf_free(&text);
    return array;
}

static json_t *base64_json(const embedding_call *e, size_t row) {
    size_t bytes = e->size * sizeof(float), length = BASE64_ENCODE_RAW_LENGTH(bytes);
    char *text = mem_alloc(length, 1);
    if (!text) return NULL;
    base64_encode_raw(text, bytes, (const uint8_t *)finish_vector(e, row));
    json_t *string = json_stringn_nocheck(text, length);
    mem_free(text);
    return string;
}

static json_t *rows_json(const embedding_call *e, size_t first, size_t count) {
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) rows = with_item(rows, numbers_json(e, first + i));
    return rows;
}

static json_t *name_json(const embedding_call *e) {
    return json_text(slice_of(e->c->service->name));
}

static json_t *list_json(const embedding_call *e, const char *key, json_t *items) {
    json_int_t tokens = (json_int_t)e->inputs.tokens.count;
    return json_pack("{sososs s{sIsI}}", key, items, "model", name_json(e), "object", "list",
                     "usage", "prompt_tokens", tokens, "total_tokens", tokens);
}

/* Embedding */

static const char *input_field(fields *f) {
    return !field_value(f, "input") && field_value(f, "content") ? "content" : "input";
}

static keel_status embed_for_openai(embedding_call *e, keel_error *err) {
    fields *f = &e->c->fields;
    const json_t *format = field_value(f, "encoding_format");
    bool as_base64 = json_string_is(format, "base64");
    if (format && !as_base64 && !json_string_is(format, "float"))
        field_refuse(f, "encoding_format", "\"float\" or \"base64\"");
    (void)field_value(f, "user");
    read_settings(e, false);
    TRY(read_inputs(e, input_field(f), err));
    TRY(run_pooled(e, err));
    json_t *data = json_array();
    for (size_t i = 0; i < e->inputs.count; i++)
        data = with_item(data, json_pack("{sssIso}", "object", "embedding", "index", (json_int_t)i,
                                         "embedding",
                                         as_base64 ? base64_json(e, i) : numbers_json(e, i)));
    respond_json(e->c->x, 200, list_json(e, "data", data));
    return KEEL_OK;
}

static keel_status embed_for_llama(embedding_call *e, keel_error *err) {
    read_settings(e, false);
    TRY(read_inputs(e, input_field(&e->c->fields), err));
    TRY(run(e, err));
    json_t *data = json_array();
    for (size_t i = 0; i < e->inputs.count; i++) {
        const embed_input *input = &e->inputs.items[i];
        json_t *rows = e->info->pooling == POOLING_NONE ? rows_json(e, input->first, input->count)
                                                        : rows_json(e, i, 1);
        data = with_item(data, json_pack("{sIso}", "index", (json_int_t)i, "embedding", rows));
    }
    respond_json(e->c->x, 200, data);
    return KEEL_OK;
}

/* With no input, Ollama only loads the model. */
static keel_status run_for_ollama(embedding_call *e, const char *field, keel_error *err) {
    fields *f = &e->c->fields;
    const json_t *keep_alive = field_value(f, "keep_alive"), *input = field_value(f, field);
    double seconds = 0;
    if (keep_alive && !read_duration(keep_alive, &seconds))
        field_refuse(f, "keep_alive", "a number of seconds, or a time such as \"10m\"");
    (void)field_value(f, "options");
    read_settings(e, true);
    TRY(fields_check(f, err));
    if (keep_alive) registry_set_idle_time(e->c->service, seconds);
    if (!input || json_string_is(input, "") || (json_is_array(input) && !json_array_size(input)))
        return KEEL_OK;
    TRY(read_inputs(e, field, err));
    return run_pooled(e, err);
}

static keel_status embed_for_ollama(embedding_call *e, keel_error *err) {
    double arrival = e->c->arrival_time, loading = clock_seconds() - arrival;
    TRY(run_for_ollama(e, "input", err));
    json_t *rows = rows_json(e, 0, e->inputs.count);
    respond_json(e->c->x, 200,
                 json_pack("{sososIsIsI}", "model", name_json(e), "embeddings", rows,
                           "total_duration", (json_int_t)((clock_seconds() - arrival) * 1e9),
                           "load_duration", (json_int_t)(loading * 1e9), "prompt_eval_count",
                           (json_int_t)e->inputs.tokens.count));
    return KEEL_OK;
}

static keel_status embed_for_old_ollama(embedding_call *e, keel_error *err) {
    (void)field_text(&e->c->fields, "prompt");
    TRY(run_for_ollama(e, "prompt", err));
    e->norm = NORMALIZE_NOT;
    respond_json(
        e->c->x, 200,
        json_pack("{so}", "embedding", e->inputs.count ? numbers_json(e, 0) : json_array()));
    return KEEL_OK;
}

/* Reranking */

static json_t *document_text(const json_t *documents, size_t index) {
    json_t *document = json_array_get(documents, index);
    return json_is_object(document) ? json_object_get(document, "text") : document;
}

static keel_status read_pairs(embedding_call *e, const char *field, keel_error *err) {
    fields *f = &e->c->fields;
    slice query = field_text(f, "query");
    const json_t *documents = field_value(f, field);
    size_t count = json_array_size(documents), texts = 0;
    while (json_is_string(document_text(documents, texts))) texts++;
    if (!query.data) field_refuse(f, "query", "a string");
    if (!count || texts < count) field_refuse(f, field, "an array of strings that is not empty");
    e->inputs.truncates = field_flag(f, "truncate", false);
    TRY(fields_check(f, err));
    TRY(check_count(count, err));
    if (query.size * count > MAX_QUERY_BYTES)
        return FAIL(err, KEEL_ERROR_LIMIT, "send fewer documents in each request",
                    "the query, once for each document, is over %d MiB", MAX_QUERY_BYTES >> 20);
    for (size_t i = 0; i < count; i++) {
        slice text = slice_of_json(document_text(documents, i));
        if (embedder_add_pair(e->model, &e->inputs, query, text, err) != KEEL_OK)
            return refuse_input(e, "the query with document", err);
    }
    return KEEL_OK;
}

/* Of pointers into one array of scores: the highest first, and equal ones in their order. */
static int compare_scores(const void *left, const void *right) {
    const float *a = *(const float *const *)left, *b = *(const float *const *)right;
    return *a != *b ? (*a < *b) - (*a > *b) : (a > b) - (a < b);
}

static keel_status rerank(embedding_call *e, keel_error *err) {
    fields *f = &e->c->fields;
    bool is_tei = !field_value(f, "documents") && field_value(f, "texts");
    const char *field = is_tei ? "texts" : "documents";
    bool returns_text = field_flag(f, is_tei ? "return_text" : "return_documents", false);
    size_t most = (size_t)field_integer(f, "top_n", 0, INT32_MAX, INT32_MAX);
    TRY(read_pairs(e, field, err));
    TRY(run(e, err));
    const float **order = NEW_ARRAY(const float *, e->inputs.count);
    if (!order) return FAIL_MEMORY(err, "the scores");
    for (size_t i = 0; i < e->inputs.count; i++) order[i] = e->results + i;
    qsort(order, e->inputs.count, sizeof *order, compare_scores);
    json_t *results = json_array();
    for (size_t i = 0; i < MIN(most, e->inputs.count); i++) {
        size_t index = (size_t)(order[i] - e->results);
        json_t *item = json_pack("{sIsf}", "index", (json_int_t)index,
                                 is_tei ? "score" : "relevance_score", (double)*order[i]);
        if (returns_text) {
            json_t *text = json_pack("{sO}", "text", document_text(field_value(f, field), index));
            item = is_tei ? with_fields(item, text) : with_field(item, "document", text);
        }
        results = with_item(results, item);
    }
    mem_free(order);
    respond_json(e->c->x, 200, is_tei ? results : list_json(e, "results", results));
    return KEEL_OK;
}

keel_status route_embeddings(call *c, keel_error *err) {
    return with_model(c, false, embed_for_openai, err);
}

keel_status route_llama_embedding(call *c, keel_error *err) {
    return with_model(c, false, embed_for_llama, err);
}

keel_status route_ollama_embed(call *c, keel_error *err) {
    return with_model(c, false, embed_for_ollama, err);
}

keel_status route_ollama_embeddings(call *c, keel_error *err) {
    return with_model(c, false, embed_for_old_ollama, err);
}

keel_status route_rerank(call *c, keel_error *err) {
    return with_model(c, true, rerank, err);
}
