#include "generate/prompt.h"

#include "text/json_values.h"

static json_t *merge_variables(const chat_prompt *chat) {
    json_t *given = (json_t *)chat->variables;
    if (given && !json_is_object(given)) return json_incref(given); /* rendering refuses it */
    json_t *all = chat->default_variables ? json_duplicate(chat->default_variables) : json_object();
    slice effort = chat->reasoning_effort;
    if (effort.data && slice_is(effort, "none"))
        all = with_field(all, "enable_thinking", json_false());
    else if (effort.data)
        all = with_field(all, "reasoning_effort", json_text(effort));
    if (chat->thinks) all = with_field(all, "enable_thinking", json_true());
    return given ? with_fields(all, json_incref(given)) : all;
}

static chat_request request_with(const chat_prompt *chat, const json_t *variables) {
    return (chat_request){.messages = chat->messages,
                          .tools = chat->tools,
                          .variables = variables,
                          .add_generation_prompt = !chat->no_generation_prompt,
                          .bound = chat->bound};
}

keel_status chat_prompt_tokens(const chat_prompt *chat, token_list *tokens, reply_start *start,
                               keel_error *err) {
    json_t *variables = merge_variables(chat);
    if (!variables) return FAIL_MEMORY(err, "the conversation");
    chat_request request = request_with(chat, variables);
    keel_status status =
        reply_prompt_tokens(chat->template, &request, chat->prefill, tokens, start, err);
    json_decref(variables);
    return status;
}

keel_status chat_prompt_render(const chat_prompt *chat, jinja_output *prompt, reply_start *start,
                               keel_error *err) {
    json_t *variables = merge_variables(chat);
    if (!variables) return FAIL_MEMORY(err, "the conversation");
    chat_request request = request_with(chat, variables);
    keel_status status =
        reply_prompt_render(chat->template, &request, chat->prefill, prompt, start, err);
    json_decref(variables);
    return status;
}

keel_status chat_prompt_text(const chat_prompt *chat, strbuf *text, keel_error *err) {
    json_t *variables = merge_variables(chat);
    if (!variables) return FAIL_MEMORY(err, "the conversation");
    chat_request request = request_with(chat, variables);
    keel_status status = reply_prompt_text(chat->template, &request, chat->prefill, text, err);
    json_decref(variables);
    return status;
}
