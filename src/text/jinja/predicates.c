/* What Jinja calls tests: the names that may follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/iterate.h"
#include "text/jinja/letters.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#define KIND(name) (1 << J_##name)

static jvalue has_kind(const jcall *call) {
    return jbool(call->variant & 1 << call->self.kind);
}

static jvalue is_bool(const jcall *call) {
    return jbool(call->self.kind == J_BOOL && call->self.integer == call->variant);
}

static jvalue is_iterable(const jcall *call) {
    return jbool(jis_iterable(call->self));
}

static jvalue is_escaped(const jcall *call) {
    return jbool(call->self.markup);
}

static jvalue leaves_remainder(const jcall *call) {
    jvalue remainder = joperate(call->run, J_MODULO, call->self, jarg_or(call, 0, jint(2)));
    return jbool(jequal(call->run, remainder, jint(call->variant)));
}

static jvalue compares(const jcall *call) {
    return joperate(call->run, call->variant, call->self, call->arg[0]);
}

static jvalue is_same(const jcall *call) {
    jvalue a = call->self, b = call->arg[0];
    if (a.kind != b.kind) return jbool(false);
    if (a.kind == J_DICT || a.kind == J_NAMESPACE) return jbool(a.dict == b.dict);
    if (a.kind != J_NONE && a.kind != J_BOOL)
        JUNSUPPORTED(call->run, "'sameas' on %s", jtype_name(a));
    return jbool(jequal(call->run, a, b));
}

static jvalue has_case(const jcall *call) {
    return jbool(jtext_in_class(call->run, jstr(call->run, call->self), call->variant));
}

const jbuiltin jtests[] = {
    {"defined", has_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", 0, KIND(UNDEFINED)},
    {"none", has_kind, "", 0, KIND(NONE)},
    {"boolean", has_kind, "", 0, KIND(BOOL)},
    {"integer", has_kind, "", 0, KIND(INT)},
    {"float", has_kind, "", 0, KIND(FLOAT)},
    {"number", has_kind, "", 0, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", has_kind, "", 0, KIND(STRING)},
    {"mapping", has_kind, "", 0, KIND(DICT)},
    {"sequence", has_kind, "", 0,
     KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT) | KIND(UNDEFINED)},
    {"callable", has_kind, "", 0, KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP) | KIND(UNDEFINED)},
    {"iterable", is_iterable, "", 0, 0},
    {"escaped", is_escaped, "", 0, 0},
    {"true", is_bool, "", 0, true},
    {"false", is_bool, "", 0, false},
    {"odd", leaves_remainder, "", 0, 1},
    {"even", leaves_remainder, "", 0, 0},
    {"divisibleby", leaves_remainder, "num", 1, 0},
    {"lower", has_case, "", 0, J_IS_LOWER},
    {"upper", has_case, "", 0, J_IS_UPPER},
    {"sameas", is_same, "other", 1, 0},
    {"in", compares, "seq", 1, J_IN},
    {"==", compares, "_", 1, J_EQ},
    {"eq", compares, "_", 1, J_EQ},
    {"equalto", compares, "_", 1, J_EQ},
    {"!=", compares, "_", 1, J_NE},
    {"ne", compares, "_", 1, J_NE},
    {"<", compares, "_", 1, J_LT},
    {"lt", compares, "_", 1, J_LT},
    {"lessthan", compares, "_", 1, J_LT},
    {"<=", compares, "_", 1, J_LE},
    {"le", compares, "_", 1, J_LE},
    {">", compares, "_", 1, J_GT},
    {"gt", compares, "_", 1, J_GT},
    {"greaterthan", compares, "_", 1, J_GT},
    {">=", compares, "_", 1, J_GE},
    {"ge", compares, "_", 1, J_GE},
    {0},
};
