/* A tool's schema as GBNF for Qwen3-Coder's parameters, in which a string is bare text. */
#include "base/log.h"
#include "text/reply/rules.h"
#include "text/reply/value_types.h"

enum { WARNING_STEPS = 1000 };

typedef struct {
    schema_reader *reader;
    const reply_tool *tool;
    const char *name;
    strbuf *values; /* the JSON values' rules */
    strbuf rule;
    size_t value_count;
    int budget;
} xml_writer;

static bool is_among(const char *word, const char *const *words) {
    for (; *words; words++)
        if (strcmp(word, *words) == 0) return true;
    return false;
}

static keel_status cannot_enforce(const xml_writer *w, const char *keyword) {
    if (w->tool->strict)
        return FAIL(w->reader->err, KEEL_ERROR_UNSUPPORTED,
                    "remove the keyword, or the tool's \"strict\"",
                    "the keyword '%.100s' cannot be enforced in XML parameters", keyword);
    log_line(LOG_WARNING, "tool '%s': the keyword '%.100s' is not enforced in XML parameters",
             w->tool->name, keyword);
    return schema_spend(w->reader, WARNING_STEPS);
}

/* Names each keyword that restricts a value, other than the `enforced` ones. */
static keel_status check_keywords(const xml_writer *w, const json_t *schema,
                                  const char *const *enforced) {
    static const char *const harmless[] = {"type",      "title",      "description", "default",
                                           "examples",  "deprecated", "readOnly",    "nullable",
                                           "$comment",  "$schema",    "$id",         "definitions",
                                           "writeOnly", "$defs",      NULL};
    json_t *object = (json_t *)schema;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *keyword = json_object_iter_key(at);
        if (!is_among(keyword, harmless) && !is_among(keyword, enforced))
            TRY(cannot_enforce(w, keyword));
    }
    return KEEL_OK;
}

#define ONLY(...) ((const char *const[]){__VA_ARGS__, NULL})

static keel_status append_json_value(xml_writer *w, const json_t *schema) {
    strbuf name = {0};
    strbuf_printf(&name, "%s-value%zu", w->name, w->value_count++);
    keel_status status = name.failed ? FAIL_MEMORY(w->reader->err, "the grammar")
                                     : schema_append_rules(w->reader, w->values, name.data, schema);
    strbuf_printf(&w->rule, "%s \"\\n\"", strbuf_string(&name));
    strbuf_free(&name);
    /* Python's spellings, where nothing but the type restricts the value. */
    if (json_object_get(schema, "enum") || json_object_get(schema, "const")) return status;
    unsigned types = value_types_allowed(w->reader, schema);
    if (types & VALUE_BOOLEAN) strbuf_puts(&w->rule, " | \"True\\n\" | \"False\\n\"");
    if (types & VALUE_NULL) strbuf_puts(&w->rule, " | \"None\\n\"");
    return status;
}

static keel_status append_constant(xml_writer *w, const json_t *value) {
    if (json_is_string(value)) {
        TRY(schema_spend(w->reader, 4 + json_string_length(value)));
        gbnf_append_literal(&w->rule, (slice){json_string_value(value), json_string_length(value)});
        strbuf_puts(&w->rule, " \"\\n\"");
        return KEEL_OK;
    }
    json_t *schema = json_pack("{sO}", "const", value);
    keel_status status =
        schema ? append_json_value(w, schema) : FAIL_MEMORY(w->reader->err, "a schema");
    json_decref(schema);
    return status;
}

/* Appends alternatives for a value and the newline after it. */
static keel_status append_value(xml_writer *w, const json_t *schema) {
    const json_t *document = w->tool->parameters;
    if (--w->budget < 0)
        return FAIL(w->reader->err, KEEL_ERROR_LIMIT, "simplify the parameter",
                    "a parameter is made of more than %d schemas", VALUE_MAX_SCHEMAS);
    unsigned types = value_types_allowed(w->reader, schema);
    TRY(schema_spend(w->reader, json_object_size(schema)));
    if (!(types & VALUE_STRING)) return append_json_value(w, schema);
    const json_t *referred = value_referred_schema(schema, document);
    if (referred) {
        TRY(check_keywords(w, schema, ONLY("$ref")));
        return append_value(w, referred);
    }
    if (json_object_get(schema, "const")) {
        TRY(check_keywords(w, schema, ONLY("const")));
        return append_constant(w, json_object_get(schema, "const"));
    }
    bool is_enum = json_array_size(json_object_get(schema, "enum")) > 0;
    const char *keyword = is_enum ? "enum" : json_object_get(schema, "anyOf") ? "anyOf" : "oneOf";
    const json_t *choices = json_object_get(schema, keyword);
    TRY(check_keywords(w, schema, ONLY(keyword)));
    if (!json_array_size(choices)) strbuf_puts(&w->rule, "xml-text");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (i) strbuf_puts(&w->rule, " | ");
        TRY((is_enum ? append_constant : append_value)(w, json_array_get(choices, i)));
    }
    return KEEL_OK;
}

static keel_status append_parameter(xml_writer *w, const char *key, const json_t *schema,
                                    bool is_required) {
    if (!*key || strpbrk(key, "<>\n"))
        return FAIL(w->reader->err, KEEL_ERROR_UNSUPPORTED, "rename the parameter",
                    "the name '%.100s' cannot be written in an XML tag", key);
    strbuf_puts(&w->rule, " (\"" PARAMETER_START "\" ");
    gbnf_append_literal(&w->rule, slice_of(key));
    strbuf_puts(&w->rule, " \">\\n\" (");
    w->budget = VALUE_MAX_SCHEMAS;
    TRY(append_value(w, schema));
    strbuf_printf(&w->rule, ") \"" PARAMETER_END "\\n\")%s", is_required ? "" : "?");
    return KEEL_OK;
}

static keel_status find_required(const xml_writer *w, name_map *required) {
    const json_t *names = json_object_get(w->tool->parameters, "required");
    const json_t *properties = json_object_get(w->tool->parameters, "properties");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || !json_object_get(properties, name))
            TRY(cannot_enforce(w, "required"));
        else if (!name_map_put(required, slice_of(name), 0))
            return FAIL_MEMORY(w->reader->err, "the grammar");
    }
    return KEEL_OK;
}

static keel_status append_parameters(xml_writer *w, name_map *required) {
    const json_t *schema = w->tool->parameters;
    json_t *properties = json_object_get(schema, "properties");
    const json_t *others = json_object_get(schema, "additionalProperties");
    TRY(check_keywords(w, schema, ONLY("properties", "required", "additionalProperties")));
    TRY(find_required(w, required));
    if (!json_object_size(properties) && (others ? !json_is_false(others) : !properties)) {
        strbuf_puts(&w->rule, " xml-any");
        if (json_object_size(others)) TRY(cannot_enforce(w, "additionalProperties"));
    }
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        const char *key = json_object_iter_key(at);
        TRY(append_parameter(w, key, json_object_iter_value(at),
                             name_map_get(required, slice_of(key)) >= 0));
    }
    return KEEL_OK;
}

keel_status rules_append_xml(schema_reader *reader, strbuf *gbnf, const char *name,
                             const reply_tool *tool) {
    xml_writer w = {.reader = reader, .tool = tool, .name = name, .values = gbnf};
    name_map required = {0};
    keel_status status = append_parameters(&w, &required);
    strbuf_printf(gbnf, "%s ::= \"\"%s\n", name, strbuf_string(&w.rule));
    if (w.rule.failed) status = FAIL_MEMORY(reader->err, "the grammar");
    strbuf_free(&w.rule);
    name_map_free(&required);
    return status;
}
