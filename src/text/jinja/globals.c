/* The functions that every template can call. */
#include "os/calendar.h"
#include "text/jinja/builtins.h"
#include "text/jinja/iterate.h"
#include "text/jinja/number.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

static jvalue make_range(const jcall *call) {
    jrun *run = call->run;
    bool has_start = call->arg[1].kind != J_ABSENT;
    int64_t start = has_start ? jneed_integer(run, call->arg[0]) : 0;
    int64_t stop = jneed_integer(run, call->arg[has_start]);
    int64_t step = jneed_integer(run, jarg_or(call, 2, jint(1))), span;
    if (step == 0) JFAIL(run, "a range's step is zero");
    if (__builtin_sub_overflow(stop, start, &span)) jnumber_too_large(run);
    int64_t count =
        span != 0 && (span < 0) == (step < 0) ? (span + (span < 0 ? 1 : -1)) / step : -1;
    if (count >= JINJA_MAX_RANGE) jrun_over_limit(run, JINJA_MAX_RANGE, "numbers in a range");
    return (jvalue){.kind = J_RANGE,
                    .typed = call->arg[0].typed || call->arg[1].typed || call->arg[2].typed,
                    .size = (uint32_t)(count + 1),
                    .integer = start,
                    .step = step};
}

static void put_pairs(jrun *run, jdict *dict, jvalue source) {
    if (source.kind == J_UNDEFINED) jwrong_type(run, source, "a dict or a list of pairs");
    jvalue pairs =
        source.kind == J_DICT ? jdict_list(run, source.dict, J_ITEMS) : jlist(run, source);
    for (size_t i = 0; i < pairs.size; i++) {
        jvalue pair = jlist(run, pairs.items[i]);
        if (pair.size != 2) JFAIL(run, "expected a pair, but found %u items", pair.size);
        jrun_spend(run, COST_OPERATION);
        jdict_put(run, dict, pair.items[0], pair.items[1]);
    }
}

static jvalue make_dict(const jcall *call) {
    jrun *run = call->run;
    const jarguments *given = call->all;
    if (given->list.size > 1) JFAIL(run, "too many arguments for a dict or a namespace");
    jvalue result = jdict_new(run);
    if (given->list.size) put_pairs(run, result.dict, given->list.items[0]);
    for (size_t i = 0; i < given->named.count; i++)
        jdict_put(run, result.dict, given->named.entries[i].key, given->named.entries[i].value);
    return result;
}

static jvalue make_namespace(const jcall *call) {
    jvalue result = make_dict(call);
    for (size_t i = 0; i < result.dict->count; i++)
        jnamespace_check_name(call->run, result.dict->entries[i].key);
    result.kind = J_NAMESPACE;
    return result;
}

static jvalue raise_exception(const jcall *call) {
    jrun_stop(call->run, KEEL_ERROR_ARGUMENT, "the template refuses: %s",
              jtext_utf8(call->run, jstr(call->run, call->arg[0])));
}

static jvalue strftime_now(const jcall *call) {
    jrun *run = call->run;
    jvalue format = jneed_string(run, call->arg[0]);
    jrun_spend(run, (format.size + 10) * (size_t)COST_NUMBER_TEXT);
    for (size_t i = 0; i < format.size; i++) {
        if (jtext_at(format, i) != '%') continue;
        i += 1 + (jtext_at(format, i + 1) == '-');
        /* The others, such as %f and %Z, are Python's own. */
        if (!jchar_among(jtext_at(format, i), "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%"))
            JUNSUPPORTED(run, "the date format '%s'", jtext_utf8(run, format));
    }
    size_t size = 16 * format.size + 1;
    char *text = jrun_alloc(run, size, 1);
    if (!calendar_format_now(jtext_utf8(run, format), text, size))
        JFAIL(run, "cannot tell the date");
    return jtext_decode(run, slice_of(text), jtext_any_typed(run, format));
}

const jbuiltin jglobals[] = {
    {"range", make_range, "_ _ _", 1, 0},
    {"dict", make_dict, "*", 0, 0},
    {"namespace", make_namespace, "*", 0, 0},
    {"raise_exception", raise_exception, "message", 1, 0},
    {"strftime_now", strftime_now, "format", 1, 0},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
