/* The methods of Python's str. */
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/iterate.h"
#include "text/jinja/letters.h"
#include "text/jinja/operators.h"
#include "text/jinja/text.h"

enum { MUST_FIND = 4 }; /* beside a jsides */

static jvalue strip(const jcall *call) {
    return jtext_strip(call->run, call->self, call->arg[0], call->variant);
}

static jvalue recase(const jcall *call) {
    return jtext_recase(call->run, call->self, call->variant);
}

static jvalue in_class(const jcall *call) {
    return jbool(jtext_in_class(call->run, call->self, call->variant));
}

static jvalue string_arg(const jcall *call, int index) {
    return jneed_string(call->run, call->arg[index]);
}

static int64_t integer_arg(const jcall *call, int index, int64_t fallback) {
    return jneed_integer(call->run, jarg_or(call, index, jint(fallback)));
}

static jvalue replace(const jcall *call) {
    return jtext_replace(call->run, call->self, string_arg(call, 0), string_arg(call, 1),
                         integer_arg(call, 2, -1));
}

/* The part between the optional arguments `start` and `end`. False if they are crossed. */
static bool search_window(const jcall *call, jvalue *window, int64_t *offset) {
    jrun *run = call->run;
    int64_t size = call->self.size, bounds[] = {0, size};
    for (int i = 0; i < 2; i++) {
        if (jis_given(call->arg[i + 1])) bounds[i] = jneed_integer(run, call->arg[i + 1]);
        if (bounds[i] < 0) bounds[i] = MAX(bounds[i] + size, 0);
    }
    *offset = bounds[0];
    if (bounds[0] > MIN(bounds[1], size)) return false;
    *window = jpart(call->self, bounds[0], MIN(bounds[1], size));
    return true;
}

static bool has_affix(jrun *run, jvalue string, jvalue affix, jsides side) {
    return affix.size <= string.size &&
           jtext_matches(run, string, side == J_LEFT ? 0 : string.size - affix.size, affix);
}

static jvalue starts_or_ends(const jcall *call) {
    jvalue window, given = call->arg[0];
    int64_t offset;
    bool open = search_window(call, &window, &offset), several = given.kind == J_TUPLE;
    for (size_t i = 0; i < (several ? given.size : 1); i++) {
        jrun_spend(call->run, COST_OPERATION);
        jvalue affix = jneed_string(call->run, several ? given.items[i] : given);
        if (open && has_affix(call->run, window, affix, call->variant)) return jbool(true);
    }
    return jbool(false);
}

static jvalue remove_affix(const jcall *call) {
    jvalue string = call->self, affix = string_arg(call, 0);
    if (!has_affix(call->run, string, affix, call->variant)) return string;
    return call->variant == J_LEFT ? jpart(string, affix.size, string.size)
                                   : jpart(string, 0, string.size - affix.size);
}

static int64_t find_from(jrun *run, jvalue string, jvalue part, int side) {
    return side & J_LEFT ? jtext_find(run, string, part, 0) : jtext_find_last(run, string, part);
}

static jvalue find(const jcall *call) {
    jvalue window, part = string_arg(call, 0);
    int64_t offset;
    int64_t at = search_window(call, &window, &offset)
                     ? find_from(call->run, window, part, call->variant)
                     : -1;
    if (at < 0 && (call->variant & MUST_FIND)) JFAIL(call->run, "'index' did not find its text");
    return jint(at < 0 ? -1 : offset + at);
}

static jvalue count(const jcall *call) {
    jvalue window, part = string_arg(call, 0);
    int64_t found = 0, at;
    if (!search_window(call, &window, &at)) return jint(0);
    for (at = 0; (at = jtext_find(call->run, window, part, at)) >= 0; at += MAX(part.size, 1))
        found++;
    return jint(found);
}

static int64_t find_space(jrun *run, jvalue string, jsides side) {
    for (size_t i = 0; i < string.size; i++) {
        size_t at = side == J_LEFT ? i : string.size - 1 - i;
        jrun_spend(run, 2);
        if (jchar_is_space(string.chars[at])) return (int64_t)at;
    }
    return -1;
}

static jvalue need_separator(const jcall *call) {
    if (string_arg(call, 0).size == 0) JFAIL(call->run, "the separator is empty");
    return call->arg[0];
}

static jvalue split(const jcall *call) {
    jrun *run = call->run;
    jsides side = call->variant;
    bool on_space = !jis_given(call->arg[0]);
    jvalue separator = on_space ? JEMPTY_STRING : need_separator(call);
    jvalue rest = call->self, parts = JEMPTY_LIST;
    for (int64_t most = integer_arg(call, 1, -1);;) {
        if (on_space) rest = jtext_strip(run, rest, JABSENT, side);
        if (parts.size == most) break;
        int64_t at = on_space ? find_space(run, rest, side) : find_from(run, rest, separator, side);
        if (at < 0) break;
        jvalue before = jpart(rest, 0, at);
        jvalue after = jpart(rest, at + (on_space ? 1 : separator.size), rest.size);
        jpush(run, &parts, side == J_LEFT ? before : after);
        rest = side == J_LEFT ? after : before;
    }
    if (rest.size || !on_space) jpush(run, &parts, rest);
    return side == J_LEFT ? parts : jget_slice(run, parts, JABSENT, JABSENT, jint(-1));
}

static jvalue partition(const jcall *call) {
    jvalue string = call->self, separator = need_separator(call);
    int64_t at = find_from(call->run, string, separator, call->variant);
    size_t start = at >= 0 ? (size_t)at : call->variant == J_LEFT ? string.size : 0;
    size_t end = start + (at >= 0 ? separator.size : 0);
    jvalue parts = jpair(call->run, jpart(string, 0, start), jpart(string, start, end));
    jpush(call->run, &parts, jpart(string, end, string.size));
    return parts;
}

static jvalue split_lines(const jcall *call) {
    return jtext_lines(call->run, call->self, integer_arg(call, 0, 0) != 0);
}

static jvalue join(const jcall *call) {
    jrun *run = call->run;
    jvalue items = jlist(run, call->arg[0]);
    size_t mark = jtext_begin(run);
    jrun_spend(run, items.size * (size_t)COST_OPERATION);
    for (size_t i = 0; i < items.size; i++) {
        if (i) jtext_put(run, call->self);
        jtext_put(run, jneed_string(run, items.items[i]));
    }
    return jtext_end(run, mark);
}

static jvalue format(const jcall *call) {
    return jformat_braces(call->run, call->self, call->all);
}

const jbuiltin jstring_methods[] = {
    {"capitalize", recase, "", 0, J_CAPITALIZE},
    {"count", count, "_ _ _", 1, 0},
    {"endswith", starts_or_ends, "_ _ _", 1, J_RIGHT},
    {"find", find, "_ _ _", 1, J_LEFT},
    {"format", format, "*", 0, 0},
    {"index", find, "_ _ _", 1, J_LEFT | MUST_FIND},
    {"isalnum", in_class, "", 0, J_IS_ALNUM},
    {"isalpha", in_class, "", 0, J_IS_ALPHA},
    {"isdigit", in_class, "", 0, J_IS_DIGIT},
    {"islower", in_class, "", 0, J_IS_LOWER},
    {"isspace", in_class, "", 0, J_IS_SPACE},
    {"isupper", in_class, "", 0, J_IS_UPPER},
    {"join", join, "_", 1, 0},
    {"lower", recase, "", 0, J_LOWER},
    {"lstrip", strip, "_", 0, J_LEFT},
    {"partition", partition, "_", 1, J_LEFT},
    {"removeprefix", remove_affix, "_", 1, J_LEFT},
    {"removesuffix", remove_affix, "_", 1, J_RIGHT},
    {"replace", replace, "_ _ _", 2, 0},
    {"rfind", find, "_ _ _", 1, J_RIGHT},
    {"rindex", find, "_ _ _", 1, J_RIGHT | MUST_FIND},
    {"rpartition", partition, "_", 1, J_RIGHT},
    {"rsplit", split, "sep maxsplit", 0, J_RIGHT},
    {"rstrip", strip, "_", 0, J_RIGHT},
    {"split", split, "sep maxsplit", 0, J_LEFT},
    {"splitlines", split_lines, "keepends", 0, 0},
    {"startswith", starts_or_ends, "_ _ _", 1, J_LEFT},
    {"strip", strip, "_", 0, J_BOTH},
    {"title", recase, "", 0, J_TITLE},
    {"upper", recase, "", 0, J_UPPER},
    {0},
};
