#include "cli/conversation.h"

#include "base/json_parse.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/parse.h"
#include "generate/pictures.h"
#include "os/file.h"
#include "text/chat_formats.h"
#include "text/json_values.h"

#define MAX_PICTURE_FILE (256 * MIB)

#define REMEDY_VARIABLES \
    "give a JSON object in single quotes, such as '{\"enable_thinking\": false}'"

unsigned message_rules(const cli_options *options) {
    return TEXT_FOR_READING | TEXT_DROP_NEWLINE | escape_rule(options, false);
}

/* Each family's template has its own name for this. */
static bool set_keep_reasoning(json_t *variables, bool keep) {
    json_t *all = json_pack("{sb sb sb sb}", "preserve_thinking", keep, "clear_thinking", !keep,
                            "truncate_history_thinking", !keep, "drop_thinking", !keep);
    return json_object_update_new(variables, all) == 0;
}

static keel_status read_variables(conversation *c, const cli_options *options, keel_error *err) {
    const chat_flags *flags = &options->chat;
    json_error_t fault;
    const char *text = flags->template_variables ? flags->template_variables : "{}";
    c->variables = json_parse(slice_of(text), JSON_DECODE_ANY, &fault);
    if (!c->variables) TRY(json_check_room(&fault, "the template's variables", err));
    if (!json_is_object(c->variables))
        return FAIL_USAGE(err, REMEDY_VARIABLES, "--chat-template-kwargs is not a JSON object%s%s",
                          c->variables ? "" : ": ", c->variables ? "" : fault.text);
    if (flags->reasoning != REASONING_AUTO &&
        json_object_set_new(c->variables, "enable_thinking",
                            json_boolean(flags->reasoning == REASONING_ON)) != 0)
        return FAIL_MEMORY(err, "the template's variables");
    if (option_is_given(options, &flags->keep_reasoning) &&
        !set_keep_reasoning(c->variables, flags->keep_reasoning))
        return FAIL_MEMORY(err, "the template's variables");
    return KEEL_OK;
}

static keel_status add_system_message(conversation *c, const cli_options *options,
                                      keel_error *err) {
    const chat_flags *flags = &options->chat;
    if (flags->system && flags->system_file)
        return FAIL_USAGE(err, "give only one", "both -sys and -sysf give a system message");
    if (!flags->system && !flags->system_file) return KEEL_OK;
    strbuf text = {0};
    keel_status status =
        flags->system ? read_text_argument(flags->system, message_rules(options), &text, err)
                      : read_text_file(flags->system_file, message_rules(options), &text, err);
    if (status == KEEL_OK) status = conversation_add(c, "system", strbuf_slice(&text), err);
    strbuf_free(&text);
    return status;
}

static bool are_text_messages(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_is_string(json_object_get(message, "role")) ||
            !json_is_string(json_object_get(message, "content")) ||
            json_array_size(json_object_get(message, "images")))
            return false;
    }
    return json_is_array(messages);
}

static keel_status append_messages(conversation *c, slice text, const char *name, keel_error *err) {
    json_error_t fault;
    json_t *messages = json_parse(text, JSON_DECODE_ANY, &fault);
    if (!messages) TRY(json_check_room(&fault, name, err));
    keel_status status = KEEL_OK;
    if (!are_text_messages(messages))
        status = FAIL(err, KEEL_ERROR_FORMAT,
                      "give --messages-file a file such as [{\"role\": \"user\", \"content\": "
                      "\"Hi\"}], or [] for none",
                      "%s is not a JSON array of messages with text alone%s%s", name,
                      messages ? "" : ": ", messages ? "" : fault.text);
    else if (json_array_extend(c->messages, messages) != 0)
        status = FAIL_MEMORY(err, "the conversation");
    json_decref(messages);
    return status;
}

static keel_status add_messages_of(conversation *c, const char *path, keel_error *err) {
    strbuf text = {0};
    keel_status status = read_text_file(path, TEXT_FOR_READING, &text, err);
    if (status == KEEL_OK) status = append_messages(c, strbuf_slice(&text), input_name(path), err);
    strbuf_free(&text);
    return status;
}

/* As in llama.cpp, --chat-template also takes Jinja source. */
static keel_status check_template_name(const char *text, keel_error *err) {
    if (strstr(text, "{{") || chat_format_source(slice_of(text))) return KEEL_OK;
    strbuf names = {0};
    chat_format_names(&names);
    error_set(err, KEEL_ERROR_ARGUMENT, "", "there is no built-in chat template '%.100s'", text);
    error_remedy(err, "give a file with --chat-template-file, or one of: %s",
                 strbuf_string(&names));
    strbuf_free(&names);
    return KEEL_ERROR_ARGUMENT;
}

static keel_status read_template(conversation *c, const chat_flags *flags, keel_error *err) {
    if (flags->template_text && flags->template_file)
        return FAIL_USAGE(err, "give only one",
                          "both --chat-template and --chat-template-file give a template");
    if (flags->template_file)
        return read_text_file(flags->template_file, TEXT_FOR_READING, &c->template_source, err);
    if (!flags->template_text) return KEEL_OK;
    TRY(check_template_name(flags->template_text, err));
    return read_text_argument(flags->template_text, 0, &c->template_source, err);
}

keel_status conversation_open(conversation *c, const cli_options *options, keel_error *err) {
    c->messages = json_array();
    c->pictures = json_array();
    if (!c->messages || !c->pictures) return FAIL_MEMORY(err, "the conversation");
    for (size_t i = 0; i < options->pictures.files.count; i++)
        TRY(conversation_attach(c, options->pictures.files.items[i], err));
    TRY(read_variables(c, options, err));
    TRY(add_system_message(c, options, err));
    if (options->chat.messages_file) TRY(add_messages_of(c, options->chat.messages_file, err));
    c->lasting = conversation_length(c);
    return read_template(c, &options->chat, err);
}

keel_status conversation_load_template(conversation *c, const cli_options *options,
                                       const loaded_model *loaded, keel_error *err) {
    const char *path =
        options->chat.template_text ? "--chat-template" : options->chat.template_file;
    if (!path) return chat_template_from_file(loaded->file, loaded->vocab, &c->format, err);
    if (!c->template_source.size)
        return FAIL(err, KEEL_ERROR_FORMAT, "give a file that holds a Jinja template",
                    "%s is empty", path);
    keel_status status = chat_template_from_source(strbuf_slice(&c->template_source), loaded->vocab,
                                                   &c->format, err);
    if (status != KEEL_OK) error_prefix(err, "%s", path);
    return status;
}

void conversation_close(conversation *c) {
    chat_template_free(c->format);
    json_decref(c->messages);
    json_decref(c->pictures);
    json_decref(c->variables);
    strbuf_free(&c->template_source);
}

keel_status conversation_add(conversation *c, const char *role, slice text, keel_error *err) {
    json_t *content = json_text(text);
    if (json_array_size(c->pictures) && strcmp(role, "user") == 0) {
        content = with_item(json_duplicate(c->pictures), text_part(content));
        json_array_clear(c->pictures);
    }
    json_t *message = json_pack("{ss so}", "role", role, "content", content);
    return json_array_append_new(c->messages, message) ? FAIL_MEMORY(err, "a message") : KEEL_OK;
}

/* It is decoded once here, so that a fault is reported with the file's name. */
keel_status conversation_attach(conversation *c, const char *path, keel_error *err) {
    strbuf file = {0};
    picture decoded = {0};
    keel_status status = file_read(path, MAX_PICTURE_FILE, &file, err);
    if (status == KEEL_OK) {
        status = picture_decode(strbuf_slice(&file), &decoded, err);
        if (status != KEEL_OK) error_prefix(err, "%s", path);
    }
    picture_free(&decoded);
    if (status == KEEL_OK && json_array_append_new(c->pictures, picture_part(strbuf_slice(&file))))
        status = FAIL_MEMORY(err, "the picture");
    strbuf_free(&file);
    return status;
}

size_t conversation_length(const conversation *c) {
    return json_array_size(c->messages);
}

void conversation_truncate(conversation *c, size_t length) {
    for (size_t i = conversation_length(c); i > length; i--) json_array_remove(c->messages, i - 1);
}
