#include "text/chat_render.h"

#include "text/chat_effort.h"
#include "text/chat_layout.h"
#include "text/chat_trace.h"
#include "text/json_text.h"
#include "text/json_values.h"

/* Templates build control tokens from these, so they count as the template's own text. */
static const char *const standard_roles[] = {"user",      "system", "developer",
                                             "assistant", "tool",   "ipython"};
enum { USER_ROLE = 0 };

/* What a rendering reads. */
typedef struct {
    json_t *variables;
    json_t *trusted;
} template_input;

static void input_free(template_input *input) {
    json_decref(input->variables);
    json_decref(input->trusted);
}

static bool add_token_text(const tokenizer *tok, const char *name, token_id id,
                           template_input *input) {
    if (id == NO_TOKEN) return true;
    slice piece = tokenizer_piece(tok, id, true);
    json_t *text = json_stringn_nocheck(piece.data, piece.size);
    return json_array_append_new(input->trusted, text) == 0 &&
           json_object_set(input->variables, name, text) == 0;
}

static keel_status add_variables(json_t *variables, json_t *extra, keel_error *err) {
    for (void *at = json_object_iter(extra); at; at = json_object_iter_next(extra, at)) {
        const char *name = json_object_iter_key(at);
        if (json_object_get(variables, name) && strcmp(name, "documents") != 0)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "leave it out of the template's variables",
                        "keel sets the variable '%s' itself", name);
        /* To a template, "false" is true. */
        if (strcmp(name, "enable_thinking") == 0 && json_is_string(json_object_iter_value(at)))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "give true or false, without quotes",
                        "the template's variable 'enable_thinking' is a string");
        if (json_object_set(variables, name, json_object_iter_value(at)) != 0)
            return FAIL_MEMORY(err, "the conversation");
    }
    return KEEL_OK;
}

/* NULL if out of memory. */
static json_t *with_descriptions(const json_t *tools) {
    json_t *described = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i), *function = json_object_get(tool, "function");
        if (json_is_object(function) && !json_is_string(json_object_get(function, "description")))
            tool = with_field(json_duplicate(tool), "function",
                              with_field(json_duplicate(function), "description", json_string("")));
        else
            json_incref(tool);
        described = with_item(described, tool);
    }
    return described;
}

static bool suit_variables(const chat_variant *variant, json_t *variables) {
    const json_t *tools = json_object_get(variables, "tools");
    const char *effort =
        effort_nearest(text_of(json_object_get(variables, "reasoning_effort")), variant->efforts);
    return (!effort ||
            json_object_set_new(variables, "reasoning_effort", json_string(effort)) == 0) &&
           (!variant->needs_descriptions || json_is_null(tools) ||
            json_object_set_new(variables, "tools", with_descriptions(tools)) == 0);
}

static keel_status build_input(const tokenizer *tok, const chat_variant *variant,
                               const chat_request *request, template_input *input,
                               keel_error *err) {
    if (request->tools && !json_is_null(request->tools) && !json_is_array(request->tools))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the tools as an array",
                    "the tools are not an array");
    if (request->variables && !json_is_null(request->variables) &&
        !json_is_object(request->variables))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the variables as an object",
                    "the template's variables are not an object");
    const json_t *tools = json_array_size(request->tools) ? request->tools : json_null();
    input->variables = json_pack("{s[]sOsnsb}", "messages", "tools", tools, "documents",
                                 "add_generation_prompt", request->add_generation_prompt);
    input->trusted = json_array();
    bool built = input->variables != NULL;
    for (size_t i = 0; built && i < COUNT_OF(standard_roles); i++)
        built = json_array_append_new(input->trusted, json_string(standard_roles[i])) == 0;
    if (!built) return FAIL_MEMORY(err, "the conversation");
    /* Before the tokens' text is trusted, or it could be had by giving it as a role. */
    TRY(chat_prepare_messages(request->messages, variant->forms, input->trusted,
                              json_object_get(input->variables, "messages"), err));
    const tokenizer_info *info = tokenizer_describe(tok);
    if (!add_token_text(tok, "bos_token", info->bos, input) ||
        !add_token_text(tok, "eos_token", info->eos, input))
        return FAIL_MEMORY(err, "the conversation");
    TRY(add_variables(input->variables, (json_t *)request->variables, err));
    return suit_variables(variant, input->variables) ? KEEL_OK
                                                     : FAIL_MEMORY(err, "the conversation");
}

static keel_status run_template(const chat_variant *variant, const template_input *input,
                                jinja_output *output, keel_error *err) {
    keel_status status =
        jinja_render(variant->compiled, input->variables, input->trusted, output, err);
    if (status != KEEL_OK) error_prefix(err, "chat template");
    return status;
}

keel_status render_as_given(const tokenizer *tok, const chat_variant *variant,
                            const chat_request *request, jinja_output *output, keel_error *err) {
    template_input input = {0};
    keel_status status = build_input(tok, variant, request, &input, err);
    if (status == KEEL_OK) status = run_template(variant, &input, output, err);
    input_free(&input);
    return status;
}

typedef struct {
    const chat_variant *variant;
    template_input input;
    json_t *messages; /* prepared */
    chat_trace trace;
} rendering;

/* How one layout fared. */
typedef struct {
    chat_layout layout;
    keel_status status;
    keel_error err;
    jinja_output output;
    const traced_item *missing;
} attempt;

/* No other layout would do better. */
static bool is_fatal(keel_status status) {
    return status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_LIMIT;
}

static bool has_any(const json_t *messages, bool (*test)(const json_t *message)) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (test(json_array_get(messages, i))) return true;
    return false;
}

static keel_status run_layout(rendering *r, const json_t *messages, chat_layout layout,
                              jinja_output *output, keel_error *err) {
    json_t *user = json_array_get(r->input.trusted, USER_ROLE);
    json_t *arranged = chat_arrange(messages, layout, r->variant->forms, user);
    if (json_object_set_new(r->input.variables, "messages", arranged) != 0)
        return FAIL_MEMORY(err, "the conversation");
    return run_template(r->variant, &r->input, output, err);
}

static void try_layout(rendering *r, chat_layout layout, attempt *made) {
    made->layout = layout;
    made->status = run_layout(r, r->messages, layout, &made->output, &made->err);
    if (made->status != KEEL_OK) return;
    jinja_output tagged = {0};
    keel_status status = run_layout(r, r->trace.messages, layout, &tagged, &made->err);
    /* A template that takes the text and refuses the tags has at least read it. */
    if (status == KEEL_OK)
        made->missing = chat_trace_find_missing(&r->trace, strbuf_string(&tagged.text));
    if (is_fatal(status)) made->status = status;
    jinja_output_free(&tagged);
}

static bool shows_every_message(const attempt *made) {
    return made->status == KEEL_OK &&
           (!made->missing || made->missing->kind == ITEM_TEXT_BESIDE_CALLS);
}

static void replace_attempt(attempt *best, attempt *next, bool is_better) {
    jinja_output_free(is_better ? &best->output : &next->output);
    if (is_better) *best = *next;
}

/* Moves the system messages as little as the template allows. Of two failures the later is kept,
 * since it is not their fault, unless only the earlier can name its message. */
static void place_system_messages(rendering *r, words_place words, attempt *best) {
    chat_layout layout = {r->variant->lacks_system ? SYSTEM_NOWHERE : SYSTEM_ANYWHERE, words};
    try_layout(r, layout, best);
    while (!shows_every_message(best) && !is_fatal(best->status) &&
           layout.system != SYSTEM_NOWHERE && has_any(r->messages, is_system_message)) {
        layout.system++;
        attempt next = {0};
        try_layout(r, layout, &next);
        replace_attempt(best, &next,
                        next.status == KEEL_OK || is_fatal(next.status) || best->status != KEEL_OK);
    }
}

static bool shows_everything(const attempt *made) {
    return made->status == KEEL_OK && !made->missing;
}

static void find_layout(rendering *r, attempt *best) {
    place_system_messages(r, WORDS_BESIDE_CALLS, best);
    if (!has_any(r->messages, has_text_and_calls)) return;
    for (words_place words = best->status == KEEL_OK ? WORDS_BEFORE_CALLS : WORDS_IN_REASONING;
         words <= WORDS_GATHERED && !shows_everything(best) && !is_fatal(best->status); words++) {
        attempt next = {0};
        place_system_messages(r, words, &next);
        replace_attempt(best, &next, is_fatal(next.status) || shows_everything(&next));
    }
}

static keel_status report_missing(const rendering *r, const traced_item *item, keel_error *err) {
    static const char *const lost[] = {[ITEM_CONTENT] = "this message",
                                       [ITEM_CALL] = "a tool call in this message",
                                       [ITEM_TEXT_BESIDE_CALLS] =
                                           "the text beside the calls in this message"};
    size_t number = item->message + 1;
    const json_t *message = json_array_get(r->messages, item->message);
    const char *remedy =
        item->kind != ITEM_CONTENT || message_is_result(message)
            ? "use a model or a --chat-template-file that supports these tool calls"
            : "send turns of the roles system, user and assistant, or give "
              "another template with --chat-template";
    return FAIL(err, KEEL_ERROR_ARGUMENT, remedy,
                "message %zu: the chat template would leave out %s, whose role is '%.40s'", number,
                lost[item->kind], text_of(json_object_get(message, "role")).data);
}

static keel_status run_first_messages(rendering *r, size_t count, chat_layout layout,
                                      keel_error *err) {
    json_t *first = json_array();
    for (size_t i = 0; i < count; i++)
        first = with_item(first, json_incref(json_array_get(r->messages, i)));
    if (!first) return FAIL_MEMORY(err, "the conversation");
    jinja_output output = {0};
    keel_status status = run_layout(r, first, layout, &output, err);
    jinja_output_free(&output);
    json_decref(first);
    return status;
}

/* A template's own refusal names no message, so this bisects for the one that brings it on. One
 * that comes with the first message may have any cause, such as a variable. */
static keel_status report_refusal(rendering *r, const attempt *failed, keel_error *err) {
    enum { MOST_SEARCHED = 1024 };
    size_t low = 1, high = json_array_size(r->messages);
    bool searches = failed->status == KEEL_ERROR_ARGUMENT && high <= MOST_SEARCHED;
    while (searches && low < high) {
        size_t middle = (low + high) / 2;
        keel_status status = run_first_messages(r, middle, failed->layout, err);
        if (status == KEEL_ERROR_MEMORY) return status;
        if (status == failed->status && strcmp(err->cause, failed->err.cause) == 0)
            high = middle;
        else
            low = middle + 1;
    }
    *err = failed->err;
    if (low > 1) error_prefix(err, "message %zu", low);
    return failed->status;
}

static keel_status render_checked(rendering *r, jinja_output *output, keel_error *err) {
    r->messages = json_incref(json_object_get(r->input.variables, "messages"));
    if (!chat_trace_open(&r->trace, r->messages)) return FAIL_MEMORY(err, "the conversation");
    attempt best = {0};
    find_layout(r, &best);
    keel_status status = best.status == KEEL_OK ? KEEL_OK : report_refusal(r, &best, err);
    if (status == KEEL_OK && best.missing) status = report_missing(r, best.missing, err);
    if (status == KEEL_OK)
        *output = best.output;
    else
        jinja_output_free(&best.output);
    return status;
}

keel_status render_every_message(const tokenizer *tok, const chat_variant *variant,
                                 const chat_request *request, jinja_output *output,
                                 keel_error *err) {
    rendering r = {.variant = variant};
    keel_status status = build_input(tok, variant, request, &r.input, err);
    if (status == KEEL_OK) status = render_checked(&r, output, err);
    chat_trace_close(&r.trace);
    json_decref(r.messages);
    input_free(&r.input);
    return status;
}
