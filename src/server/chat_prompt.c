#include "server/chat_prompt.h"

#include "text/chat_messages.h"
#include "text/json_values.h"

typedef struct {
    chat_request request;
    json_t *variables;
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

static bool is_assistants(const json_t *message) {
    return slice_is(usual_role(slice_of_json(json_object_get(message, "role"))), "assistant");
}

/* A misspelled "content" would otherwise pass as an empty message. */
static void check_messages(fields *f, const json_t *messages) {
    if (!json_array_size(messages)) field_refuse(f, "messages", "an array of one message or more");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_object_get(message, "content") && !is_assistants(message))
            field_refuse(f, "messages", "each message a \"role\" and a \"content\"");
    }
}

static keel_status read_input(call *c, chat_input *input, keel_error *err) {
    const served_model *served = &c->service->served;
    fields *f = &c->fields;
    const json_t *messages = field_of_type(f, "messages", JSON_ARRAY);
    check_messages(f, messages);
    bool asks = field_flag(f, "add_generation_prompt", true);
    input->variables = merge_variables(served, f);
    input->request = (chat_request){.messages = messages,
                                    .tools = field_of_type(f, "tools", JSON_ARRAY),
                                    .variables = input->variables,
                                    .add_generation_prompt = asks,
                                    .bound = &c->bound};
    if (!input->variables) return FAIL_MEMORY(err, "the conversation");
    return fields_check(f, err);
}

static void input_free(chat_input *input) {
    json_decref(input->variables);
}

keel_status chat_prompt_tokens(call *c, token_list *prompt, reply_start *start, keel_error *err) {
    chat_input input = {0};
    keel_status status = read_input(c, &input, err);
    if (status == KEEL_OK)
        status = reply_prompt_tokens(c->service->served.chat, &input.request,
                                     c->service->served.prefill, prompt, start, err);
    input_free(&input);
    return status;
}

keel_status chat_prompt_text(call *c, strbuf *prompt, keel_error *err) {
    chat_input input = {0};
    keel_status status = read_input(c, &input, err);
    if (status == KEEL_OK)
        status = reply_prompt_text(c->service->served.chat, &input.request,
                                   c->service->served.prefill, prompt, err);
    input_free(&input);
    return status;
}
