#include "server/responses/tools.h"

#include "base/log.h"
#include "server/transcript.h"
#include "text/reply/plan.h"

/* Codex offers these unasked, and works without them. */
#define OPTIONAL_TOOLS "web_search tool_search image_generation"

json_t *qualified_name(slice space, slice name) {
    if (!space.size || slice_is(space, "functions")) return json_text(name);
    return json_sprintf("%s__%s", space.data, name.data ? name.data : "");
}

/* A custom tool's grammar is shown to the model, but nothing holds the model to it. */
static json_t *custom_description(const json_t *tool) {
    const json_t *format = json_object_get(tool, "format");
    const char *own = member_text(tool, "description").data;
    const char *syntax = member_text(format, "syntax").data;
    const char *rules = member_text(format, "definition").data;
    if (!syntax || !rules) return member_or_null(tool, "description");
    return json_sprintf("%s%sThe " CUSTOM_INPUT " must match this %s grammar:\n%s", own ? own : "",
                        own ? "\n\n" : "", syntax, rules);
}

static json_t *custom_parameters(void) {
    return json_pack("{sss{s{ss}}s[s]sb}", "type", "object", "properties", CUSTOM_INPUT, "type",
                     "string", "required", CUSTOM_INPUT, "additionalProperties", false);
}

typedef struct {
    fields *f;
    json_t *functions, *origins;
    bool failed;
} reader;

static void add_function(reader *r, const json_t *tool, slice space) {
    bool is_custom = has_type(tool, "custom");
    json_t *name = qualified_name(space, member_text(tool, "name"));
    json_t *origin = json_pack("{ssso}", "type", is_custom ? "custom_tool_call" : "function_call",
                               "name", member_or_null(tool, "name"));
    if (space.size) origin = with_field(origin, "namespace", json_text(space));
    r->failed |= json_object_set_new(r->origins, json_string_value(name), origin) != 0;
    json_t *function =
        is_custom ? function_tool(name, custom_description(tool), custom_parameters(), false)
                  : function_tool(name, member_or_null(tool, "description"),
                                  member_or_null(tool, "parameters"),
                                  json_is_true(json_object_get(tool, "strict")));
    r->failed |= json_array_append_new(r->functions, function) != 0;
}

static void add_tools(reader *r, const json_t *tools, slice space) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        slice type = member_text(tool, "type"), name = member_text(tool, "name");
        if (name.size > MAX_TOOL_NAME_SIZE)
            field_refuse(r->f, "tools", "shorter names");
        else if (has_word("function custom", type))
            add_function(r, tool, space);
        else if (slice_is(type, "namespace") && name.size && !space.size)
            add_tools(r, json_object_get(tool, "tools"), name);
        else if (has_word(OPTIONAL_TOOLS, type))
            log_line(LOG_INFO, "the model is not offered the tool %s, which keel lacks", type.data);
        else
            field_refuse_type(r->f, "tools", tool,
                              "functions, custom tools and namespaces of them");
    }
}

static json_t *read_choice(fields *f) {
    json_t *wanted = (json_t *)field_value(f, "tool_choice");
    if (!json_is_object(wanted)) return wanted ? json_incref(wanted) : json_null();
    if (!has_word("function custom", member_text(wanted, "type")))
        field_refuse_type(f, "tool_choice", wanted,
                          "none, auto, required, a function or a custom tool");
    return named_choice(
        qualified_name(member_text(wanted, "namespace"), member_text(wanted, "name")));
}

keel_status responses_read_tools(call *c, const json_t *items, completion_request *r,
                                 json_t *origins, keel_error *err) {
    fields *f = &c->fields;
    reader tools = {f, call_keep(c, json_array()), origins, false};
    add_tools(&tools, field_of_type(f, "tools", JSON_ARRAY), (slice){0});
    for (size_t i = 0; i < json_array_size(items); i++)
        if (has_type(json_array_get(items, i), ADDITIONAL_TOOLS))
            add_tools(&tools, json_object_get(json_array_get(items, i), "tools"), (slice){0});
    r->chat.tools = json_array_size(tools.functions) ? tools.functions : NULL;
    r->tool_choice = call_keep(c, read_choice(f));
    r->single_call = !field_flag(f, "parallel_tool_calls", true);
    TRY(fields_check(f, err));
    return tools.functions && r->tool_choice && !tools.failed ? KEEL_OK
                                                              : FAIL_MEMORY(err, "the tools");
}
