/* Reads GBNF. A rule runs on until the next "name ::=", so a line may break anywhere. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/name_map.h"
#include "text/grammar/fragment.h"

#define REMEDY_SYNTAX "correct the grammar; docs/guides/structured-output.md describes GBNF"
#define REMEDY_SIZE "make the grammar smaller or simpler"

typedef struct {
    uint32_t rule;
    slice name; /* where it is defined, or else where it is first used */
    bool defined;
} named_rule;

typedef struct {
    slice source, rest;
    const tokenizer *tok;
    network_builder b;
    name_map places; /* in `named` */
    named_rule *named;
    size_t named_count, named_capacity;
    size_t depth;
    bool generated; /* so it may have the forms that start with & */
    keel_error *err;
} gbnf_parser;

#define FAIL_SYNTAX(p, ...) FAIL((p)->err, KEEL_ERROR_FORMAT, REMEDY_SYNTAX, __VA_ARGS__)

static keel_status expected(const gbnf_parser *p, const char *what) {
    slice rest = p->rest;
    uint32_t code;
    for (size_t i = 0; i < 20 && rest.size && !strchr("\r\n", *rest.data); i++)
        take_character(&rest, &code);
    int shown = (int)(p->rest.size - rest.size);
    if (shown) return FAIL_SYNTAX(p, "expected %s at `%.*s`", what, shown, p->rest.data);
    bool invalid = rest.size && !take_character(&rest, &code);
    return FAIL_SYNTAX(p, "expected %s before %s", what,
                       invalid        ? "a byte that is not UTF-8"
                       : p->rest.size ? "the end of the line"
                                      : "the end of the grammar");
}

static keel_status check_built(const gbnf_parser *p) {
    if (p->b.out_of_memory) return FAIL_MEMORY(p->err, "the grammar");
    if (!p->b.too_large) return KEEL_OK;
    return FAIL(p->err, KEEL_ERROR_LIMIT, REMEDY_SIZE, "the grammar needs more than %d nodes",
                GRAMMAR_MAX_NODES);
}

static void skip_space(slice *text) {
    for (bool comment = false; text->size; text->data++, text->size--) {
        char c = *text->data;
        comment = c == '#' || (comment && c != '\n' && c != '\r');
        if (!comment && c != ' ' && c != '\t' && c != '\n' && c != '\r') return;
    }
}

static bool take_symbol(gbnf_parser *p, const char *symbol) {
    skip_space(&p->rest);
    return take_prefix(&p->rest, symbol);
}

static bool in_name(char c) {
    return isascii(c) && (isalnum(c) || c == '-' || c == '_');
}

static slice take_name(slice *text) {
    slice name = {text->data, 0};
    for (; text->size && in_name(*text->data); text->data++, text->size--) name.size++;
    return name;
}

static bool starts_rule(slice text) {
    if (!take_name(&text).size) return false;
    skip_space(&text);
    return take_prefix(&text, "::=");
}

static keel_status find_rule(gbnf_parser *p, slice name, named_rule **found) {
    int32_t place = name_map_get(&p->places, name);
    if (place < 0) {
        place = (int32_t)p->named_count;
        if (!RESERVE(p->named, p->named_capacity, p->named_count + 1) ||
            !name_map_put(&p->places, name, place))
            return FAIL_MEMORY(p->err, "the grammar");
        p->named[p->named_count++] =
            (named_rule){.rule = network_add_rule(&p->b, RETURN_NODE), .name = name};
    }
    *found = &p->named[place];
    return check_built(p);
}

static bool take_escape(slice *text, uint32_t *code) {
    if (!take_character(text, code)) return false;
    switch (*code) {
    case 'x':
        return take_hex(text, 2, code);
    case 'u':
        return take_hex(text, 4, code);
    case 'U':
        return take_hex(text, 8, code) && *code <= LAST_CHARACTER;
    case 'n':
    case 'r':
    case 't':
        *code = *code == 'n' ? '\n' : *code == 'r' ? '\r' : '\t';
        return true;
    default:
        return *code < 0x80 && ispunct((int)*code);
    }
}

static keel_status parse_character(gbnf_parser *p, const char *closer, uint32_t *code) {
    slice rest = p->rest;
    if (!take_prefix(&rest, "\\"))
        return take_character(&p->rest, code) ? KEEL_OK : expected(p, closer);
    if (!take_escape(&rest, code)) return expected(p, "an escape such as \\n, \\x41 or \\u00e9");
    p->rest = rest;
    return KEEL_OK;
}

/* An error at the end of the grammar is reported on the line where the open part began. */
static keel_status opened_at(gbnf_parser *p, slice start, keel_status status) {
    if (status != KEEL_OK && !p->rest.size) p->rest = start;
    return status;
}

static keel_status parse_literal(gbnf_parser *p, fragment *out) {
    *out = fragment_node(&p->b, NODE_EMPTY, 0);
    while (!take_prefix(&p->rest, "\"")) {
        uint32_t code;
        TRY(parse_character(p, "a closing quote", &code));
        if (code >= FIRST_SURROGATE && code <= LAST_SURROGATE)
            return FAIL_SYNTAX(p, "U+%04X is half of a surrogate pair, not a character", code);
        *out = fragment_sequence(&p->b, *out, fragment_character(&p->b, code));
    }
    return KEEL_OK;
}

static keel_status parse_ranges(gbnf_parser *p, char_set *set) {
    while (!take_prefix(&p->rest, "]")) {
        uint32_t low, high;
        TRY(parse_character(p, "]", &low));
        high = low;
        if (!slice_starts_with(p->rest, slice_of("-]")) && take_prefix(&p->rest, "-"))
            TRY(parse_character(p, "]", &high));
        if (high < low)
            return FAIL_SYNTAX(p, "the range from U+%04X to U+%04X runs backwards", low, high);
        char_set_add(set, low, high);
    }
    return KEEL_OK;
}

static keel_status parse_set(gbnf_parser *p, bool is_dot, fragment *out) {
    char_set set = {0};
    bool complement = is_dot || take_prefix(&p->rest, "^");
    keel_status status = is_dot ? KEEL_OK : parse_ranges(p, &set);
    char_set_finish(&set, complement);
    *out = fragment_set(&p->b, &set);
    char_set_free(&set);
    return status;
}

/* Sets `id` to the one token that `text` is encoded as, or to NO_TOKEN. */
static keel_status find_single_token(const tokenizer *tok, slice text, token_id *id,
                                     keel_error *err) {
    token_list tokens = {0};
    keel_status status =
        tokenizer_encode(tok, text, (encode_options){.parse_control = true}, &tokens, err);
    bool single = tokens.count == 1 && slice_equal(tokenizer_piece(tok, tokens.ids[0], true), text);
    *id = single ? tokens.ids[0] : NO_TOKEN;
    token_list_free(&tokens);
    return status;
}

static keel_status parse_token(gbnf_parser *p, node_kind kind, fragment *out) {
    const char *end = memchr(p->rest.data, '>', p->rest.size);
    if (!end || *p->rest.data != '<') return expected(p, "a token, as <name> or <[id]>");
    slice text = {p->rest.data, (size_t)(end + 1 - p->rest.data)}, inner = text;
    token_id id = NO_TOKEN;
    uint32_t number;
    if (take_prefix(&inner, "<[") && take_decimal(&inner, &number) && slice_is(inner, "]>"))
        id = p->tok && number < tokenizer_describe(p->tok)->vocab_size ? (token_id)number : id;
    else if (p->tok)
        TRY(find_single_token(p->tok, text, &id, p->err));
    if (id == NO_TOKEN)
        return FAIL(p->err, KEEL_ERROR_FORMAT, "name one of its tokens, or put text in quotes",
                    "%.*s is not a token of this model", SLICE_SHOWN(text));
    p->rest = (slice){end + 1, p->rest.size - text.size};
    *out = fragment_node(&p->b, kind, (uint32_t)id);
    return KEEL_OK;
}

static keel_status parse_alternatives(gbnf_parser *p, fragment *out);

static keel_status parse_group(gbnf_parser *p, fragment *out) {
    if (++p->depth > GRAMMAR_MAX_NESTING)
        return FAIL(p->err, KEEL_ERROR_LIMIT, "give some of the groups rules of their own",
                    "groups are nested more than %d deep", GRAMMAR_MAX_NESTING);
    TRY(parse_alternatives(p, out));
    p->depth--;
    return take_symbol(p, ")") ? KEEL_OK : expected(p, ")");
}

static keel_status parse_sequence(gbnf_parser *p, fragment *out);

static keel_status parse_members(gbnf_parser *p, fragment *out) {
    fragment separator, member;
    member_set set = {0};
    TRY(parse_sequence(p, &separator));
    while (take_symbol(p, "|")) {
        member_kind kind = take_prefix(&p->rest, "!")   ? MEMBER_REQUIRED
                           : take_prefix(&p->rest, "*") ? MEMBER_REPEATED
                                                        : MEMBER_OPTIONAL;
        take_prefix(&p->rest, "?");
        TRY(parse_sequence(p, &member));
        member_set_add(&p->b, &set, member, kind);
    }
    *out = fragment_members(&p->b, set, separator);
    return take_symbol(p, ")") ? KEEL_OK : expected(p, ")");
}

static keel_status parse_extension(gbnf_parser *p, fragment *out) {
    static const struct {
        const char *word;
        node_kind kind;
        unsigned trait;
    } words[] = {{"budget", NODE_MOST, 0},
                 {"spend", NODE_SPEND, 0},
                 {"cut", NODE_CUT, 0},
                 {"byte", NODE_BYTE, 0},
                 {"tags", NODE_TRAIT, TRAIT_TAGS},
                 {"distinct", NODE_TRAIT, TRAIT_DISTINCT},
                 {"tag", NODE_TRAIT, TRAIT_TAG}};
    if (take_prefix(&p->rest, "(")) return parse_members(p, out);
    slice word = take_name(&p->rest);
    uint32_t number = 0;
    if (take_prefix(&p->rest, "=")) take_decimal(&p->rest, &number);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!slice_is(word, words[i].word)) continue;
        if (words[i].kind == NODE_SPEND) p->b.g->largest_spend = MAX(p->b.g->largest_spend, number);
        *out = words[i].trait               ? fragment_trait(&p->b, words[i].trait)
               : words[i].kind == NODE_BYTE ? fragment_free_byte(&p->b)
                                            : fragment_node(&p->b, words[i].kind, number);
        return KEEL_OK;
    }
    return expected(p, "a known word after &");
}

static keel_status parse_atom(gbnf_parser *p, fragment *out) {
    slice start = p->rest;
    if (take_prefix(&p->rest, "\"")) return opened_at(p, start, parse_literal(p, out));
    if (take_prefix(&p->rest, "[")) return opened_at(p, start, parse_set(p, false, out));
    if (take_prefix(&p->rest, "(")) return opened_at(p, start, parse_group(p, out));
    if (take_prefix(&p->rest, ".")) return parse_set(p, true, out);
    if (take_prefix(&p->rest, "!")) return parse_token(p, NODE_OTHER_TOKEN, out);
    if (p->generated && take_prefix(&p->rest, "&")) return parse_extension(p, out);
    if (*p->rest.data == '<') return parse_token(p, NODE_TOKEN, out);
    slice name = take_name(&p->rest);
    if (!name.size) return expected(p, "a literal, a class, a group or a rule's name");
    named_rule *callee;
    TRY(find_rule(p, name, &callee));
    *out = fragment_node(&p->b, NODE_CALL, callee->rule);
    return KEEL_OK;
}

static keel_status parse_counts(gbnf_parser *p, uint32_t *least, uint32_t *most) {
    skip_space(&p->rest);
    if (!take_decimal(&p->rest, least)) return expected(p, "a count");
    *most = take_symbol(p, ",") ? UNBOUNDED : *least;
    skip_space(&p->rest);
    if (*most == UNBOUNDED) take_decimal(&p->rest, most);
    if (!take_symbol(p, "}")) return expected(p, "}");
    if (*least > GRAMMAR_MAX_REPEATS || (*most != UNBOUNDED && *most > GRAMMAR_MAX_REPEATS))
        return FAIL(p->err, KEEL_ERROR_LIMIT, "give a smaller count, or no upper bound",
                    "a repetition's count is more than %d", GRAMMAR_MAX_REPEATS);
    return *least <= *most ? KEEL_OK : FAIL_SYNTAX(p, "{%u,%u} runs backwards", *least, *most);
}

static keel_status parse_repeated(gbnf_parser *p, fragment *out) {
    TRY(parse_atom(p, out));
    for (;;) {
        TRY(check_built(p));
        uint32_t least = 0, most = UNBOUNDED;
        if (take_symbol(p, "{"))
            TRY(parse_counts(p, &least, &most));
        else if (take_symbol(p, "+"))
            least = 1;
        else if (take_symbol(p, "?"))
            most = 1;
        else if (!take_symbol(p, "*"))
            return KEEL_OK;
        *out = fragment_repeat(&p->b, *out, least, most);
    }
}

static keel_status parse_sequence(gbnf_parser *p, fragment *out) {
    *out = fragment_node(&p->b, NODE_EMPTY, 0);
    skip_space(&p->rest);
    while (p->rest.size && *p->rest.data != '|' && *p->rest.data != ')' && !starts_rule(p->rest)) {
        fragment part;
        TRY(parse_repeated(p, &part));
        *out = fragment_sequence(&p->b, *out, part);
    }
    return check_built(p);
}

static keel_status parse_alternatives(gbnf_parser *p, fragment *out) {
    TRY(parse_sequence(p, out));
    while (take_symbol(p, "|")) {
        fragment other;
        TRY(parse_sequence(p, &other));
        *out = fragment_either(&p->b, *out, other);
    }
    return check_built(p);
}

static keel_status parse_rule(gbnf_parser *p) {
    if (!starts_rule(p->rest)) return expected(p, "a rule, as name ::= ...");
    slice name = take_name(&p->rest);
    named_rule *named;
    TRY(find_rule(p, name, &named));
    if (named->defined) return FAIL_SYNTAX(p, "rule %.*s is defined twice", SLICE_SHOWN(name));
    *named = (named_rule){named->rule, name, true};
    uint32_t rule = named->rule;
    take_symbol(p, "::=");
    fragment body;
    TRY(parse_alternatives(p, &body));
    p->b.g->rules[rule].start = body.first;
    return KEEL_OK;
}

/* Rule ROOT_RULE takes any text up to `mark`, and then calls the next rule. */
static void add_preamble(network_builder *b, slice mark) {
    fragment all = fragment_repeat(b, fragment_free_byte(b), 0, UNBOUNDED);
    for (uint32_t code; take_character(&mark, &code);)
        all = fragment_sequence(b, all, fragment_character(b, code));
    all = fragment_sequence(b, all, fragment_node(b, NODE_CUT, 0));
    all = fragment_sequence(b, all, fragment_node(b, NODE_CALL, ROOT_RULE + 1));
    network_add_rule(b, all.first);
}

static keel_status parse_rules(gbnf_parser *p, slice mark) {
    named_rule *root;
    fragment_node(&p->b, NODE_RETURN, 0);
    if (mark.size) add_preamble(&p->b, mark);
    TRY(find_rule(p, slice_of("root"), &root));
    skip_space(&p->rest);
    while (p->rest.size) TRY(parse_rule(p));
    return KEEL_OK;
}

static keel_status located(const gbnf_parser *p, const char *place, keel_status status) {
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
    size_t line = 1;
    for (const char *at = p->source.data; at < place; at++) line += *at == '\n';
    error_prefix(p->err, "line %zu of the grammar", line);
    return status;
}

static void answer_query(const gbnf_parser *p, rule_query query) {
    const grammar *g = p->b.g;
    for (const named_rule *r = p->named; query.count && r < p->named + p->named_count; r++) {
        slice rest = r->name;
        uint32_t number;
        if (take_prefix(&rest, query.prefix) && take_decimal(&rest, &number) && !rest.size &&
            number < query.count)
            query.viable[number] = g->nodes[g->rules[r->rule].start].viable;
    }
}

static keel_status check_rules(const gbnf_parser *p, rule_query query) {
    if (!p->named[0].defined)
        return FAIL(p->err, KEEL_ERROR_FORMAT, "start it with a rule such as root ::= \"yes\"",
                    "the grammar has no rule named root");
    for (const named_rule *r = p->named; r < p->named + p->named_count; r++)
        if (!r->defined)
            return located(p, r->name.data,
                           FAIL_SYNTAX(p, "rule %.*s is not defined", SLICE_SHOWN(r->name)));
    grammar *g = p->b.g;
    int32_t looped;
    if (!grammar_analyze(g, &looped)) return FAIL_MEMORY(p->err, "the grammar");
    for (const named_rule *r = p->named; r < p->named + p->named_count; r++)
        if ((int32_t)r->rule == looped)
            return located(p, r->name.data,
                           FAIL(p->err, KEEL_ERROR_UNSUPPORTED,
                                "use repetition: write a ::= a b | c as a ::= c b*",
                                "rule %.*s is left-recursive", SLICE_SHOWN(r->name)));
    answer_query(p, query);
    if (g->nodes[g->rules[ROOT_RULE].start].viable) return KEEL_OK;
    return FAIL(p->err, KEEL_ERROR_FORMAT, "give each recursion a way to end", NO_TEXT_MATCHES);
}

static keel_status compile(gbnf_parser p, slice mark, rule_query query, grammar **compiled) {
    keel_error *err = p.err;
    if (p.source.size > GRAMMAR_MAX_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, REMEDY_SIZE, "the grammar is larger than %s",
                    format_size(GRAMMAR_MAX_SIZE).text);
    p.rest = p.source;
    p.b.g = NEW(grammar);
    if (!p.b.g) return FAIL_MEMORY(err, "the grammar");
    keel_status status = parse_rules(&p, mark);
    status = status == KEEL_OK ? check_rules(&p, query) : located(&p, p.rest.data, status);
    name_map_free(&p.places);
    mem_free(p.named);
    if (status == KEEL_OK)
        *compiled = p.b.g;
    else
        grammar_free(p.b.g);
    return status;
}

keel_status grammar_compile_after(slice mark, slice gbnf, const tokenizer *tok, grammar **compiled,
                                  keel_error *err) {
    gbnf_parser p = {.source = gbnf, .tok = tok, .err = err};
    return compile(p, mark, (rule_query){0}, compiled);
}

keel_status grammar_compile(slice gbnf, const tokenizer *tok, grammar **compiled, keel_error *err) {
    return grammar_compile_after((slice){0}, gbnf, tok, compiled, err);
}

keel_status grammar_compile_generated(slice gbnf, const tokenizer *tok, rule_query query,
                                      grammar **compiled, keel_error *err) {
    gbnf_parser p = {.source = gbnf, .tok = tok, .generated = true, .err = err};
    return compile(p, (slice){0}, query, compiled);
}

void grammar_free(grammar *rules) {
    if (!rules) return;
    mem_free(rules->nodes);
    mem_free(rules->rules);
    mem_free(rules);
}
