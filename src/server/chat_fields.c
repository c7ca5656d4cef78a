#include "server/chat_fields.h"

#include "text/chat_layout.h"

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
        /* Ollama's form. The model would describe a picture that it never saw. */
        if (json_array_size(json_object_get(message, "images")) && !is_assistants(message))
            field_refuse(f, "messages", "each picture as an image_url part of the content");
    }
}

static json_t *with_range(json_t *all, const json_t *messages, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        all = with_item(all, json_incref(json_array_get(messages, i)));
    return all;
}

/* It takes over `messages`. Their own system message replaces the opening's. */
static json_t *with_opening(const json_t *opening, json_t *messages) {
    if (!json_array_size(opening) || !messages) return messages;
    size_t own = is_system_message(json_array_get(messages, 0));
    size_t replaced = own && is_system_message(json_array_get(opening, 0));
    json_t *all = with_range(json_array(), messages, 0, own);
    all = with_range(all, opening, replaced, json_array_size(opening));
    all = with_range(all, messages, own, json_array_size(messages));
    json_decref(messages);
    return all;
}

keel_status start_chat(call *c, json_t *messages, chat_prompt *chat, keel_error *err) {
    const served_model *served = &c->service->served;
    c->cause_for_log = "the messages cannot be made into a prompt";
    *chat =
        (chat_prompt){.template = served->chat,
                      .messages = call_keep(c, with_opening(served->opening, messages)),
                      .default_variables = served->variables,
                      .variables = field_of_type(&c->fields, "chat_template_kwargs", JSON_OBJECT),
                      .prefill = served->prefill,
                      .bound = &c->bound};
    TRY(fields_check(&c->fields, err));
    return chat->messages ? KEEL_OK : FAIL_MEMORY(err, "the messages");
}

keel_status read_chat_fields(call *c, chat_prompt *chat, keel_error *err) {
    fields *f = &c->fields;
    json_t *messages = (json_t *)field_of_type(f, "messages", JSON_ARRAY);
    check_messages(f, messages);
    TRY(start_chat(c, json_incref(messages), chat, err));
    chat->no_generation_prompt = !field_flag(f, "add_generation_prompt", true);
    chat->reasoning_effort = slice_of_json(field_of_type(f, "reasoning_effort", JSON_STRING));
    chat->tools = field_of_type(f, "tools", JSON_ARRAY);
    return fields_check(f, err);
}

/* A client counts to learn whether a prompt is too long, so the context is no limit here. */
keel_status count_chat_tokens(generator *g, const chat_prompt *chat, size_t *count,
                              keel_error *err) {
    completion_request request = {.chat = *chat};
    request.chat.bound = NULL;
    completion_plan plan = {0};
    keel_status status = completion_plan_prompt(&plan, g, &request, err);
    *count = plan.rendered.count;
    completion_plan_close(&plan);
    return status;
}
