/* llama-server's routes that describe the server, and load and unload its models. */
#include "server/music/studio.h"
#include "server/routes.h"

/* One model's failure is not that of a server of several. */
keel_status route_health(call *c, keel_error *err) {
    const char *name = c->site->offer->only_model;
    service *v = name ? registry_peek(c->site->models, name) : NULL;
    keel_status health = v ? service_health(v, err) : KEEL_OK;
    registry_end_peek(c->site->models, v);
    if (health == KEEL_OK)
        respond_json(c->x, 200, json_pack("{ss}", "status", "ok"));
    else if (health == KEEL_ERROR_IO) /* this route needs no key, so it shows no path */
        refuse(c->x, 503, err->cause, "start the server again",
               "the model's file was changed, or its disk failed, while it was in use");
    else
        respond_error(c->x, 503, err, NULL);
    return KEEL_OK;
}

keel_status route_load(call *c, keel_error *err) {
    TRY(call_load_model(c, err));
    respond_json(c->x, 200, json_pack("{sb}", "success", true));
    return KEEL_OK;
}

keel_status route_unload(call *c, keel_error *err) {
    TRY(call_find_model(c, call_model_name(c), err));
    registry_unload(c->site->models, c->listed->name);
    respond_json(c->x, 200, json_pack("{sb}", "success", true));
    return KEEL_OK;
}

static json_t *model_props(const service *v, model_state state) {
    const served_model *served = &v->served;
    const tokenizer_info *vocab = tokenizer_describe(served->vocab);
    bool has_tools = service_has_tools(v);
    json_t *props =
        json_pack("{s{sOsi}sis{sbsb}s{sbsb}sbsbsbsb}", "default_generation_settings", "params",
                  served->defaults, "n_ctx", (int)state.limits.context, "total_slots",
                  (int)state.limits.sequences, "modalities", "vision", served->eyes != NULL,
                  "audio", false, "chat_template_caps", "supports_tools", has_tools,
                  "supports_tool_calls", has_tools, "endpoint_slots", false, "endpoint_props",
                  false, "endpoint_metrics", true, "is_sleeping", !served->devices);
    const struct {
        const char *key;
        slice text;
    } texts[] = {
        {"model_alias", slice_of(v->name)},
        {"model_path", slice_of(gguf_path(served->file))},
        {"device", slice_of(served->devices ? served->devices : "")},
        {"chat_template", served->chat_source},
        {"bos_token", tokenizer_piece(served->vocab, vocab->bos, true)},
        {"eos_token", tokenizer_piece(served->vocab, vocab->eos, true)},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        props = with_field(props, texts[i].key, json_text(texts[i].text));
    return props;
}

static keel_status find_props(call *c, json_t **props, keel_error *err) {
    const registry_options *offer = c->site->offer;
    slice name = call_model_name(c);
    if (!name.data && !offer->only_model) {
        *props = json_pack("{sssisb}", "role", "router", "max_instances", (int)offer->most_loaded,
                           "models_autoload", offer->autoload);
        return KEEL_OK;
    }
    TRY(call_find_model(c, name, err));
    /* Its context is known only once it has been loaded, but asking does not keep it awake. */
    model_status status = registry_state(c->site->models, c->listed->name).status;
    bool was_loaded = status == MODEL_LOADED || status == MODEL_SLEEPING;
    TRY(was_loaded || !call_may_load(c) ? call_inspect_model(c, err) : call_use_any_model(c, err));
    *props = model_props(c->service, registry_state(c->site->models, c->service->name));
    return KEEL_OK;
}

keel_status route_props(call *c, keel_error *err) {
    json_t *props, *music = NULL;
    if (c->site->studio) TRY(studio_props(c->site->studio, &music, err));
    music = call_keep(c, music);
    TRY(find_props(c, &props, err));
    if (c->site->studio) props = with_fields(props, json_incref(music));
    props = with_field(props, "webui", json_boolean(c->site->has_page));
    respond_json(c->x, 200,
                 with_field(props, "build_info", json_sprintf("keel-%s", keel_version())));
    return KEEL_OK;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

/* The names that llama-server has are kept, so that its dashboards go on working. */
keel_status route_metrics(call *c, keel_error *err) {
    TRY(call_find_model(c, call_model_name(c), err));
    service *v = registry_peek(c->site->models, c->listed->name);
    worker_figures f = v ? service_measure(v) : (worker_figures){0};
    registry_end_peek(c->site->models, v);
    const struct {
        const char *name, *help;
        double value;
    } rows[] = {
        {"llamacpp:prompt_tokens_total", "Prompt tokens computed.", f.prompt_tokens},
        {"llamacpp:prompt_seconds_total", "Time spent on them.", f.prompt_seconds},
        {"llamacpp:tokens_predicted_total", "Tokens generated.", f.picked_tokens},
        {"llamacpp:tokens_predicted_seconds_total", "Time spent on them.", f.generation_seconds},
        {"llamacpp:n_decode_total", "Steps of the engine.", f.steps},
        {"llamacpp:n_tokens_max", "Tokens in the longest sequence so far.", f.longest_sequence},
        {"llamacpp:prompt_tokens_seconds", "Prompt tokens a second, since the start.",
         ratio(f.prompt_tokens, f.prompt_seconds)},
        {"llamacpp:predicted_tokens_seconds", "Generated tokens a second, since the start.",
         ratio(f.picked_tokens, f.generation_seconds)},
        {"llamacpp:requests_processing", "Requests that are running.", f.running},
        {"llamacpp:requests_deferred", "Requests that are waiting.", f.waiting},
        {"llamacpp:n_busy_slots_per_decode", "Requests in a step, on average.",
         ratio(f.step_requests, f.steps)},
        {"keel:prompt_tokens_cached_total", "Prompt tokens found in the cache.", f.cached_tokens},
        {"keel:kv_pages", "Pages in the KV pool.", f.pages},
        {"keel:kv_pages_held", "Pages that running requests hold.", f.pages_held},
    };
    strbuf text = {0};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const char *name = rows[i].name;
        bool counts = slice_ends_with(slice_of(name), slice_of("_total"));
        strbuf_printf(&text, "# HELP %s %s\n# TYPE %s %s\n%s %.12g\n", name, rows[i].help, name,
                      counts ? "counter" : "gauge", name, rows[i].value);
    }
    keel_status status = text.failed ? FAIL_MEMORY(err, "the metrics") : KEEL_OK;
    if (status == KEEL_OK)
        http_respond(c->x, 200, "text/plain; version=0.0.4", strbuf_slice(&text));
    strbuf_free(&text);
    return status;
}
