#include "text/jinja/builtins.h"

#include "text/jinja/text.h"

const jbuiltin *jbuiltin_find(jrun *run, const jbuiltin *table, jvalue name) {
    jchar first = jtext_at(name, 0);
    for (; table->name; table++) {
        jrun_spend(run, 1);
        if ((uint8_t)table->name[0] == first && jtext_is(name, table->name)) return table;
    }
    return NULL;
}

const jbuiltin *jfilter_find(jrun *run, jvalue name) {
    const jbuiltin *found = jbuiltin_find(run, jscalar_filters, name);
    return found ? found : jbuiltin_find(run, jsequence_filters, name);
}

void jbuiltin_unknown(jrun *run, const char *what, jvalue name) {
    JUNSUPPORTED(run, "the %s '%s'", what, jtext_utf8(run, name));
}

static void bind_arguments(const jbuiltin *builtin, jcall *call) {
    jrun *run = call->run;
    const jarguments *given = call->all;
    size_t most = builtin->parameters[0] != '\0';
    for (const char *at = builtin->parameters; *at; at++) most += *at == ' ';
    if (given->list.size > most) JFAIL(run, "too many arguments for '%s'", builtin->name);
    for (size_t i = 0; i < given->list.size; i++) call->arg[i] = given->list.items[i];
    for (size_t i = 0; i < given->named.count; i++) {
        jentry entry = given->named.entries[i];
        int at = jtext_word_number(entry.key, builtin->parameters);
        if (at < 0 || jtext_is(entry.key, "_") || call->arg[at].kind != J_ABSENT)
            JFAIL(run, "'%s' cannot take the argument '%s'", builtin->name,
                  jtext_utf8(run, entry.key));
        call->arg[at] = entry.value;
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->arg[i].kind == J_ABSENT) JFAIL(run, "too few arguments for '%s'", builtin->name);
}

jvalue jbuiltin_call(jrun *run, const jbuiltin *builtin, jvalue self, const jarguments *arguments) {
    if (!builtin->function) JUNSUPPORTED(run, "the function '%s'", builtin->name);
    jcall call = {.run = run, .self = self, .all = arguments, .variant = builtin->variant};
    jrun_enter(run);
    if (builtin->parameters[0] != '*') bind_arguments(builtin, &call);
    jvalue result = builtin->function(&call);
    jrun_leave(run);
    return result;
}
