#include "server/chat_prompt.h"

#include "text/json_values.h"

typedef struct {
    chat_request request;
    json_t *messages, *variables;
    strbuf answer_start;
} chat_input;

static json_t *merge_variables(const served_model *served, fields *f) {
    const json_t *given = field_of_type(f, "chat_template_kwargs", JSON_OBJECT);
    const json_t *effort = field_of_type(f, "reasoning_effort", JSON_STRING);
    json_t *variables = json_duplicate(served->variables);
    if (json_string_is(effort, "none"))
        variables = with_field(variables, "enable_thinking", json_false());
    else if (effort)
        variables = with_field(variables, "reasoning_effort", json_incref((json_t *)effort));
    return given ? with_fields(variables, json_incref((json_t *)given)) : variables;
}

static bool has_role(const json_t *message, const char *role) {
    return json_string_is(json_object_get(message, "role"), role);
}

/* Takes the text of a message from the assistant that has nothing else. */
static bool read_answer_start(const json_t *message, strbuf *text) {
    const json_t *content = json_object_get(message, "content");
    if (!has_role(message, "assistant") ||
        json_array_size(json_object_get(message, "tool_calls")) ||
        json_string_length(json_object_get(message, "reasoning_content")))
        return false;
    if (json_is_string(content))
        strbuf_append(text, json_string_value(content), json_string_length(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_object_get(json_array_get(content, i), "text");
        if (!json_is_string(part)) return false;
        strbuf_append(text, json_string_value(part), json_string_length(part));
    }
    return json_is_string(content) || json_is_array(content);
}

/* "developer" is OpenAI's newer name for "system". A template that does not know it would leave
 * the message out. */
static json_t *copy_messages(const served_model *served, const json_t *messages, size_t count) {
    slice source = served->chat_source, word = slice_of("developer");
    bool renames = !memmem(source.data, source.size, word.data, word.size);
    json_t *copy = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *message = json_array_get(messages, i);
        copy =
            with_item(copy, renames && has_role(message, word.data)
                                ? with_field(json_duplicate(message), "role", json_string("system"))
                                : json_incref(message));
    }
    return copy;
}

/* A misspelled "content" would otherwise pass as an empty message. */
static void check_messages(fields *f, const json_t *messages) {
    if (!json_array_size(messages)) field_refuse(f, "messages", "an array of one message or more");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_object_get(message, "content") && !has_role(message, "assistant"))
            field_refuse(f, "messages", "each message a \"role\" and a \"content\"");
    }
}

static keel_status read_input(call *c, chat_input *input, keel_error *err) {
    const served_model *served = &c->service->served;
    fields *f = &c->fields;
    if (!served->chat)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "use /v1/completions, or start the server with --chat-template-file",
                    "the model has no chat template");
    const json_t *messages = field_of_type(f, "messages", JSON_ARRAY);
    size_t count = json_array_size(messages);
    check_messages(f, messages);
    bool asks = field_flag(f, "add_generation_prompt", true);
    bool continues = asks && served->prefill && count > 1 &&
                     read_answer_start(json_array_get(messages, count - 1), &input->answer_start);
    input->messages = copy_messages(served, messages, count - continues);
    input->variables = merge_variables(served, f);
    input->request = (chat_request){.messages = input->messages,
                                    .tools = field_of_type(f, "tools", JSON_ARRAY),
                                    .variables = input->variables,
                                    .add_generation_prompt = asks,
                                    .bound = &c->bound};
    if (continues) input->request.answer_start = strbuf_slice(&input->answer_start);
    if (!input->messages || !input->variables || input->answer_start.failed)
        return FAIL_MEMORY(err, "the conversation");
    return fields_check(f, err);
}

static void input_free(chat_input *input) {
    json_decref(input->messages);
    json_decref(input->variables);
    strbuf_free(&input->answer_start);
}

keel_status chat_prompt_tokens(call *c, token_list *prompt, bool *is_continued, keel_error *err) {
    chat_input input = {0};
    keel_status status = read_input(c, &input, err);
    if (status == KEEL_OK)
        status = chat_render_tokens(c->service->served.chat, &input.request, prompt, err);
    *is_continued = input.request.answer_start.size > 0;
    input_free(&input);
    return status;
}

keel_status chat_prompt_text(call *c, strbuf *prompt, keel_error *err) {
    chat_input input = {0};
    keel_status status = read_input(c, &input, err);
    if (status == KEEL_OK)
        status = chat_render_text(c->service->served.chat, &input.request, prompt, err);
    input_free(&input);
    return status;
}
