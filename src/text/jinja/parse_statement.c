#include "text/jinja/parser.h"
#include "text/jinja/text.h"

static jnode *parse_statements(jparser *p, const char *enders);

static void expect_close(jparser *p) {
    if (p->token.kind != JTOKEN_CLOSE) jparser_unexpected(p, "the end of the tag");
    jparser_take(p);
}

/* From the end of the opening tag to the word, one of `enders`, in the tag that closes it. */
static jnode *parse_body(jparser *p, const char *enders) {
    jparser_accept(p, ":");
    expect_close(p);
    jnode *body = parse_statements(p, enders);
    if (p->token.kind == JTOKEN_END) {
        const char *last = strrchr(enders, ' ');
        jparser_expect(p, last ? last + 1 : enders);
    }
    return body;
}

static jnode *parse_new_name(jparser *p) {
    if (p->token.kind == JTOKEN_NAME &&
        (jtext_word_number(p->token.value, "true false none True False None") >= 0 ||
         (p->context.in_for && jtoken_is(p->token, "loop"))))
        jparser_unexpected(p, "a name that can be assigned");
    jnode *node = jparser_node(p, JNODE_VARIABLE, NULL);
    node->value = jparser_name(p);
    return node;
}

static jnode *parse_targets(jparser *p, bool with_namespaces);

static jnode *parse_target(jparser *p, bool with_namespaces) {
    if (jparser_accept(p, "(")) {
        jnode *group = parse_targets(p, false);
        jparser_expect(p, ")");
        return group;
    }
    jnode *node = parse_new_name(p);
    if (!with_namespaces || !jparser_accept(p, ".")) return node;
    node = jparser_node(p, JNODE_ATTRIBUTE, node);
    node->value = jparser_name(p);
    return node;
}

static jnode *parse_targets(jparser *p, bool with_namespaces) {
    jrun_enter(p->run);
    jnode *node = parse_target(p, with_namespaces);
    if (jtoken_is(p->token, ",")) {
        jnode *first = node;
        node = jparser_node(p, JNODE_TUPLE, NULL);
        jnode **end = jnode_append(&node->items, first);
        while (jparser_accept(p, ",") && !jtoken_is(p->token, ")"))
            end = jnode_append(end, parse_target(p, with_namespaces));
    }
    jrun_leave(p->run);
    return node;
}

/* A copy of `target` whose names have slots in the present scope. */
static jnode *declare(jparser *p, const jnode *target, bool assigns) {
    jnode *node = JNEW(p->run, jnode);
    *node = *target;
    if (target->kind == JNODE_VARIABLE) node->slot = jparser_mention(p, target->value, assigns);
    if (target->kind == JNODE_ATTRIBUTE) node->operand = declare(p, target->operand, false);
    jnode **end = &node->items;
    for (const jnode *item = target->items; item; item = item->next)
        end = jnode_append(end, declare(p, item, assigns));
    return node;
}

static jnode *parse_if(jparser *p) {
    jnode *node = jparser_node(p, JNODE_IF, NULL), **end = &node->items;
    bool was_conditional = p->context.conditional;
    p->context.conditional = true;
    for (bool is_else = false;; is_else = jtext_is(jparser_name(p), "else")) {
        jnode *clause = jparser_node(p, JNODE_CLAUSE, NULL);
        if (!is_else) clause->test = jparse_tuple(p, false);
        clause->body = parse_body(p, is_else ? "endif" : "elif else endif");
        end = jnode_append(end, clause);
        if (jparser_accept(p, "endif")) break;
    }
    p->context.conditional = was_conditional;
    return node;
}

static jnode *parse_loop_filter(jparser *p, const jnode *target) {
    jnode *clause = jparser_node(p, JNODE_CLAUSE, NULL);
    jcontext outer = jparser_open_scope(p);
    clause->target = declare(p, target, true);
    clause->test = jparse_expression(p);
    clause->scope = jparser_close_scope(p, outer);
    return clause;
}

static void parse_scoped_body(jparser *p, jnode *node, const char *ender) {
    jcontext outer = jparser_open_scope(p);
    if (node->kind == JNODE_CAPTURE) p->context.may_break = false;
    node->body = parse_body(p, ender);
    node->scope = jparser_close_scope(p, outer);
    jparser_expect(p, ender);
}

static jnode *parse_for(jparser *p) {
    jnode *node = jparser_node(p, JNODE_FOR, NULL);
    bool was_in_for = p->context.in_for;
    p->context.in_for = true;
    const jnode *target = parse_targets(p, false);
    jparser_expect(p, "in");
    node->operand = jparse_tuple(p, false);
    if (jparser_accept(p, "if")) node->test = parse_loop_filter(p, target);
    if (jtoken_is(p->token, "recursive")) JUNSUPPORTED(p->run, "a recursive loop");

    jcontext outer = jparser_open_scope(p);
    p->context.may_break = true;
    jparser_mention(p, jtext_decode(p->run, slice_of("loop"), false), true);
    node->target = declare(p, target, true);
    node->body = parse_body(p, "else endfor");
    node->scope = jparser_close_scope(p, outer);
    if (jtext_is(jparser_name(p), "else")) {
        node->otherwise = jparser_node(p, JNODE_CLAUSE, NULL);
        parse_scoped_body(p, node->otherwise, "endfor");
    }
    p->context.in_for = was_in_for;
    return node;
}

/* The text of a block, through any filters that its tag names. */
static jnode *parse_capture(jparser *p, bool starts_with_filter, const char *ender) {
    jnode *capture = jparser_node(p, JNODE_CAPTURE, NULL);
    jnode *node = starts_with_filter ? jparse_filter(p, capture) : capture;
    while (jparser_accept(p, "|")) node = jparse_filter(p, node);
    parse_scoped_body(p, capture, ender);
    return node;
}

static jnode *parse_set(jparser *p) {
    jnode *node = jparser_node(p, JNODE_SET, NULL);
    const jnode *target = parse_targets(p, true);
    node->operand =
        jparser_accept(p, "=") ? jparse_tuple(p, true) : parse_capture(p, false, "endset");
    node->target = declare(p, target, true);
    return node;
}

static jnode *parse_parameters(jparser *p) {
    jnode *parameters = NULL, **end = &parameters;
    jdict seen = {0};
    jparser_expect(p, "(");
    for (bool has_defaults = false; !jparser_accept(p, ")");) {
        if (parameters) jparser_expect(p, ",");
        jnode *parameter = declare(p, parse_new_name(p), true);
        if (jdict_get(p->run, &seen, parameter->value).kind != J_ABSENT)
            JFAIL(p->run, "a macro has two parameters of one name");
        jdict_put(p->run, &seen, parameter->value, JNONE);
        has_defaults |= jtoken_is(p->token, "=");
        if (has_defaults) {
            jparser_expect(p, "=");
            parameter->operand = jparse_expression(p);
        }
        end = jnode_append(end, parameter);
    }
    return parameters;
}

static jnode *parse_macro(jparser *p) {
    jnode *macro = jparser_node(p, JNODE_MACRO, NULL), *node = jparser_node(p, JNODE_SET, macro);
    node->target = declare(p, parse_new_name(p), true);
    macro->value = node->target->value;
    jcontext outer = jparser_open_scope(p);
    p->context.in_macro = true;
    p->context.may_break = false;
    macro->items = parse_parameters(p);
    macro->body = parse_body(p, "endmacro");
    macro->scope = jparser_close_scope(p, outer);
    jparser_expect(p, "endmacro");
    return node;
}

static jnode *parse_block(jparser *p) {
    if (jparser_accept(p, "if")) return parse_if(p);
    if (jparser_accept(p, "for")) return parse_for(p);
    if (jparser_accept(p, "set")) return parse_set(p);
    if (jparser_accept(p, "macro")) return parse_macro(p);
    if (jparser_accept(p, "filter"))
        return jparser_node(p, JNODE_PRINT, parse_capture(p, true, "endfilter"));
    if (jparser_accept(p, "generation"))
        return jparser_node(p, JNODE_PRINT, parse_capture(p, false, "endgeneration"));
    jvalue word = jparser_name(p);
    int jump = jtext_word_number(word, "break continue");
    if (jump >= 0 && p->context.may_break)
        return jparser_node(p, jump ? JNODE_CONTINUE : JNODE_BREAK, NULL);
    if (jump >= 0 || jtext_has_at(word, 0, "end") || jtext_word_number(word, "elif else") >= 0)
        JFAIL(p->run, "'%s' is out of place", jtext_utf8(p->run, word));
    JUNSUPPORTED(p->run, "the tag '%s'", jtext_utf8(p->run, word));
}

static jnode *parse_statements(jparser *p, const char *enders) {
    jrun_enter(p->run);
    jnode *first = NULL, **end = &first;
    while (p->token.kind != JTOKEN_END) {
        jtoken token = jparser_take(p);
        if (token.kind == JTOKEN_DATA) {
            jnode *text = jparser_node(p, JNODE_CONSTANT, NULL);
            text->value = token.value;
            end = jnode_append(end, jparser_node(p, JNODE_PRINT, text));
            continue;
        }
        bool is_block = token.kind == JTOKEN_OPEN_BLOCK;
        if (is_block && p->token.kind == JTOKEN_NAME &&
            jtext_word_number(p->token.value, enders) >= 0)
            break;
        jnode *node =
            is_block ? parse_block(p) : jparser_node(p, JNODE_PRINT, jparse_tuple(p, true));
        node->line = token.line;
        end = jnode_append(end, node);
        expect_close(p);
    }
    jrun_leave(p->run);
    return first;
}

const jnode *jparse(jrun *run, slice source) {
    jparser p = {.run = run, .lexer = jlexer_start(run, source)};
    jparser_take(&p);
    jnode *root = jparser_node(&p, JNODE_CLAUSE, NULL);
    jcontext outer = jparser_open_scope(&p);
    root->body = parse_statements(&p, "");
    root->scope = jparser_close_scope(&p, outer);
    jparser_link(&p);
    return root;
}
