/* A validator that shares nothing with the grammars. It passes what it does not understand. */
#include <math.h>
#include <stdio.h>

#include "fuzz/support/fuzz.h"

static bool has_type(const json_t *value, const json_t *type) {
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_STRING] = "string",
        [JSON_REAL] = "number",   [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean",
        [JSON_NULL] = "null",     [JSON_INTEGER] = "number"};
    for (size_t i = 0; i < json_array_size(type); i++)
        if (has_type(value, json_array_get(type, i))) return true;
    if (!json_is_string(type)) return !json_is_array(type);
    if (strcmp(json_string_value(type), "integer") == 0)
        return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
    return strcmp(json_string_value(type), names[json_typeof(value)]) == 0;
}

static bool is_within(double number, const json_t *schema, const char *least, const char *most) {
    const json_t *low = json_object_get(schema, least), *high = json_object_get(schema, most);
    return (!json_is_number(low) || number >= json_number_value(low)) &&
           (!json_is_number(high) || number <= json_number_value(high));
}

static bool is_valid(const json_t *value, const json_t *schema);

static bool object_is_valid(const json_t *object, const json_t *schema) {
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (!json_object_get(object, json_string_value(json_array_get(required, i)))) return false;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const json_t *own = json_object_get(json_object_get(schema, "properties"), key);
        if (!own && json_object_get(schema, "patternProperties")) continue;
        if (!is_valid(value, own ? own : json_object_get(schema, "additionalProperties")))
            return false;
    }
    return true;
}

static bool array_is_valid(const json_t *array, const json_t *schema) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *own = json_array_get(json_object_get(schema, "prefixItems"), i);
        if (!is_valid(json_array_get(array, i), own ? own : json_object_get(schema, "items")))
            return false;
        for (size_t k = 0; k < i && json_is_true(json_object_get(schema, "uniqueItems")); k++)
            if (json_equal(json_array_get(array, i), json_array_get(array, k))) return false;
    }
    return is_within((double)json_array_size(array), schema, "minItems", "maxItems");
}

static size_t count_valid(const json_t *value, const json_t *schemas) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(schemas); i++)
        count += is_valid(value, json_array_get(schemas, i));
    return count;
}

static bool is_valid(const json_t *value, const json_t *schema) {
    if (!json_is_object(schema)) return !json_is_false(schema);
    const json_t *all = json_object_get(schema, "allOf"), *any = json_object_get(schema, "anyOf"),
                 *one = json_object_get(schema, "oneOf"), *only = json_object_get(schema, "const");
    if (!has_type(value, json_object_get(schema, "type")) ||
        count_valid(value, all) < json_array_size(all) ||
        (json_is_array(any) && !count_valid(value, any)) ||
        (json_is_array(one) && !count_valid(value, one)) ||
        (json_is_string(only) && !json_equal(only, value)))
        return false;
    if (json_is_object(value)) return object_is_valid(value, schema);
    if (json_is_array(value)) return array_is_valid(value, schema);
    /* A double cannot tell a bound from the numbers beside it. */
    if (json_is_number(value))
        return is_within(json_number_value(value), schema, "minimum", "maximum") &&
               is_within(json_number_value(value), schema, "exclusiveMinimum", "exclusiveMaximum");
    size_t length = 0;
    for (size_t i = 0; i < json_string_length(value); i++)
        length += (json_string_value(value)[i] & 0xc0) != 0x80;
    return !json_is_string(value) || is_within((double)length, schema, "minLength", "maxLength");
}

void check_json(slice text, const json_t *schema) {
    json_error_t fault;
    json_t *value = json_loadb(text.data, text.size,
                               JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL |
                                   JSON_REJECT_DUPLICATES,
                               &fault);
    /* JSON allows two things that jansson does not. */
    bool is_sound = value ? is_valid(value, schema)
                          : json_error_code(&fault) == json_error_numeric_overflow ||
                                json_error_code(&fault) == json_error_null_byte_in_key;
    if (!is_sound) fprintf(stderr, "the text: %.*s\n", (int)text.size, text.data);
    MUST(is_sound);
    json_decref(value);
}
