#include "text/reply/plan.h"

#include "base/alloc.h"
#include "text/json_text.h"

#define REMEDY_TOOL                                                                             \
    "give each tool as {\"type\": \"function\", \"function\": {\"name\": ..., \"parameters\": " \
    "...}}"
#define REMEDY_CHOICE                                                                             \
    "give \"none\", \"auto\", \"required\" or {\"type\": \"function\", \"function\": {\"name\": " \
    "...}}"

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

const reply_tool *plan_find_tool(const reply_plan *plan, slice name) {
    int32_t number = name_map_get(&plan->tool_numbers, name);
    return number < 0 ? NULL : &plan->tools[number];
}

/* Every format writes a name as it is, between its own delimiters. */
static keel_status check_name(const reply_format *format, slice name, keel_error *err) {
    const char *delimiters = format->syntax == CALLS_PYTHON ? "\"\\<>[]{}()" : "\"\\<>[]{}";
    if (name.size == 0) return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_TOOL, "it has no name");
    if (name.size > MAX_TOOL_NAME_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, "give it a shorter name",
                    "its name has %zu bytes, past the limit of %d", name.size, MAX_TOOL_NAME_SIZE);
    for (size_t i = 0; i < name.size; i++)
        if ((unsigned char)name.data[i] <= ' ' || strchr(delimiters, name.data[i]))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "use letters, digits, '_', '-' and '.'",
                        "its name '%.*s' holds white space, a quote, a backslash or a bracket",
                        SLICE_SHOWN(name));
    return KEEL_OK;
}

static keel_status read_parameters(json_t *function, reply_tool *tool, keel_error *err) {
    if (is_absent(json_object_get(function, "parameters")) &&
        json_object_set_new(function, "parameters",
                            json_pack("{s{}sb}", "properties", "additionalProperties", false)) != 0)
        return FAIL_MEMORY(err, "the tools");
    tool->parameters = json_object_get(function, "parameters");
    const json_t *type = json_object_get(tool->parameters, "type");
    if (!json_is_object(tool->parameters) || (type && !slice_is(text_of(type), "object")))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a JSON Schema with \"type\": \"object\"",
                    "its parameters are not the schema of an object");
    if (!type && json_object_set_new(tool->parameters, "type", json_string("object")) != 0)
        return FAIL_MEMORY(err, "the tools");
    return KEEL_OK;
}

static keel_status add_tool(reply_plan *plan, const json_t *definition, keel_error *err) {
    json_t *function = json_object_get(definition, "function");
    if (!slice_is(text_of(json_object_get(definition, "type")), "function") ||
        !json_is_object(function))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_TOOL, "it is not a function");
    slice name = text_of(json_object_get(function, "name"));
    TRY(check_name(plan->format, name, err));
    if (plan_find_tool(plan, name))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give each tool a name of its own",
                    "an earlier tool is also named '%s'", name.data);
    reply_tool *tool = &plan->tools[plan->tool_count];
    *tool = (reply_tool){name.data, NULL, json_is_true(json_object_get(function, "strict"))};
    TRY(read_parameters(function, tool, err));
    if (!name_map_put(&plan->tool_numbers, name, (int32_t)plan->tool_count++))
        return FAIL_MEMORY(err, "the tools");
    return KEEL_OK;
}

static keel_status read_tools(reply_plan *plan, const json_t *tools, keel_error *err) {
    if (!is_absent(tools) && !json_is_array(tools))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give tools as an array", "tools is not an array");
    size_t count = json_array_size(tools);
    if (count == 0) return KEEL_OK;
    if (count > MAX_TOOLS)
        return FAIL(err, KEEL_ERROR_LIMIT, "give fewer tools",
                    "there are %zu tools, past the limit of %d", count, MAX_TOOLS);
    plan->definitions = json_deep_copy(tools);
    plan->tools = NEW_ARRAY(reply_tool, count);
    if (!plan->definitions || !plan->tools) return FAIL_MEMORY(err, "the tools");
    for (size_t i = 0; i < count; i++) {
        keel_status status = add_tool(plan, json_array_get(plan->definitions, i), err);
        if (status != KEEL_OK) {
            error_prefix(err, "tools[%zu]", i);
            return status;
        }
    }
    return KEEL_OK;
}

static keel_status read_choice(reply_plan *plan, const json_t *choice, keel_error *err) {
    slice word = text_of(choice);
    slice name = text_of(json_object_get(json_object_get(choice, "function"), "name"));
    if (is_absent(choice) || slice_is(word, "auto")) {
        plan->choice = plan->tool_count ? CHOICE_AUTO : CHOICE_NONE;
        return KEEL_OK;
    }
    if (slice_is(word, "none")) return KEEL_OK;
    if (!name.size && !slice_is(word, "required"))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_CHOICE, "tool_choice has no known form");
    if (!plan->tool_count)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give tools, or leave out tool_choice",
                    "tool_choice asks for a call, but there are no tools");
    plan->choice = CHOICE_REQUIRED;
    if (!name.size) return KEEL_OK;
    plan->named = plan_find_tool(plan, name);
    plan->single_call = true;
    if (plan->named) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "name one of the tools",
                "tool_choice names '%.*s', which is not among the tools", SLICE_SHOWN(name));
}

/* From the first bracket that starts the text or a line, or follows a colon. */
static slice json_in(slice text) {
    bool may_start = true;
    for (; text.size; text.data++, text.size--) {
        if (may_start && (*text.data == '{' || *text.data == '[')) break;
        may_start = *text.data == '\n' || *text.data == ':' || (may_start && is_blank(*text.data));
    }
    return text;
}

/* What the grammar cannot start with, such as "Here is the JSON:", comes before it. */
static keel_status take_prefill(reply_plan *plan, slice written, keel_error *err) {
    bool fits = true;
    if (plan->rules && written.size) TRY(grammar_allows_prefix(plan->rules, written, &fits, err));
    if (!fits && plan->json && json_in(written).size) {
        written = json_in(written);
        TRY(grammar_allows_prefix(plan->rules, written, &fits, err));
        if (!fits)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "correct the last message, or leave it out",
                        "the assistant's last message starts JSON that the schema does not allow");
    }
    plan->after_text = !fits;
    if (fits) strbuf_append(&plan->prefix, written.data, written.size);
    return plan->prefix.failed ? FAIL_MEMORY(err, "the prefill") : KEEL_OK;
}

static keel_status fill_plan(reply_plan *plan, const reply_request *request, keel_error *err) {
    TRY(read_tools(plan, request->tools, err));
    TRY(read_choice(plan, request->tool_choice, err));
    if (plan->choice != CHOICE_NONE && plan->format->syntax == CALLS_UNKNOWN)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "leave out the tools, or use a model or a --chat-template-file of a family "
                    "that calls tools, such as Qwen, Gemma 4, gpt-oss, GLM, Llama 3 or Mistral",
                    "the chat template writes tool calls in no format that keel knows");
    if (request->gbnf.size && (plan->choice != CHOICE_NONE || plan->json))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one of them",
                    "a grammar cannot be combined with %s", plan->json ? "JSON output" : "tools");
    TRY(plan_compile_rules(plan, request, err));
    return take_prefill(plan, strbuf_slice(&request->start.written), err);
}

keel_status reply_plan_create(const reply_format *format, const reply_request *request,
                              reply_plan **plan, keel_error *err) {
    reply_plan *made = NEW(reply_plan);
    *plan = NULL;
    if (!made) return FAIL_MEMORY(err, "the request");
    made->format = format;
    made->single_call = request->single_call;
    made->think = request->start.think;
    made->json = request->json;
    made->inline_reasoning = request->inline_reasoning;
    keel_status status = fill_plan(made, request, err);
    if (status == KEEL_OK)
        *plan = made;
    else
        reply_plan_free(made);
    return status;
}

void reply_plan_free(reply_plan *plan) {
    if (!plan) return;
    grammar_free(plan->rules);
    strbuf_free(&plan->prefix);
    name_map_free(&plan->tool_numbers);
    mem_free(plan->tools);
    json_decref(plan->definitions);
    mem_free(plan);
}

const grammar *reply_plan_grammar(const reply_plan *plan, matcher_options *options) {
    *options = (matcher_options){strbuf_slice(&plan->prefix)};
    return plan->rules;
}
