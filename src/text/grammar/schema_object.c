/* Objects, as JSON or as tags. Their members come in any order, and none comes twice. */
#include <stdlib.h>

#include "base/alloc.h"
#include "text/grammar/listed_values.h"
#include "text/grammar/schema_writer.h"
#include "text/grammar/spelling.h"
#include "text/json_text.h"

#define NOT_IN_A_TAG "<>\n"

typedef struct {
    schema_writer *w;
    const conjunction *c;
    bool is_tagged;
    json_t *names;   /* that are listed, with whether each is required */
    conjunction key; /* from propertyNames */
    json_t *allowed; /* the names that `key` lists, if `lists_keys` */
    bool lists_keys, has_others;
    int patterned; /* the term with patternProperties, or NO_TERM */
} object_writer;

static void spell_name(const object_writer *o, slice name) {
    (o->is_tagged ? gbnf_append_literal : spell_json_text)(o->w->gbnf, name);
}

static bool is_plain(uint32_t code) {
    return code >= ' ' && code < 0x80 && code != '"' && code != '\\';
}

/* Those that are not plain. */
static void add_rare_characters(char_set *set, bool is_tagged) {
    char_set_add(set, 0, is_tagged ? '\n' - 1 : '\n');
    char_set_add(set, '\n' + 1, ' ' - 1);
    char_set_add(set, '"', '"');
    char_set_add(set, '\\', '\\');
    char_set_add(set, 0x80, LAST_CHARACTER);
}

/* One character of a key that is not among `taken`, which it finishes. The many characters that are
 * not plain mostly share a rule. */
static void write_other_character(const object_writer *o, char_set *taken) {
    bool all_plain = true;
    for (size_t i = 0; i < taken->count; i++) all_plain &= is_plain(taken->ranges[i].low);
    for (const char *at = o->is_tagged ? NOT_IN_A_TAG : ""; *at; at++)
        char_set_add(taken, (uint8_t)*at, (uint8_t)*at);
    if (all_plain) add_rare_characters(taken, o->is_tagged);
    char_set_finish(taken, true);
    writer_put(o->w, " (");
    if (all_plain) writer_printf(o->w, "@%d-rare | ", o->w->current);
    (o->is_tagged ? spell_bare_set : spell_json_set)(o->w->gbnf, taken);
    writer_put(o->w, ")");
}

/* Rule N-keyI-S is the rest of an unlisted key that starts with the first S bytes of name I. The
 * names are sorted, and I is the first that starts so. */
static keel_status write_key_rule(const object_writer *o, const char *const *names, size_t count,
                                  size_t first, size_t size) {
    schema_writer *w = o->w;
    char_set taken = {0};
    bool is_listed = !names[first][size] || (o->is_tagged && !size);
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
    writer_printf(w, " %s*%s\n", o->is_tagged ? "@tag-char" : "@char", is_listed ? "" : " | \"\"");
    TRY(schema_spend(w->reader, (i - first) * (1 + text_steps(size))));
    return writer_check(w);
}

static void write_rare_rule(const object_writer *o) {
    char_set rare = {0};
    add_rare_characters(&rare, o->is_tagged);
    char_set_finish(&rare, false);
    writer_printf(o->w, "@%d-rare ::= ", o->w->current);
    (o->is_tagged ? spell_bare_set : spell_json_set)(o->w->gbnf, &rare);
    writer_put(o->w, "\n");
    char_set_free(&rare);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool fits_form(const object_writer *o, const char *name) {
    return !o->is_tagged || (*name && !strpbrk(name, NOT_IN_A_TAG));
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
    else
        writer_put(w, o->is_tagged ? " @tag-char+" : " @char*");
    return KEEL_OK;
}

static bool limits_keys(const object_writer *o) {
    const conjunction *key = &o->key;
    return !key->types || conjunction_next_choice(key).branches || limits_strings(key);
}

/* What comes before a name. The members share it, so that each state in the white space before it
 * has one reading, and not one for each member. */
static void write_name_start(const object_writer *o) {
    gbnf_append_literal(o->w->gbnf, slice_of(o->is_tagged ? o->w->tags->start : "\""));
}

/* For a NULL name, a member that is not listed. */
static keel_status write_member(const object_writer *o, const char *name) {
    schema_writer *w = o->w;
    conjunction value;
    TRY(conjunction_of_property(w->reader, o->c, name, &value));
    if (name && o->lists_keys && !json_object_get(o->allowed, name)) value.types = 0;
    if (!name && limits_keys(o)) {
        TRY(write_call(w, &o->key, AS_JSON));
    } else {
        if (!json_object_size(o->names)) write_name_start(o);
        if (!name && o->is_tagged) writer_put(w, " &tag");
        if (name) spell_name(o, slice_of(name));
        if (!name) TRY(write_unlisted_name(o));
        writer_put(w, o->is_tagged ? " \">\\n\"" : " \"\\\"\"");
    }
    if (!o->is_tagged) writer_put(w, " @colon");
    TRY(write_call(w, &value, o->is_tagged ? AS_TAG_VALUE : AS_JSON));
    if (o->is_tagged) writer_printf(w, " \"%s\\n\"", w->tags->end);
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
    if (!limits_keys(o) || (!o->is_tagged && !json_object_size(o->names))) return KEEL_OK;
    return schema_refuse(r, o->c->terms[conjunction_find(o->c, "propertyNames", 0)].schema,
                         "propertyNames",
                         o->is_tagged ? "on tags" : "beside properties or required");
}

/* One pattern, on an object with no other keys, as pydantic and zod write a dictionary. */
static keel_status read_pattern_properties(object_writer *o) {
    const conjunction *c = o->c;
    int at = o->patterned = conjunction_find(c, "patternProperties", 0);
    if (at == NO_TERM) return KEEL_OK;
    const json_t *others = term_get(c, at, "additionalProperties");
    if (json_object_size(term_get(c, at, "patternProperties")) == 1 && !o->is_tagged &&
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
    TRY(write_member(o, NULL));
    writer_put(w, o->is_tagged ? " (" : " (@comma ");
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
    writer_put(w, o->is_tagged ? " &(" : " &(@comma ");
    write_name_start(o);
    const char *name;
    json_t *required;
    json_object_foreach(o->names, name, required) {
        if (!fits_form(o, name)) {
            if (schema_pass_over(w->reader, "a property whose name no tag can hold")) continue;
            return FAIL(w->reader->err, KEEL_ERROR_UNSUPPORTED, "rename the parameter",
                        "the name '%.100s' cannot be written in an XML tag", name);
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
    TRY(list_members(o));
    writer_printf(w, "@%d-object ::= ", w->current);
    if (o->is_tagged)
        writer_printf(w, "%s (", o->has_others ? "&tags" : "");
    else
        writer_printf(w, "\"{\" %s @space (", o->has_others ? "&distinct" : "");
    count_range size = conjunction_counts(o->c, "minProperties", "maxProperties");
    size_t required_count = 0;
    if (o->has_others && !json_object_size(o->names)) {
        TRY(write_dictionary(o, size));
    } else {
        TRY(write_listed_members(o, &required_count));
        TRY(check_size(o, size, required_count));
    }
    writer_printf(w, o->is_tagged ? ")%s\n" : " @space)%s \"}\"\n",
                  required_count || size.least ? "" : "?");
    if (!o->has_others || !json_object_size(o->names)) return KEEL_OK;
    write_rare_rule(o);
    return write_key_rules(o);
}

keel_status write_object_rule(schema_writer *w, const conjunction *c, notation form) {
    object_writer o = {w, c, form == AS_TAGS, json_object(), .allowed = json_object()};
    keel_status status =
        o.names && o.allowed ? write_members(&o) : FAIL_MEMORY(w->reader->err, "the schema");
    json_decref(o.names);
    json_decref(o.allowed);
    return status;
}
