/* Strings. One plain pattern becomes GBNF of the same shape, and anything more an automaton. */
#include <stdio.h>

#include "text/grammar/derivatives.h"
#include "text/grammar/formats.h"
#include "text/grammar/pattern_states.h"
#include "text/grammar/schema_writer.h"
#include "text/json_text.h"

enum { PATTERN_BYTE_STEPS = 8, MAX_PATTERNS = 2 * MAX_TERMS + 2 };

typedef struct {
    slice text;
    const json_t *schema;
    const char *keyword;
} source;

/* All that a string must satisfy. */
typedef struct {
    source sources[MAX_PATTERNS];
    size_t count;
    count_range length;
    source bound; /* of its length, with no text */
    string_form form;
    const char *excluded; /* for bare text, what it may not hold */

    pattern_tree tree;
    parsed_pattern patterns[MAX_PATTERNS];
} string_rule;

static keel_status add_source(schema_reader *r, string_rule *s, source added) {
    TRY(schema_spend(r, PATTERN_BYTE_STEPS * added.text.size));
    for (size_t i = 0; i < s->count; i++)
        if (slice_equal(s->sources[i].text, added.text)) return KEEL_OK;
    if (added.text.size) s->sources[s->count++] = added;
    return KEEL_OK;
}

static slice format_of(const conjunction *c, int index) {
    const char *pattern = format_pattern(text_of(term_get(c, index, "format")).data);
    return slice_of(pattern ? pattern : "");
}

static keel_status add_patterns(schema_reader *r, const conjunction *c, string_rule *s) {
    for (int i = 0; i < c->count; i++) {
        source pattern = {text_of(term_get(c, i, "pattern")), c->terms[i].schema, "pattern"};
        TRY(add_source(r, s, pattern));
    }
    return KEEL_OK;
}

static keel_status parse_sources(schema_reader *r, string_rule *s) {
    for (size_t i = 0; i < s->count; i++) {
        source each = s->sources[i];
        keel_status status = pattern_parse(&s->tree, each.text, &s->patterns[i], r->err);
        TRY(schema_blame(r, each.schema, each.keyword, status));
    }
    return KEEL_OK;
}

static void spell_node(const pattern_tree *tree, uint32_t id, set_speller *spell, strbuf *gbnf) {
    const pattern_node *n = &tree->nodes[id];
    if (gbnf->size > GRAMMAR_MAX_SIZE) return;
    if (n->kind == PATTERN_SET) {
        spell(gbnf, &n->set);
    } else if (n->kind == PATTERN_REPEAT) {
        spell_node(tree, n->first, spell, gbnf);
        spell_counts(gbnf, n->least, n->most);
    } else if (n->kind == PATTERN_EMPTY) {
        strbuf_puts(gbnf, "\"\"");
    } else {
        strbuf_putc(gbnf, '(');
        for (pattern_kind kind = n->kind; n->kind == kind; n = &tree->nodes[id = n->rest]) {
            spell_node(tree, n->first, spell, gbnf);
            if (kind == PATTERN_EITHER) strbuf_putc(gbnf, '|');
        }
        spell_node(tree, id, spell, gbnf);
        strbuf_putc(gbnf, ')');
    }
}

/* False only if one of the text's characters is in no set of the patterns. */
static bool may_hold(const string_rule *s, const char *text) {
    for (size_t i = 0; i < s->count; i++)
        if (s->patterns[i].size.most < strlen(text)) return false;
    for (; *text && s->count; text++) {
        bool found = false;
        for (const pattern_node *n = s->tree.nodes + ANY_TEXT + 1;
             !found && n < s->tree.nodes + s->tree.count; n++)
            found = char_set_has(&n->set, (uint8_t)*text) || n->first == ANY_TEXT ||
                    n->rest == ANY_TEXT;
        if (!found && s->tree.count > ANY_TEXT + 1) return false;
    }
    return true;
}

static keel_status add_own_pattern(string_rule *s, size_t *count, const char *text,
                                   keel_error *err) {
    return pattern_parse(&s->tree, slice_of(text), &s->patterns[(*count)++], err);
}

/* Without its bound on length, a string keeps more of its meaning than without its pattern. */
static keel_status too_complex(schema_reader *r, const string_rule *s) {
    source blamed = s->bound.schema ? s->bound : s->sources[s->count - 1];
    return schema_refuse(r, blamed.schema, blamed.keyword,
                         "as the string's patterns and lengths need too many states together");
}

static keel_status append_string_rule(schema_reader *r, string_rule *s, const char *name,
                                      strbuf *gbnf) {
    TRY(parse_sources(r, s));
    extent size = {0, UNBOUNDED};
    for (const parsed_pattern *p = s->patterns; p < s->patterns + s->count; p++)
        size = (extent){MAX(size.least, p->size.least), MIN(size.most, p->size.most)};
    static set_speller *const spellers[] = {[STRING_JSON] = spell_json_set,
                                            [STRING_BARE] = spell_bare_set,
                                            [STRING_SINGLE_QUOTED] = spell_single_quoted_set};
    set_speller *spell = spellers[s->form];
    bool excludes = s->excluded && may_hold(s, s->excluded);
    size_t count = s->count;
    char text[80];
    if (excludes) {
        size_t length = (size_t)snprintf(text, sizeof text, "^(?![^]*");
        for (const char *at = s->excluded; *at; at++) {
            if (*at == '|') text[length++] = '\\';
            text[length++] = *at;
        }
        memcpy(text + length, ")", 2);
        TRY(add_own_pattern(s, &count, text, r->err));
    }
    if (s->length.least > size.least) {
        snprintf(text, sizeof text, "^[^]{%u}", MIN(s->length.least, GRAMMAR_MAX_REPEATS));
        TRY(add_own_pattern(s, &count, text, r->err));
    }
    if (count == 1 && !s->patterns->asserts && size.most <= s->length.most) {
        strbuf_printf(gbnf, "%s ::= ", name);
        spell_node(&s->tree, s->patterns->root, spell, gbnf);
        strbuf_putc(gbnf, '\n');
        return KEEL_OK;
    }
    uint32_t most = (uint32_t)MIN(size.most, s->length.most);
    if (most != UNBOUNDED) most = MIN(most, GRAMMAR_MAX_REPEATS);
    pattern_product product = {&s->tree, s->patterns, count, most, spell};
    size_t work = 0;
    keel_status status = pattern_states_append(product, name, gbnf, &work);
    if (status == KEEL_ERROR_MEMORY) return FAIL_MEMORY(r->err, "the schema's grammar");
    TRY(schema_spend(r, work));
    return status == KEEL_OK ? status : too_complex(r, s);
}

static keel_status find_or_append(schema_writer *w, string_rule *s, slice key) {
    schema_output *out = w->out;
    const json_t *known = json_object_getn(out->string_numbers, key.data, key.size);
    size_t number =
        known ? (size_t)json_integer_value(known) : json_object_size(out->string_numbers);
    char name[32];
    snprintf(name, sizeof name, "string-%zu", number);
    writer_printf(w, " %s", name);
    if (known) return KEEL_OK;
    size_t size = out->strings.size;
    keel_status status = append_string_rule(w->reader, s, name, &out->strings);
    if (status == KEEL_OK) status = writer_check(w);
    if (status == KEEL_OK && json_object_setn_new_nocheck(out->string_numbers, key.data, key.size,
                                                          json_integer((json_int_t)number)) != 0)
        status = FAIL_MEMORY(w->reader->err, "the schema's grammar");
    if (status != KEEL_OK) strbuf_truncate(&out->strings, size);
    return status;
}

/* Tools repeat the same few formats, whose automata take long to make. */
static keel_status write_shared_rule(schema_writer *w, string_rule *s) {
    if (!w->out->string_numbers) w->out->string_numbers = json_object();
    strbuf key = {0};
    strbuf_printf(&key, "%u %u %d", s->length.least, s->length.most, (int)s->form);
    for (const source *each = s->sources; each < s->sources + s->count; each++) {
        strbuf_printf(&key, " %zu:", each->text.size);
        strbuf_append(&key, each->text.data, each->text.size);
    }
    keel_status status = key.failed || !w->out->string_numbers
                             ? FAIL_MEMORY(w->reader->err, "the schema's grammar")
                             : find_or_append(w, s, strbuf_slice(&key));
    strbuf_free(&key);
    pattern_tree_free(&s->tree);
    return status;
}

bool limits_strings(const conjunction *c) {
    count_range length = conjunction_counts(c, "minLength", "maxLength");
    for (int i = 0; i < c->count; i++)
        if (format_of(c, i).size || text_of(term_get(c, i, "pattern")).size) return true;
    return length.least > 0 || length.most != UNBOUNDED;
}

keel_status write_characters(schema_writer *w, const conjunction *c, string_form form) {
    bool is_bare = form == STRING_BARE;
    if (form != STRING_JSON && !limits_strings(c)) {
        writer_put(w, is_bare ? " " BARE_TEXT_RULE : " @single*");
        return KEEL_OK;
    }
    string_rule s = {.length = conjunction_counts(c, "minLength", "maxLength"),
                     .form = form,
                     .excluded = is_bare ? w->notation->text_end : NULL};
    TRY(add_patterns(w->reader, c, &s));
    for (int i = 0; i < c->count; i++) {
        TRY(add_source(w->reader, &s, (source){format_of(c, i), c->terms[i].schema, "format"}));
        const char *bound = term_get(c, i, "minLength") ? "minLength" : "maxLength";
        if (term_get(c, i, bound)) s.bound = (source){{0}, c->terms[i].schema, bound};
    }
    if (s.length.least > s.length.most) {
        writer_put(w, " []");
    } else if (s.count || is_bare) {
        return write_shared_rule(w, &s);
    } else {
        writer_put(w, form == STRING_JSON ? " @char" : " [^'\\\\]");
        spell_counts(w->gbnf, s.length.least, s.length.most);
    }
    return KEEL_OK;
}

keel_status write_key_pattern(schema_writer *w, const json_t *schema, const char *pattern) {
    string_rule s = {.length = {0, UNBOUNDED}};
    TRY(add_source(w->reader, &s,
                   (source){slice_of(*pattern ? pattern : "^"), schema, "patternProperties"}));
    return write_shared_rule(w, &s);
}

static keel_status run_patterns(schema_reader *r, string_rule *s, slice text, bool *fits) {
    TRY(parse_sources(r, s));
    derivatives d = {.tree = &s->tree, .work_limit = MAX_SCHEMA_WORK, .longest = UNBOUNDED};
    term_id rest = derivatives_open(&d, s->patterns, s->count);
    for (pattern_input input = {.is_first = true}; rest > ALL_TEXTS; input.is_first = false) {
        if (!take_character(&text, &input.code)) input.code = END_OF_TEXT;
        rest = derivative(&d, rest, input);
    }
    *fits = rest == ALL_TEXTS;
    derivatives_close(&d);
    return d.out_of_memory ? FAIL_MEMORY(r->err, "the schema") : schema_spend(r, d.work);
}

keel_status check_patterns(schema_reader *r, const conjunction *c, slice text, bool *fits) {
    if (!*fits || conjunction_find(c, "pattern", 0) == NO_TERM) return KEEL_OK;
    string_rule s = {0};
    TRY(add_patterns(r, c, &s));
    keel_status status = run_patterns(r, &s, text, fits);
    pattern_tree_free(&s.tree);
    return status;
}
