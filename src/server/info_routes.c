/* The routes that describe the server. */
#include "server/respond.h"
#include "server/service.h"

keel_status route_health(call *c, keel_error *err) {
    keel_status health = worker_health(c->service->worker, err);
    if (health == KEEL_OK)
        respond_json(c->x, 200, json_pack("{ss}", "status", "ok"));
    else if (health == KEEL_ERROR_IO) /* this route needs no key, so it shows no path */
        refuse(c->x, 503, err->cause, "start the server again",
               "the model's file was changed, or its disk failed, while it was in use");
    else
        respond_error(c->x, 503, err, NULL);
    return KEEL_OK;
}

static json_t *text_of(const char *text) {
    return json_text(slice_of(text));
}

keel_status route_models(call *c, keel_error *err) {
    (void)err;
    const served_model *served = &c->service->served;
    const model_info *info = model_describe(served->model);
    json_t *meta = json_pack("{sisisisisIsI}", "n_vocab", (int)info->vocab_size, "n_ctx",
                             (int)engine_describe(served->engine)->context, "n_ctx_train",
                             (int)info->trained_context, "n_embd", (int)info->width, "n_params",
                             (json_int_t)served->weights, "size", (json_int_t)served->weight_bytes);
    json_t *entry =
        json_pack("{sosssIssso}", "id", text_of(served->name), "object", "model", "created",
                  (json_int_t)c->service->start_time, "owned_by", "keel", "meta", meta);
    json_t *as_ollama = json_pack("{sososss[s]s{ss}}", "name", text_of(served->name), "model",
                                  text_of(served->name), "type", "model", "capabilities",
                                  "completion", "details", "format", "gguf");
    respond_json(c->x, 200,
                 json_pack("{sss[o]s[o]}", "object", "list", "data", entry, "models", as_ollama));
    return KEEL_OK;
}

keel_status route_props(call *c, keel_error *err) {
    (void)err;
    const service *v = c->service;
    const served_model *served = &v->served;
    const engine_limits *limits = engine_describe(served->engine);
    const tokenizer_info *vocab = tokenizer_describe(served->vocab);
    bool has_tools = v->generator->format && reply_format_name(v->generator->format);
    json_t *props = json_pack(
        "{s{sOsi}sis{sbsb}s{sbsb}sbsbsbsbsb}", "default_generation_settings", "params",
        served->defaults, "n_ctx", (int)limits->context, "total_slots", (int)limits->sequences,
        "modalities", "vision", false, "audio", false, "chat_template_caps", "supports_tools",
        has_tools, "supports_tool_calls", has_tools, "endpoint_slots", false, "endpoint_props",
        false, "endpoint_metrics", true, "webui", v->has_page, "is_sleeping", false);
    const struct {
        const char *key;
        slice text;
    } texts[] = {
        {"model_alias", slice_of(served->name)},
        {"model_path", slice_of(gguf_path(served->file))},
        {"device", slice_of(served->devices)},
        {"chat_template", served->chat_source},
        {"bos_token", tokenizer_piece(served->vocab, vocab->bos, true)},
        {"eos_token", tokenizer_piece(served->vocab, vocab->eos, true)},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        props = with_field(props, texts[i].key, json_text(texts[i].text));
    respond_json(c->x, 200,
                 with_field(props, "build_info", json_sprintf("keel-%s", keel_version())));
    return KEEL_OK;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

/* The names that llama-server has are kept, so that its dashboards go on working. */
keel_status route_metrics(call *c, keel_error *err) {
    worker_figures f = worker_measure(c->service->worker);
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
