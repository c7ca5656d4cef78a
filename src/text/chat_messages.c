#include "text/chat_messages.h"

#include "base/json_parse.h"
#include "base/strbuf.h"
#include "text/json_text.h"
#include "text/json_values.h"

#define REMEDY_FORM "give each message as {\"role\": \"user\", \"content\": \"text\"}"

/* Takes over `value`, which is NULL if it could not be made. */
static keel_status put(json_t *object, const char *key, json_t *value, keel_error *err) {
    return json_object_set_new(object, key, value) == 0 ? KEEL_OK : FAIL_MEMORY(err, "a message");
}

/* Replaces an item with a shallow copy, which may then be changed. NULL if out of memory. */
static json_t *own_item(json_t *array, size_t index) {
    json_t *copy = json_duplicate(json_array_get(array, index));
    return json_array_set_new(array, index, copy) == 0 ? copy : NULL;
}

/* Templates test whether a key is there, so a field that says nothing must not be. */
static void drop_empty_fields(json_t *message) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value) {
        bool no_calls =
            strcmp(key, "tool_calls") == 0 && json_is_array(value) && !json_array_size(value);
        if (no_calls || (json_is_null(value) && strcmp(key, "content") != 0))
            json_object_del(message, key);
    }
}

slice usual_role(slice role) {
    static const struct {
        const char *name, *spellings;
    } roles[] = {{"system", "system"},      {"developer", "developer"},
                 {"user", "user human"},    {"assistant", "assistant ai bot chatbot gpt model"},
                 {"tool", "tool function"}, {"ipython", "ipython"}};
    char word[16];
    size_t size = 0;
    if (role.size > sizeof word) return role;
    for (size_t at = 0; at < role.size; at++) {
        char byte = role.data[at];
        if (byte >= 'A' && byte <= 'Z') byte = (char)(byte - 'A' + 'a');
        if (byte != ' ') word[size++] = byte;
    }
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (has_word(roles[i].spellings, (slice){word, size})) return slice_of(roles[i].name);
    return role;
}

static keel_status prepare_role(json_t *message, message_forms forms, const json_t *roles,
                                keel_error *err) {
    const json_t *given = json_object_get(message, "role");
    if (!json_is_string(given))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_FORM, "it has no role");
    slice role = usual_role(text_of(given));
    if (slice_is(role, "developer") && !forms.knows_developer) role = slice_of("system");
    if (slice_is(role, "ipython") && !forms.knows_ipython) role = slice_of("tool");
    for (size_t i = 0; i < json_array_size(roles); i++)
        if (slice_equal(role, text_of(json_array_get(roles, i))))
            return put(message, "role", json_incref(json_array_get(roles, i)), err);
    return KEEL_OK;
}

static keel_status check_parts(const json_t *parts, keel_error *err) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const char *type = json_string_value(json_object_get(part, "type"));
        if (type && strcmp(type, "text") != 0)
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, "send text only",
                        "it holds content of type '%.40s'", type);
        if (!type || !json_is_string(json_object_get(part, "text")))
            return FAIL(err, KEEL_ERROR_ARGUMENT,
                        "give each part as {\"type\": \"text\", \"text\": \"...\"}",
                        "part %zu of its content is not a text part", i + 1);
    }
    return KEEL_OK;
}

static json_t *join_parts(const json_t *parts) {
    strbuf text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_object_get(json_array_get(parts, i), "text");
        if (i) strbuf_putc(&text, '\n');
        strbuf_append(&text, json_string_value(part), json_string_length(part));
    }
    json_t *joined = text.failed ? NULL : json_stringn_nocheck(strbuf_string(&text), text.size);
    strbuf_free(&text);
    return joined;
}

bool message_has_role(const json_t *message, const char *role) {
    return slice_is(text_of(json_object_get(message, "role")), role);
}

bool message_is_result(const json_t *message) {
    return message_has_role(message, "tool") || message_has_role(message, "ipython");
}

json_t *message_content(slice text, message_forms forms) {
    json_t *string = json_stringn_nocheck(text.data, text.size);
    if (forms.reads_strings || !forms.reads_parts) return string;
    json_t *part = with_field(json_object(), "type", json_string("text"));
    return with_item(json_array(), with_field(part, "text", string));
}

static keel_status prepare_content(json_t *message, message_forms forms, keel_error *err) {
    json_t *content = json_object_get(message, "content");
    bool only_parts = forms.reads_parts && !forms.reads_strings;
    if (!content || json_is_null(content)) {
        if (forms.reads_null && json_object_get(message, "tool_calls"))
            return put(message, "content", json_null(), err);
        return put(message, "content", only_parts ? json_array() : json_string(""), err);
    }
    if (json_is_string(content) && only_parts)
        return put(message, "content", message_content(text_of(content), forms), err);
    /* A tool's result may be any JSON, and so an array that is not of parts. */
    bool is_result = message_is_result(message);
    if (json_is_string(content)) return KEEL_OK;
    if (!json_is_array(content))
        return is_result ? KEEL_OK
                         : FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_FORM, "its content is not text");
    const json_t *first = json_array_get(content, 0);
    if (is_result && !json_object_get(first, "text") && !json_object_get(first, "image_url"))
        return KEEL_OK;
    TRY(check_parts(content, err));
    /* Templates that read a user's parts often mishandle those of other roles. */
    if (only_parts || (forms.reads_parts && message_has_role(message, "user"))) return KEEL_OK;
    return put(message, "content", join_parts(content), err);
}

static keel_status parse_arguments(json_t *function, json_budget *budget, keel_error *err) {
    json_t *text = json_object_get(function, "arguments");
    if (!json_is_string(text)) return KEEL_OK;
    if (json_string_length(text) == 0) return put(function, "arguments", json_object(), err);
    json_error_t fault;
    json_t *parsed = json_parse_within((slice){json_string_value(text), json_string_length(text)},
                                       JSON_ALLOW_NUL, budget, &fault);
    if (!parsed) TRY(json_check_room(&fault, "the arguments of all tool calls", err));
    if (json_is_object(parsed)) return put(function, "arguments", parsed, err);
    json_decref(parsed);
    /* Such as a call that was cut off: the model sees what was written, and the chat goes on. */
    return put(function, "arguments",
               with_field(json_object(), "unparsed_arguments", json_incref(text)), err);
}

/* OpenAI's older form of a call, which no template reads. */
static keel_status adopt_function_call(json_t *message, keel_error *err) {
    json_t *function = json_object_get(message, "function_call");
    if (!function || json_object_get(message, "tool_calls")) return KEEL_OK;
    json_t *call = with_field(json_object(), "type", json_string("function"));
    call = with_field(call, "function", json_incref(function));
    return put(message, "tool_calls", with_item(json_array(), call), err);
}

/* OpenAI puts the words of a refusal in a field of their own, which no template reads. */
static keel_status adopt_refusal(json_t *message, keel_error *err) {
    json_t *refusal = json_object_get(message, "refusal"),
           *content = json_object_get(message, "content");
    if (!text_of(refusal).size || text_of(content).size || json_array_size(content)) return KEEL_OK;
    return put(message, "content", json_incref(refusal), err);
}

static keel_status prepare_tool_calls(json_t *message, json_budget *arguments, keel_error *err) {
    json_t *calls = json_object_get(message, "tool_calls");
    if (!calls) return KEEL_OK;
    if (!json_is_array(calls))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give tool_calls as an array",
                    "its tool_calls is not an array");
    calls = json_duplicate(calls);
    TRY(put(message, "tool_calls", calls, err));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *given = json_array_get(calls, i), *inner = json_object_get(given, "function");
        if (!json_is_object(inner ? inner : given))
            return FAIL(err, KEEL_ERROR_ARGUMENT,
                        "give each call as {\"function\": {\"name\": , \"arguments\": }}",
                        "its tool call %zu is not an object", i + 1);
        json_t *call = own_item(calls, i);
        if (!call) return FAIL_MEMORY(err, "a message");
        json_t *function = json_duplicate(json_object_get(call, "function"));
        if (json_object_get(call, "function")) TRY(put(call, "function", function, err));
        TRY(parse_arguments(function ? function : call, arguments, err));
    }
    return KEEL_OK;
}

/* Clients and templates use three names for one thing. */
static keel_status share_reasoning(json_t *message, keel_error *err) {
    json_t *reasoning = json_object_get(message, "reasoning_content");
    json_t *thinking = json_object_get(message, "thinking");
    if (!reasoning) reasoning = thinking ? thinking : json_object_get(message, "reasoning");
    if (!reasoning) return KEEL_OK;
    TRY(put(message, "reasoning_content", json_incref(reasoning), err));
    return thinking ? KEEL_OK : put(message, "thinking", json_incref(reasoning), err);
}

static keel_status prepare_message(json_t *message, message_forms forms, const json_t *roles,
                                   json_budget *arguments, keel_error *err) {
    TRY(prepare_role(message, forms, roles, err));
    drop_empty_fields(message);
    TRY(adopt_function_call(message, err));
    TRY(adopt_refusal(message, err));
    TRY(prepare_content(message, forms, err));
    TRY(prepare_tool_calls(message, arguments, err));
    return share_reasoning(message, err);
}

keel_status chat_prepare_messages(const json_t *messages, message_forms forms, const json_t *roles,
                                  json_t *prepared, keel_error *err) {
    if (json_array_size(messages) == 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give an array of one message or more",
                    "there are no messages");
    json_budget arguments = json_usual_budget();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_duplicate(json_array_get(messages, i));
        if (json_array_append_new(prepared, message) != 0) return FAIL_MEMORY(err, "a message");
        keel_status status = prepare_message(message, forms, roles, &arguments, err);
        if (status != KEEL_OK) {
            error_prefix(err, "message %zu", i + 1);
            return status;
        }
    }
    return KEEL_OK;
}
