/* Ollama's /api/tags, show, ps and version. None of them loads a model. */
#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "base/random.h"
#include "gguf/totals.h"
#include "server/ollama/times.h"
#include "server/routes.h"

/* Clients choose features by Ollama's version, and want this much for the routes that keel has. */
#define OLLAMA_VERSION "0.14.0"
#define CENTURY_SECONDS 3.15e9

static json_t *details_json(const gguf_file *file) {
    slice family = slice_of("");
    tensor_totals totals = {.main_type = ""};
    if (file) {
        gguf_get_string_or(file, "general.architecture", "", &family, &(keel_error){0});
        totals = total_tensors(file);
    }
    double weights = (double)totals.weights;
    json_t *size =
        json_sprintf("%.1f%c", weights / (weights < 1e9 ? 1e6 : 1e9), weights < 1e9 ? 'M' : 'B');
    return json_pack("{sssssos[o]soss}", "parent_model", "", "format", "gguf", "family",
                     json_text(family), "families", json_text(family), "parameter_size", size,
                     "quantization_level", totals.main_type);
}

/* Clients tell models apart by it. Hashing the file itself would take minutes. */
static json_t *digest_json(const stored_model *m) {
    rng bits = {mix_bits(m->bytes) + (uint64_t)m->modified};
    for (const char *at = m->name; *at; at++) bits.state = mix_bits(bits.state + (uint8_t)*at);
    uint64_t parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++) parts[i] = rng_next(&bits);
    return json_sprintf("%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, parts[0], parts[1],
                        parts[2], parts[3]);
}

static json_t *entry_json(const stored_model *m, const gguf_file *file, uint64_t bytes) {
    return json_pack("{sosososIsoso}", "name", json_text(slice_of(m->name)), "model",
                     json_text(slice_of(m->name)), "modified_at", timestamp_json(m->modified),
                     "size", (json_int_t)bytes, "digest", digest_json(m), "details",
                     details_json(file));
}

keel_status route_ollama_tags(call *c, keel_error *err) {
    TRY(call_list_models(c, err));
    json_t *models = json_array();
    for (size_t i = 0; i < c->list.count; i++) {
        const stored_model *m = &c->list.models[i];
        gguf_file *file = NULL;
        /* One that cannot be read is listed too, and says why when it is asked for. */
        bool lacks_memory = m->path && gguf_open(m->path, &file, err) == KEEL_ERROR_MEMORY;
        models = with_item(models, lacks_memory ? NULL : entry_json(m, file, m->bytes));
        gguf_close(file);
    }
    respond_json(c->x, 200, json_pack("{so}", "models", models));
    return KEEL_OK;
}

static json_t *running_json(const stored_model *m, const served_model *served, model_state state) {
    double left = fmin(state.seconds_left, CENTURY_SECONDS);
    json_t *more = json_pack("{sosIsI}", "expires_at", timestamp_json(time(NULL) + (int64_t)left),
                             "size_vram", (json_int_t)served->gpu_bytes, "context_length",
                             (json_int_t)state.limits.context);
    return with_fields(entry_json(m, served->file, served->bytes), more);
}

keel_status route_ollama_ps(call *c, keel_error *err) {
    TRY(call_list_models(c, err));
    json_t *models = json_array();
    for (size_t i = 0; i < c->list.count; i++) {
        const stored_model *m = &c->list.models[i];
        model_state state = registry_state(c->site->models, m->name);
        service *v = state.status == MODEL_LOADED ? registry_peek(c->site->models, m->name) : NULL;
        if (v) models = with_item(models, running_json(m, &v->served, state));
        registry_end_peek(c->site->models, v);
    }
    respond_json(c->x, 200, json_pack("{so}", "models", models));
    return KEEL_OK;
}

/* As in Ollama, the vocabulary and other arrays are left out. */
static json_t *value_json(const gguf_value *value) {
    size_t position = 0;
    if (value->is_array) return json_null();
    if (value->kind == GGUF_STRING) return json_text(gguf_next_string(value, &position));
    if (value->kind == GGUF_BOOL) return json_boolean(gguf_integer_at(value, 0));
    if (value->kind != GGUF_F32 && value->kind != GGUF_F64)
        return json_integer(gguf_integer_at(value, 0));
    return isfinite(gguf_number_at(value, 0)) ? json_real(gguf_number_at(value, 0)) : json_null();
}

static json_t *metadata_json(const gguf_file *file) {
    json_t *all =
        json_pack("{sI}", "general.parameter_count", (json_int_t)total_tensors(file).weights);
    for (size_t i = 0; all && i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        if (slice_starts_with(value->key, slice_of("tokenizer.chat_template"))) continue;
        json_t *key = json_text(value->key);
        all = with_field(all, json_string_value(key), value_json(value));
        json_decref(key);
    }
    return all;
}

static json_t *capabilities_json(const service *v) {
    slice source = v->served.chat_source;
    json_t *list = json_pack("[s]", service_capability(v));
    if (v->served.embedder) return list;
    if (service_has_tools(v)) list = with_item(list, json_string("tools"));
    if (v->served.eyes) list = with_item(list, json_string("vision"));
    if (infill_is_possible(&v->infill)) list = with_item(list, json_string("insert"));
    if (source.size && memmem(source.data, source.size, "think", strlen("think")))
        list = with_item(list, json_string("thinking"));
    return list;
}

/* Continue sends a suffix only to a model whose template names it as Ollama's templates do. */
static json_t *template_json(const service *v) {
    slice source = v->served.chat_source;
    strbuf text = {0};
    if (source.size) strbuf_append(&text, source.data, source.size);
    if (infill_is_possible(&v->infill)) strbuf_puts(&text, "{# .Suffix #}");
    json_t *value = text.failed ? NULL : json_text(strbuf_slice(&text));
    strbuf_free(&text);
    return value;
}

keel_status route_ollama_show(call *c, keel_error *err) {
    slice name = call_model_name(c);
    TRY(call_find_model(c, name.data ? name : field_text(&c->fields, "name"), err));
    TRY(call_inspect_model(c, err));
    const served_model *served = &c->service->served;
    size_t context = registry_state(c->site->models, c->listed->name).limits.context;
    if (!context) context = served->context;
    if (!context) context = model_describe(served->model)->trained_context;
    respond_json(c->x, 200,
                 json_pack("{sssosososososo}", "modelfile", "", "parameters",
                           json_sprintf("num_ctx %zu", context), "template",
                           template_json(c->service), "details", details_json(served->file),
                           "model_info", metadata_json(served->file), "capabilities",
                           capabilities_json(c->service), "modified_at",
                           timestamp_json(c->listed->modified)));
    return KEEL_OK;
}

keel_status route_ollama_version(call *c, keel_error *err) {
    (void)err;
    respond_json(c->x, 200, json_pack("{ssss}", "version", OLLAMA_VERSION, "keel", keel_version()));
    return KEEL_OK;
}
