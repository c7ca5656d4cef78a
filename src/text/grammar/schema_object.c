/* Objects, in any notation. Their members come in any order, and none comes twice; but only JSON
 * and tags are watched for an unlisted name that does. */
#include <stdlib.h>

#include "base/alloc.h"
#include "text/grammar/listed_values.h"
#include "text/grammar/schema_writer.h"
#include "text/grammar/spelling.h"
#include "text/json_text.h"

typedef struct {
    schema_writer *w;
    const conjunction *c;
    const member_syntax *syntax;
    bool is_bare, is_tagged; /* of its names */
    json_t *names;           /* that are listed, with whether each is required */
    conjunction key;         /* from propertyNames */
    json_t *allowed;         /* the names that `key` lists, if `lists_keys` */
    bool lists_keys, has_others;
    bool needs_json_keys; /* so a Python dictionary's cannot have single quotes */
    int patterned;        /* the term with patternProperties, or NO_TERM */
} object_writer;

static void spell_name(const object_writer *o, slice name) {
    (o->is_bare ? gbnf_append_literal : spell_json_text)(o->w->gbnf, name);
}

static bool is_plain(uint32_t code) {
    return code >= ' ' && code < 0x80 && code != '"' && code != '\\';
}

/* Those that a name may hold, and that are not plain. */
static void add_rare_characters(const object_writer *o, char_set *set) {
    for (uint32_t code = 0; code <= '\\'; code++)
        if (!is_plain(code) && !(o->is_bare && code && strchr(o->syntax->forbidden, (int)code)))
            char_set_add(set, code, code);
    char_set_add(set, 0x80, LAST_CHARACTER);
}

/* One character of a key that is not among `taken`, which it finishes. The many characters that are
 * not plain mostly share a rule. */
static void write_other_character(const object_writer *o, char_set *taken) {
    bool all_plain = true;
    for (size_t i = 0; i < taken->count; i++) all_plain &= is_plain(taken->ranges[i].low);
    for (const char *at = o->is_bare ? o->syntax->forbidden : ""; *at; at++)
        char_set_add(taken, (uint8_t)*at, (uint8_t)*at);
    if (all_plain) add_rare_characters(o, taken);
    char_set_finish(taken, true);
    writer_put(o->w, " (");
    if (all_plain) writer_printf(o->w, "@%d-rare | ", o->w->current);
    (o->is_bare ? spell_bare_set : spell_json_set)(o->w->gbnf, taken);
    writer_put(o->w, ")");
}

/* Rule N-keyI-S is the rest of an unlisted key that starts with the first S bytes of name I. The
 * names are sorted, and I is the first that starts so. */
static keel_status write_key_rule(const object_writer *o, const char *const *names, size_t count,
                                  size_t first, size_t size) {
    schema_writer *w = o->w;
    char_set taken = {0};
    bool is_listed = !names[first][size] || (o->is_bare && !size);
    if (o->is_bare && !size) char_set_add(&taken, ' ', ' ');
    writer_printf(w, "@%d-key%zu-%zu ::=", w->current, first, size);
    size_t i = first;
    for (uint32_t code, last = UINT32_MAX; i < count && strncmp(names[i], names[first], size) == 0;
         i++) {
        slice rest = {names[i] + size, strnlen(names[i] + size, 4)}, character = rest;
        if (!take_character(&rest, &code) || code == last) continue;
        character.size -= rest.size;
        last = code;
        char_set_add(&taken, code, code);
        spell_name(o, character);
        writer_printf(w, " @%d-key%zu-%zu | ", w->current, i, size + character.size);
    }
    write_other_character(o, &taken);
    char_set_free(&taken);
    writer_printf(w, " @%d-char*%s\n", w->current, is_listed ? "" : " | \"\"");
    TRY(schema_spend(w->reader, (i - first) * (1 + text_steps(size))));
    return writer_check(w);
}

/* Any character of a name, and for a bare one any first character: a reader skips white space. */
static void write_character_rules(const object_writer *o) {
    schema_writer *w = o->w;
    if (!o->is_bare) writer_printf(w, "@%d-char ::= @char\n", w->current);
    for (int first = 0; o->is_bare && first < 2; first++) {
        writer_printf(w, "@%d-%s", w->current, first ? "first ::= [^ " : "char ::= [^");
        for (const char *at = o->syntax->forbidden; *at; at++) writer_printf(w, "\\x%02x", *at);
        writer_put(w, "]\n");
    }
}

static void write_rare_rule(const object_writer *o) {
    char_set rare = {0};
    add_rare_characters(o, &rare);
    char_set_finish(&rare, false);
    writer_printf(o->w, "@%d-rare ::= ", o->w->current);
    (o->is_bare ? spell_bare_set : spell_json_set)(o->w->gbnf, &rare);
    writer_put(o->w, "\n");
    char_set_free(&rare);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool fits_form(const object_writer *o, const char *name) {
    return !o->is_bare || (*name && *name != ' ' && !strpbrk(name, o->syntax->forbidden));
}

static keel_status write_trie(const object_writer *o, const char **names) {
    size_t count = 0;
    const char *name;
    json_t *value;
    json_object_foreach(o->names, name, value) {
        if (fits_form(o, name)) names[count++] = name;
    }
    if (!count) names[count++] = "";
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++) {
        slice rest = slice_of(names[i]);
        uint32_t code;
        do {
            size_t size = (size_t)(rest.data - names[i]);
            if (!i || strncmp(names[i - 1], names[i], size) != 0)
                TRY(write_key_rule(o, names, count, i, size));
        } while (take_character(&rest, &code));
    }
    return KEEL_OK;
}

/* A trie of the listed names, which an unlisted key must leave. */
static keel_status write_key_rules(const object_writer *o) {
    const char **names = NEW_ARRAY(const char *, json_object_size(o->names));
    keel_status status =
        names ? write_trie(o, names) : FAIL_MEMORY(o->w->reader->err, "the schema");
    mem_free(names);
    return status;
}

static keel_status write_unlisted_name(const object_writer *o) {
    schema_writer *w = o->w;
    if (o->patterned != NO_TERM) {
        void *only = json_object_iter(term_get(o->c, o->patterned, "patternProperties"));
        return write_key_pattern(w, o->c->terms[o->patterned].schema, json_object_iter_key(only));
    }
    if (json_object_size(o->names))
        writer_printf(w, " @%d-key0-0", w->current);
    else if (o->is_bare)
        writer_printf(w, " @%d-first @%d-char*", w->current, w->current);
    else
        writer_put(w, " @char*");
    return KEEL_OK;
}

static bool limits_keys(const object_writer *o) {
    const conjunction *key = &o->key;
    return !key->types || conjunction_next_choice(key).branches || limits_strings(key);
}

/* What comes before a name. The members share it, so that each state in the white space before it
 * has one reading, and not one for each member. */
static void write_name_start(const object_writer *o) {
    gbnf_append_literal(o->w->gbnf, slice_of(o->syntax->start));
}

/* For a NULL name, a member that is not listed. */
static keel_status write_member(const object_writer *o, const char *name) {
    schema_writer *w = o->w;
    conjunction value;
    TRY(conjunction_of_property(w->reader, o->c, name, &value));
    if (name && o->lists_keys && !json_object_get(o->allowed, name)) value.types = 0;
    if (!name && limits_keys(o)) {
        TRY(write_call(w, &o->key, AS_LITERAL));
        writer_put(w, " @colon");
    } else {
        if (!json_object_size(o->names)) write_name_start(o);
        if (!name && o->is_tagged) writer_put(w, " &tag");
        if (name) spell_name(o, slice_of(name));
        if (!name) TRY(write_unlisted_name(o));
        writer_printf(w, " %s", o->syntax->middle);
    }
    TRY(write_call(w, &value, o->is_tagged ? AS_TAG_VALUE : AS_LITERAL));
    writer_printf(w, " %s", o->syntax->end);
    return KEEL_OK;
}

/* A schema that lists properties gets no others, unless it speaks of them. */
static bool wants_others(const conjunction *c) {
    /* All but the first are there only if the reader passed over them. */
    static const char *const openers[] = {
        "additionalProperties", "patternProperties",    "then", "else", "dependentSchemas",
        "dependencies",         "unevaluatedProperties"};
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        for (int k = 0; k < c->count; k++)
            if (term_get(c, k, openers[i]) && !json_is_false(term_get(c, k, openers[i])))
                return true;
    return conjunction_find(c, "properties", 0) == NO_TERM;
}

static keel_status list_allowed_keys(object_writer *o) {
    schema_reader *r = o->w->reader;
    const json_t *value;
    for (size_t i = 0; (value = listed_value(&o->key, i)); i++) {
        bool fits;
        TRY(listed_value_fits(r, &o->key, value, &fits));
        slice name = text_of(value);
        if (!fits || strlen(name.data) < name.size) continue;
        o->w->gbnf->failed |= json_object_set_new(o->allowed, name.data, json_false()) != 0;
        if (o->has_others && !json_object_get(o->names, name.data))
            o->w->gbnf->failed |= json_object_set_new(o->names, name.data, json_false()) != 0;
    }
    o->has_others = false;
    return KEEL_OK;
}

static keel_status read_property_names(object_writer *o) {
    schema_reader *r = o->w->reader;
    o->key = (conjunction){.types = IS_STRING};
    for (int i = 0; i < o->c->count; i++)
        TRY(conjunction_add(r, &o->key, term_get(o->c, i, "propertyNames"), NO_TERM));
    o->lists_keys = lists_values(&o->key) && !conjunction_next_choice(&o->key).branches;
    if (o->lists_keys) return list_allowed_keys(o);
    if (!limits_keys(o) || (!o->is_bare && !json_object_size(o->names))) return KEEL_OK;
    o->needs_json_keys = o->syntax == &single_quoted_members;
    if (o->needs_json_keys) return KEEL_OK;
    return schema_refuse(r, o->c->terms[conjunction_find(o->c, "propertyNames", 0)].schema,
                         "propertyNames",
                         o->is_bare ? "on names without quotes" : "beside properties or required");
}

/* One pattern, on an object with no other keys, as pydantic and zod write a dictionary. */
static keel_status read_pattern_properties(object_writer *o) {
    const conjunction *c = o->c;
    int at = o->patterned = conjunction_find(c, "patternProperties", 0);
    o->needs_json_keys |= at != NO_TERM && o->syntax == &single_quoted_members;
    if (at == NO_TERM || o->needs_json_keys) return KEEL_OK;
    const json_t *others = term_get(c, at, "additionalProperties");
    if (json_object_size(term_get(c, at, "patternProperties")) == 1 && !o->is_bare &&
        (!others || json_is_false(others)) && !json_object_size(o->names) && !limits_keys(o) &&
        conjunction_find(c, "patternProperties", at + 1) == NO_TERM)
        return KEEL_OK;
    return schema_refuse(o->w->reader, c->terms[at].schema, "patternProperties",
                         "unless it has one pattern, and alone gives a JSON object's keys");
}

static keel_status list_members(object_writer *o) {
    schema_reader *r = o->w->reader;
    const char *name;
    json_t *value;
    for (int i = 0; i < o->c->count; i++) {
        json_object_foreach(term_get(o->c, i, "properties"), name, value) {
            TRY(schema_spend(r, 4 + text_steps(strlen(name))));
            o->w->gbnf->failed |= json_object_set_new(o->names, name, json_false()) != 0;
        }
    }
    TRY(conjunction_required(r, o->c, o->c->count, o->names));
    conjunction other;
    TRY(conjunction_of_property(r, o->c, NULL, &other));
    o->has_others = other.types && wants_others(o->c);
    TRY(read_property_names(o));
    return read_pattern_properties(o);
}

/* With no listed names, the members are all alike, and can be counted. */
static keel_status write_dictionary(const object_writer *o, count_range size) {
    schema_writer *w = o->w;
    if (!size.most || size.least > size.most) {
        writer_put(w, " []");
        return KEEL_OK;
    }
    if (size.least > 1 && w->notation->literals != LITERALS_JSON)
        return schema_refuse(w->reader,
                             o->c->terms[conjunction_find(o->c, "minProperties", 0)].schema,
                             "minProperties", "in this model's calls");
    TRY(write_member(o, NULL));
    writer_printf(w, " (%s ", o->syntax->separator);
    TRY(write_member(o, NULL));
    writer_put(w, ")");
    spell_counts(w->gbnf, MAX(size.least, 1) - 1, size.most - (size.most != UNBOUNDED));
    return KEEL_OK;
}

static keel_status check_size(const object_writer *o, count_range size, size_t required_count) {
    size_t most = o->has_others ? UNBOUNDED : json_object_size(o->names);
    if (size.least <= MAX(required_count, 1) && size.most >= most) return KEEL_OK;
    const char *keyword = size.most < most ? "maxProperties" : "minProperties";
    return schema_refuse(o->w->reader, o->c->terms[conjunction_find(o->c, keyword, 0)].schema,
                         keyword, "beside listed keys");
}

static keel_status write_listed_members(const object_writer *o, size_t *required_count) {
    schema_writer *w = o->w;
    write_name_start(o);
    writer_printf(w, " &(%s ", o->syntax->separator);
    write_name_start(o);
    const char *name;
    json_t *required;
    json_object_foreach(o->names, name, required) {
        if (!fits_form(o, name) && o->syntax == &single_quoted_members) {
            if (json_is_true(required)) writer_put(w, "\n|! []");
            *required_count += json_is_true(required);
            continue;
        }
        if (!fits_form(o, name)) {
            if (schema_pass_over(w->reader, "a property whose name no call can hold")) continue;
            return FAIL(w->reader->err, KEEL_ERROR_UNSUPPORTED, "rename the parameter",
                        "the name '%.100s' cannot be written in this model's calls", name);
        }
        writer_put(w, json_is_true(required) ? "\n|! " : "\n|? ");
        TRY(write_member(o, name));
        *required_count += json_is_true(required);
    }
    if (o->has_others) {
        writer_put(w, "\n|* ");
        TRY(write_member(o, NULL));
    }
    writer_put(w, ")");
    return KEEL_OK;
}

static keel_status write_members(object_writer *o) {
    schema_writer *w = o->w;
    writer_printf(w, "@%d-object ::= ", w->current);
    TRY(list_members(o));
    if (o->needs_json_keys) {
        writer_put(w, "[]\n");
        return KEEL_OK;
    }
    bool is_watched = o->has_others && w->notation->literals == LITERALS_JSON;
    if (o->syntax->has_braces)
        writer_printf(w, "\"{\" %s @space (", is_watched ? "&distinct" : "");
    else
        writer_printf(w, "%s (", is_watched ? "&tags" : "");
    count_range size = conjunction_counts(o->c, "minProperties", "maxProperties");
    size_t required_count = 0;
    if (o->has_others && !json_object_size(o->names)) {
        TRY(write_dictionary(o, size));
    } else {
        TRY(write_listed_members(o, &required_count));
        TRY(check_size(o, size, required_count));
    }
    writer_printf(w, o->syntax->has_braces ? " @space)%s \"}\"\n" : ")%s\n",
                  required_count || size.least ? "" : "?");
    if (!o->has_others) return KEEL_OK;
    write_character_rules(o);
    if (!json_object_size(o->names)) return KEEL_OK;
    write_rare_rule(o);
    return write_key_rules(o);
}

keel_status write_object_rule(schema_writer *w, const conjunction *c, rule_form form) {
    const member_syntax *syntax = form == AS_MEMBERS                        ? w->notation->members
                                  : form == AS_SINGLE_QUOTED                ? &single_quoted_members
                                  : w->notation->literals == LITERALS_GEMMA ? &gemma_members
                                                                            : &json_members;
    object_writer o = {w,
                       c,
                       syntax,
                       syntax->forbidden != NULL,
                       form == AS_MEMBERS && w->notation->is_tagged,
                       json_object(),
                       .allowed = json_object()};
    keel_status status =
        o.names && o.allowed ? write_members(&o) : FAIL_MEMORY(w->reader->err, "the schema");
    json_decref(o.names);
    json_decref(o.allowed);
    return status;
}
