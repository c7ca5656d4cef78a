#include "text/grammar/pattern_tree.h"

#include <ctype.h>

#include "base/alloc.h"

enum { MAX_PATTERN_NESTING = 64 };

/* What a class escape gives in place of a character. */
#define WHOLE_CLASS UINT32_MAX

typedef struct {
    slice rest;
    pattern_tree *tree;
    size_t depth;
    bool asserts;
    keel_error *err;
} pattern_reader;

typedef struct {
    uint32_t node;
    extent size;
} part;

/* Takes over the node's set. */
static keel_status add(pattern_reader *r, pattern_node node, uint32_t *id) {
    pattern_tree *tree = r->tree;
    if (node.set.failed || !RESERVE(tree->nodes, tree->capacity, tree->count + 1)) {
        char_set_free(&node.set);
        return FAIL_MEMORY(r->err, "the pattern");
    }
    *id = (uint32_t)tree->count;
    tree->nodes[tree->count++] = node;
    return KEEL_OK;
}

/* A sequence or a choice that is being read. Start from {kind}. */
typedef struct {
    pattern_kind kind;
    uint32_t root, last; /* `last` is the link whose `rest` is the last part, or 0 */
    bool started;
} chain;

static keel_status extend(pattern_reader *r, chain *c, uint32_t node) {
    if (!c->started) {
        *c = (chain){c->kind, node, 0, true};
        return KEEL_OK;
    }
    uint32_t link, before = c->last ? r->tree->nodes[c->last].rest : c->root;
    TRY(add(r, (pattern_node){.kind = c->kind, .first = before, .rest = node}, &link));
    *(c->last ? &r->tree->nodes[c->last].rest : &c->root) = link;
    c->last = link;
    return KEEL_OK;
}

static keel_status unsupported(const pattern_reader *r, const char *what) {
    return FAIL(r->err, KEEL_ERROR_UNSUPPORTED, "write the pattern without it, or leave it out",
                "has %s, which cannot be enforced", what);
}

static keel_status malformed(const pattern_reader *r, const char *what) {
    return FAIL(r->err, KEEL_ERROR_FORMAT, "correct the pattern", "has %s", what);
}

static bool next_is(const pattern_reader *r, const char *any_of) {
    return r->rest.size && *r->rest.data && strchr(any_of, *r->rest.data);
}

/* As ECMA-262 defines them. The dot's are the characters that it leaves out. */
static const struct {
    char letter;
    char_range ranges[11];
} classes[] = {
    {'d', {{'0', '9'}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
    {'.', {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}},
    {'s',
     {{'\t', '\r'},
      {' ', ' '},
      {0xa0, 0xa0},
      {0x1680, 0x1680},
      {0x2000, 0x200a},
      {0x2028, 0x2029},
      {0x202f, 0x202f},
      {0x205f, 0x205f},
      {0x3000, 0x3000},
      {0xfeff, 0xfeff}}},
};

static void add_class(char_set *set, int letter, bool complement) {
    char_set own = {0};
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        for (const char_range *r = classes[i].ranges; classes[i].letter == letter && r->high; r++)
            char_set_add(&own, r->low, r->high);
    char_set_finish(&own, complement);
    for (size_t i = 0; i < own.count; i++) char_set_add(set, own.ranges[i].low, own.ranges[i].high);
    set->failed |= own.failed;
    char_set_free(&own);
}

static bool take_unicode_escape(slice *text, uint32_t *code) {
    if (!take_hex(text, 4, code)) return false;
    slice rest = *text;
    uint32_t low;
    if (*code >> 10 == 0x36 && take_prefix(&rest, "\\u") && take_hex(&rest, 4, &low) &&
        low >> 10 == 0x37) {
        *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
        *text = rest;
    }
    return true;
}

/* One character or escape. A class escape is added to `set`. */
static keel_status read_character(pattern_reader *r, char_set *set, uint32_t *code) {
    static const char letters[] = "0tnvfr", codes[] = "\0\t\n\v\f\r";
    bool escaped = take_prefix(&r->rest, "\\");
    if (!take_character(&r->rest, code)) return malformed(r, "an unfinished class or escape");
    int letter = (int)*code;
    if (!escaped || *code >= 0x80 || !isalnum(letter)) return KEEL_OK;
    if (strchr("dDsSwW", letter)) {
        add_class(set, tolower(letter), isupper(letter));
        *code = WHOLE_CLASS;
    } else if (strchr(letters, letter) && !(letter == '0' && next_is(r, "0123456789"))) {
        *code = (uint32_t)codes[strchr(letters, letter) - letters];
    } else if (!(letter == 'x' && take_hex(&r->rest, 2, code)) &&
               !(letter == 'u' && take_unicode_escape(&r->rest, code))) {
        return unsupported(r, (char[]){'\\', (char)letter, '\0'});
    }
    return KEEL_OK;
}

static keel_status read_class(pattern_reader *r, char_set *set) {
    while (!take_prefix(&r->rest, "]")) {
        uint32_t low, high;
        TRY(read_character(r, set, &low));
        if (low == WHOLE_CLASS) continue;
        high = low;
        if (!slice_starts_with(r->rest, slice_of("-]")) && take_prefix(&r->rest, "-"))
            TRY(read_character(r, set, &high));
        if (high < low || high == WHOLE_CLASS) return malformed(r, "a range that is not valid");
        char_set_add(set, low, high);
    }
    return KEEL_OK;
}

static keel_status read_set(pattern_reader *r, uint32_t *node) {
    char_set set = {0};
    bool complement = take_prefix(&r->rest, "[^");
    keel_status status = KEEL_OK;
    uint32_t code = WHOLE_CLASS;
    if (complement || take_prefix(&r->rest, "["))
        status = read_class(r, &set);
    else if (take_prefix(&r->rest, "."))
        add_class(&set, '.', true);
    else
        status = read_character(r, &set, &code);
    if (status == KEEL_OK && code != WHOLE_CLASS) char_set_add(&set, code, code);
    char_set_finish(&set, complement);
    if (status == KEEL_OK) return add(r, (pattern_node){.kind = PATTERN_SET, .set = set}, node);
    char_set_free(&set);
    return status;
}

static keel_status read_alternatives(pattern_reader *r, part *all);

static keel_status read_group(pattern_reader *r, part *group) {
    if (r->depth == MAX_PATTERN_NESTING)
        return FAIL(r->err, KEEL_ERROR_LIMIT, "write a simpler pattern",
                    "has groups nested more than %d deep", MAX_PATTERN_NESTING);
    bool ahead = take_prefix(&r->rest, "?="), not_ahead = !ahead && take_prefix(&r->rest, "?!");
    if (!ahead && !not_ahead && take_prefix(&r->rest, "?") && !take_prefix(&r->rest, ":")) {
        if (!(take_prefix(&r->rest, "<") || take_prefix(&r->rest, "P<")) || next_is(r, "=!"))
            return unsupported(r, "a lookbehind or a flag");
        for (uint32_t code = 0; code != '>';)
            if (!take_character(&r->rest, &code)) return malformed(r, "an unfinished group name");
    }
    r->depth++;
    TRY(read_alternatives(r, group));
    r->depth--;
    if (!take_prefix(&r->rest, ")")) return malformed(r, "a ( with no )");
    if (!ahead && !not_ahead) return KEEL_OK;
    r->asserts = true;
    group->size = (extent){0, 0};
    pattern_node look = {.kind = ahead ? PATTERN_AHEAD : PATTERN_NOT_AHEAD, .first = group->node};
    return add(r, look, &group->node);
}

/* A brace that does not start counts is an ordinary character. */
static bool take_quantifier(slice *text, extent *counts) {
    slice rest = *text;
    uint32_t least = 0, most = UNBOUNDED;
    if (take_prefix(&rest, "{")) {
        bool has_least = take_decimal(&rest, &least), has_comma = take_prefix(&rest, ",");
        if (!has_comma) most = least;
        if (!((has_comma && take_decimal(&rest, &most)) || has_least) || !take_prefix(&rest, "}"))
            return false;
    } else if (take_prefix(&rest, "+")) {
        least = 1;
    } else if (take_prefix(&rest, "?")) {
        most = 1;
    } else if (!take_prefix(&rest, "*")) {
        return false;
    }
    take_prefix(&rest, "?"); /* a lazy repeat matches the same texts */
    *counts = (extent){least, most};
    *text = rest;
    return true;
}

static keel_status read_repeated(pattern_reader *r, part *p) {
    extent counts = {1, 1};
    p->size = counts;
    if (take_quantifier(&r->rest, &counts)) return malformed(r, "a repeat of nothing");
    bool is_start = take_prefix(&r->rest, "^");
    if (is_start || take_prefix(&r->rest, "$")) {
        r->asserts = true;
        p->size = (extent){0, 0};
        return add(r, (pattern_node){.kind = is_start ? PATTERN_START : PATTERN_END}, &p->node);
    }
    TRY(take_prefix(&r->rest, "(") ? read_group(r, p) : read_set(r, &p->node));
    if (!take_quantifier(&r->rest, &counts)) return KEEL_OK;
    if (counts.least > counts.most) return malformed(r, "counts that run backwards");
    if (counts.least > GRAMMAR_MAX_REPEATS) return unsupported(r, "a count over a billion");
    if (counts.most != UNBOUNDED) counts.most = MIN(counts.most, GRAMMAR_MAX_REPEATS);
    p->size.least = MIN(p->size.least * counts.least, UNBOUNDED);
    p->size.most = MIN(p->size.most * counts.most, UNBOUNDED);
    pattern_node repeat = {.kind = PATTERN_REPEAT,
                           .first = p->node,
                           .least = (uint32_t)counts.least,
                           .most = (uint32_t)counts.most};
    return add(r, repeat, &p->node);
}

static bool take_end_anchor(pattern_reader *r) {
    bool ends = slice_is(r->rest, "$") || slice_starts_with(r->rest, slice_of("$|"));
    return r->depth == 0 && ends && take_prefix(&r->rest, "$");
}

/* At the top, any text may stand on a side that has no anchor. */
static keel_status read_sequence(pattern_reader *r, part *all) {
    chain parts = {.kind = PATTERN_SEQUENCE};
    bool open_start = r->depth == 0 && !take_prefix(&r->rest, "^"), open_end = r->depth == 0;
    if (open_start) TRY(extend(r, &parts, ANY_TEXT));
    extent size = {0, 0};
    part next = {EMPTY_TEXT, size};
    while (r->rest.size && !next_is(r, "|)")) {
        if (take_end_anchor(r)) {
            open_end = false;
            break;
        }
        TRY(read_repeated(r, &next));
        TRY(extend(r, &parts, next.node));
        size.least = MIN(size.least + next.size.least, UNBOUNDED);
        size.most = MIN(size.most + next.size.most, UNBOUNDED);
    }
    /* More repeats are some of that text. Readings then differ only in how many they still need. */
    if (open_end && r->tree->nodes[next.node].kind == PATTERN_REPEAT &&
        r->tree->nodes[next.node].most)
        r->tree->nodes[next.node].most = UNBOUNDED;
    if (open_end) TRY(extend(r, &parts, ANY_TEXT));
    if (open_start || open_end) size.most = UNBOUNDED;
    *all = (part){parts.root, size};
    return KEEL_OK;
}

static keel_status read_alternatives(pattern_reader *r, part *all) {
    chain choices = {.kind = PATTERN_EITHER};
    extent size = {UNBOUNDED, 0};
    do {
        TRY(read_sequence(r, all));
        TRY(extend(r, &choices, all->node));
        size = (extent){MIN(size.least, all->size.least), MAX(size.most, all->size.most)};
    } while (take_prefix(&r->rest, "|"));
    *all = (part){choices.root, size};
    return KEEL_OK;
}

static keel_status add_first_nodes(pattern_reader *r) {
    uint32_t id;
    TRY(add(r, (pattern_node){.kind = PATTERN_EMPTY}, &id));
    pattern_node any = {.kind = PATTERN_SET};
    char_set_finish(&any.set, true);
    TRY(add(r, any, &id));
    return add(r, (pattern_node){.kind = PATTERN_REPEAT, .first = id, .most = UNBOUNDED}, &id);
}

keel_status pattern_parse(pattern_tree *tree, slice text, parsed_pattern *parsed, keel_error *err) {
    pattern_reader r = {.rest = text, .tree = tree, .err = err};
    if (!tree->count) TRY(add_first_nodes(&r));
    part all;
    TRY(read_alternatives(&r, &all));
    if (r.rest.size) return malformed(&r, "a ) with no (");
    *parsed = (parsed_pattern){all.node, all.size, r.asserts};
    return KEEL_OK;
}

void pattern_tree_free(pattern_tree *tree) {
    for (size_t i = 0; i < tree->count; i++) char_set_free(&tree->nodes[i].set);
    mem_free(tree->nodes);
}
