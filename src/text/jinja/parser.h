/* What the parsers of expressions and of statements share. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

/* What holds within one scope. */
typedef struct {
    jscope *scope;
    bool conditional;     /* within an if, so an assignment may not happen */
    const jnode *unknown; /* a filter or test that keel lacks, and that no condition guards */
    bool in_for, may_break, in_macro;
} jcontext;

typedef struct {
    jrun *run;
    jlexer lexer;
    jtoken token;
    jcontext context;
    jscope *newest;
} jparser;

jtoken jparser_take(jparser *p);
jtoken jparser_peek(const jparser *p);
_Noreturn void jparser_unexpected(jparser *p, const char *wanted);

/* `text` is a name or a symbol. */
bool jtoken_is(jtoken token, const char *text);
bool jparser_accept(jparser *p, const char *text);
void jparser_expect(jparser *p, const char *text);
jvalue jparser_name(jparser *p);

jnode *jparser_node(jparser *p, jnode_kind kind, jnode *operand);

/* Returns the list's new end. */
jnode **jnode_append(jnode **end, jnode *node);

/* The slot of `name` in the present scope. */
uint32_t jparser_mention(jparser *p, jvalue name, bool assigns);

/* Opening returns the context to go back to, and closing returns the scope. */
jcontext jparser_open_scope(jparser *p);
jscope *jparser_close_scope(jparser *p, jcontext outer);

/* Fills in the symbols, once all scopes are closed. */
void jparser_link(jparser *p);

jnode *jparse_expression(jparser *p);

/* One expression, or several with commas. Without `with_choice`, it stops at `if`. */
jnode *jparse_tuple(jparser *p, bool with_choice);
jnode *jparse_filter(jparser *p, jnode *operand);
