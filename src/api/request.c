#include "api/request.h"

#include "api/boundary.h"
#include "runtime/options.h"
#include "text/json_values.h"
#include "text/sampler_settings.h"

keel_status keel_request_default_sampling(const keel_model *m, keel_request *request,
                                          keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(m, err);
    REQUIRE(request, err);
    keel_request checked;
    TRY(COPY_SIZED(keel_request, &checked, request, json_schema, err));
    sampler_options own;
    TRY(sampler_defaults_of(m->file, NULL, &own, err));
    sampler_order steps = sampler_active_steps(&own);
    for (size_t i = 0; i < steps.count; i++)
        if (steps.steps[i] == STEP_XTC || (i && steps.steps[i] <= steps.steps[i - 1]))
            return FAIL(
                err, KEEL_ERROR_UNSUPPORTED, "set the request's samplers yourself",
                "%s recommends XTC, or an order of samplers, which a keel_request cannot hold",
                gguf_path(m->file));
    /* In a request, zero is the default and never a value. */
    request->temperature = own.temperature;
    request->top_k = own.top_p == 0 ? 1 : (uint32_t)MAX(own.top_k, 0);
    request->top_p = own.top_p;
    request->min_p = own.min_p;
    request->repeat_penalty = own.repeat_last_n ? own.repeat_penalty : 1;
    request->repeat_last_n = own.repeat_last_n < 0 ? SIZE_MAX : (size_t)own.repeat_last_n;
    return KEEL_OK;
}

static sampler_options convert_sampling(const keel_request *request) {
    size_t last_n = request->repeat_last_n;
    if (!last_n) last_n = (size_t)sampler_defaults().repeat_last_n;
    float penalty = request->repeat_penalty;
    return (sampler_options){.temperature = request->temperature,
                             .top_k = (int32_t)MIN(request->top_k, INT32_MAX),
                             .top_p = request->top_p == 0 ? 1 : request->top_p,
                             .min_p = request->min_p,
                             .repeat_last_n = last_n > MAX_CONTEXT ? -1 : (int32_t)last_n,
                             .repeat_penalty = penalty == 0 ? 1 : penalty,
                             .frequency_penalty = request->frequency_penalty,
                             .presence_penalty = request->presence_penalty,
                             .seed = request->seed};
}

static keel_status copy_stops(request_parts *parts, const keel_request *request, keel_error *err) {
    completion_request *r = &parts->wanted;
    for (size_t i = 0; i < request->stop_count; i++) {
        REQUIRE(request->stops && request->stops[i], err);
        TRY(request_add_stop(r, slice_of(request->stops[i]), err));
    }
    for (size_t i = 0; i < r->stop_count; i++)
        strbuf_append(&parts->stops, r->stops[i].data, r->stops[i].size + 1);
    if (parts->stops.failed) return FAIL_MEMORY(err, "the stop strings");
    for (size_t i = 0, at = 0; i < r->stop_count; at += r->stops[i++].size + 1)
        r->stops[i].data = parts->stops.data + at;
    return KEEL_OK;
}

static json_t *convert_tool_choice(slice choice) {
    json_t *text = json_text(choice);
    if (slice_is(choice, "auto") || slice_is(choice, "none") || slice_is(choice, "required"))
        return text;
    return with_field(json_object(), "function", with_field(json_object(), "name", text));
}

static keel_status read_chat(request_parts *parts, const keel_model *m, const keel_request *request,
                             keel_error *err) {
    completion_request *r = &parts->wanted;
    if (request->prompt_count)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "the request has both a prompt and a chat");
    TRY(chat_parts_read(&parts->chat, m, request->chat, &r->chat, err));
    r->chat.bound = &parts->bound;
    r->is_message = true;
    r->handling = request->inline_reasoning ? REPLY_INLINE_REASONING : REPLY_PARSED;
    r->single_call = request->single_call;
    return KEEL_OK;
}

keel_status request_parts_read(request_parts *parts, const keel_model *m, const keel_request *given,
                               size_t context, keel_error *err) {
    keel_request request;
    TRY(COPY_SIZED(keel_request, &request, given, json_schema, err));
    if (request.prompt_count) REQUIRE(request.prompt, err);
    parts->prompt = (token_list){.ids = (token_id *)request.prompt, .count = request.prompt_count};
    parts->bound.context = context;
    completion_request *r = &parts->wanted;
    *r = (completion_request){
        .prompts = &parts->prompt,
        .prompt_count = 1,
        .choices = 1,
        .sampling = convert_sampling(&request),
        .ignore_end = request.ignore_end,
        .max_tokens = request.max_tokens ? (int64_t)MIN(request.max_tokens, INT64_MAX) : -1,
        .is_message = request.is_message};
    if (request.grammar) r->form.gbnf = slice_of(request.grammar);
    if (request.json_schema)
        TRY(parse_json(request.json_schema, "the schema", &parts->schema, err));
    r->form.schema = parts->schema;
    r->form.json = parts->schema != NULL;
    if (request.tool_choice) {
        r->tool_choice = parts->tool_choice = convert_tool_choice(slice_of(request.tool_choice));
        if (!r->tool_choice) return FAIL_MEMORY(err, "a request");
    }
    TRY(copy_stops(parts, &request, err));
    return request.chat ? read_chat(parts, m, &request, err) : KEEL_OK;
}

void request_parts_close(request_parts *parts) {
    chat_parts_close(&parts->chat);
    json_decref(parts->schema);
    json_decref(parts->tool_choice);
    strbuf_free(&parts->stops);
}
