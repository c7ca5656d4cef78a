/* Filters that work on one string, number or value. */
#include <math.h>

#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/iterate.h"
#include "text/jinja/letters.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

static jvalue constant(jrun *run, const char *text) {
    return jtext_decode(run, slice_of(text), false);
}

static jvalue to_string(const jcall *call) {
    return jstr(call->run, call->self);
}

static jvalue safe(const jcall *call) {
    jvalue string = to_string(call);
    string.markup = true;
    return string;
}

static jvalue escape(const jcall *call) {
    return jescape(call->run, call->self);
}

static jvalue fall_back(const jcall *call) {
    bool missing = call->self.kind == J_UNDEFINED || (jtruth(call->arg[1]) && !jtruth(call->self));
    return missing ? jarg_or(call, 0, JEMPTY_STRING) : call->self;
}

static jvalue trim(const jcall *call) {
    return jtext_strip(call->run, to_string(call), call->arg[0], J_BOTH);
}

static jvalue recase(const jcall *call) {
    jvalue string = jtext_recase(call->run, to_string(call), call->variant);
    string.markup = call->self.markup;
    return string;
}

static bool parts_words(jchar c) {
    return jchar_is_space(c) || jchar_among(c, "-({[<");
}

/* Its idea of a word is not that of the method. */
static jvalue title(const jcall *call) {
    jrun *run = call->run;
    jvalue string = to_string(call);
    size_t mark = jtext_begin(run);
    for (size_t start = 0, end = 1; start < string.size; start = end++) {
        while (end < string.size && !parts_words(string.chars[end - 1])) end++;
        jrun_spend(run, COST_OPERATION);
        jtext_put(run, jtext_recase(run, jpart(string, start, start + 1), J_UPPER));
        jtext_put(run, jtext_recase(run, jpart(string, start + 1, end), J_LOWER));
    }
    return jtext_end(run, mark);
}

static jvalue replace(const jcall *call) {
    jrun *run = call->run;
    jvalue string = to_string(call), old = jstr(run, call->arg[0]), fresh = jstr(run, call->arg[1]);
    return jtext_replace(run, string, old, fresh,
                         jis_given(call->arg[2]) ? jneed_integer(run, call->arg[2]) : -1);
}

static jvalue indentation(jrun *run, jvalue width) {
    if (width.kind == J_STRING) return jplain(run, width);
    return joperate(run, J_MULTIPLY, constant(run, " "), width);
}

static jvalue indent(const jcall *call) {
    jrun *run = call->run;
    jvalue margin = indentation(run, jarg_or(call, 0, jint(4)));
    jvalue string = jplain(run, jneed_string(run, call->self));
    jvalue lines = jtext_lines(run, jconcat(run, string, constant(run, "\n")), false);
    size_t mark = jtext_begin(run);
    for (size_t i = 0; i < lines.size; i++) {
        if (i) jtext_put_char(run, '\n');
        if (i ? lines.items[i].size || jtruth(call->arg[2]) : jtruth(call->arg[1]))
            jtext_put(run, margin);
        jtext_put(run, lines.items[i]);
    }
    return jtext_end(run, mark);
}

static jvalue format(const jcall *call) {
    jrun *run = call->run;
    jdict named = call->all->named;
    jvalue values = call->all->list;
    values.kind = J_TUPLE;
    if (named.count && values.size)
        JFAIL(run, "'format' takes values by name or by position, not both");
    if (named.count) values = (jvalue){.kind = J_DICT, .dict = &named};
    return jformat_percent(run, to_string(call), values);
}

static jvalue to_json(const jcall *call) {
    jrun *run = call->run;
    jjson_style style = {.ascii = jtruth(call->arg[0]), .sorted = jtruth(call->arg[3])};
    if (jis_given(call->arg[1]) && call->self.kind != J_STRING)
        style.indent = indentation(run, call->arg[1]);
    if (jis_given(call->arg[2])) {
        jvalue separators = jlist(run, call->arg[2]);
        if (separators.size != 2) JFAIL(run, "'tojson' needs two separators");
        style.comma = jneed_string(run, separators.items[0]);
        style.colon = jneed_string(run, separators.items[1]);
    } else {
        style.comma = constant(run, style.indent.kind == J_ABSENT ? ", " : ",");
        style.colon = constant(run, ": ");
    }
    size_t mark = jtext_begin(run);
    jput_json(run, call->self, &style);
    return jtext_end(run, mark);
}

/* JABSENT if `v` neither is nor spells a number. */
static jvalue as_number(jrun *run, jvalue v, bool try_integer) {
    if (v.kind == J_UNDEFINED) jwrong_type(run, v, "a number");
    if (v.kind != J_STRING) return jis_number(v) ? v : JABSENT;
    v = jtext_strip(run, v, JABSENT, J_BOTH);
    jvalue number = try_integer ? jnumber_parse_int(run, v, 10) : JABSENT;
    if (number.kind == J_ABSENT) number = jnumber_parse_float(run, v);
    number.typed = jtext_any_typed(run, v);
    return number;
}

static jvalue to_int(const jcall *call) {
    if (!jequal(call->run, jarg_or(call, 1, jint(10)), jint(10)))
        JUNSUPPORTED(call->run, "'int' in a base other than 10");
    jvalue number = as_number(call->run, call->self, true);
    if (number.kind == J_ABSENT || isnan(jreal(number)) ||
        (call->self.kind == J_STRING && isinf(jreal(number))))
        return jarg_or(call, 0, jint(0));
    return jnumber_to_int(call->run, number);
}

static jvalue to_float(const jcall *call) {
    jvalue number = as_number(call->run, call->self, false);
    if (number.kind == J_ABSENT) return jarg_or(call, 0, jfloat(0));
    return joperate(call->run, J_MULTIPLY, number, jfloat(1));
}

static jvalue absolute(const jcall *call) {
    if (!jis_number(call->self)) jwrong_type(call->run, call->self, "a number");
    return joperate(call->run, J_MULTIPLY, call->self, jint(signbit(jreal(call->self)) ? -1 : 1));
}

static jvalue round_number(const jcall *call) {
    jrun *run = call->run;
    jvalue number = call->self;
    if (!jis_number(number)) jwrong_type(run, number, "a number");
    int64_t places = jneed_integer(run, jarg_or(call, 0, jint(0)));
    if (places < 0) JUNSUPPORTED(run, "rounding to a negative precision");
    jvalue method = jneed_string(run, jarg_or(call, 1, constant(run, "common")));
    if (jtext_is(method, "common")) {
        if (number.kind != J_FLOAT) return jnumber_to_int(run, number);
        jvalue pattern = jformat_percent(run, constant(run, "%%.%df"), jint(places));
        return as_number(run, jformat_percent(run, pattern, number), false);
    }
    if (jtext_word_number(method, "ceil floor") < 0) JFAIL(run, "'round' has no such method");
    jvalue scale = joperate(run, J_POWER, jint(10), jint(places));
    number = joperate(run, J_MULTIPLY, number, scale);
    if (number.kind == J_FLOAT)
        number.real = (jtext_is(method, "ceil") ? ceil : floor)(number.real);
    return joperate(run, J_DIVIDE, jnumber_to_int(run, number), scale);
}

const jbuiltin jscalar_filters[] = {
    {"abs", absolute, "", 0, 0},
    {"capitalize", recase, "", 0, J_CAPITALIZE},
    {"d", fall_back, "default_value boolean", 0, 0},
    {"default", fall_back, "default_value boolean", 0, 0},
    {"e", escape, "", 0, 0},
    {"escape", escape, "", 0, 0},
    {"float", to_float, "default", 0, 0},
    {"format", format, "*", 0, 0},
    {"indent", indent, "width first blank", 0, 0},
    {"int", to_int, "default base", 0, 0},
    {"lower", recase, "", 0, J_LOWER},
    {"replace", replace, "old new count", 2, 0},
    {"round", round_number, "precision method", 0, 0},
    {"safe", safe, "", 0, 0},
    {"string", to_string, "", 0, 0},
    {"title", title, "", 0, 0},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys", 0, 0},
    {"trim", trim, "chars", 0, 0},
    {"upper", recase, "", 0, J_UPPER},
    {0},
};
