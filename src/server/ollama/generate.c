/* Ollama's /api/chat and /api/generate */
#include <time.h>

#include "server/mixed_text.h"
#include "server/ollama/request.h"
#include "server/ollama/times.h"
#include "server/report.h"
#include "server/routes.h"

typedef struct {
    bool is_chat, gives_context;
    size_t listed_tokens, call_count; /* that have been sent */
} ollama_state;

json_t *ollama_error(const refusal *r) {
    return json_pack("{so}", "error", json_text(r->message));
}

/* One line of a response, with nothing said yet. */
static json_t *line_json(const char *name, bool is_chat, const char *done_reason) {
    json_t *line = json_pack("{soso}", "model", json_text(slice_of(name)), "created_at",
                             timestamp_json(time(NULL)));
    line = is_chat ? with_field(line, "message",
                                json_pack("{ssss}", "role", "assistant", "content", ""))
                   : with_field(line, "response", json_string(""));
    line = with_field(line, "done", json_boolean(done_reason));
    return done_reason ? with_field(line, "done_reason", json_string(done_reason)) : line;
}

/* A chat has what is said inside its message. It takes over `value`. */
static json_t *with_said(json_t *line, const char *key, json_t *value) {
    json_t *message = json_object_get(line, "message");
    if (json_object_set_new(message ? message : line, key, value) == 0) return line;
    json_decref(line);
    return NULL;
}

static json_t *with_text(const generation *g, json_t *line, event_kind kind, slice text) {
    const ollama_state *s = g->state;
    const char *key = kind == EVENT_REASONING ? "thinking" : s->is_chat ? "content" : "response";
    return text.size ? with_said(line, key, json_text(text)) : line;
}

/* Ollama has no form for a call that was cut short, so that is left out. */
static json_t *with_call(generation *g, json_t *calls, const block *b) {
    ollama_state *s = g->state;
    json_t *arguments = block_arguments_for_response(b);
    if (json_is_null(arguments)) return calls;
    return with_item(calls, json_pack("{sss{sIsoso}}", "id", b->id.data, "function", "index",
                                      (json_int_t)s->call_count++, "name",
                                      json_text(strbuf_slice(&b->name)), "arguments", arguments));
}

static json_t *with_calls(json_t *line, json_t *calls) {
    if (!calls || json_array_size(calls)) return with_said(line, "tool_calls", calls);
    json_decref(calls);
    return line;
}

static json_t *next_line(generation *g, const char *done_reason) {
    ollama_state *s = g->state;
    const completion *c = g->answers;
    json_t *line = line_json(g->service->name, s->is_chat, done_reason);
    size_t first = s->listed_tokens;
    s->listed_tokens = MIN(g->blocks.settled_tokens, c->count - (c->end == END_TOKEN));
    if (!c->request->logprob_count || first >= s->listed_tokens) return line;
    return with_field(line, "logprobs", logprobs_json(c, first, s->listed_tokens));
}

static json_int_t nanoseconds(double seconds) {
    return (json_int_t)(seconds * 1e9);
}

static json_t *context_token(const void *answer, size_t index) {
    const completion *c = answer;
    size_t asked = c->prompt->count;
    return json_integer(index < asked ? c->prompt->ids[index] : c->tokens[index - asked].id);
}

static json_t *last_line(generation *g) {
    const completion *c = g->answers;
    json_t *figures = json_pack(
        "{sIsIsIsIsIsI}", "total_duration", nanoseconds(c->last_time - g->arrival_time),
        "load_duration", nanoseconds(g->ready_time - g->arrival_time), "prompt_eval_count",
        (json_int_t)c->prompt->count, "prompt_eval_duration",
        nanoseconds(c->first_time - c->start_time), "eval_count", (json_int_t)c->count,
        "eval_duration", MAX(nanoseconds(c->last_time - c->first_time), 1)); /* clients divide */
    if (((const ollama_state *)g->state)->gives_context)
        figures = with_field(figures, "context",
                             packed_array(context_token, c, 0, c->prompt->count + c->count));
    return with_fields(next_line(g, completion_hit_limit(c) ? "length" : "stop"), figures);
}

static json_t *with_all_text(const generation *g, json_t *line, event_kind kind) {
    strbuf text = {0};
    for (const block *b = g->blocks.items; b != g->blocks.items + g->blocks.count; b++)
        if (b->kind == kind) strbuf_append(&text, b->text.data, b->text.size);
    line = text.failed ? with_said(line, "", NULL) : with_text(g, line, kind, strbuf_slice(&text));
    strbuf_free(&text);
    return line;
}

static json_t *whole(generation *g) {
    json_t *calls = json_array();
    for (size_t i = 0; i < g->blocks.count; i++)
        if (g->blocks.items[i].kind == EVENT_CALL) calls = with_call(g, calls, &g->blocks.items[i]);
    json_t *line = with_all_text(g, last_line(g), EVENT_TEXT);
    return with_calls(with_all_text(g, line, EVENT_REASONING), calls);
}

static void grow_block(void *self, const block *b, slice more) {
    generation *g = self;
    if (b->kind != EVENT_CALL)
        append_json_line(g->out, with_text(g, next_line(g, NULL), b->kind, more));
}

static void close_block(void *self, const block *b) {
    generation *g = self;
    if (b->kind == EVENT_CALL)
        append_json_line(g->out, with_calls(next_line(g, NULL), with_call(g, json_array(), b)));
}

static void close_stream(generation *g, strbuf *out) {
    append_json_line(out, last_line(g));
}

static void fail_stream(generation *g, const keel_error *err, strbuf *out) {
    append_json_line(out, error_json(g->x, status_for(err), err));
}

/* A client of /api/generate keeps a conversation by sending back the tokens of its last turn. */
static keel_status prepend_context(generation *g, call *c, keel_error *err) {
    const json_t *context = field_of_type(&c->fields, "context", JSON_ARRAY);
    if (!json_array_size(context)) return KEEL_OK;
    bool is_text = !g->plan.pictures.count;
    for (size_t i = 0; i < json_array_size(context); i++)
        is_text &= json_integer_value(json_array_get(context, i)) >= 0;
    if (!is_text) field_refuse(&c->fields, "context", "a conversation with pictures to /api/chat");
    TRY(fields_check(&c->fields, err));
    const tokenizer *vocab = g->service->served.vocab;
    token_list *whole = &g->plan.rendered, turn = *whole;
    *whole = (token_list){0};
    const tokenizer_info *info = tokenizer_describe(vocab);
    size_t skipped = info->add_bos && turn.count && turn.ids[0] == info->bos;
    keel_status status =
        encode_mixed(vocab, "context", context, (encode_options){.bound = &c->bound}, whole, err);
    if (status == KEEL_OK && !token_list_append(whole, turn.ids + skipped, turn.count - skipped))
        status = FAIL_MEMORY(err, "the prompt");
    token_list_free(&turn);
    return status;
}

static keel_status read_conversation(generation *g, call *c, bool is_chat, keel_error *err) {
    fields *f = &c->fields;
    chat_prompt *chat = &g->settings.request.chat;
    bool is_raw = !is_chat && field_flag(f, "raw", false);
    bool fills_in = !is_chat && field_text(f, "suffix").size;
    if (!is_raw && !fills_in) {
        TRY(is_chat ? ollama_read_messages(c, chat, err) : ollama_read_prompt(c, chat, err));
        TRY(generation_plan_chat(g, c, err));
        ((ollama_state *)g->state)->gives_context = !is_chat;
        return is_chat ? KEEL_OK : prepend_context(g, c, err);
    }
    if (json_array_size(field_value(f, "images")))
        field_refuse(f, "images", "them without \"raw\" or \"suffix\"");
    if (json_array_size(field_value(f, "context")))
        field_refuse(f, "context", "it without \"raw\" or \"suffix\"");
    fields_pass_over(f, "system think"); /* as in Ollama, which has no template for them here */
    return fills_in ? generation_read_infill(g, c, err) : generation_read_prompts(g, c, err);
}

static keel_status generate(call *c, bool is_chat, keel_error *err) {
    static const block_handlers blocks = {NULL, grow_block, close_block};
    static const dialect ollama = {"",
                                   whole,
                                   .close = close_stream,
                                   .fail = fail_stream,
                                   .blocks = &blocks,
                                   .stream_type = "application/x-ndjson",
                                   .state_size = sizeof(ollama_state)};
    generation *g;
    TRY(generation_create(c, &ollama, &g, err));
    ((ollama_state *)g->state)->is_chat = is_chat;
    g->settings.stream = field_flag(&c->fields, "stream", true);
    ollama_read_settings(&c->fields, &g->settings.request);
    TRY(read_conversation(g, c, is_chat, err));
    return generation_run(g, c, err);
}

static keel_status respond_without_answer(call *c, const char *name, bool is_chat,
                                          const char *reason) {
    fields_pass_over(&c->fields, "stream");
    respond_json(c->x, 200, line_json(name, is_chat, reason));
    return KEEL_OK;
}

/* A request with nothing to answer loads the model, or with a keep_alive of zero unloads it. */
static keel_status serve(call *c, bool is_chat, keel_error *err) {
    fields *f = &c->fields;
    TRY(ollama_lift_options(f, err));
    bool is_empty = is_chat ? !json_array_size(field_of_type(f, "messages", JSON_ARRAY))
                            : !field_text(f, "prompt").size && !field_text(f, "suffix").size;
    const json_t *keep_alive = field_value(f, "keep_alive");
    double seconds = -1;
    if (keep_alive && !read_duration(keep_alive, &seconds))
        field_refuse(f, "keep_alive", "a number of seconds, or a time such as \"10m\"");
    TRY(fields_check(f, err));
    if (is_empty && seconds == 0) {
        TRY(call_find_model(c, call_model_name(c), err));
        registry_unload(c->site->models, c->listed->name);
        return respond_without_answer(c, c->listed->name, is_chat, "unload");
    }
    TRY(is_empty ? call_load_model(c, err) : call_use_model(c, err));
    if (keep_alive) registry_set_idle_time(c->service, seconds);
    return is_empty ? respond_without_answer(c, c->service->name, is_chat, "load")
                    : generate(c, is_chat, err);
}

keel_status route_ollama_chat(call *c, keel_error *err) {
    return serve(c, true, err);
}

keel_status route_ollama_generate(call *c, keel_error *err) {
    return serve(c, false, err);
}
