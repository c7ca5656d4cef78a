#include "text/jinja/parser.h"
#include "text/jinja/text.h"

static jnode *constant(jparser *p, jvalue value) {
    jnode *node = jparser_node(p, JNODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

/* For the head of a loop over items with commas between them, and perhaps after the last. */
static bool more_items(jparser *p, const jnode *list, const char *closer) {
    if (jparser_accept(p, closer)) return false;
    if (!list->items) return true;
    jparser_expect(p, ",");
    return !jparser_accept(p, closer);
}

static jnode *parse_collection(jparser *p, jnode_kind kind, const char *closer) {
    jnode *node = jparser_node(p, kind, NULL), **end = &node->items;
    while (more_items(p, node, closer)) {
        end = jnode_append(end, jparse_expression(p));
        if (kind != JNODE_DICT) continue;
        jparser_expect(p, ":");
        end = jnode_append(end, jparse_expression(p));
    }
    return node;
}

static jnode *parse_name(jparser *p) {
    jnode *node = constant(p, JNONE);
    jvalue name = jparser_name(p);
    int word = jtext_word_number(name, "false False true True none None");
    if (word >= 0) {
        if (word < 4) node->value = jbool(word >= 2);
        return node;
    }
    if (jtext_is(name, "self") ||
        (p->context.in_macro && jtext_word_number(name, "caller kwargs varargs") >= 0 &&
         jdict_get(p->run, &p->context.scope->slots, name).kind == J_ABSENT))
        JUNSUPPORTED(p->run, "the variable '%s'", jtext_utf8(p->run, name));
    node->kind = JNODE_VARIABLE;
    node->value = name;
    node->slot = jparser_mention(p, name, false);
    return node;
}

static jnode *parse_primary(jparser *p) {
    if (p->token.kind == JTOKEN_NAME) return parse_name(p);
    if (p->token.kind == JTOKEN_NUMBER) return constant(p, jparser_take(p).value);
    if (p->token.kind == JTOKEN_STRING) {
        jvalue text = jparser_take(p).value;
        while (p->token.kind == JTOKEN_STRING) text = jconcat(p->run, text, jparser_take(p).value);
        text.room = NULL; /* so that no rendering writes to the template */
        return constant(p, text);
    }
    if (jparser_accept(p, "[")) return parse_collection(p, JNODE_LIST, "]");
    if (jparser_accept(p, "{")) return parse_collection(p, JNODE_DICT, "}");
    if (!jparser_accept(p, "(")) jparser_unexpected(p, "an expression");
    jnode *node =
        jtoken_is(p->token, ")") ? jparser_node(p, JNODE_TUPLE, NULL) : jparse_tuple(p, true);
    jparser_expect(p, ")");
    return node;
}

/* After the opening bracket. */
static jnode *parse_arguments(jparser *p, jnode *call) {
    jdict names = {0};
    for (jnode **end = &call->items; more_items(p, call, ")");) {
        if (jtoken_is(p->token, "*") || jtoken_is(p->token, "**"))
            JUNSUPPORTED(p->run, "spreading arguments with * or **");
        if (p->token.kind != JTOKEN_NAME || !jtoken_is(jparser_peek(p), "=")) {
            if (names.count) jparser_unexpected(p, "an argument with a name");
            end = jnode_append(end, jparse_expression(p));
            continue;
        }
        if (jdict_get(p->run, &names, p->token.value).kind != J_ABSENT)
            jparser_unexpected(p, "another argument");
        jnode *named = jparser_node(p, JNODE_NAMED, NULL);
        named->value = jparser_name(p);
        jdict_put(p->run, &names, named->value, JNONE);
        jparser_expect(p, "=");
        named->operand = jparse_expression(p);
        end = jnode_append(end, named);
    }
    return call;
}

static jnode *parse_bound(jparser *p) {
    bool omitted = jtoken_is(p->token, ":") || jtoken_is(p->token, "]");
    return omitted ? constant(p, JNONE) : jparse_expression(p);
}

static jnode *parse_subscript(jparser *p, jnode *owner) {
    jnode *node = jparser_node(p, JNODE_ITEM, owner);
    node->items = jtoken_is(p->token, ":") ? constant(p, JNONE) : jparse_expression(p);
    if (jparser_accept(p, ":")) {
        node->kind = JNODE_SLICE;
        jnode *stop = node->items->next = parse_bound(p);
        stop->next = jparser_accept(p, ":") ? parse_bound(p) : constant(p, JNONE);
    }
    if (jtoken_is(p->token, ",")) JUNSUPPORTED(p->run, "a subscript with commas");
    jparser_expect(p, "]");
    return node;
}

static jnode *parse_attribute(jparser *p, jnode *owner) {
    bool numbered = p->token.value.kind == J_INT;
    jnode *node = jparser_node(p, numbered ? JNODE_ITEM : JNODE_ATTRIBUTE, owner);
    if (numbered)
        node->items = parse_primary(p);
    else
        node->value = jparser_name(p);
    return node;
}

static jnode *parse_postfix(jparser *p, jnode *node) {
    for (;;) {
        if (jparser_accept(p, "."))
            node = parse_attribute(p, node);
        else if (jparser_accept(p, "["))
            node = parse_subscript(p, node);
        else if (jparser_accept(p, "("))
            node = parse_arguments(p, jparser_node(p, JNODE_CALL, node));
        else
            return node;
    }
}

static jnode *parse_builtin_name(jparser *p, jnode_kind kind, jnode *operand) {
    jnode *node = jparser_node(p, kind, operand);
    node->value = jparser_name(p);
    if (jtoken_is(p->token, "."))
        jparser_unexpected(p, "a filter or a test with no dot in its name");
    node->builtin = kind == JNODE_TEST ? jbuiltin_find(p->run, jtests, node->value)
                                       : jfilter_find(p->run, node->value);
    if (!node->builtin && !p->context.conditional && !p->context.unknown) p->context.unknown = node;
    return node;
}

jnode *jparse_filter(jparser *p, jnode *operand) {
    jnode *node = parse_builtin_name(p, JNODE_FILTER, operand);
    return jparser_accept(p, "(") ? parse_arguments(p, node) : node;
}

static bool starts_test_argument(jtoken token) {
    if (token.kind == JTOKEN_NAME) return jtext_word_number(token.value, "and else or") < 0;
    return token.kind == JTOKEN_STRING || token.kind == JTOKEN_NUMBER || jtoken_is(token, "[") ||
           jtoken_is(token, "{");
}

static jnode *parse_test(jparser *p, jnode *operand) {
    bool negated = jparser_accept(p, "not");
    jnode *node = parse_builtin_name(p, JNODE_TEST, operand);
    if (jtoken_is(p->token, "is")) jparser_unexpected(p, "one test at a time");
    if (jparser_accept(p, "("))
        parse_arguments(p, node);
    else if (starts_test_argument(p->token))
        node->items = parse_postfix(p, parse_primary(p));
    return negated ? jparser_node(p, JNODE_NOT, node) : node;
}

static jnode *parse_signed(jparser *p) {
    jrun_enter(p->run);
    bool negative = jparser_accept(p, "-"), has_sign = negative || jparser_accept(p, "+");
    jnode *node = has_sign ? jparser_node(p, JNODE_SIGN, parse_signed(p)) : parse_primary(p);
    if (has_sign) node->value = jint(negative ? -1 : 1);
    node = parse_postfix(p, node);
    jrun_leave(p->run);
    return node;
}

static jnode *parse_filtered(jparser *p) {
    for (jnode *node = parse_signed(p);;) {
        if (jparser_accept(p, "|"))
            node = jparse_filter(p, node);
        else if (jparser_accept(p, "is"))
            node = parse_test(p, node);
        else if (jparser_accept(p, "("))
            node = parse_arguments(p, jparser_node(p, JNODE_CALL, node));
        else
            return node;
    }
}

/* From the loosest to the tightest. A level's symbols stand for `first` and those after it. */
static const struct {
    const char *symbols;
    jnode_kind kind;
    joperator first;
} levels[] = {
    {.symbols = "or", .kind = JNODE_OR},
    {.symbols = "and", .kind = JNODE_AND},
    {"== != < <= > >= in not", JNODE_COMPARE, J_EQ},
    {"+ -", JNODE_OPERATE, J_ADD},
    {"~", JNODE_OPERATE, J_JOIN},
    {"* / // %", JNODE_OPERATE, J_MULTIPLY},
    {"**", JNODE_OPERATE, J_POWER},
};

static bool accept_operator(jparser *p, size_t level, joperator *op) {
    if (p->token.kind != JTOKEN_NAME && p->token.kind != JTOKEN_SYMBOL) return false;
    int number = jtext_word_number(p->token.value, levels[level].symbols);
    if (number < 0) return false;
    *op = levels[level].first + number;
    jparser_take(p);
    if (*op == J_NOT_IN) jparser_expect(p, "in");
    return true;
}

/* A run of operators of one level is one node, so its length adds no depth. */
static jnode *parse_level(jparser *p, size_t level) {
    if (level == COUNT_OF(levels)) return parse_filtered(p);
    if (levels[level].kind == JNODE_COMPARE && jparser_accept(p, "not")) {
        jrun_enter(p->run);
        jnode *negation = jparser_node(p, JNODE_NOT, parse_level(p, level));
        jrun_leave(p->run);
        return negation;
    }
    jnode *first = parse_level(p, level + 1), *last = first;
    for (joperator op; accept_operator(p, level, &op); last->op = op)
        last = last->next = parse_level(p, level + 1);
    if (last == first) return first;
    jnode *chain = jparser_node(p, levels[level].kind, NULL);
    chain->items = first;
    return chain;
}

jnode *jparse_expression(jparser *p) {
    jrun_enter(p->run);
    const jnode *unknown = p->context.unknown;
    jnode *node = parse_level(p, 0);
    while (jparser_accept(p, "if")) {
        node = jparser_node(p, JNODE_CHOOSE, node);
        node->test = parse_level(p, 0);
        if (jparser_accept(p, "else")) node->otherwise = jparse_expression(p);
        p->context.unknown = unknown;
    }
    jrun_leave(p->run);
    return node;
}

static jnode *parse_tuple_item(jparser *p, bool with_choice) {
    return with_choice ? jparse_expression(p) : parse_level(p, 0);
}

jnode *jparse_tuple(jparser *p, bool with_choice) {
    jnode *first = parse_tuple_item(p, with_choice);
    if (!jtoken_is(p->token, ",")) return first;
    jnode *tuple = jparser_node(p, JNODE_TUPLE, NULL), **end = jnode_append(&tuple->items, first);
    while (jparser_accept(p, ",") && p->token.kind != JTOKEN_CLOSE && !jtoken_is(p->token, ")"))
        end = jnode_append(end, parse_tuple_item(p, with_choice));
    return tuple;
}
