#include "server/responses/input.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/responses/store.h"
#include "server/responses/tools.h"
#include "server/transcript.h"

keel_status refuse_response_id(call *c, slice id, keel_error *err) {
    error_set(err, KEEL_ERROR_ARGUMENT,
              "send the whole conversation: only the latest responses are kept, and only until "
              "the server stops",
              "there is nothing stored as '%.*s'", SLICE_SHOWN(id));
    respond_error(c->x, 404, err, "it names a response that is not stored");
    return err->status;
}

static keel_status fetch(call *c, slice id, response_part part, json_budget *budget, json_t **value,
                         keel_error *err) {
    TRY(store_get(c->site->responses, http_caller(c->x), id, part, budget, value, err));
    return !*value || call_keep(c, *value) ? KEEL_OK : FAIL_MEMORY(err, "the input");
}

/* An item's id is its kind, its response's bits and its index, as in "msg_0123abcd_1". */
static keel_status find_item(call *c, slice id, json_budget *budget, json_t **item,
                             keel_error *err) {
    const char *bits = strchr(id.data, '_'), *index = strrchr(id.data, '_');
    char response[64];
    json_t *output = NULL;
    if (bits != index) {
        snprintf(response, sizeof response, "resp%.*s", (int)MIN(index - bits, 48), bits);
        TRY(fetch(c, slice_of(response), PART_OUTPUT, budget, &output, err));
    }
    *item = output ? json_array_get(output, strtoul(index + 1, NULL, 10)) : NULL;
    return *item ? KEEL_OK : refuse_response_id(c, id, err);
}

static bool is_reference(const json_t *item) {
    return member_text(item, "id").data &&
           (has_type(item, "item_reference") ||
            (!member_text(item, "type").data && !json_object_get(item, "role")));
}

static keel_status add_previous(call *c, json_budget *budget, json_t *items, keel_error *err) {
    slice id = field_text(&c->fields, "previous_response_id");
    for (response_part part = PART_INPUT; id.size && part <= PART_OUTPUT; part++) {
        json_t *earlier;
        TRY(fetch(c, id, part, budget, &earlier, err));
        if (!earlier) return refuse_response_id(c, id, err);
        if (json_array_extend(items, earlier) != 0) return FAIL_MEMORY(err, "the input");
    }
    return KEEL_OK;
}

keel_status responses_gather_items(call *c, json_t **items, keel_error *err) {
    json_budget budget = json_usual_budget();
    json_t *input = (json_t *)field_value(&c->fields, "input");
    if (!(*items = call_keep(c, json_array()))) return FAIL_MEMORY(err, "the input");
    TRY(add_previous(c, &budget, *items, err));
    if (json_is_string(input) &&
        json_array_append_new(*items, json_pack("{sssO}", "role", "user", "content", input)) != 0)
        return FAIL_MEMORY(err, "the input");
    for (size_t i = 0; i < json_array_size(input); i++) {
        json_t *item = json_array_get(input, i);
        if (is_reference(item)) TRY(find_item(c, member_text(item, "id"), &budget, &item, err));
        if (json_array_append(*items, item) != 0) return FAIL_MEMORY(err, "the input");
    }
    if (!json_array_size(*items) || (input && !json_is_string(input) && !json_is_array(input)))
        field_refuse(&c->fields, "input", "a string, or an array of one item or more");
    return fields_check(&c->fields, err);
}

typedef struct {
    fields *f;
    transcript t;
} reader;

static slice need_text(reader *r, const json_t *item, const char *key) {
    slice text = member_text(item, key);
    if (!text.data) field_refuse(r->f, "input", "each item the strings that its type needs");
    return text;
}

static void read_content(reader *r, const json_t *content) {
    if (!json_is_string(content) && !json_is_array(content))
        field_refuse(r->f, "input", "each content and output as a string, or an array of parts");
    transcript_text(&r->t, slice_of_json(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (has_word("input_text output_text text", member_text(part, "type")))
            transcript_text(&r->t, need_text(r, part, "text"));
        else if (has_type(part, "refusal"))
            transcript_text(&r->t, need_text(r, part, "refusal"));
        else if (has_type(part, "input_image"))
            transcript_picture(&r->t, json_text(need_text(r, part, "image_url")));
        else
            field_refuse_type(r->f, "input", part, "parts of text, or images");
    }
}

/* The reasoning, text and calls of one answer are separate items, but one message. */
static void join_answer(reader *r, bool starts_another) {
    if (starts_another || !transcript_is_in(&r->t, "assistant"))
        transcript_begin(&r->t, slice_of("assistant"));
}

static void read_message(reader *r, const json_t *item) {
    slice role = need_text(r, item, "role");
    if (slice_is(role, "assistant"))
        join_answer(r, r->t.parts && !r->t.calls);
    else
        transcript_begin(&r->t, role);
    read_content(r, json_object_get(item, "content"));
}

/* One with only encrypted_content is another server's, and says nothing here. */
static void read_reasoning(reader *r, const json_t *item) {
    const json_t *parts = json_object_get(item, "content");
    if (!json_array_size(parts)) parts = json_object_get(item, "summary");
    if (json_array_size(parts)) join_answer(r, r->t.parts && !r->t.calls);
    for (size_t i = 0; i < json_array_size(parts); i++)
        transcript_reasoning(&r->t, need_text(r, json_array_get(parts, i), "text"));
}

static void read_call(reader *r, const json_t *item) {
    json_t *arguments =
        has_type(item, "function_call")
            ? json_text(need_text(r, item, "arguments"))
            : json_pack("{so}", CUSTOM_INPUT, json_text(need_text(r, item, "input")));
    join_answer(r, false);
    transcript_call(&r->t, json_text(need_text(r, item, "call_id")),
                    qualified_name(member_text(item, "namespace"), need_text(r, item, "name")),
                    arguments);
}

static void read_output(reader *r, const json_t *item) {
    slice id = member_text(item, "call_id");
    transcript_begin(&r->t, slice_of("tool"));
    if (id.data) transcript_set(&r->t, "tool_call_id", json_text(id));
    read_content(r, json_object_get(item, "output"));
}

static void read_item(reader *r, const json_t *item) {
    slice type = member_text(item, "type");
    if (slice_is(type, "message") || (!type.data && json_object_get(item, "role")))
        read_message(r, item);
    else if (slice_is(type, "reasoning"))
        read_reasoning(r, item);
    else if (has_word("function_call custom_tool_call", type))
        read_call(r, item);
    else if (has_word("function_call_output custom_tool_call_output", type))
        read_output(r, item);
    else if (!slice_is(type, ADDITIONAL_TOOLS))
        field_refuse_type(r->f, "input", item,
                          "messages, reasoning, and the calls and outputs of functions and custom "
                          "tools");
}

json_t *responses_messages(fields *f, const json_t *items) {
    reader r = {.f = f};
    slice instructions = field_text(f, "instructions");
    if (instructions.size) transcript_begin(&r.t, slice_of("system"));
    transcript_text(&r.t, instructions);
    for (size_t i = 0; i < json_array_size(items); i++) read_item(&r, json_array_get(items, i));
    return transcript_finish(&r.t);
}
