#include "server/anthropic/request.h"

#include "base/name_map.h"
#include "server/chat_fields.h"
#include "server/transcript.h"

typedef struct {
    fields *f;
    transcript t;
    name_map referenced; /* deferred tools that a search has brought up */
} reader;

/* Claude Code starts its system prompt with a line of "name=value;" for billing. It means nothing
 * to a model, and changes from one request to the next, so no prompt would share a prefix. */
static slice without_billing_header(slice text) {
    slice start = slice_of("x-anthropic-billing-header:");
    if (!slice_starts_with(text, start)) return text;
    const char *rest = text.data + start.size;
    for (;;) {
        const char *pair = rest + strspn(rest, " ");
        size_t size = strcspn(pair, "; \n");
        if (pair[size] != ';' || !memchr(pair, '=', size)) break;
        rest = pair + size + 1;
    }
    rest += strspn(rest, " \r\n");
    return (slice){rest, text.size - (size_t)(rest - text.data)};
}

static slice need_text(reader *r, const char *field, const json_t *item, const char *key) {
    slice text = member_text(item, key);
    if (!text.data) field_refuse(r->f, field, "each block the strings that its type needs");
    return text;
}

static void read_system(reader *r) {
    const json_t *system = field_value(r->f, "system");
    if (system && !json_is_string(system) && !json_is_array(system))
        field_refuse(r->f, "system", "a string, or an array of text blocks");
    size_t count = json_is_string(system) ? 1 : json_array_size(system);
    for (size_t i = 0; i < count; i++) {
        slice text = without_billing_header(
            json_is_string(system) ? slice_of_json(system)
                                   : need_text(r, "system", json_array_get(system, i), "text"));
        if (text.size && !r->t.message) transcript_begin(&r->t, slice_of("system"));
        transcript_text(&r->t, text);
    }
}

static json_t *picture_url(reader *r, const json_t *source) {
    if (has_type(source, "url")) return member_or_null(source, "url");
    slice kind = need_text(r, "messages", source, "media_type");
    slice data = need_text(r, "messages", source, "data");
    return kind.data && data.data ? json_sprintf("data:%s;base64,%s", kind.data, data.data) : NULL;
}

static void read_reference(reader *r, const json_t *item) {
    slice name = need_text(r, "messages", item, "tool_name");
    if (!name.data) return;
    r->t.failed |= !name_map_put(&r->referenced, name, 0);
    transcript_text(&r->t, name);
}

static void read_document(reader *r, const json_t *item, const json_t *source) {
    transcript_text(&r->t, member_text(item, "title"));
    transcript_text(&r->t, member_text(item, "context"));
    transcript_text(&r->t, need_text(r, "messages", source, "data"));
}

/* The blocks that a message and a tool's result may both hold. */
static void read_part(reader *r, const json_t *item) {
    const json_t *source = json_object_get(item, "source");
    if (has_type(item, "text"))
        transcript_text(&r->t, need_text(r, "messages", item, "text"));
    else if (has_type(item, "image"))
        transcript_picture(&r->t, picture_url(r, source));
    else if (has_type(item, "document") && has_type(source, "text"))
        read_document(r, item, source);
    else if (has_type(item, "tool_reference"))
        read_reference(r, item);
    else
        field_refuse_type(r->f, "messages", item,
                          "blocks of text, image, thinking, tool_use and tool_result, and "
                          "documents of plain text");
}

static void read_result(reader *r, const json_t *item) {
    const json_t *content = json_object_get(item, "content");
    transcript_begin(&r->t, slice_of("tool"));
    transcript_set(&r->t, "tool_call_id", json_text(need_text(r, "messages", item, "tool_use_id")));
    if (content && !json_is_null(content) && !json_is_string(content) && !json_is_array(content))
        field_refuse(r->f, "messages", "a tool_result's content as a string or an array of blocks");
    /* No template has a place for this, and the content may not say so. */
    if (json_is_true(json_object_get(item, "is_error"))) transcript_text(&r->t, slice_of("Error:"));
    transcript_text(&r->t, slice_of_json(content));
    for (size_t i = 0; i < json_array_size(content); i++) read_part(r, json_array_get(content, i));
}

static void read_call(reader *r, const json_t *item) {
    if (!json_is_object(json_object_get(item, "input")))
        field_refuse(r->f, "messages", "each tool_use an object as its \"input\"");
    transcript_call(&r->t, json_text(need_text(r, "messages", item, "id")),
                    json_text(need_text(r, "messages", item, "name")),
                    member_or_null(item, "input"));
}

static void read_block(reader *r, const json_t *item) {
    if (has_type(item, "thinking"))
        transcript_reasoning(&r->t, need_text(r, "messages", item, "thinking"));
    else if (has_type(item, "tool_use"))
        read_call(r, item);
    else if (!has_type(item, "redacted_thinking")) /* only the model that wrote it could read it */
        read_part(r, item);
}

/* Results are messages of their own, and come first: nothing may part them from their calls. */
static void read_message(reader *r, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    slice role = member_text(message, "role");
    if (!role.data || (!json_is_string(content) && !json_is_array(content))) {
        field_refuse(r->f, "messages", "each message a \"role\" and a \"content\"");
        return;
    }
    size_t count = json_array_size(content), results = 0;
    for (size_t i = 0; i < count; i++) {
        if (!has_type(json_array_get(content, i), "tool_result")) continue;
        read_result(r, json_array_get(content, i));
        results++;
    }
    if (results && results == count) return;
    transcript_begin(&r->t, role);
    transcript_text(&r->t, slice_of_json(content));
    for (size_t i = 0; i < count; i++)
        if (!has_type(json_array_get(content, i), "tool_result"))
            read_block(r, json_array_get(content, i));
}

static json_t *read_tools(reader *r, const json_t *given) {
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i);
        slice name = member_text(tool, "name");
        if (member_text(tool, "type").data && !has_type(tool, "custom"))
            field_refuse_type(r->f, "tools", tool, "tools that have an input_schema");
        if (name.data && json_is_true(json_object_get(tool, "defer_loading")) &&
            name_map_get(&r->referenced, name) < 0)
            continue;
        tools = with_item(tools, function_tool(member_or_null(tool, "name"),
                                               member_or_null(tool, "description"),
                                               member_or_null(tool, "input_schema"),
                                               json_is_true(json_object_get(tool, "strict"))));
    }
    return tools;
}

static void read_thinking(fields *f, chat_prompt *chat) {
    const json_t *thinking = field_of_type(f, "thinking", JSON_OBJECT);
    if (thinking &&
        !has_word("enabled adaptive between_tools disabled", member_text(thinking, "type")))
        field_refuse(f, "thinking", "the type enabled, adaptive or disabled");
    chat->reasoning_effort =
        has_type(thinking, "disabled")
            ? slice_of("none")
            : member_text(field_of_type(f, "output_config", JSON_OBJECT), "effort");
    chat->thinks = thinking && !has_type(thinking, "disabled");
}

keel_status anthropic_read_chat(call *c, chat_prompt *chat, keel_error *err) {
    fields *f = &c->fields;
    reader r = {.f = f};
    read_system(&r);
    const json_t *messages = field_of_type(f, "messages", JSON_ARRAY);
    if (!json_array_size(messages)) field_refuse(f, "messages", "an array of one message or more");
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_message(&r, json_array_get(messages, i));
    json_t *tools = call_keep(c, read_tools(&r, field_of_type(f, "tools", JSON_ARRAY)));
    name_map_free(&r.referenced);
    TRY(start_chat(c, transcript_finish(&r.t), chat, err));
    if (!tools) return FAIL_MEMORY(err, "the tools");
    chat->tools = json_array_size(tools) ? tools : NULL;
    read_thinking(f, chat);
    return fields_check(f, err);
}

static void read_budget(fields *f, completion_request *r) {
    const json_t *budget =
        json_object_get(field_of_type(f, "thinking", JSON_OBJECT), "budget_tokens");
    if (!budget || json_is_null(budget)) return;
    json_int_t tokens = json_integer_value(budget);
    if (!json_is_integer(budget) || tokens < 0 || tokens > INT32_MAX)
        field_refuse(f, "thinking", "a count of tokens as its budget_tokens");
    r->limits_reasoning = true;
    r->reasoning_tokens = (size_t)tokens;
}

keel_status anthropic_read_reply(call *c, completion_request *r, keel_error *err) {
    fields *f = &c->fields;
    read_budget(f, r);
    const json_t *format =
        json_object_get(field_of_type(f, "output_config", JSON_OBJECT), "format");
    if (!json_is_object(format)) format = field_of_type(f, "output_format", JSON_OBJECT);
    const json_t *schema = json_object_get(format, "schema");
    if (format && (!has_type(format, "json_schema") || !schema))
        field_refuse(f, "output_config",
                     "a format of {\"type\": \"json_schema\", \"schema\": ...}");
    if (format) r->form = (output_form){.json = true, .schema = schema};

    const json_t *wanted = field_of_type(f, "tool_choice", JSON_OBJECT);
    if (!wanted) return fields_check(f, err);
    if (!has_word("auto any tool none", member_text(wanted, "type")))
        field_refuse(f, "tool_choice", "the type auto, any, tool or none");
    r->single_call = json_is_true(json_object_get(wanted, "disable_parallel_tool_use"));
    r->tool_choice =
        call_keep(c, has_type(wanted, "tool")  ? named_choice(member_or_null(wanted, "name"))
                     : has_type(wanted, "any") ? json_string("required")
                                               : member_or_null(wanted, "type"));
    TRY(fields_check(f, err));
    return r->tool_choice ? KEEL_OK : FAIL_MEMORY(err, "the tools");
}
