/* Filters, tests, methods and global functions: each is a row in a table. */
#pragma once

#include "text/jinja/dict.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jvalue list;
    jdict named;
} jarguments;

typedef struct {
    jrun *run;
    jvalue self;                      /* what is filtered or tested, or a method's owner */
    jvalue arg[JINJA_MAX_PARAMETERS]; /* by parameter; JABSENT if not given */
    const jarguments *all;
    int variant;
} jcall;

typedef struct jbuiltin {
    const char *name;
    jvalue (*function)(const jcall *call); /* NULL if Python has it, and keel does not */
    const char *parameters; /* names, or "_" for one given only by position; "*" takes anything */
    int required;
    int variant; /* tells apart the rows that share a function */
} jbuiltin;

/* Each table ends with a row that has no name. */
extern const jbuiltin jscalar_filters[], jsequence_filters[], jtests[], jglobals[],
    jstring_methods[];

/* NULL if there is none. */
const jbuiltin *jbuiltin_find(jrun *run, const jbuiltin *table, jvalue name);
const jbuiltin *jfilter_find(jrun *run, jvalue name);

/* `what` is "filter" or "test". */
_Noreturn void jbuiltin_unknown(jrun *run, const char *what, jvalue name);

jvalue jbuiltin_call(jrun *run, const jbuiltin *builtin, jvalue self, const jarguments *arguments);

/* JABSENT if `owner` has no method of that name. */
jvalue jmethod_of(jrun *run, jvalue owner, jvalue name);

static inline jvalue jarg_or(const jcall *call, int index, jvalue fallback) {
    return call->arg[index].kind == J_ABSENT ? fallback : call->arg[index];
}
