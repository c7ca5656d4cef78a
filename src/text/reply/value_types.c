#include "text/reply/value_types.h"

#include "base/strings.h"

unsigned value_type_of(const json_t *value) {
    if (json_is_string(value)) return VALUE_STRING;
    if (json_is_number(value)) return VALUE_NUMBER;
    if (json_is_boolean(value)) return VALUE_BOOLEAN;
    if (json_is_array(value)) return VALUE_ARRAY;
    return json_is_object(value) ? VALUE_OBJECT : VALUE_NULL;
}

static const json_t *referred_schema(const json_t *schema, const json_t *document) {
    const char *path = json_string_value(json_object_get(schema, "$ref"));
    if (!path || *path++ != '#') return NULL;
    while (*path == '/') {
        size_t size = strcspn(++path, "/");
        document = json_object_getn(document, path, size);
        path += size;
    }
    return *path ? NULL : document;
}

static unsigned type_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned type;
    } types[] = {{"string", VALUE_STRING},   {"number", VALUE_NUMBER}, {"integer", VALUE_NUMBER},
                 {"boolean", VALUE_BOOLEAN}, {"null", VALUE_NULL},     {"array", VALUE_ARRAY},
                 {"object", VALUE_OBJECT}};
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(types); i++)
        if (strcmp(json_string_value(name), types[i].name) == 0) return types[i].type;
    return VALUE_ANY;
}

static unsigned types_listed(const json_t *list, unsigned (*type_of)(const json_t *)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list); i++) types |= type_of(json_array_get(list, i));
    return types ? types : VALUE_ANY;
}

static size_t steps_to_read(const json_t *schema) {
    static const char *const lists[] = {"type", "enum", "allOf", "anyOf", "oneOf"};
    size_t steps = 8 + json_string_length(json_object_get(schema, "$ref")) / 2;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        steps += json_array_size(json_object_get(schema, lists[i]));
    return steps;
}

static unsigned allowed(schema_reader *r, const json_t *schema, int *budget) {
    if (!json_is_object(schema) || --*budget < 0 ||
        (r->work += steps_to_read(schema)) > MAX_SCHEMA_WORK)
        return VALUE_ANY;
    const json_t *type = json_object_get(schema, "type"), *only = json_object_get(schema, "const");
    unsigned types = json_is_array(type) ? types_listed(type, type_named) : type_named(type);
    types &= types_listed(json_object_get(schema, "enum"), value_type_of);
    if (only) types &= value_type_of(only);
    types &= allowed(r, referred_schema(schema, r->document), budget);
    const json_t *all = json_object_get(schema, "allOf"), *any = json_object_get(schema, "anyOf");
    for (size_t i = 0; i < json_array_size(all); i++)
        types &= allowed(r, json_array_get(all, i), budget);
    if (!any) any = json_object_get(schema, "oneOf");
    unsigned either = 0;
    for (size_t i = 0; i < json_array_size(any); i++)
        either |= allowed(r, json_array_get(any, i), budget);
    if (either) types &= either;
    /* As in the grammar, "items" or "properties" with no type asks for JSON. */
    if (types == VALUE_ANY && keyword_for_types(schema, IS_ARRAY | IS_OBJECT) &&
        !keyword_for_types(schema, IS_STRING))
        types &= ~(unsigned)VALUE_STRING;
    return types | (json_is_true(json_object_get(schema, "nullable")) ? VALUE_NULL : 0);
}

/* 0 if neither the object's schema nor any that it brings in lists the property. */
static unsigned of_property(schema_reader *r, const json_t *schema, slice name, int *budget) {
    if (!json_is_object(schema) || --*budget < 0 ||
        (r->work += steps_to_read(schema)) > MAX_SCHEMA_WORK)
        return 0;
    const json_t *own =
        json_object_getn(json_object_get(schema, "properties"), name.data, name.size);
    if (!own && json_is_object(json_object_get(schema, "additionalProperties")))
        own = json_object_get(schema, "additionalProperties");
    unsigned types = own ? allowed(r, own, &(int){VALUE_MAX_SCHEMAS}) : 0;
    unsigned referred = of_property(r, referred_schema(schema, r->document), name, budget);
    if (referred) types = types ? types & referred : referred;
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(schema, lists[i]);
        unsigned either = 0;
        for (size_t k = 0; k < json_array_size(list); k++) {
            unsigned more = of_property(r, json_array_get(list, k), name, budget);
            either = i == 0 && either && more ? either & more : either | more;
        }
        /* A branch that does not list the property leaves it as it was. */
        if (!types || (i == 0 && either)) types = types ? types & either : either;
    }
    return types;
}

unsigned value_types_of_parameter(const json_t *parameters, slice name) {
    schema_reader reader = {.document = parameters};
    unsigned types = of_property(&reader, parameters, name, &(int){VALUE_MAX_SCHEMAS});
    return types ? types : VALUE_ANY;
}

keel_status value_types_check(schema_reader *reader) {
    const char *name;
    json_t *schema;
    json_object_foreach(json_object_get(reader->document, "properties"), name, schema) {
        int budget = VALUE_MAX_SCHEMAS;
        allowed(reader, schema, &budget);
        TRY(schema_spend(reader, 0));
        if (budget < 0)
            return FAIL(reader->err, KEEL_ERROR_LIMIT, "simplify the parameter",
                        "a parameter is made of more than %d schemas", VALUE_MAX_SCHEMAS);
    }
    return KEEL_OK;
}
