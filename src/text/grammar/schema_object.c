/* Objects, as JSON or as tags. Their members come in any order, and none comes twice. */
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

/* The keys that start with `prefix` and then leave the listed names. It is written once, for the
 * first name, `owner`, that has the prefix. */
static keel_status write_keys_that_leave(const object_writer *o, const char *owner, slice prefix) {
    schema_writer *w = o->w;
    TRY(schema_spend(w->reader, json_object_size(o->names)));
    char_set followers = {0};
    bool is_listed = o->is_tagged && !prefix.size, reached = false;
    const char *name;
    json_t *value;
    json_object_foreach(o->names, name, value) {
        if (strncmp(name, prefix.data, prefix.size) != 0) continue;
        reached |= name == owner;
        if (!reached) return KEEL_OK;
        slice rest = slice_of(name + prefix.size);
        uint32_t code;
        is_listed |= rest.size == 0;
        if (take_character(&rest, &code)) char_set_add(&followers, code, code);
    }
    for (const char *at = NOT_IN_A_TAG; o->is_tagged && *at; at++)
        char_set_add(&followers, (uint8_t)*at, (uint8_t)*at);
    char_set_finish(&followers, true);
    writer_put(w, " | ");
    spell_name(o, prefix);
    writer_put(w, " (");
    (o->is_tagged ? spell_bare_set : spell_json_set)(w->gbnf, &followers);
    writer_printf(w, " %s*)%s", o->is_tagged ? "@tag-char" : "@char", is_listed ? "" : "?");
    char_set_free(&followers);
    return writer_check(w);
}

static keel_status write_unlisted_name(const object_writer *o) {
    schema_writer *w = o->w;
    if (o->patterned != NO_TERM) {
        void *only = json_object_iter(term_get(o->c, o->patterned, "patternProperties"));
        return write_key_pattern(w, o->c->terms[o->patterned].schema, json_object_iter_key(only));
    }
    if (!json_object_size(o->names)) {
        writer_put(w, o->is_tagged ? " @tag-char+" : " @char*");
        return KEEL_OK;
    }
    writer_put(w, " ([]");
    const char *name;
    json_t *value;
    json_object_foreach(o->names, name, value) {
        slice rest = slice_of(name);
        uint32_t code;
        do TRY(write_keys_that_leave(o, name, (slice){name, (size_t)(rest.data - name)}));
        while (take_character(&rest, &code) &&
               !(o->is_tagged && code < 0x80 && strchr(NOT_IN_A_TAG, (int)code)));
    }
    writer_put(w, ")");
    return KEEL_OK;
}

static bool limits_keys(const object_writer *o) {
    const conjunction *key = &o->key;
    return !key->types || conjunction_next_choice(key).branches || limits_strings(key);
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
        gbnf_append_literal(w->gbnf, slice_of(o->is_tagged ? w->tags->start : "\""));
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
    writer_put(w, o->is_tagged ? "&(" : "&(@comma");
    const char *name;
    json_t *required;
    json_object_foreach(o->names, name, required) {
        if (o->is_tagged && (!*name || strpbrk(name, NOT_IN_A_TAG))) {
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
    return KEEL_OK;
}

keel_status write_object_rule(schema_writer *w, const conjunction *c, notation form) {
    object_writer o = {w, c, form == AS_TAGS, json_object(), .allowed = json_object()};
    keel_status status =
        o.names && o.allowed ? write_members(&o) : FAIL_MEMORY(w->reader->err, "the schema");
    json_decref(o.names);
    json_decref(o.allowed);
    return status;
}
