/* /v1/responses */
#include "server/routes.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/clock.h"
#include "server/chat_fields.h"
#include "server/responses/input.h"
#include "server/responses/output.h"
#include "server/responses/store.h"
#include "server/responses/tools.h"
#include "server/transcript.h"

/* Here the code is a word, as OpenAI has it. */
json_t *responses_error(const refusal *r) {
    return json_pack("{s{sosssnss?}}", "error", "message", json_text(r->message), "type",
                     error_type(r->status), "param", "code",
                     r->context ? "context_length_exceeded" : NULL);
}

static keel_status read_conversation(call *c, completion_request *r, json_t *origins,
                                     json_t **items, keel_error *err) {
    fields *f = &c->fields;
    if (!origins) return FAIL_MEMORY(err, "the tools");
    TRY(responses_gather_items(c, items, err));
    TRY(start_chat(c, responses_messages(f, *items), &r->chat, err));
    r->chat.prefill = false; /* an agent that takes over answers after the last one's message */
    r->chat.reasoning_effort = member_text(field_of_type(f, "reasoning", JSON_OBJECT), "effort");
    return responses_read_tools(c, *items, r, origins, err);
}

static void read_format(fields *f, output_form *form) {
    const json_t *format = json_object_get(field_of_type(f, "text", JSON_OBJECT), "format");
    const json_t *schema = json_object_get(format, "schema");
    if (has_type(format, "json_object") || (has_type(format, "json_schema") && schema))
        *form = (output_form){.json = true, .schema = schema};
    else if (format && !json_is_null(format) && !has_type(format, "text"))
        field_refuse(f, "text", "a format of text, json_object, or json_schema with a schema");
}

static void read_settings(fields *f, completion_request *r) {
    r->max_tokens = field_integer(f, "max_output_tokens", 0, INT64_MAX, r->max_tokens);
    read_format(f, &r->form);
    const json_t *included = field_of_type(f, "include", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(included); i++)
        if (json_string_is(json_array_get(included, i), "message.output_text.logprobs"))
            field_refuse(f, "include", "it without logprobs, which /v1/chat/completions has");
    if (field_value(f, "prompt")) field_refuse(f, "prompt", "its text as the instructions");
    /* A prompt that is too long is refused, whatever the first two ask for. */
    fields_pass_over(f, "truncation context_management client_metadata prompt_cache_options");
}

/* Whoever knows the id, and has the key, can read the response. */
static keel_status make_secret_id(generation *g, keel_error *err) {
    uint64_t high, low;
    if (!secret_bits(&high) || !secret_bits(&low))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "send \"store\": false",
                    "the system gives no random numbers for the response's id");
    snprintf(g->id, sizeof g->id, RESPONSE_PREFIX "%016" PRIx64 "%016" PRIx64, high, low);
    return KEEL_OK;
}

keel_status route_responses(call *c, keel_error *err) {
    fields *f = &c->fields;
    generation *g;
    json_t *items;
    TRY(generation_create(c, &responses_dialect, &g, err));
    responses_state *s = g->state;
    s->origins = json_object();
    s->store = c->site->responses;
    s->as_summary = member_text(field_of_type(f, "reasoning", JSON_OBJECT), "summary").size;
    g->settings.reports_progress = true;
    read_settings(f, &g->settings.request);
    TRY(read_conversation(c, &g->settings.request, s->origins, &items, err));
    if (field_flag(f, "store", true)) s->input = json_incref(items);
    if (s->input) TRY(make_secret_id(g, err));
    TRY(generation_plan_chat(g, c, err));
    return generation_run(g, c, err);
}

keel_status route_input_tokens(call *c, keel_error *err) {
    completion_request r = {0};
    json_t *items;
    size_t count;
    TRY(read_conversation(c, &r, call_keep(c, json_object()), &items, err));
    TRY(count_chat_tokens(&c->service->generator, &r.chat, &count, err));
    respond_json(
        c->x, 200,
        json_pack("{sssI}", "object", "response.input_tokens", "input_tokens", (json_int_t)count));
    return KEEL_OK;
}

keel_status route_get_response(call *c, keel_error *err) {
    const char *stream = http_query(c->x, "stream");
    if (strchr(c->operand, '/') || (stream && strcmp(stream, "true") == 0))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "get /v1/responses/ID, with no query",
                    "keel gives a stored response only whole, and without its input");
    slice id = slice_of(c->operand);
    json_budget budget = json_usual_budget();
    json_t *response = NULL, *output = NULL;
    response_store *store = c->site->responses;
    TRY(store_get(store, http_caller(c->x), id, PART_REST, &budget, &response, err));
    keel_status status =
        store_get(store, http_caller(c->x), id, PART_OUTPUT, &budget, &output, err);
    if (response && output) {
        respond_json(c->x, 200, with_field(response, "output", output));
        return KEEL_OK;
    }
    json_decref(response);
    json_decref(output);
    return status != KEEL_OK ? status : refuse_response_id(c, id, err);
}

keel_status route_delete_response(call *c, keel_error *err) {
    slice id = slice_of(c->operand);
    if (!store_delete(c->site->responses, http_caller(c->x), id))
        return refuse_response_id(c, id, err);
    respond_json(c->x, 200,
                 json_pack("{sssssb}", "id", c->operand, "object", "response", "deleted", true));
    return KEEL_OK;
}
