/* The tree that the parser builds and the evaluator walks. */
#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

/* Beside each kind are the fields that it uses. */
typedef enum {
    JNODE_CONSTANT,  /* value */
    JNODE_VARIABLE,  /* value is its name; slot */
    JNODE_LIST,      /* items */
    JNODE_TUPLE,     /* items */
    JNODE_DICT,      /* items: a key, its value, and so on */
    JNODE_ATTRIBUTE, /* operand; value is the name */
    JNODE_ITEM,      /* operand; items is the key */
    JNODE_SLICE,     /* operand; items: start, stop, step */
    JNODE_CALL,      /* operand; items */
    JNODE_FILTER,    /* operand; items; builtin, or NULL if the name in value is unknown */
    JNODE_TEST,      /* as a filter */
    JNODE_NOT,       /* operand */
    JNODE_SIGN,      /* operand, times the 1 or -1 in value */
    JNODE_OR,        /* items */
    JNODE_AND,       /* items */
    JNODE_OPERATE,   /* items, each but the first with the op that is before it */
    JNODE_COMPARE,   /* likewise */
    JNODE_CHOOSE,    /* operand if test, else otherwise, which may be NULL */
    JNODE_CAPTURE,   /* body, in scope, as a string */
    JNODE_MACRO,     /* items are its parameters, each with any default as operand; body; scope */
    JNODE_NAMED,     /* an argument: operand; value is the name */

    JNODE_PRINT,  /* operand */
    JNODE_IF,     /* items: each has a test, or NULL for else, and a body */
    JNODE_FOR,    /* target in operand; body; scope, whose slot 0 is `loop`; test; otherwise */
    JNODE_CLAUSE, /* of an if or a for: any of target, test, body and scope */
    JNODE_SET,    /* target = operand */
    JNODE_BREAK,
    JNODE_CONTINUE,
} jnode_kind;

/* As in jinja2, a scope has its own slot for every name that it mentions. On entry, a slot takes
 * the value of that name in the nearest scope around it that mentions it. With no such scope, it
 * takes the caller's variable, unless the first mention is sure to assign it. */
typedef struct {
    jvalue name;
    bool assigned_first;
    uint32_t hops; /* to that scope; 0 if there is none */
    uint32_t outer_slot;
} jsymbol;

typedef struct jscope {
    struct jscope *parent;
    struct jscope *older; /* all of a template's scopes form a chain */
    jdict slots;          /* from names to their numbers */
    jsymbol *symbols;
} jscope;

typedef struct jnode {
    jnode_kind kind;
    joperator op;
    uint32_t line, slot;
    jvalue value;
    const jbuiltin *builtin;
    struct jnode *operand, *target, *test, *otherwise;
    struct jnode *items, *body; /* lists */
    struct jnode *next;
    jscope *scope;
} jnode;

/* The whole template is a clause, with a body and a scope. */
const jnode *jparse(jrun *run, slice source);

/* Leaves the output in run->pending. */
void jevaluate(jrun *run, const jnode *root, const jdict *variables);
