#include "api/chat.h"

#include "api/boundary.h"
#include "generate/pictures.h"
#include "text/json_values.h"

static json_t *content_of(const keel_chat *chat, size_t message) {
    json_t *text = json_text(slice_of(chat->messages[message].content)), *parts = json_array();
    for (size_t i = 0; i < chat->picture_count; i++) {
        const keel_picture *each = &chat->pictures[i];
        if (each->message == message)
            parts = with_item(parts, picture_part((slice){each->data, each->size}));
    }
    if (!parts || json_array_size(parts)) return with_item(parts, text_part(text));
    json_decref(parts);
    return text;
}

static keel_status convert_messages(const keel_chat *chat, json_t **list, keel_error *err) {
    for (size_t i = 0; i < chat->picture_count; i++)
        if (!chat->pictures || !chat->pictures[i].data ||
            chat->pictures[i].message >= chat->message_count)
            return FAIL(err, KEEL_ERROR_ARGUMENT,
                        "give each picture its data, and a message's index",
                        "picture %zu is NULL, or belongs to no message", i);
    *list = json_array();
    for (size_t i = 0; i < chat->message_count; i++) {
        const keel_message *given = &chat->messages[i];
        if (!given->role || !given->content)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "give each message a role and a content",
                        "message %zu has a NULL string", i);
        json_t *message = with_field(json_object(), "role", json_text(slice_of(given->role)));
        *list = with_item(*list, with_field(message, "content", content_of(chat, i)));
    }
    return *list ? KEEL_OK : FAIL_MEMORY(err, "the conversation");
}

static keel_status parse_array(const char *text, const char *name, json_t **list, keel_error *err) {
    TRY(parse_json(text, name, list, err));
    if (json_is_array(*list)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "put the items between [ and ]", "%s is not a JSON array",
                name);
}

static keel_status append_messages(json_t *list, const char *text, keel_error *err) {
    json_t *more;
    keel_status status = parse_array(text, "messages_json", &more, err);
    if (status == KEEL_OK && json_array_extend(list, more) != 0)
        status = FAIL_MEMORY(err, "the conversation");
    json_decref(more);
    return status;
}

keel_status chat_parts_read(chat_parts *parts, const keel_model *m, const keel_chat *given,
                            chat_prompt *prompt, keel_error *err) {
    keel_chat chat;
    TRY(COPY_SIZED(keel_chat, &chat, given, variables, err));
    if (chat.message_count) REQUIRE(chat.messages, err);
    const char *source = chat.template_source;
    TRY(source ? chat_template_from_source(slice_of(source), m->vocab, &parts->template, err)
               : chat_template_from_file(m->file, m->vocab, &parts->template, err));
    TRY(convert_messages(&chat, &parts->messages, err));
    if (chat.messages_json) TRY(append_messages(parts->messages, chat.messages_json, err));
    if (chat.tools) TRY(parse_array(chat.tools, "the list of tools", &parts->tools, err));
    if (chat.variables) TRY(parse_json(chat.variables, "the variables", &parts->variables, err));
    *prompt = (chat_prompt){.template = parts->template,
                            .messages = parts->messages,
                            .tools = parts->tools,
                            .variables = parts->variables,
                            .prefill = chat.prefill};
    if (chat.reasoning_effort) prompt->reasoning_effort = slice_of(chat.reasoning_effort);
    return KEEL_OK;
}

void chat_parts_close(chat_parts *parts) {
    chat_template_free(parts->template);
    json_decref(parts->messages);
    json_decref(parts->tools);
    json_decref(parts->variables);
}
