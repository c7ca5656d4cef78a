#include "server/chat_fields.h"

#include "text/chat_messages.h"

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

keel_status read_chat_fields(call *c, chat_prompt *chat, keel_error *err) {
    const served_model *served = &c->service->served;
    fields *f = &c->fields;
    *chat = (chat_prompt){.template = served->chat,
                          .messages = field_of_type(f, "messages", JSON_ARRAY),
                          .default_variables = served->variables,
                          .prefill = served->prefill,
                          .bound = &c->bound};
    check_messages(f, chat->messages);
    chat->no_generation_prompt = !field_flag(f, "add_generation_prompt", true);
    chat->variables = field_of_type(f, "chat_template_kwargs", JSON_OBJECT);
    chat->reasoning_effort = slice_of_json(field_of_type(f, "reasoning_effort", JSON_STRING));
    chat->tools = field_of_type(f, "tools", JSON_ARRAY);
    return fields_check(f, err);
}
