#include "text/jinja/parser.h"

#include "text/jinja/text.h"

jtoken jparser_take(jparser *p) {
    jtoken taken = p->token;
    p->token = jlexer_next(&p->lexer);
    return taken;
}

jtoken jparser_peek(const jparser *p) {
    jlexer ahead = p->lexer;
    return jlexer_next(&ahead);
}

void jparser_unexpected(jparser *p, const char *wanted) {
    static const char *const kinds[] = {[JTOKEN_END] = "the end of the template",
                                        [JTOKEN_CLOSE] = "the end of the tag",
                                        [JTOKEN_STRING] = "a string",
                                        [JTOKEN_NUMBER] = "a number"};
    p->run->line = p->token.line;
    if (kinds[p->token.kind])
        JFAIL(p->run, "expected %s, but found %s", wanted, kinds[p->token.kind]);
    JFAIL(p->run, "expected %s, but found '%s'", wanted, jtext_utf8(p->run, p->token.value));
}

bool jtoken_is(jtoken token, const char *text) {
    return (token.kind == JTOKEN_NAME || token.kind == JTOKEN_SYMBOL) &&
           jtext_is(token.value, text);
}

bool jparser_accept(jparser *p, const char *text) {
    if (!jtoken_is(p->token, text)) return false;
    jparser_take(p);
    return true;
}

void jparser_expect(jparser *p, const char *text) {
    if (jparser_accept(p, text)) return;
    size_t size = strlen(text);
    char *quoted = jrun_alloc(p->run, size + 3, 1);
    quoted[0] = quoted[size + 1] = '\'';
    for (size_t i = 0; i < size; i++) quoted[i + 1] = text[i];
    jparser_unexpected(p, quoted);
}

jvalue jparser_name(jparser *p) {
    if (p->token.kind != JTOKEN_NAME) jparser_unexpected(p, "a name");
    return jparser_take(p).value;
}

jnode *jparser_node(jparser *p, jnode_kind kind, jnode *operand) {
    jnode *node = JNEW(p->run, jnode);
    *node = (jnode){.kind = kind, .line = p->token.line, .operand = operand};
    return node;
}

jnode **jnode_append(jnode **end, jnode *node) {
    *end = node;
    return &node->next;
}

/* Until the scopes are linked, the sign of a name's number says if it was assigned first. */
static uint32_t slot_number(jvalue entry) {
    return (uint32_t)(entry.integer < 0 ? ~entry.integer : entry.integer);
}

uint32_t jparser_mention(jparser *p, jvalue name, bool assigns) {
    jdict *slots = &p->context.scope->slots;
    jvalue known = jdict_get(p->run, slots, name);
    if (known.kind != J_ABSENT) return slot_number(known);
    int64_t slot = slots->count;
    jdict_put(p->run, slots, name, jint(assigns && !p->context.conditional ? ~slot : slot));
    return (uint32_t)slot;
}

jcontext jparser_open_scope(jparser *p) {
    jcontext outer = p->context;
    jscope *scope = JNEW(p->run, jscope);
    *scope = (jscope){.parent = outer.scope, .older = p->newest};
    p->context.scope = p->newest = scope;
    p->context.conditional = false;
    p->context.unknown = NULL;
    return outer;
}

jscope *jparser_close_scope(jparser *p, jcontext outer) {
    const jnode *unknown = p->context.unknown;
    if (unknown) {
        p->run->line = unknown->line;
        jbuiltin_unknown(p->run, unknown->kind == JNODE_TEST ? "test" : "filter", unknown->value);
    }
    jscope *scope = p->context.scope;
    p->context = outer;
    return scope;
}

static jsymbol link_symbol(jrun *run, const jscope *scope, jentry entry) {
    uint32_t hops = 1;
    for (const jscope *outer = scope->parent; outer; outer = outer->parent, hops++) {
        jrun_spend(run, COST_OPERATION);
        jvalue found = jdict_get(run, &outer->slots, entry.key);
        if (found.kind != J_ABSENT)
            return (jsymbol){.hops = hops, .outer_slot = slot_number(found)};
    }
    return (jsymbol){.name = entry.key, .assigned_first = entry.value.integer < 0};
}

void jparser_link(jparser *p) {
    for (jscope *scope = p->newest; scope; scope = scope->older) {
        scope->symbols = jrun_alloc(p->run, scope->slots.count, sizeof *scope->symbols);
        for (size_t i = 0; i < scope->slots.count; i++)
            scope->symbols[i] = link_symbol(p->run, scope, scope->slots.entries[i]);
    }
}
