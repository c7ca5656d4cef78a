#include "text/grammar/conjunction.h"

#include <math.h>

#include "base/log.h"
#include "text/grammar/characters.h"

#define REMEDY_CORRECT "correct the schema"
#define REMEDY_SIMPLER "write a smaller or simpler schema"

enum { MAX_SHOWN_PATH = 300 };
enum { A_SCHEMA = IS_OBJECT | IS_BOOLEAN };

static const struct keyword {
    const char *name;
    unsigned takes;  /* the types of its value */
    unsigned limits; /* the types of the values that it applies to, if not all */
} keywords[] = {
    {"type", IS_STRING | IS_ARRAY, 0},
    {"$ref", IS_STRING, 0},
    {"allOf", IS_ARRAY, 0},
    {"anyOf", IS_ARRAY, 0},
    {"oneOf", IS_ARRAY, 0},
    {"enum", IS_ARRAY, 0},
    {"const", IS_ANYTHING, 0},
    {"properties", IS_OBJECT, IS_OBJECT},
    {"required", IS_ARRAY, IS_OBJECT},
    {"additionalProperties", A_SCHEMA, IS_OBJECT},
    {"propertyNames", A_SCHEMA, IS_OBJECT},
    {"patternProperties", IS_OBJECT, IS_OBJECT},
    {"minProperties", IS_INTEGER, IS_OBJECT},
    {"maxProperties", IS_INTEGER, IS_OBJECT},
    {"uniqueItems", IS_BOOLEAN, IS_ARRAY},
    {"items", A_SCHEMA | IS_ARRAY, IS_ARRAY},
    {"prefixItems", IS_ARRAY, IS_ARRAY},
    {"additionalItems", A_SCHEMA, IS_ARRAY},
    {"minItems", IS_INTEGER, IS_ARRAY},
    {"maxItems", IS_INTEGER, IS_ARRAY},
    {"pattern", IS_STRING, IS_STRING},
    {"format", IS_STRING, IS_STRING},
    {"minLength", IS_INTEGER, IS_STRING},
    {"maxLength", IS_INTEGER, IS_STRING},
    {"minimum", IS_NUMBER, IS_NUMBER},
    {"maximum", IS_NUMBER, IS_NUMBER},
    {"exclusiveMinimum", IS_NUMBER, IS_NUMBER},
    {"exclusiveMaximum", IS_NUMBER, IS_NUMBER},
};

static bool rules_out_nothing(const char *name, const json_t *value) {
    static const char *const annotations[] = {"title",
                                              "description",
                                              "default",
                                              "examples",
                                              "example",
                                              "deprecated",
                                              "readOnly",
                                              "writeOnly",
                                              "$schema",
                                              "$id",
                                              "$comment",
                                              "$defs",
                                              "definitions",
                                              "discriminator",
                                              "nullable",
                                              "contentMediaType",
                                              "contentEncoding",
                                              "markdownDescription",
                                              "id",
                                              "contentSchema"};
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        if (strcmp(name, annotations[i]) == 0) return true;
    return strncmp(name, "x-", 2) == 0 ||
           (strcmp(name, "uniqueItems") == 0 && json_is_false(value));
}

keel_status schema_spend(schema_reader *r, size_t work) {
    if ((r->work += work) <= MAX_SCHEMA_WORK) return KEEL_OK;
    return FAIL(r->err, KEEL_ERROR_LIMIT, REMEDY_SIMPLER,
                "the schema takes more than %d steps to read", MAX_SCHEMA_WORK);
}

static bool find_path(const json_t *from, const json_t *wanted, strbuf *path, size_t *work) {
    *work += 2;
    if (from == wanted) return true;
    size_t size = path->size, index;
    if (size > MAX_SHOWN_PATH || path->failed) return false;
    const char *key;
    json_t *child;
    json_object_foreach((json_t *)from, key, child) {
        strbuf_printf(path, "/%s", key);
        if (find_path(child, wanted, path, work)) return true;
        strbuf_truncate(path, size);
    }
    json_array_foreach(from, index, child) {
        strbuf_printf(path, "/%zu", index);
        if (find_path(child, wanted, path, work)) return true;
        strbuf_truncate(path, size);
    }
    return false;
}

keel_status schema_blame(schema_reader *r, const json_t *schema, const char *keyword,
                         keel_status status) {
    if (status == KEEL_OK) return status;
    strbuf path = {0};
    r->blamed = schema;
    r->blamed_keyword = keyword;
    bool found = find_path(r->document, schema, &path, &r->work);
    error_prefix(r->err, "the schema's \"%.100s\"%s%s", keyword, found ? " at #" : "",
                 strbuf_string(&path));
    strbuf_free(&path);
    return status;
}

keel_status schema_refuse(schema_reader *r, const json_t *schema, const char *keyword,
                          const char *when) {
    error_set(r->err, KEEL_ERROR_UNSUPPORTED,
              "take it out of the schema, and check it after generation", "cannot be enforced%s%s",
              *when ? " " : "", when);
    return schema_blame(r, schema, keyword, KEEL_ERROR_UNSUPPORTED);
}

bool schema_pass_over(schema_reader *r, const char *subject) {
    if (!r->warned) return false;
    r->blamed = NULL;
    if (!json_object_get(r->warned, subject) &&
        json_object_set_new(r->warned, subject, json_true()) == 0)
        log_line(LOG_WARNING, "tools[%zu]: %s is not enforced; the rest of the schema is", r->tool,
                 subject);
    return true;
}

bool schema_drop_blamed(schema_reader *r) {
    json_t *schema = (json_t *)r->blamed;
    const char *keyword = r->blamed_keyword;
    if (!schema || !json_object_get(schema, keyword) || r->work > MAX_SCHEMA_WORK) return false;
    /* The keys that it let in must not be shut out. */
    bool opens = strcmp(keyword, "patternProperties") == 0 ||
                 (strcmp(keyword, "$ref") == 0 && json_object_get(schema, "properties"));
    if (opens && json_object_set_new(schema, "additionalProperties", json_true()) != 0)
        return false;
    return schema_pass_over(r, keyword) && json_object_del(schema, keyword) == 0;
}

/* For a keyword that nothing reads. It stays in the document, since a $ref may point into it. */
static keel_status unknown(schema_reader *r, term *owner, const char *keyword, const char *when) {
    static const char standard[] =
        "multipleOf not if then else contains minContains maxContains "
        "dependencies dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties "
        "$id $anchor $dynamicRef $dynamicAnchor";
    owner->constrains = true;
    if (schema_pass_over(r, has_word(standard, slice_of(keyword)) ? keyword : "an unknown keyword"))
        return KEEL_OK;
    return schema_refuse(r, owner->schema, keyword, when);
}

static keel_status invalid(schema_reader *r, const json_t *schema, const char *keyword) {
    error_set(r->err, KEEL_ERROR_FORMAT, REMEDY_CORRECT, "its value is not valid");
    return schema_blame(r, schema, keyword, KEEL_ERROR_FORMAT);
}

unsigned type_of_value(const json_t *value) {
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? IS_INTEGER
                                                                           : IS_FRACTION;
    return json_is_object(value)    ? IS_OBJECT
           : json_is_array(value)   ? IS_ARRAY
           : json_is_string(value)  ? IS_STRING
           : json_is_boolean(value) ? IS_BOOLEAN
                                    : IS_NULL;
}

const char *keyword_for_types(const json_t *schema, unsigned types) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].limits & types && json_object_get(schema, keywords[i].name))
            return keywords[i].name;
    return NULL;
}

static unsigned type_named(const json_t *name) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(names); i++)
        if (strcmp(json_string_value(name), names[i]) == 0)
            return 1u << i == IS_FRACTION ? IS_NUMBER : 1u << i;
    return 0;
}

/* 0 if one of them is not valid. */
static unsigned types_named(const json_t *names) {
    unsigned types = type_named(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (!type_named(json_array_get(names, i))) return 0;
        types |= type_named(json_array_get(names, i));
    }
    return types;
}

static keel_status read_keyword(schema_reader *r, conjunction *c, const char *name,
                                const json_t *value) {
    term *added = &c->terms[c->count - 1];
    TRY(schema_spend(r, 4));
    if (strcmp(name, "$id") == 0 && added->schema != r->document)
        return unknown(r, added, name, "below the top");
    if (rules_out_nothing(name, value)) return KEEL_OK;
    if (strcmp(name, "not") == 0 && json_is_object(value) && !json_object_size(value)) {
        c->types = 0;
        return KEEL_OK;
    }
    const struct keyword *known = keywords;
    while (strcmp(known->name, name) != 0)
        if (++known == keywords + COUNT_OF(keywords)) return unknown(r, added, name, "");
    bool is_type = strcmp(name, "type") == 0;
    if (!(type_of_value(value) & known->takes) || (is_type && !types_named(value)) ||
        (known->takes == IS_INTEGER && json_number_value(value) < 0))
        return invalid(r, added->schema, name);
    if (is_type) c->types &= types_named(value);
    c->hinted |= known->limits;
    added->constrains |= !is_type && strcmp(name, "$ref") != 0 && strcmp(name, "allOf") != 0;
    return is_type ? schema_spend(r, json_array_size(value)) : KEEL_OK;
}

/* One step of a JSON pointer in a URI's fragment. */
static void take_step(slice *pointer, strbuf *step) {
    strbuf_truncate(step, 0);
    while (pointer->size && *pointer->data != '/') {
        uint32_t byte = (uint8_t)*pointer->data;
        slice rest = {pointer->data + 1, pointer->size - 1};
        if (byte == '%' && !take_hex(&rest, 2, &byte)) byte = '%';
        if (byte == '~' && !take_prefix(&rest, "0") && take_prefix(&rest, "1")) byte = '/';
        strbuf_putc(step, (char)byte);
        *pointer = rest;
    }
}

static keel_status resolve(schema_reader *r, const json_t *reference, const json_t **target) {
    slice whole = slice_of(json_string_value(reference)), pointer = whole;
    if (!take_prefix(&pointer, "#"))
        return FAIL(r->err, KEEL_ERROR_UNSUPPORTED, "copy what it refers to into \"$defs\"",
                    "%.*s is outside the schema, and keel fetches nothing", SLICE_SHOWN(whole));
    TRY(schema_spend(r, whole.size / 2));
    strbuf step = {0};
    for (*target = r->document; take_prefix(&pointer, "/");) {
        take_step(&pointer, &step);
        slice digits = strbuf_slice(&step);
        uint32_t index;
        *target = json_is_array(*target) && take_decimal(&digits, &index) && !digits.size
                      ? json_array_get(*target, index)
                      : json_object_get(*target, strbuf_string(&step));
    }
    bool failed = step.failed;
    strbuf_free(&step);
    if (failed) return FAIL_MEMORY(r->err, "the schema");
    if (*target && !pointer.size) return KEEL_OK;
    return FAIL(r->err, KEEL_ERROR_FORMAT, "give a JSON pointer such as #/$defs/name",
                "%.*s is not in the schema", SLICE_SHOWN(whole));
}

static keel_status add_term(schema_reader *r, conjunction *c, const json_t *schema, int parent) {
    if (c->count == MAX_TERMS)
        return FAIL(r->err, KEEL_ERROR_LIMIT, REMEDY_SIMPLER,
                    "more than %d schemas apply to one value", MAX_TERMS);
    int index = c->count++;
    c->terms[index] = (term){.schema = schema, .parent = (int8_t)parent};
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)schema, name, value) TRY(read_keyword(r, c, name, value));
    const json_t *reference = json_object_get(schema, "$ref"), *target = NULL;
    if (reference) TRY(schema_blame(r, schema, "$ref", resolve(r, reference, &target)));
    TRY(conjunction_add(r, c, target, index));
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all); i++)
        TRY(conjunction_add(r, c, json_array_get(all, i), index));
    return KEEL_OK;
}

keel_status conjunction_add(schema_reader *r, conjunction *c, const json_t *schema, int parent) {
    TRY(schema_spend(r, 1));
    if (json_is_false(schema)) c->types = 0;
    if (!schema || json_is_boolean(schema)) return KEEL_OK;
    if (!json_is_object(schema)) {
        error_set(r->err, KEEL_ERROR_FORMAT, "write each as in {\"type\": \"string\"}",
                  "a schema, and each schema in it, must be a JSON object, true or false");
        return schema_pass_over(r, "a part that is not a schema") ? KEEL_OK : KEEL_ERROR_FORMAT;
    }
    for (int above = parent; above != NO_TERM; above = (int)c->terms[above].parent)
        if (c->terms[above].schema == schema)
            return schema_blame(r, c->terms[parent].schema, "$ref",
                                FAIL(r->err, KEEL_ERROR_FORMAT, REMEDY_CORRECT,
                                     "leads back to itself with no object or array between"));
    for (int i = 0; i < c->count; i++)
        if (c->terms[i].schema == schema) return KEEL_OK;
    return add_term(r, c, schema, parent);
}

int conjunction_find(const conjunction *c, const char *keyword, int start) {
    for (int i = start; i < c->count; i++)
        if (term_get(c, i, keyword)) return i;
    return NO_TERM;
}

choice_point conjunction_next_choice(const conjunction *c) {
    for (int i = 0; i < c->count; i++) {
        const json_t *any = term_get(c, i, "anyOf"), *one = term_get(c, i, "oneOf");
        if (any && !c->terms[i].any_of_chosen) return (choice_point){any, i, false};
        if (one && !c->terms[i].one_of_chosen) return (choice_point){one, i, true};
    }
    return (choice_point){0};
}

keel_status conjunction_choose(schema_reader *r, const conjunction *c, choice_point choice,
                               size_t branch, conjunction *chosen) {
    *chosen = *c;
    term *chooser = &chosen->terms[choice.term];
    *(choice.exclusive ? &chooser->one_of_chosen : &chooser->any_of_chosen) = true;
    TRY(schema_spend(r, (size_t)c->count));
    return conjunction_add(r, chosen, json_array_get(choice.branches, branch), choice.term);
}

keel_status conjunction_of_property(schema_reader *r, const conjunction *c, const char *name,
                                    conjunction *property) {
    *property = ANY_VALUE;
    if (name) TRY(schema_spend(r, (1 + (size_t)c->count) * text_steps(strlen(name))));
    for (int i = 0; i < c->count; i++) {
        const json_t *listed = name ? json_object_get(term_get(c, i, "properties"), name) : NULL;
        json_t *patterned = term_get(c, i, "patternProperties");
        const json_t *other = !patterned ? term_get(c, i, "additionalProperties")
                              : name     ? NULL
                                         : json_object_iter_value(json_object_iter(patterned));
        TRY(conjunction_add(r, property, listed ? listed : other, NO_TERM));
    }
    return KEEL_OK;
}

static keel_status require(schema_reader *r, const json_t *name, json_t *names) {
    TRY(schema_spend(r, 4 + text_steps(json_string_length(name))));
    return json_object_set_new(names, json_string_value(name), json_true())
               ? FAIL_MEMORY(r->err, "the schema")
               : KEEL_OK;
}

keel_status conjunction_required(schema_reader *r, const conjunction *c, int tagged,
                                 json_t *names) {
    for (int i = 0; i < c->count; i++) {
        const json_t *tag = json_object_get(term_get(c, i, "discriminator"), "propertyName");
        if (i < tagged && json_is_string(tag) && c->terms[i].one_of_chosen)
            TRY(require(r, tag, names));
        size_t index;
        json_t *name;
        json_array_foreach(term_get(c, i, "required"), index, name) {
            if (!json_is_string(name) || strlen(json_string_value(name)) < json_string_length(name))
                return invalid(r, c->terms[i].schema, "required");
            TRY(require(r, name, names));
        }
    }
    return KEEL_OK;
}

/* Before draft 2020-12, a list in "items" was the prefix. */
static const json_t *prefix_of(const conjunction *c, int index, const json_t **rest) {
    const json_t *items = term_get(c, index, "items");
    *rest = json_is_array(items) ? term_get(c, index, "additionalItems") : items;
    return json_is_array(items) ? items : term_get(c, index, "prefixItems");
}

size_t conjunction_prefix_size(const conjunction *c) {
    size_t size = 0;
    const json_t *rest;
    for (int i = 0; i < c->count; i++) size = MAX(size, json_array_size(prefix_of(c, i, &rest)));
    return size;
}

keel_status conjunction_of_item(schema_reader *r, const conjunction *c, size_t index,
                                conjunction *item) {
    *item = ANY_VALUE;
    for (int i = 0; i < c->count; i++) {
        if (json_is_array(term_get(c, i, "items")) && term_get(c, i, "prefixItems"))
            return invalid(r, c->terms[i].schema, "items");
        const json_t *rest, *own = json_array_get(prefix_of(c, i, &rest), index);
        TRY(conjunction_add(r, item, own ? own : rest, NO_TERM));
    }
    return KEEL_OK;
}

count_range conjunction_counts(const conjunction *c, const char *least, const char *most) {
    double low = 0, high = UNBOUNDED;
    for (int i = 0; i < c->count; i++) {
        low = fmax(low, json_number_value(term_get(c, i, least)));
        if (term_get(c, i, most))
            high = fmin(high, fmin(json_number_value(term_get(c, i, most)), GRAMMAR_MAX_REPEATS));
    }
    return (count_range){(uint32_t)fmin(low, INT32_MAX), (uint32_t)high};
}

static void tighten(number_bound *bound, const json_t *limit, int inward, bool exclusive) {
    if (!limit) return;
    long double value =
        json_is_integer(limit) ? (long double)json_integer_value(limit) : json_real_value(limit);
    if (value * inward > bound->value * inward || (value == bound->value && exclusive))
        *bound = (number_bound){value, exclusive};
}

void conjunction_bounds(const conjunction *c, number_bound *low, number_bound *high) {
    *low = (number_bound){-INFINITY, false};
    *high = (number_bound){INFINITY, false};
    for (int i = 0; i < c->count; i++) {
        tighten(low, term_get(c, i, "minimum"), 1, false);
        tighten(low, term_get(c, i, "exclusiveMinimum"), 1, true);
        tighten(high, term_get(c, i, "maximum"), -1, false);
        tighten(high, term_get(c, i, "exclusiveMaximum"), -1, true);
    }
}
