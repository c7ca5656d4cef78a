#include "server/ollama/request.h"

#include "server/chat_fields.h"
#include "server/settings.h"
#include "server/transcript.h"
#include "text/chat_layout.h"

keel_status ollama_lift_options(fields *f, keel_error *err) {
    json_t *options = (json_t *)field_of_type(f, "options", JSON_OBJECT);
    TRY(fields_check(f, err));
    if (!options) return KEEL_OK;
    json_t *all = with_fields(json_duplicate(options), json_incref(f->body));
    if (!all) return FAIL_MEMORY(err, "the request");
    json_object_del(all, "options");
    fields_close(f);
    return fields_take(f, all, NULL, err);
}

typedef struct {
    fields *f;
    transcript t;
    /* Clients leave out the ids of calls, which some templates need. A result is then taken for
     * that of the next call that has none. */
    json_t *latest_calls;
    size_t answered, call_count;
} reader;

/* The pictures' own first bytes say what kind they are. */
static void read_pictures(reader *r, const char *field, const json_t *pictures) {
    if (pictures && !json_is_null(pictures) && !json_is_array(pictures))
        field_refuse(r->f, field, "images as an array of strings in base64");
    for (size_t i = 0; i < json_array_size(pictures); i++) {
        const char *data = json_string_value(json_array_get(pictures, i));
        if (data)
            transcript_picture(&r->t, json_sprintf("data:image/*;base64,%s", data));
        else
            field_refuse(r->f, field, "images as an array of strings in base64");
    }
}

static void read_calls(reader *r, const json_t *calls) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *made = json_array_get(calls, i),
                     *function = json_object_get(made, "function");
        const json_t *arguments = json_object_get(function, "arguments");
        slice id = member_text(made, "id");
        if (!member_text(function, "name").size)
            field_refuse(r->f, "messages",
                         "each call as {\"function\": {\"name\": , \"arguments\": }}");
        /* Mistral's templates take only nine letters and digits. */
        transcript_call(&r->t, id.size ? json_text(id) : json_sprintf("call%05zu", r->call_count++),
                        member_or_null(function, "name"),
                        arguments && !json_is_null(arguments)
                            ? member_or_null(function, "arguments")
                            : json_object());
    }
    if (!json_array_size(calls)) return;
    json_decref(r->latest_calls);
    r->latest_calls = json_incref(r->t.calls);
    r->answered = 0;
}

static void name_result(reader *r, const json_t *message) {
    const json_t *made = json_array_get(r->latest_calls, r->answered++);
    slice id = member_text(message, "tool_call_id"), name = member_text(message, "tool_name");
    slice called = member_text(json_object_get(made, "function"), "name");
    if (!id.size && (!name.size || slice_equal(name, called))) id = member_text(made, "id");
    if (id.size)
        transcript_set(&r->t, "tool_call_id", json_text(id));
    else if (name.size)
        transcript_set(&r->t, "name", json_text(name));
}

static void read_message(reader *r, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    slice role = member_text(message, "role");
    if (!role.data || (content && !json_is_null(content) && !json_is_string(content))) {
        field_refuse(r->f, "messages", "each message a \"role\", and a string as its \"content\"");
        return;
    }
    transcript_begin(&r->t, role);
    if (slice_is(role, "tool")) name_result(r, message);
    read_pictures(r, "messages", json_object_get(message, "images"));
    transcript_text(&r->t, slice_of_json(content));
    transcript_reasoning(&r->t, member_text(message, "thinking"));
    read_calls(r, json_object_get(message, "tool_calls"));
}

static keel_status finish_chat(call *c, reader *r, chat_prompt *chat, keel_error *err) {
    json_decref(r->latest_calls);
    TRY(start_chat(c, transcript_finish(&r->t), chat, err));
    const json_t *think = field_value(r->f, "think");
    if (think && !json_is_boolean(think) && !json_is_string(think))
        field_refuse(r->f, "think", "true, false, or a level such as \"low\"");
    chat->reasoning_effort = json_is_false(think) ? slice_of("none") : slice_of_json(think);
    chat->thinks = think && !slice_is(chat->reasoning_effort, "none");
    return fields_check(r->f, err);
}

keel_status ollama_read_messages(call *c, chat_prompt *chat, keel_error *err) {
    reader r = {.f = &c->fields};
    const json_t *messages = field_of_type(r.f, "messages", JSON_ARRAY);
    const json_t *tools = field_of_type(r.f, "tools", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_message(&r, json_array_get(messages, i));
    TRY(finish_chat(c, &r, chat, err));
    chat->tools = json_array_size(tools) ? tools : NULL;
    return KEEL_OK;
}

keel_status ollama_read_prompt(call *c, chat_prompt *chat, keel_error *err) {
    reader r = {.f = &c->fields};
    slice system = field_text(r.f, "system");
    if (system.size) transcript_begin(&r.t, slice_of("system"));
    transcript_text(&r.t, system);
    transcript_begin(&r.t, slice_of("user"));
    read_pictures(&r, "images", field_value(r.f, "images"));
    transcript_text(&r.t, field_text(r.f, "prompt"));
    TRY(finish_chat(c, &r, chat, err));
    if (!json_array_size(field_value(r.f, "context"))) return KEEL_OK;
    /* The context has the model's opening messages already. */
    json_t *messages = (json_t *)chat->messages;
    size_t first = is_system_message(json_array_get(messages, 0));
    while (json_array_size(messages) > first + 1) json_array_remove(messages, first);
    return KEEL_OK;
}

static void read_format(fields *f, output_form *form) {
    const json_t *format = field_value(f, "format");
    if (json_is_object(format) || json_string_is(format, "json"))
        *form = (output_form){.json = true, .schema = json_is_object(format) ? format : NULL};
    else if (format && !json_string_is(format, ""))
        field_refuse(f, "format", "\"json\", or a JSON Schema");
}

void ollama_read_settings(fields *f, completion_request *r) {
    int64_t most = field_integer(f, "num_predict", INT32_MIN, INT64_MAX, -1);
    if (most > 0) r->max_tokens = most;
    read_format(f, &r->form);
    settings_read_logprobs(r, f);
    if (field_text(f, "template").size)
        field_refuse(f, "template", "a whole prompt with \"raw\": true");
    /* How a model is loaded is for the server's flags, and a prompt is never cut to fit. */
    fields_pass_over(f, "keep_alive truncate shift num_keep num_ctx num_batch num_gpu main_gpu "
                        "num_thread use_mmap use_mlock low_vram numa penalize_newline "
                        "draft_num_predict");
}
