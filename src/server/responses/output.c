#include "server/responses/output.h"

#include "server/report.h"
#include "server/responses/store.h"
#include "server/responses/tools.h"
#include "server/transcript.h"

typedef enum { ITEM_MESSAGE, ITEM_REASONING, ITEM_SUMMARY, ITEM_FUNCTION, ITEM_CUSTOM } item_kind;

static const struct {
    const char *id_prefix;
    const char *text_event, *text_key; /* an event's type is "response.", this, and its stage */
    const char *part_event, *part_type, *index_key; /* NULL for a call, which has no parts */
} forms[] = {
    [ITEM_MESSAGE] = {"msg", "output_text", "text", "content_part", "output_text", "content_index"},
    [ITEM_REASONING] = {"rs", "reasoning_text", "text", "content_part", "reasoning_text",
                        "content_index"},
    [ITEM_SUMMARY] = {"rs", "reasoning_summary_text", "text", "reasoning_summary_part",
                      "summary_text", "summary_index"},
    [ITEM_FUNCTION] = {"fc", "function_call_arguments", "arguments", NULL, NULL, NULL},
    [ITEM_CUSTOM] = {"ctc", "custom_tool_call_input", "input", NULL, NULL, NULL},
};

/* Items */

static json_t *origin_of(const generation *g, const block *b) {
    return json_object_get(((const responses_state *)g->state)->origins, strbuf_string(&b->name));
}

static item_kind kind_of(const generation *g, const block *b) {
    const responses_state *s = g->state;
    if (b->kind == EVENT_TEXT) return ITEM_MESSAGE;
    if (b->kind == EVENT_REASONING) return s->as_summary ? ITEM_SUMMARY : ITEM_REASONING;
    return has_type(origin_of(g, b), "custom_tool_call") ? ITEM_CUSTOM : ITEM_FUNCTION;
}

static json_t *item_id(const generation *g, const block *b) {
    return json_sprintf("%s_%s_%zu", forms[kind_of(g, b)].id_prefix,
                        g->id + strlen(RESPONSE_PREFIX), b->index);
}

/* A custom tool's input is known only once its call is whole. */
static json_t *text_json(const generation *g, const block *b) {
    if (kind_of(g, b) != ITEM_CUSTOM) return json_text(strbuf_slice(&b->text));
    json_t *arguments = block_arguments(b);
    json_t *input = arguments ? json_text(member_text(arguments, CUSTOM_INPUT)) : NULL;
    json_decref(arguments);
    return input;
}

static json_t *part_json(const generation *g, const block *b) {
    item_kind kind = kind_of(g, b);
    json_t *part = json_pack("{ssso}", "type", forms[kind].part_type, "text", text_json(g, b));
    return kind == ITEM_MESSAGE
               ? with_fields(part, json_pack("{s[]s[]}", "annotations", "logprobs"))
               : part;
}

static json_t *call_json(const generation *g, const block *b) {
    json_t *origin = origin_of(g, b);
    json_t *item = origin ? json_duplicate(origin)
                          : json_pack("{ssso}", "type", "function_call", "name",
                                      json_text(strbuf_slice(&b->name)));
    item = with_field(item, "call_id", json_string(b->id.data));
    return with_field(item, forms[kind_of(g, b)].text_key, text_json(g, b));
}

static json_t *item_json(const generation *g, const block *b, bool is_done) {
    item_kind kind = kind_of(g, b);
    json_t *item;
    if (b->kind == EVENT_CALL) {
        item = call_json(g, b);
    } else {
        json_t *parts = is_done ? with_item(json_array(), part_json(g, b)) : json_array();
        item = kind == ITEM_MESSAGE ? json_pack("{ssss}", "type", "message", "role", "assistant")
                                    : json_pack("{sss[]}", "type", "reasoning", "summary");
        item = with_field(item, kind == ITEM_SUMMARY ? "summary" : "content", parts);
    }
    const char *status = !is_done ? "in_progress" : b->is_cut_short ? "incomplete" : "completed";
    return with_fields(item, json_pack("{soss}", "id", item_id(g, b), "status", status));
}

static json_t *output_json(const generation *g) {
    json_t *output = json_array();
    for (size_t i = 0; i < g->blocks.count; i++)
        output = with_item(output, item_json(g, &g->blocks.items[i], true));
    return output;
}

/* The response */

static json_t *usage_json(const generation *g) {
    const completion *c = g->answers;
    return json_pack("{sIs{sIsi}sIs{sI}sI}", "input_tokens", (json_int_t)c->prompt->count,
                     "input_tokens_details", "cached_tokens", (json_int_t)c->cached_tokens,
                     "cache_write_tokens", 0, "output_tokens", (json_int_t)c->count,
                     "output_tokens_details", "reasoning_tokens",
                     (json_int_t)g->blocks.reasoning_tokens, "total_tokens",
                     (json_int_t)c->prompt->count + (json_int_t)c->count);
}

static json_t *settings_echo(const generation *g) {
    static const char *const repeated[] = {"instructions",
                                           "previous_response_id",
                                           "max_output_tokens",
                                           "metadata",
                                           "reasoning",
                                           "text",
                                           "tools",
                                           "tool_choice"};
    const completion_request *r = &g->settings.request;
    json_t *echo = json_pack(
        "{s[]sssbsbsfsfss}", "tools", "tool_choice", "auto", "parallel_tool_calls", !r->single_call,
        "store", ((const responses_state *)g->state)->input != NULL, "temperature",
        r->sampling.temperature, "top_p", r->sampling.top_p, "truncation", "disabled");
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        json_t *given = member_or_null(g->body, repeated[i]);
        if (!json_is_null(given)) echo = with_field(echo, repeated[i], given);
    }
    return echo;
}

/* With no output yet. */
static json_t *response_json(const generation *g, const char *status) {
    json_t *response = json_pack("{sssssIsssos[]snsnsn}", "id", g->id, "object", "response",
                                 "created_at", (json_int_t)g->created, "status", status, "model",
                                 json_text(slice_of(g->service->name)), "output", "error",
                                 "incomplete_details", "usage");
    return with_fields(response, settings_echo(g));
}

/* It is stored before the client has it, since the next request may come at once. */
static json_t *finish(generation *g) {
    const responses_state *s = g->state;
    bool is_cut = completion_hit_limit(g->answers);
    json_t *response = response_json(g, is_cut ? "incomplete" : "completed"),
           *output = output_json(g);
    response = with_field(response, "usage", usage_json(g));
    if (is_cut)
        response = with_field(response, "incomplete_details",
                              json_pack("{ss}", "reason", "max_output_tokens"));
    const json_t *const parts[PART_COUNT] = {s->input, output, response};
    if (!s->input || store_put(s->store, g->settings.request.cache_scope, g->id, parts))
        return with_field(response, "output", output);
    json_decref(output);
    json_decref(response);
    return NULL;
}

/* Events */

/* It takes over `more`. */
static void append(generation *g, const char *subject, const char *stage, json_t *more,
                   strbuf *out) {
    responses_state *s = g->state;
    json_t *event = json_pack("{sosI}", "type", json_sprintf("response.%s%s", subject, stage),
                              "sequence_number", (json_int_t)s->events++);
    append_typed_event(out, with_fields(event, more));
}

static void append_response(generation *g, const char *subject, json_t *response, strbuf *out) {
    append(g, subject, "", json_pack("{so}", "response", response), out);
}

static void open_stream(generation *g, strbuf *out) {
    append_response(g, "created", response_json(g, "in_progress"), out);
    append_response(g, "in_progress", response_json(g, "in_progress"), out);
}

/* Codex gives up on a stream that has no event for minutes, as through a long prompt. */
static void progress(generation *g, const completion *c, prompt_progress p, strbuf *out) {
    append(g, "in_progress", "",
           json_pack("{soso}", "response", response_json(g, "in_progress"), "prompt_progress",
                     progress_json(c, p)),
           out);
}

static void append_item(generation *g, const block *b, bool is_done) {
    append(
        g, "output_item", is_done ? ".done" : ".added",
        json_pack("{sIso}", "output_index", (json_int_t)b->index, "item", item_json(g, b, is_done)),
        g->out);
}

/* An event within an item. It takes over `value`. */
static json_t *within(const generation *g, const block *b, const char *key, json_t *value) {
    item_kind kind = kind_of(g, b);
    json_t *more =
        json_pack("{sosI}", "item_id", item_id(g, b), "output_index", (json_int_t)b->index);
    if (forms[kind].index_key) more = with_field(more, forms[kind].index_key, json_integer(0));
    return with_field(more, key, value);
}

static void append_part(generation *g, const block *b, const char *stage) {
    const char *subject = forms[kind_of(g, b)].part_event;
    if (subject) append(g, subject, stage, within(g, b, "part", part_json(g, b)), g->out);
}

static void append_text(generation *g, const block *b, const char *stage, const char *key,
                        json_t *text) {
    json_t *more = within(g, b, key, text);
    if (b->kind == EVENT_TEXT) more = with_field(more, "logprobs", json_array());
    append(g, forms[kind_of(g, b)].text_event, stage, more, g->out);
}

static void open_block(void *self, const block *b) {
    append_item(self, b, false);
    append_part(self, b, ".added");
}

static void grow_block(void *self, const block *b, slice more) {
    if (kind_of(self, b) != ITEM_CUSTOM) append_text(self, b, ".delta", "delta", json_text(more));
}

static void close_block(void *self, const block *b) {
    generation *g = self;
    if (kind_of(g, b) == ITEM_CUSTOM) append_text(g, b, ".delta", "delta", text_json(g, b));
    append_text(g, b, ".done", forms[kind_of(g, b)].text_key, text_json(g, b));
    append_part(g, b, ".done");
    append_item(g, b, true);
}

static void close_stream(generation *g, strbuf *out) {
    append_response(g, completion_hit_limit(g->answers) ? "incomplete" : "completed", finish(g),
                    out);
}

static void fail_stream(generation *g, const keel_error *err, strbuf *out) {
    json_t *refused = error_json(g->x, status_for(err), err);
    json_t *message = refused ? member_or_null(json_object_get(refused, "error"), "message") : NULL;
    json_t *error = json_pack("{ssso}", "code", "server_error", "message", message);
    json_decref(refused);
    append_response(g, "failed", with_field(response_json(g, "failed"), "error", error), out);
}

static void free_state(void *state) {
    responses_state *s = state;
    json_decref(s->origins);
    json_decref(s->input);
}

static const block_handlers blocks = {open_block, grow_block, close_block};

const dialect responses_dialect = {RESPONSE_PREFIX,
                                   finish,
                                   open_stream,
                                   progress,
                                   .close = close_stream,
                                   .fail = fail_stream,
                                   .blocks = &blocks,
                                   .state_size = sizeof(responses_state),
                                   .free_state = free_state};
