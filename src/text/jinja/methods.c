/* Which methods each kind of value has, and those of dicts, lists and loops. */
#include "text/jinja/builtins.h"
#include "text/jinja/iterate.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

static jvalue copy(const jcall *call) {
    return call->self;
}

static jvalue get(const jcall *call) {
    jvalue found = jdict_get(call->run, call->self.dict, call->arg[0]);
    return found.kind == J_ABSENT ? jarg_or(call, 1, JNONE) : found;
}

static jvalue view(const jcall *call) {
    jvalue list = jdict_list(call->run, call->self.dict, call->variant);
    list.kind = J_VIEW;
    return list;
}

static jvalue count(const jcall *call) {
    int64_t found = 0;
    for (size_t i = 0; i < call->self.size; i++)
        found += jequal(call->run, jitem_at(call->self, i), call->arg[0]);
    return jint(found);
}

static jvalue index_of(const jcall *call) {
    if (call->arg[1].kind != J_ABSENT) JUNSUPPORTED(call->run, "'index' on part of a list");
    for (uint32_t i = 0; i < call->self.size; i++)
        if (jequal(call->run, jitem_at(call->self, i), call->arg[0])) return jint(i);
    JFAIL(call->run, "'index' did not find its item");
}

static jvalue cycle(const jcall *call) {
    jvalue choices = call->all->list;
    if (!choices.size || call->all->named.count)
        JFAIL(call->run, "'cycle' needs values by position");
    return choices.items[(call->self.loop->turns - 1) % choices.size];
}

static jvalue changed(const jcall *call) {
    jloop *loop = call->self.loop;
    if (call->all->named.count) JFAIL(call->run, "'changed' needs values by position");
    bool differs = !jequal(call->run, loop->last_changed, call->all->list);
    loop->last_changed = call->all->list;
    return jbool(differs);
}

static const jbuiltin dict_methods[] = {
    {"copy", copy, "", 0, 0},
    {"get", get, "_ _", 1, 0},
    {"items", view, "", 0, J_ITEMS},
    {"keys", view, "", 0, J_KEYS},
    {"values", view, "", 0, J_VALUES},
    {.name = "fromkeys"},
    {0},
};

/* Tuples and ranges have all but the first. */
static const jbuiltin list_methods[] = {
    {"copy", copy, "", 0, 0},
    {"count", count, "_", 1, 0},
    {"index", index_of, "_ _ _", 1, 0},
    {0},
};

static const jbuiltin loop_methods[] = {
    {"changed", changed, "*", 0, 0},
    {"cycle", cycle, "*", 0, 0},
    {0},
};

#define NUMBER_ATTRIBUTES "as_integer_ratio conjugate imag real"
#define INTEGER_ATTRIBUTES \
    NUMBER_ATTRIBUTES " bit_count bit_length denominator from_bytes numerator to_bytes"

static const struct {
    const jbuiltin *methods;
    const char *forbidden;   /* by the sandbox, since they change their owner */
    const char *unsupported; /* Python has them, so they must not pass for undefined */
} attributes[J_FUNCTION + 1] = {
    [J_BOOL] = {.unsupported = INTEGER_ATTRIBUTES},
    [J_INT] = {.unsupported = INTEGER_ATTRIBUTES},
    [J_FLOAT] = {.unsupported = NUMBER_ATTRIBUTES " fromhex hex is_integer"},
    [J_STRING] = {jstring_methods, NULL,
                  "casefold center encode expandtabs format_map isascii isdecimal isidentifier "
                  "isnumeric isprintable istitle ljust maketrans rjust swapcase translate zfill"},
    [J_LIST] = {list_methods, "append clear extend insert pop remove reverse sort", NULL},
    [J_TUPLE] = {.methods = list_methods + 1},
    [J_VIEW] = {.unsupported = "isdisjoint mapping"},
    [J_RANGE] = {list_methods + 1, NULL, "start step stop"},
    [J_DICT] = {dict_methods, "clear pop popitem setdefault update", NULL},
    [J_GENERATOR] = {.unsupported = "close send throw"},
    [J_LOOP] = {.methods = loop_methods},
    [J_MACRO] = {.unsupported = "arguments caller catch_kwargs catch_varargs name"},
    [J_FUNCTION] = {.unsupported = "fromkeys"},
};

static bool is_among(jrun *run, jvalue name, const char *words) {
    if (!words) return false;
    jrun_spend(run, strlen(words) / 2);
    return jtext_word_number(name, words) >= 0;
}

jvalue jmethod_of(jrun *run, jvalue owner, jvalue name) {
    const jbuiltin *table = attributes[owner.kind].methods;
    const jbuiltin *method = table ? jbuiltin_find(run, table, name) : NULL;
    if (method) {
        jvalue *self = JNEW(run, jvalue);
        *self = jplain(run, owner);
        return (jvalue){.kind = J_FUNCTION, .function = method, .self = self};
    }
    if (is_among(run, name, attributes[owner.kind].unsupported))
        JUNSUPPORTED(run, "'%s' of %s", jtext_utf8(run, name), jtype_name(owner));
    if (!is_among(run, name, attributes[owner.kind].forbidden)) return JABSENT;
    jvalue hidden = jundefined(name);
    hidden.forbidden = true;
    return hidden;
}
