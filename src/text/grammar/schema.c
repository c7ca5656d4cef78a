/* JSON Schema to GBNF. Each conjunction gets a numbered rule, which is written in its turn, so that
 * neither nesting nor a recursive $ref makes this code recurse. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "text/grammar/listed_values.h"
#include "text/grammar/schema_writer.h"
#include "text/grammar/spelling.h"
#include "text/json_text.h"
#include "text/json_values.h"

enum { MAX_SCHEMA_RULES = 20000, RANGE_STEPS = 100 };

typedef struct schema_rule {
    conjunction allows;
    rule_form form;
    uintptr_t key[MAX_TERMS + 1];
} schema_rule;

/* Numbers stay within 64 bits and a double. */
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

/* Some templates escape nothing, so an apostrophe before a letter ends no string. */
static const char python_rules[] =
    "@single ::= [^'\\\\] | \"'\" [a-zA-Z] | \"\\\\\" ([^xu] | \"x\" @hex{2} | \"u\" @unit)\n";

#define QUOTE_LITERAL " \"<|\\\"|>\""

void writer_put(schema_writer *w, const char *text) {
    for (; *text; text++) {
        if (*text == '@') strbuf_puts(w->gbnf, w->name);
        strbuf_append(w->gbnf, *text == '@' ? "--" : text, *text == '@' ? 2 : 1);
    }
}

void writer_printf(schema_writer *w, const char *format, ...) {
    char text[160];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    writer_put(w, text);
}

keel_status writer_check(schema_writer *w) {
    if (w->gbnf->failed || w->out->strings.failed)
        return FAIL_MEMORY(w->reader->err, "the schema's grammar");
    if (w->gbnf->size + w->out->strings.size <= GRAMMAR_MAX_SIZE && w->count <= MAX_SCHEMA_RULES)
        return KEEL_OK;
    return FAIL(w->reader->err, KEEL_ERROR_LIMIT, "write a smaller or simpler schema",
                "the schema needs more than %d rules, or more than %s of grammar", MAX_SCHEMA_RULES,
                format_size(GRAMMAR_MAX_SIZE).text);
}

static bool is_nullable(const conjunction *c) {
    int at = conjunction_find(c, "nullable", 0);
    return at != NO_TERM && json_is_true(term_get(c, at, "nullable"));
}

static slice fill_key(schema_rule *rule) {
    size_t size = 0;
    rule->key[size++] = rule->allows.types | rule->form << 8 |
                        (unsigned)(rule->form == AS_TAG_VALUE && is_nullable(&rule->allows)) << 10;
    for (const term *t = rule->allows.terms; t < rule->allows.terms + rule->allows.count; t++)
        if (t->constrains)
            rule->key[size++] = (uintptr_t)t->schema | t->any_of_chosen | t->one_of_chosen << 1;
    return (slice){(const char *)rule->key, size * sizeof *rule->key};
}

keel_status write_call(schema_writer *w, const conjunction *c, rule_form form) {
    schema_rule wanted = {.allows = *c, .form = form};
    int32_t number = name_map_get(&w->numbers, fill_key(&wanted));
    if (number < 0) {
        schema_rule *rule = RESERVE(w->rules, w->capacity, w->count + 1) ? NEW(schema_rule) : NULL;
        if (!rule) return FAIL_MEMORY(w->reader->err, "the schema's grammar");
        *rule = wanted;
        number = (int32_t)w->count;
        w->rules[w->count++] = rule;
        w->gbnf->failed |= !name_map_put(&w->numbers, fill_key(rule), number);
    }
    writer_printf(w, " @%d", number);
    return writer_check(w);
}

static keel_status write_branches(schema_writer *w, const conjunction *c, choice_point choice,
                                  rule_form form) {
    if (choice.exclusive) TRY(check_exclusive(w->reader, c, choice));
    for (size_t i = 0; i < json_array_size(choice.branches); i++) {
        conjunction branch;
        TRY(conjunction_choose(w->reader, c, choice, i, &branch));
        writer_put(w, " |");
        TRY(write_call(w, &branch, form));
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

/* A template shows the model its earlier calls in Python's spelling. */
static void write_word(schema_writer *w, rule_form form, const char *json, const char *python) {
    if (form == AS_TAG_VALUE)
        writer_printf(w, " | (\"%s\" | \"%s\") %s", json, python, w->notation->line_end);
    else if (w->notation->literals != LITERALS_JSON)
        writer_printf(w, " | \"%s\" | \"%s\"", json, python);
    else
        writer_printf(w, " | \"%s\"", json);
}

static void write_between(schema_writer *w, const char *before, slice text, const char *after) {
    writer_printf(w, " | %s ", before);
    gbnf_append_literal(w->gbnf, text);
    writer_printf(w, " %s", after);
}

/* One in double quotes goes to `strings` instead. */
static void write_listed_string(schema_writer *w, slice text, rule_form form, strbuf *strings) {
    const argument_notation *notation = w->notation;
    if (form == AS_TAG_VALUE || notation->literals == LITERALS_GEMMA) {
        if (memmem(text.data, text.size, notation->text_end, strlen(notation->text_end))) return;
        if (form == AS_TAG_VALUE)
            write_between(w, "", text, notation->line_end);
        else
            write_between(w, QUOTE_LITERAL, text, QUOTE_LITERAL);
        return;
    }
    strbuf_puts(strings, " | ");
    spell_json_text(strings, text);
    if (notation->literals == LITERALS_PYTHON && strcspn(text.data, "'\\") == text.size)
        write_between(w, "\"'\"", text, "\"'\"");
}

static void write_listed_value(schema_writer *w, const json_t *value, rule_form form,
                               strbuf *strings) {
    if (json_is_string(value)) {
        write_listed_string(w, text_of(value), form, strings);
    } else if (json_is_null(value)) {
        write_word(w, form, "null", "None");
    } else if (json_is_boolean(value)) {
        write_word(w, form, json_is_true(value) ? "true" : "false",
                   json_is_true(value) ? "True" : "False");
    } else {
        writer_put(w, " | ");
        write_value(w, value);
        if (form == AS_TAG_VALUE) writer_put(w, w->notation->line_end);
    }
}

/* The strings share their quotes, so that a state in the white space before them is small. */
static keel_status write_listed_values(schema_writer *w, const conjunction *c, rule_form form) {
    const char *keyword = conjunction_find(c, "const", 0) != NO_TERM ? "const" : "enum";
    const json_t *lister = c->terms[conjunction_find(c, keyword, 0)].schema, *value;
    if (form == AS_MEMBERS)
        return schema_refuse(w->reader, lister, keyword, "on a call's arguments as a whole");
    strbuf strings = {0};
    keel_status status = KEEL_OK;
    for (size_t i = 0; status == KEEL_OK && (value = listed_value(c, i)); i++) {
        bool fits = false;
        status = listed_value_fits(w->reader, c, value, &fits);
        if (status != KEEL_OK || !fits) continue;
        if (w->notation->literals == LITERALS_GEMMA &&
            type_of_value(value) & (IS_ARRAY | IS_OBJECT)) {
            status = schema_refuse(w->reader, lister, keyword,
                                   "on an array or an object in this model's calls");
            break;
        }
        write_listed_value(w, value, form, &strings);
        status = writer_check(w);
    }
    if (strings.size) {
        writer_put(w, " | \"\\\"\" ([]");
        strbuf_append(w->gbnf, strings.data, strings.size);
        writer_put(w, ") \"\\\"\"");
    }
    w->gbnf->failed |= strings.failed;
    strbuf_free(&strings);
    return status;
}

static void write_number(schema_writer *w, const conjunction *c, bool integers) {
    number_bound low, high;
    conjunction_bounds(c, &low, &high);
    if (c->hinted & IS_NUMBER)
        number_range_to_gbnf(low, high, integers, w->gbnf);
    else
        writer_put(w, integers ? "@integer" : "@number");
}

/* Rule N-itemsI is the items from the Ith on. */
static keel_status write_array_rules(schema_writer *w, const conjunction *c) {
    count_range size = conjunction_counts(c, "minItems", "maxItems");
    size_t prefix_size = conjunction_prefix_size(c);
    int n = w->current;
    bool distinct = false;
    for (int i = 0; i < c->count; i++) {
        distinct |= json_is_true(term_get(c, i, "uniqueItems"));
        /* Only JSON is watched for repeats. */
        if (distinct && w->notation->literals != LITERALS_JSON)
            return schema_refuse(w->reader, c->terms[i].schema, "uniqueItems",
                                 "in this model's calls");
    }
    writer_printf(w, "@%d-array ::= \"[\" %s @space (@%d-items0 @space)%s \"]\"\n", n,
                  distinct ? "&distinct" : "", n, size.least ? "" : "?");
    for (uint32_t i = 0; i <= prefix_size; i++) {
        writer_printf(w, "@%d-items%u ::=", n, i);
        if (i >= size.most || size.least > size.most) {
            writer_put(w, " []\n");
            break;
        }
        conjunction element;
        TRY(conjunction_of_item(w->reader, c, i, &element));
        TRY(write_call(w, &element, AS_LITERAL));
        if (i < prefix_size) {
            writer_printf(w, " (@comma @%d-items%u)%s\n", n, i + 1, i + 1 < size.least ? "" : "?");
            continue;
        }
        writer_put(w, " (@comma");
        TRY(write_call(w, &element, AS_LITERAL));
        writer_put(w, ")");
        spell_counts(w->gbnf, MAX(size.least, i + 1) - (i + 1),
                     size.most == UNBOUNDED ? UNBOUNDED : size.most - (i + 1));
        writer_put(w, "\n");
    }
    return KEEL_OK;
}

static keel_status write_string(schema_writer *w, const conjunction *c, const char *before,
                                string_form form, const char *after) {
    writer_printf(w, " | %s", before);
    TRY(write_characters(w, c, form));
    writer_printf(w, " %s", after);
    return KEEL_OK;
}

static keel_status write_strings(schema_writer *w, const conjunction *c, rule_form form) {
    const argument_notation *notation = w->notation;
    if (form == AS_TAG_VALUE) return write_string(w, c, "", STRING_BARE, notation->line_end);
    if (notation->literals == LITERALS_GEMMA)
        return write_string(w, c, QUOTE_LITERAL, STRING_BARE, QUOTE_LITERAL);
    if (notation->literals == LITERALS_PYTHON)
        TRY(write_string(w, c, "\"'\"", STRING_SINGLE_QUOTED, "\"'\""));
    return write_string(w, c, "\"\\\"\"", STRING_JSON, "\"\\\"\"");
}

static keel_status write_types(schema_writer *w, const conjunction *c, rule_form form) {
    /* One who gives "properties" and no "type" wants an object. */
    unsigned types = c->types == IS_ANYTHING && c->hinted ? c->hinted : c->types;
    bool is_bare = form == AS_TAG_VALUE;
    const char *end = is_bare ? w->notation->line_end : "";
    if (is_bare && types & IS_STRING && !limits_strings(c)) {
        writer_put(w, " | " BARE_TEXT_RULE "\n");
        return KEEL_OK;
    }
    if (types & IS_NULL || (is_bare && types && is_nullable(c)))
        write_word(w, form, "null", "None");
    if (types & IS_BOOLEAN) write_word(w, form, "true", "True");
    if (types & IS_BOOLEAN) write_word(w, form, "false", "False");
    if (types & IS_NUMBER) {
        TRY(schema_spend(w->reader, c->hinted & IS_NUMBER ? RANGE_STEPS : 0));
        writer_put(w, " | ");
        write_number(w, c, !(types & IS_FRACTION));
        writer_put(w, end);
    }
    if (types & IS_STRING) TRY(write_strings(w, c, form));
    if (types & IS_ARRAY) writer_printf(w, " | @%d-array%s", w->current, end);
    if (types & IS_OBJECT) writer_printf(w, " | @%d-object%s", w->current, end);
    if (types & IS_OBJECT && form == AS_LITERAL && w->notation->literals == LITERALS_PYTHON) {
        conjunction object = *c;
        object.types = IS_OBJECT;
        writer_put(w, " |");
        TRY(write_call(w, &object, AS_SINGLE_QUOTED));
    }
    writer_put(w, "\n");
    if (types & IS_ARRAY) TRY(write_array_rules(w, c));
    return types & IS_OBJECT ? write_object_rule(w, c, form) : KEEL_OK;
}

static keel_status write_rule(schema_writer *w, const conjunction *c, rule_form form) {
    writer_printf(w, "@%d ::= []", w->current);
    choice_point choice = conjunction_next_choice(c);
    if (!c->types || (!choice.branches && !lists_values(c))) return write_types(w, c, form);
    TRY(choice.branches ? write_branches(w, c, choice, form) : write_listed_values(w, c, form));
    writer_put(w, "\n");
    return KEEL_OK;
}

static keel_status write_rules(schema_writer *w, const json_t *schema) {
    conjunction top = {.types = schema && w->notation == &json_notation ? IS_ANYTHING : IS_OBJECT};
    TRY(conjunction_add(w->reader, &top, schema, NO_TERM));
    strbuf_printf(w->gbnf, "%s ::=", w->name);
    TRY(write_call(w, &top, w->notation->members ? AS_MEMBERS : AS_LITERAL));
    writer_put(w, "\n");
    for (; (size_t)w->current < w->count; w->current++) {
        TRY(write_rule(w, &w->rules[w->current]->allows, w->rules[w->current]->form));
        TRY(writer_check(w));
    }
    writer_put(w, common_rules);
    if (w->notation->literals == LITERALS_PYTHON) writer_put(w, python_rules);
    return writer_check(w);
}

keel_status schema_append_rules(schema_reader *reader, schema_output *out, const char *name,
                                const json_t *schema, const argument_notation *notation) {
    schema_writer w = {.reader = reader,
                       .out = out,
                       .gbnf = &out->gbnf,
                       .name = name,
                       .notation = notation ? notation : &json_notation};
    size_t size = w.gbnf->size;
    reader->blamed = NULL;
    keel_status status = write_rules(&w, schema);
    reader->work += text_steps(w.gbnf->size - size);
    if (status != KEEL_OK) strbuf_truncate(w.gbnf, size);
    for (size_t i = 0; i < w.count; i++) mem_free(w.rules[i]);
    mem_free(w.rules);
    name_map_free(&w.numbers);
    return status;
}

void schema_output_finish(schema_output *out) {
    strbuf_append(&out->gbnf, out->strings.data, out->strings.size);
    out->gbnf.failed |= out->strings.failed;
}

void schema_output_free(schema_output *out) {
    strbuf_free(&out->gbnf);
    strbuf_free(&out->strings);
    json_decref(out->string_numbers);
}

keel_status grammar_from_schema(const json_t *schema, grammar **compiled, keel_error *err) {
    schema_output out = {0};
    schema_reader reader = {.document = schema, .err = err};
    /* Models often start with a space, or with an empty line after their reasoning. */
    strbuf_puts(&out.gbnf, "root ::= [ \\n]{0,2} json\n");
    keel_status status = schema_append_rules(&reader, &out, "json", schema, NULL);
    schema_output_finish(&out);
    if (out.gbnf.failed) status = FAIL_MEMORY(err, "the schema's grammar");
    if (status == KEEL_OK) {
        status = grammar_compile_generated(strbuf_slice(&out.gbnf), NULL, (rule_query){0}, compiled,
                                           err);
        if (status == KEEL_ERROR_FORMAT && strcmp(err->cause, NO_TEXT_MATCHES) == 0)
            error_set(err, status, REMEDY_CONTRADICTION, NO_VALUE_SATISFIES);
        if (status == KEEL_ERROR_LIMIT) error_prefix(err, "the schema is too large");
    }
    schema_output_free(&out);
    return status;
}
