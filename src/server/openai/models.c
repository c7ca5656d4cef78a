/* /v1/models, with the fields that llama-server adds */
#include "gguf/totals.h"
#include "server/routes.h"

static json_t *text_of(const char *text) {
    return json_text(slice_of(text));
}

static json_t *meta_json(const service *v) {
    const served_model *served = &v->served;
    const model_info *info = model_describe(served->model);
    tensor_totals totals = total_tensors(served->file);
    return json_pack("{sisisisisIsI}", "n_vocab", (int)info->vocab_size, "n_ctx",
                     (int)service_limits(v).context, "n_ctx_train", (int)info->trained_context,
                     "n_embd", (int)info->width, "n_params", (json_int_t)totals.weights, "size",
                     (json_int_t)totals.bytes);
}

static json_t *model_json(registry *models, const stored_model *m) {
    static const char *const statuses[] = {[MODEL_UNLOADED] = "unloaded",
                                           [MODEL_LOADING] = "loading",
                                           [MODEL_LOADED] = "loaded",
                                           [MODEL_SLEEPING] = "sleeping"};
    model_state state = registry_state(models, m->name);
    json_t *status = json_pack("{ss}", "value", statuses[state.status]);
    if (state.has_failed) status = with_field(status, "failed", json_true());
    json_t *entry = json_pack("{sosssIssso}", "id", text_of(m->name), "object", "model", "created",
                              (json_int_t)m->modified, "owned_by", "keel", "status", status);
    service *v = registry_peek(models, m->name);
    if (v) entry = with_field(entry, "meta", meta_json(v));
    registry_end_peek(models, v);
    return entry;
}

/* A file that cannot be read says why when it is asked to write. */
static const char *capability_of_file(const char *path) {
    gguf_file *file = NULL;
    model *m = NULL;
    keel_error err;
    bool is_read =
        path && gguf_open(path, &file, &err) == KEEL_OK && model_open(file, &m, &err) == KEEL_OK;
    const char *capability = "completion";
    if (is_read && model_embeds(model_describe(m)))
        capability = model_describe(m)->embedding.pooling == POOLING_RANK ? "rerank" : "embedding";
    model_close(m);
    gguf_close(file);
    return capability;
}

static const char *capability_of(registry *models, const stored_model *m) {
    service *v = registry_peek(models, m->name);
    const char *capability = v ? service_capability(v) : capability_of_file(m->path);
    registry_end_peek(models, v);
    return capability;
}

keel_status route_models(call *c, keel_error *err) {
    TRY(call_list_models(c, err));
    json_t *data = json_array(), *as_ollama = json_array();
    for (size_t i = 0; i < c->list.count; i++) {
        const stored_model *m = &c->list.models[i];
        data = with_item(data, model_json(c->site->models, m));
        as_ollama = with_item(
            as_ollama, json_pack("{sososss[s]s{ss}}", "name", text_of(m->name), "model",
                                 text_of(m->name), "type", "model", "capabilities",
                                 capability_of(c->site->models, m), "details", "format", "gguf"));
    }
    respond_json(c->x, 200,
                 json_pack("{sssoso}", "object", "list", "data", data, "models", as_ollama));
    return KEEL_OK;
}

keel_status route_model(call *c, keel_error *err) {
    TRY(call_find_model(c, call_model_name(c), err));
    respond_json(c->x, 200, model_json(c->site->models, c->listed));
    return KEEL_OK;
}
