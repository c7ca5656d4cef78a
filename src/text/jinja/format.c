#include "text/jinja/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/jinja/number.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

enum { MAX_PRECISION = 100 };

typedef struct {
    bool left, zeros, plus, space;
    int64_t width, precision; /* -1 if not given */
    jchar type;
} conversion;

static int64_t read_count(jrun *run, jvalue pattern, size_t *at) {
    size_t start = *at;
    while (jchar_is_digit(jtext_at(pattern, *at))) ++*at;
    return *at == start ? -1 : jnumber_parse_int(run, jpart(pattern, start, *at), 10).integer;
}

static conversion read_conversion(jrun *run, jvalue pattern, size_t *at) {
    conversion c = {.precision = -1};
    for (jchar flag; jchar_among(flag = jtext_at(pattern, *at), "-0+ "); ++*at) {
        c.left |= flag == '-';
        c.zeros |= flag == '0';
        c.plus |= flag == '+';
        c.space |= flag == ' ';
    }
    c.width = read_count(run, pattern, at);
    if (jtext_at(pattern, *at) == '.') {
        ++*at;
        c.precision = read_count(run, pattern, at);
        if (c.precision < 0) c.precision = 0;
    }
    c.type = jtext_at(pattern, (*at)++);
    return c;
}

static void put_integer_digits(jrun *run, const conversion *c, jvalue v) {
    char text[MAX_PRECISION + 1];
    uint64_t size = v.integer < 0 ? -(uint64_t)v.integer : (uint64_t)v.integer;
    snprintf(text, sizeof text, c->type == 'x' ? "%.*" PRIx64 : "%.*" PRIu64,
             (int)MAX(c->precision, 1), size);
    jtext_put_ascii(run, text, v.typed);
}

static void put_float_digits(jrun *run, const conversion *c, jvalue v) {
    char text[MAX_PRECISION + 320];
    snprintf(text, sizeof text,
             c->type == 'f'   ? "%.*f"
             : c->type == 'e' ? "%.*e"
                              : "%.*g",
             (int)c->precision, fabs(jreal(v)));
    char *point = strchr(text, ','); /* in some locales */
    if (point) *point = '.';
    jrun_spend(run, strlen(text) * 4 * COST_OPERATION);
    jtext_put_ascii(run, text, v.typed);
}

static void put_padding(jrun *run, jchar c, int64_t count) {
    while (count-- > 0) jtext_put_char(run, c);
}

/* Returns the number's sign, which goes before any zeros that pad it. */
static const char *put_number_digits(jrun *run, const conversion *c, jvalue v) {
    if (!jis_number(v)) jwrong_type(run, v, "a number");
    if (c->precision > MAX_PRECISION) JUNSUPPORTED(run, "a precision over %d", MAX_PRECISION);
    jrun_spend(run, COST_NUMBER_TEXT);
    if (jchar_among(c->type, "efg")) {
        put_float_digits(run, c, v);
    } else {
        if (c->type == 'x') jneed_integer(run, v);
        v = jnumber_to_int(run, v);
        put_integer_digits(run, c, v);
    }
    return signbit(jreal(v)) && !isnan(jreal(v)) ? "-" : c->plus ? "+" : c->space ? " " : "";
}

static void put_converted(jrun *run, const conversion *c, jvalue v) {
    if (!jchar_among(c->type, "srdixefg"))
        JUNSUPPORTED(run, "a %% format other than s, r, d, i, x, e, f and g");
    bool is_text = jchar_among(c->type, "sr");
    size_t mark = jtext_begin(run);
    const char *sign = is_text ? "" : put_number_digits(run, c, v);
    if (is_text) (c->type == 's' ? jput_str : jput_repr)(run, v);
    jvalue body = jtext_end(run, mark);
    if (is_text && c->precision >= 0) body = jpart(body, 0, MIN(c->precision, body.size));
    int64_t padding = c->width - body.size - (int64_t)strlen(sign);
    bool zeros = c->zeros && !is_text;
    if (!c->left && !zeros) put_padding(run, ' ', padding);
    jtext_put_ascii(run, sign, v.typed);
    if (!c->left && zeros) put_padding(run, '0', padding);
    jtext_put(run, body);
    if (c->left) put_padding(run, ' ', padding);
}

/* Reads up to `closer`, and steps past it. */
static jvalue read_field(jrun *run, jvalue pattern, size_t *at, jchar closer) {
    size_t start = *at;
    while (*at < pattern.size && jtext_at(pattern, *at) != closer) ++*at;
    if (*at == pattern.size) JFAIL(run, "a format lacks its '%c'", (char)closer);
    return jpart(pattern, start, (*at)++);
}

static jvalue named_value(jrun *run, const jdict *dict, jvalue name) {
    jvalue found = jdict_get(run, dict, name);
    if (found.kind == J_ABSENT) JFAIL(run, "no value for '%s' in a format", jtext_utf8(run, name));
    return found;
}

static jvalue numbered_value(jrun *run, jvalue values, size_t number) {
    if (number >= values.size) JFAIL(run, "too few values for a format");
    return values.items[number];
}

jvalue jformat_percent(jrun *run, jvalue pattern, jvalue values) {
    jvalue list =
        values.kind == J_TUPLE ? values : (jvalue){.kind = J_LIST, .items = &values, .size = 1};
    size_t mark = jtext_begin(run), used = 0;
    jrun_spend(run, jplain(run, pattern).size * (size_t)COST_UNICODE);
    for (size_t at = 0; at < pattern.size;) {
        jchar c = pattern.chars[at++];
        if (CODE(c) != '%' || jtext_at(pattern, at) == '%') {
            at += CODE(c) == '%';
            jtext_put_char(run, c);
            continue;
        }
        jvalue v;
        if (jtext_at(pattern, at) == '(') {
            if (values.kind != J_DICT) jwrong_type(run, values, "a dict");
            at++;
            v = named_value(run, values.dict, read_field(run, pattern, &at, ')'));
            used = 1;
        } else {
            v = numbered_value(run, list, used++);
        }
        conversion how = read_conversion(run, pattern, &at);
        put_converted(run, &how, v);
    }
    /* Python excuses anything that might have been meant as a mapping. */
    bool may_be_unused = values.kind == J_DICT || values.kind == J_LIST || values.kind == J_RANGE ||
                         values.kind == J_UNDEFINED;
    if (used < list.size && !may_be_unused) JFAIL(run, "too many values for a format");
    return jtext_end(run, mark);
}

typedef struct {
    size_t automatic;
    bool manual;
} numbering;

static jvalue field_value(jrun *run, jvalue field, const jarguments *arguments, numbering *count) {
    for (size_t i = 0; i < field.size; i++)
        if (jchar_among(field.chars[i], "!:.[{"))
            JUNSUPPORTED(run, "the format field {%s}", jtext_utf8(run, field));
    size_t at = 0;
    int64_t number = read_count(run, field, &at);
    if (at < field.size) return named_value(run, &arguments->named, field);
    count->manual |= number >= 0;
    if (number < 0) number = (int64_t)count->automatic++;
    if (count->manual && count->automatic) JFAIL(run, "a format mixes {} with numbered fields");
    return numbered_value(run, arguments->list, number);
}

jvalue jformat_braces(jrun *run, jvalue pattern, const jarguments *arguments) {
    size_t mark = jtext_begin(run);
    numbering count = {0};
    jrun_spend(run, pattern.size * (size_t)COST_UNICODE);
    for (size_t at = 0; at < pattern.size;) {
        jchar c = pattern.chars[at++];
        bool is_brace = jchar_among(c, "{}");
        if (!is_brace || jtext_at(pattern, at) == CODE(c)) {
            at += is_brace;
            jtext_put_char(run, c);
        } else if (CODE(c) == '{') {
            jput_str(run, field_value(run, read_field(run, pattern, &at, '}'), arguments, &count));
        } else {
            JFAIL(run, "a format has a single '}'");
        }
    }
    return jtext_end(run, mark);
}
