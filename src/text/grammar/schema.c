/* JSON Schema to GBNF. Each conjunction gets a numbered rule, which is written in its turn, so that
 * neither nesting nor a recursive $ref makes this code recurse. "[]" matches nothing. */
#include "text/grammar/schema.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/name_map.h"
#include "text/grammar/listed_values.h"
#include "text/grammar/pattern.h"
#include "text/grammar/spelling.h"
#include "text/json_values.h"

enum { MAX_SCHEMA_RULES = 20000, PATTERN_BYTE_STEPS = 8, RANGE_STEPS = 100 };

typedef struct {
    conjunction allows;
    uintptr_t key[MAX_TERMS + 1];
} schema_rule;

typedef struct {
    schema_reader *reader;
    strbuf *gbnf;
    const char *name;
    schema_rule **rules;
    size_t count, capacity;
    name_map numbers; /* by key */
    int current;      /* the rule being written */
} schema_writer;

/* An @ stands for the start of a helper rule's name. Numbers stay within 64 bits and a double. */
static const char common_rules[] =
    "@space ::= | \" \" | \"\\n\" [ \\t]{0,40}\n"
    "@comma ::= \",\" @space\n"
    "@colon ::= \":\" \" \"?\n"
    "@integer ::= \"-\"? (\"0\" | [1-9] [0-9]{0,17} | [1-8] [0-9]{18})\n"
    "@number ::= @integer (\".\" [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?\n"
    "@hex ::= [0-9a-fA-F]\n"
    "@unit ::= [0-9a-ce-fA-CE-F] @hex{3} | [dD] [0-7] @hex{2} |\n"
    "    [dD] [89abAB] @hex{2} \"\\\\u\" [dD] [c-fC-F] @hex{2}\n"
    "@char ::= [^\"\\\\\\x00-\\x1f] | \"\\\\\" ([\"\\\\/bfnrt] | \"u\" @unit)\n";

static void put(schema_writer *w, const char *text) {
    for (; *text; text++) {
        if (*text == '@') strbuf_puts(w->gbnf, w->name);
        strbuf_append(w->gbnf, *text == '@' ? "--" : text, *text == '@' ? 2 : 1);
    }
}

PRINTF_LIKE(2, 3) static void emit(schema_writer *w, const char *format, ...) {
    char text[160];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    put(w, text);
}

static keel_status check_output(schema_writer *w) {
    if (w->gbnf->failed) return FAIL_MEMORY(w->reader->err, "the schema's grammar");
    if (w->gbnf->size <= GRAMMAR_MAX_SIZE && w->count <= MAX_SCHEMA_RULES) return KEEL_OK;
    return FAIL(w->reader->err, KEEL_ERROR_LIMIT, "write a smaller or simpler schema",
                "the schema needs more than %d rules, or more than %s of grammar", MAX_SCHEMA_RULES,
                format_size(GRAMMAR_MAX_SIZE).text);
}

static slice fill_key(schema_rule *rule) {
    size_t size = 0;
    rule->key[size++] = rule->allows.types;
    for (const term *t = rule->allows.terms; t < rule->allows.terms + rule->allows.count; t++)
        if (t->constrains)
            rule->key[size++] = (uintptr_t)t->schema | t->any_of_chosen | t->one_of_chosen << 1;
    return (slice){(const char *)rule->key, size * sizeof *rule->key};
}

/* Writes the name of the conjunction's rule. */
static keel_status write_call(schema_writer *w, const conjunction *c) {
    schema_rule wanted = {.allows = *c};
    int32_t number = name_map_get(&w->numbers, fill_key(&wanted));
    if (number < 0) {
        schema_rule *rule = RESERVE(w->rules, w->capacity, w->count + 1) ? NEW(schema_rule) : NULL;
        if (!rule) return FAIL_MEMORY(w->reader->err, "the schema's grammar");
        *rule = wanted;
        number = (int32_t)w->count;
        w->rules[w->count++] = rule;
        w->gbnf->failed |= !name_map_put(&w->numbers, fill_key(rule), number);
    }
    emit(w, " @%d", number);
    return check_output(w);
}

static keel_status write_branches(schema_writer *w, const conjunction *c, choice_point choice) {
    if (choice.exclusive) TRY(check_exclusive(w->reader, c, choice));
    for (size_t i = 0; i < json_array_size(choice.branches); i++) {
        conjunction branch;
        TRY(conjunction_choose(w->reader, c, choice, i, &branch));
        put(w, " |");
        TRY(write_call(w, &branch));
    }
    return KEEL_OK;
}

/* With 15 digits where they are enough: 0.1, and not 0.10000000000000001. */
static void write_value(schema_writer *w, const json_t *value) {
    char brief[32];
    snprintf(brief, sizeof brief, "%.15g", json_real_value(value));
    bool is_brief = json_is_real(value) && strtod(brief, NULL) == json_real_value(value);
    strbuf text = {0};
    size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(is_brief ? 15 : 17);
    json_append(&text, value, flags);
    w->gbnf->failed |= text.failed;
    gbnf_append_literal(w->gbnf, strbuf_slice(&text));
    strbuf_free(&text);
}

static keel_status write_listed_values(schema_writer *w, const conjunction *c) {
    const json_t *value;
    for (size_t i = 0; (value = listed_value(c, i)); i++) {
        bool fits;
        TRY(listed_value_fits(w->reader, c, value, &fits));
        if (!fits) continue;
        put(w, " | ");
        write_value(w, value);
        TRY(check_output(w));
    }
    return KEEL_OK;
}

static void write_number(schema_writer *w, const conjunction *c, bool integers) {
    number_bound low, high;
    conjunction_bounds(c, &low, &high);
    if (c->hinted & IS_NUMBER)
        number_range_to_gbnf(low, high, integers, w->gbnf);
    else
        put(w, integers ? "@integer" : "@number");
}

typedef struct {
    slice text;
    const json_t *schema; /* NULL if there is no pattern */
    const char *keyword;
} string_pattern;

static keel_status find_pattern(schema_writer *w, const conjunction *c, string_pattern *found) {
    for (int i = 0; i < 2 * c->count; i++) {
        bool is_format = i % 2;
        string_pattern next = {.schema = c->terms[i / 2].schema,
                               .keyword = is_format ? "format" : "pattern"};
        const json_t *value = json_object_get(next.schema, next.keyword);
        if (!value) continue;
        next.text = (slice){json_string_value(value), json_string_length(value)};
        const char *known = is_format ? format_pattern(next.text.data) : NULL;
        if (is_format && !known) {
            char when[64];
            snprintf(when, sizeof when, "as \"%.50s\"", next.text.data);
            return schema_refuse(w->reader, next.schema, next.keyword, when);
        }
        if (is_format) next.text = slice_of(known);
        if (!next.text.size) continue;
        TRY(schema_spend(w->reader, PATTERN_BYTE_STEPS * next.text.size));
        if (found->schema && !slice_equal(found->text, next.text))
            return schema_refuse(w->reader, next.schema, next.keyword,
                                 "together with another pattern or format");
        *found = next;
    }
    return KEEL_OK;
}

static keel_status write_string(schema_writer *w, const conjunction *c) {
    count_range length = conjunction_counts(c, "minLength", "maxLength");
    string_pattern pattern = {0};
    TRY(find_pattern(w, c, &pattern));
    put(w, "\"\\\"\" ");
    if (length.least > length.most) {
        put(w, "[]");
    } else if (pattern.schema) {
        keel_status status =
            pattern_to_gbnf(pattern.text, length.least, length.most, w->gbnf, w->reader->err);
        TRY(schema_blame(w->reader, pattern.schema, pattern.keyword, status));
    } else {
        put(w, "@char");
        spell_counts(w->gbnf, length.least, length.most);
    }
    put(w, " \"\\\"\"");
    return KEEL_OK;
}

/* Rule N-itemsI is the items from the Ith on. */
static keel_status write_array_rules(schema_writer *w, const conjunction *c) {
    count_range size = conjunction_counts(c, "minItems", "maxItems");
    size_t prefix_size = conjunction_prefix_size(c);
    int n = w->current;
    emit(w, "@%d-array ::= \"[\" @space (@%d-items0 @space)%s \"]\"\n", n, n,
         size.least ? "" : "?");
    for (uint32_t i = 0; i <= prefix_size; i++) {
        emit(w, "@%d-items%u ::=", n, i);
        if (i >= size.most || size.least > size.most) {
            put(w, " []\n");
            break;
        }
        conjunction element;
        TRY(conjunction_of_item(w->reader, c, i, &element));
        TRY(write_call(w, &element));
        if (i < prefix_size) {
            emit(w, " (@comma @%d-items%u)%s\n", n, i + 1, i + 1 < size.least ? "" : "?");
            continue;
        }
        put(w, " (@comma");
        TRY(write_call(w, &element));
        put(w, ")");
        spell_counts(w->gbnf, MAX(size.least, i + 1) - (i + 1),
                     size.most == UNBOUNDED ? UNBOUNDED : size.most - (i + 1));
        put(w, "\n");
    }
    return KEEL_OK;
}

/* The keys that start with `prefix` and then leave the listed names. It is written once, for the
 * first name, `owner`, that has the prefix. */
static keel_status write_keys_that_leave(schema_writer *w, json_t *names, const char *owner,
                                         slice prefix) {
    TRY(schema_spend(w->reader, json_object_size(names)));
    char_set followers = {0};
    bool is_listed = false, reached = false;
    const char *name;
    json_t *value;
    json_object_foreach(names, name, value) {
        if (strncmp(name, prefix.data, prefix.size) != 0) continue;
        reached |= name == owner;
        if (!reached) return KEEL_OK;
        slice rest = slice_of(name + prefix.size);
        uint32_t code;
        is_listed |= rest.size == 0;
        if (take_character(&rest, &code)) char_set_add(&followers, code, code);
    }
    char_set_finish(&followers, true);
    put(w, " | ");
    spell_json_text(w->gbnf, prefix);
    put(w, " (");
    spell_json_set(w->gbnf, &followers);
    put(w, is_listed ? " @char*)" : " @char*)?");
    char_set_free(&followers);
    return check_output(w);
}

static keel_status write_unlisted_key(schema_writer *w, const conjunction *c, json_t *names) {
    if (!json_object_size(names)) {
        conjunction key = {.types = IS_STRING};
        for (int i = 0; i < c->count; i++)
            TRY(conjunction_add(w->reader, &key, term_get(c, i, "propertyNames"), NO_TERM));
        return write_call(w, &key);
    }
    put(w, " \"\\\"\" ([]");
    const char *name;
    json_t *value;
    json_object_foreach(names, name, value) {
        slice rest = slice_of(name);
        uint32_t code;
        do TRY(write_keys_that_leave(w, names, name, (slice){name, (size_t)(rest.data - name)}));
        while (take_character(&rest, &code));
    }
    put(w, ") \"\\\"\"");
    return KEEL_OK;
}

/* A schema that lists properties gets no others, unless it speaks of them. */
static keel_status write_unlisted_members(schema_writer *w, const conjunction *c, json_t *names) {
    conjunction value;
    TRY(conjunction_of_property(w->reader, c, NULL, &value));
    bool wanted = conjunction_find(c, "properties", 0) == NO_TERM ||
                  conjunction_find(c, "additionalProperties", 0) != NO_TERM;
    int n = w->current;
    size_t i = json_object_size(names);
    emit(w, "@%d-after%zu ::= (@comma @%d-other)*\n", n, i, n);
    emit(w, "@%d-from%zu ::= @%d-other @%d-after%zu\n@%d-other ::=", n, i, n, n, i, n);
    if (wanted && value.types) {
        TRY(write_unlisted_key(w, c, names));
        put(w, " @colon");
        TRY(write_call(w, &value));
    } else {
        put(w, " []");
    }
    put(w, "\n");
    return KEEL_OK;
}

/* Fills `names` in the order of the output, with whether each is required. */
static keel_status list_members(schema_writer *w, const conjunction *c, json_t *names) {
    const char *name;
    json_t *value;
    for (int i = 0; i < c->count; i++) {
        json_object_foreach(term_get(c, i, "properties"), name, value) {
            TRY(schema_spend(w->reader, 4 + text_steps(strlen(name))));
            w->gbnf->failed |= json_object_set_new(names, name, json_false()) != 0;
        }
    }
    TRY(conjunction_required(w->reader, c, c->count, names));
    int limits_names = conjunction_find(c, "propertyNames", 0);
    if (limits_names == NO_TERM || !json_object_size(names)) return KEEL_OK;
    return schema_refuse(w->reader, c->terms[limits_names].schema, "propertyNames",
                         "beside properties or required");
}

/* Rules N-fromI and N-afterI are the members from the Ith on: the latter when one came before. */
static keel_status write_members(schema_writer *w, const conjunction *c, json_t *names) {
    TRY(list_members(w, c, names));
    int n = w->current, i = 0;
    bool any_required = false;
    const char *name;
    json_t *required;
    json_object_foreach(names, name, required) {
        conjunction value;
        TRY(conjunction_of_property(w->reader, c, name, &value));
        emit(w, "@%d-member%d ::= \"\\\"\" ", n, i);
        spell_json_text(w->gbnf, slice_of(name));
        put(w, " \"\\\"\" @colon");
        TRY(write_call(w, &value));
        emit(w, "\n@%d-after%d ::= (@comma @%d-member%d)%s @%d-after%d\n", n, i, n, i,
             json_is_true(required) ? "" : "?", n, i + 1);
        emit(w, "@%d-from%d ::= @%d-member%d @%d-after%d", n, i, n, i, n, i + 1);
        if (json_is_false(required)) emit(w, " | @%d-from%d", n, i + 1);
        put(w, "\n");
        any_required |= json_is_true(required);
        i++;
    }
    emit(w, "@%d-object ::= \"{\" @space (@%d-from0 @space)%s \"}\"\n", n, n,
         any_required ? "" : "?");
    return write_unlisted_members(w, c, names);
}

static keel_status write_object_rules(schema_writer *w, const conjunction *c) {
    json_t *names = json_object();
    keel_status status =
        names ? write_members(w, c, names) : FAIL_MEMORY(w->reader->err, "the schema");
    json_decref(names);
    return status;
}

static keel_status write_types(schema_writer *w, const conjunction *c) {
    /* One who gives "properties" and no "type" wants an object. */
    unsigned types = c->types == IS_ANYTHING && c->hinted ? c->hinted : c->types;
    if (types & IS_NULL) put(w, " | \"null\"");
    if (types & IS_BOOLEAN) put(w, " | \"true\" | \"false\"");
    if (types & IS_NUMBER) {
        TRY(schema_spend(w->reader, c->hinted & IS_NUMBER ? RANGE_STEPS : 0));
        put(w, " | ");
        write_number(w, c, !(types & IS_FRACTION));
    }
    if (types & IS_STRING) {
        put(w, " | ");
        TRY(write_string(w, c));
    }
    if (types & IS_ARRAY) emit(w, " | @%d-array", w->current);
    if (types & IS_OBJECT) emit(w, " | @%d-object", w->current);
    put(w, "\n");
    if (types & IS_ARRAY) TRY(write_array_rules(w, c));
    return types & IS_OBJECT ? write_object_rules(w, c) : KEEL_OK;
}

static keel_status write_rule(schema_writer *w, const conjunction *c) {
    emit(w, "@%d ::= []", w->current);
    choice_point choice = conjunction_next_choice(c);
    if (!c->types || (!choice.branches && !lists_values(c))) return write_types(w, c);
    TRY(choice.branches ? write_branches(w, c, choice) : write_listed_values(w, c));
    put(w, "\n");
    return KEEL_OK;
}

static keel_status write_rules(schema_writer *w, const json_t *schema) {
    conjunction top = {.types = schema ? IS_ANYTHING : IS_OBJECT};
    TRY(conjunction_add(w->reader, &top, schema, NO_TERM));
    strbuf_printf(w->gbnf, "%s ::=", w->name);
    TRY(write_call(w, &top));
    put(w, "\n");
    for (; (size_t)w->current < w->count; w->current++) {
        TRY(write_rule(w, &w->rules[w->current]->allows));
        TRY(check_output(w));
    }
    put(w, common_rules);
    return check_output(w);
}

keel_status schema_append_rules(schema_reader *reader, strbuf *gbnf, const char *name,
                                const json_t *schema) {
    schema_writer w = {.reader = reader, .gbnf = gbnf, .name = name};
    size_t size = gbnf->size;
    keel_status status = write_rules(&w, schema);
    reader->work += text_steps(gbnf->size - size);
    if (status != KEEL_OK) strbuf_truncate(gbnf, size);
    for (size_t i = 0; i < w.count; i++) mem_free(w.rules[i]);
    mem_free(w.rules);
    name_map_free(&w.numbers);
    return status;
}

keel_status gbnf_append_schema(strbuf *gbnf, const char *name, const json_t *schema,
                               const json_t *document, keel_error *err) {
    schema_reader reader = {.document = document ? document : schema, .err = err};
    return schema_append_rules(&reader, gbnf, name, schema);
}

keel_status grammar_from_schema(const json_t *schema, grammar **compiled, keel_error *err) {
    strbuf gbnf = {0};
    /* Models often start with a space, or with an empty line after their reasoning. */
    strbuf_puts(&gbnf, "root ::= [ \\n]{0,2} json\n");
    keel_status status = gbnf_append_schema(&gbnf, "json", schema, NULL, err);
    if (status == KEEL_OK) {
        status = grammar_compile(strbuf_slice(&gbnf), NULL, compiled, err);
        if (status == KEEL_ERROR_FORMAT && strcmp(err->cause, NO_TEXT_MATCHES) == 0)
            error_set(err, status, "look for limits that contradict each other, or endless nesting",
                      "no value satisfies the schema");
        if (status == KEEL_ERROR_LIMIT) error_prefix(err, "the schema is too large");
    }
    strbuf_free(&gbnf);
    return status;
}
