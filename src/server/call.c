#include "server/call.h"

void call_close(call *c) {
    if (c->is_peeking) registry_end_peek(c->site->models, c->service);
    stored_list_free(&c->list);
    json_decref(c->kept);
    fields_close(&c->fields);
}

json_t *call_keep(call *c, json_t *value) {
    if (!c->kept) c->kept = json_array();
    return json_array_append_new(c->kept, value) == 0 ? value : NULL;
}

slice call_model_name(call *c) {
    if (c->operand) return slice_of(c->operand);
    slice name = slice_of_json(field_value(&c->fields, "model"));
    const char *query = http_query(c->x, "model");
    if (!name.size && query) name = slice_of(query);
    return name.size ? name : (slice){0};
}

keel_status call_list_models(call *c, keel_error *err) {
    const model_source *source = &c->site->offer->source;
    stored_list_free(&c->list);
    return source->list(source->user, &c->list, err);
}

static keel_status refuse_name(call *c, slice name, keel_error *err) {
    strbuf message = {0};
    if (name.data)
        strbuf_printf(&message, "the model '%.*s' was not found", SLICE_SHOWN(name));
    else
        strbuf_puts(&message, "the request names no model");
    if (!c->list.count) strbuf_puts(&message, "; this server has none: get one with `keel pull`");
    for (size_t i = 0; i < c->list.count; i++)
        strbuf_printf(&message, "%s%s", i ? ", " : "; give one of: ", c->list.models[i].name);
    if (!message.failed)
        respond_refusal(c->x, &(refusal){name.data ? 404 : 400, .message = strbuf_slice(&message)},
                        "it names no model that the server has");
    strbuf_free(&message);
    return FAIL_MEMORY(err, "the list of models");
}

keel_status call_find_model(call *c, slice name, keel_error *err) {
    const registry_options *offer = c->site->offer;
    TRY(call_list_models(c, err));
    if (offer->only_model) name = slice_of(offer->only_model);
    if (name.data && strlen(name.data) == name.size)
        c->listed = offer->source.find(offer->source.user, &c->list, name.data);
    return c->listed ? KEEL_OK : refuse_name(c, name, err);
}

static void release(void *held) {
    registry_release(held);
}

/* The name of a model that is loaded needs no look at the disk. */
static keel_status settle_name(call *c, const char **name, keel_error *err) {
    slice asked = call_model_name(c);
    *name = c->site->offer->only_model;
    if (*name) return KEEL_OK;
    *name = asked.data;
    if (*name && strlen(*name) == asked.size &&
        registry_state(c->site->models, *name).status == MODEL_LOADED)
        return KEEL_OK;
    TRY(call_find_model(c, asked, err));
    *name = c->listed->name;
    return KEEL_OK;
}

static keel_status hold_model(call *c, bool may_load, keel_error *err) {
    const char *name;
    TRY(settle_name(c, &name, err));
    if (!may_load && registry_state(c->site->models, name).status == MODEL_UNLOADED)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "load it with POST /models/load",
                    "the model '%s' is not loaded", name);
    hold_result result = registry_hold(c->site->models, name, http_wakeup(c->x), http_socket(c->x),
                                       &c->service, err);
    if (result != HOLD_GIVEN) {
        /* A model that cannot be loaded is no fault of the request's. */
        unsigned status = status_for(err) == 400 ? 500 : status_for(err);
        respond_error(c->x, result == HOLD_QUEUE_FULL ? 429 : status, err, NULL);
        return err->status;
    }
    http_on_close(c->x, release, c->service);
    c->fields.defaults = c->service->served.defaults;
    c->bound.context = service_limits(c->service).context;
    return KEEL_OK;
}

bool call_may_load(const call *c) {
    const char *query = http_query(c->x, "autoload");
    if (query) return has_word("true 1", slice_of(query));
    return c->site->offer->autoload || c->site->offer->only_model;
}

keel_status call_use_any_model(call *c, keel_error *err) {
    return hold_model(c, call_may_load(c), err);
}

keel_status call_use_model(call *c, keel_error *err) {
    TRY(call_use_any_model(c, err));
    if (c->service->worker) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                "name a chat model, or use /v1/embeddings or /v1/rerank",
                "the model '%s' embeds or reranks, and writes no text", c->service->name);
}

keel_status call_load_model(call *c, keel_error *err) {
    return hold_model(c, true, err);
}

keel_status call_inspect_model(call *c, keel_error *err) {
    c->is_peeking = true;
    return registry_inspect(c->site->models, c->listed->name, &c->service, err);
}
