#include "text/jinja/print.h"

#include <math.h>

#include "text/jinja/dict.h"
#include "text/jinja/iterate.h"
#include "text/jinja/letters.h"
#include "text/jinja/number.h"
#include "text/jinja/text.h"

/* An escape is as much the caller's text as the character `c` that it stands for. */
static void put_escape(jrun *run, jchar c, jchar letter, int hex_digits) {
    jchar typed = c & JCHAR_TYPED;
    jtext_put_char(run, '\\' | typed);
    jtext_put_char(run, letter | typed);
    while (hex_digits--)
        jtext_put_char(run, (jchar) "0123456789abcdef"[CODE(c) >> 4 * hex_digits & 15] | typed);
}

static jchar escape_letter(jchar c) {
    return (jchar) "btn fr"[CODE(c) - '\b'];
}

static void put_string_repr(jrun *run, jvalue string) {
    bool has_single = false, has_double = false;
    jrun_spend(run, string.size * (size_t)COST_UNICODE);
    for (size_t i = 0; i < string.size; i++) {
        has_single |= jtext_at(string, i) == '\'';
        has_double |= jtext_at(string, i) == '"';
    }
    jchar quote = has_single && !has_double ? '"' : '\'';
    jtext_put_char(run, quote);
    for (size_t i = 0; i < string.size; i++) {
        jchar c = string.chars[i];
        if (CODE(c) == quote || CODE(c) == '\\')
            put_escape(run, c, c, 0);
        else if (jchar_is_printable(c))
            jtext_put_char(run, c);
        else if (jchar_among(c, "\t\n\r"))
            put_escape(run, c, escape_letter(c), 0);
        else if (CODE(c) <= 0xFF)
            put_escape(run, c, 'x', 2);
        else
            put_escape(run, c, CODE(c) <= 0xFFFF ? 'u' : 'U', CODE(c) <= 0xFFFF ? 4 : 8);
    }
    jtext_put_char(run, quote);
}

static void put_array_repr(jrun *run, jvalue array) {
    jtext_put_char(run, array.kind == J_LIST ? '[' : '(');
    for (size_t i = 0; i < array.size; i++) {
        if (i) jtext_put_ascii(run, ", ", false);
        jput_repr(run, array.items[i]);
    }
    jtext_put_ascii(run, array.kind == J_LIST ? "]" : array.size == 1 ? ",)" : ")", false);
}

static void put_dict_repr(jrun *run, const jdict *dict) {
    jtext_put_char(run, '{');
    for (size_t i = 0; i < dict->count; i++) {
        if (i) jtext_put_ascii(run, ", ", false);
        jput_repr(run, dict->entries[i].key);
        jtext_put_ascii(run, ": ", false);
        jput_repr(run, dict->entries[i].value);
    }
    jtext_put_char(run, '}');
}

void jput_repr(jrun *run, jvalue v) {
    jrun_enter(run);
    if (v.kind == J_UNDEFINED || v.kind == J_NONE)
        jtext_put_ascii(run, v.kind == J_NONE ? "None" : "Undefined", v.typed);
    else if (v.kind == J_BOOL)
        jtext_put_ascii(run, v.integer ? "True" : "False", v.typed);
    else if (jis_number(v))
        jnumber_put(run, v);
    else if (v.kind == J_STRING)
        put_string_repr(run, jplain(run, v));
    else if (jis_array(v))
        put_array_repr(run, v);
    else if (v.kind == J_DICT)
        put_dict_repr(run, v.dict);
    else
        JUNSUPPORTED(run, "printing %s", jtype_name(v));
    jrun_leave(run);
}

void jput_str(jrun *run, jvalue v) {
    if (v.kind == J_STRING)
        jtext_put(run, v);
    else if (v.kind != J_UNDEFINED)
        jput_repr(run, v);
}

jvalue jstr(jrun *run, jvalue v) {
    if (v.kind == J_STRING) return v;
    size_t mark = jtext_begin(run);
    jput_str(run, v);
    return jtext_end(run, mark);
}

jvalue jescape(jrun *run, jvalue v) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.markup) return v;
    v = jstr(run, v);
    jrun_spend(run, v.size * (size_t)COST_UNICODE);
    size_t mark = jtext_begin(run);
    for (size_t i = 0; i < v.size; i++) {
        jchar c = v.chars[i];
        if (jchar_among(c, special))
            jtext_put_ascii(run, entities[strchr(special, (int)CODE(c)) - special],
                            c & JCHAR_TYPED);
        else
            jtext_put_char(run, c);
    }
    v = jtext_end(run, mark);
    v.markup = true;
    return v;
}

jvalue jplain(jrun *run, jvalue string) {
    if (string.markup) JUNSUPPORTED(run, "this use of a string from 'safe' or 'escape'");
    return string;
}

static void put_json_string(jrun *run, jvalue string, bool ascii) {
    jtext_put_char(run, '"');
    for (size_t i = 0; i < string.size; i++) {
        jchar c = string.chars[i], code = CODE(c), typed = c & JCHAR_TYPED;
        if (code == '"' || code == '\\') {
            put_escape(run, c, c, 0);
        } else if (code >= ' ' && (code <= '~' || !ascii)) {
            jtext_put_char(run, c);
        } else if (jchar_among(c, "\b\t\n\f\r")) {
            put_escape(run, c, escape_letter(c), 0);
        } else if (code <= 0xFFFF) {
            put_escape(run, c, 'u', 4);
        } else {
            put_escape(run, (0xD800 + ((code - 0x10000) >> 10)) | typed, 'u', 4);
            put_escape(run, (0xDC00 + (code & 0x3FF)) | typed, 'u', 4);
        }
    }
    jtext_put_char(run, '"');
}

static void put_json_scalar(jrun *run, jvalue v) {
    if (v.kind == J_NONE)
        jtext_put_ascii(run, "null", v.typed);
    else if (v.kind == J_BOOL)
        jtext_put_ascii(run, v.integer ? "true" : "false", v.typed);
    else if (v.kind == J_FLOAT && !isfinite(v.real))
        jtext_put_ascii(run,
                        isnan(v.real) ? "NaN"
                        : v.real < 0  ? "-Infinity"
                                      : "Infinity",
                        v.typed);
    else if (jis_number(v))
        jnumber_put(run, v);
    else
        jwrong_type(run, v, "a value that JSON can hold");
}

static void put_json_key(jrun *run, jvalue key, const jjson_style *style) {
    if (key.kind == J_STRING) {
        put_json_string(run, key, style->ascii);
    } else {
        jtext_put_char(run, '"');
        put_json_scalar(run, key);
        jtext_put_char(run, '"');
    }
    jtext_put(run, style->colon);
}

static void put_json_break(jrun *run, const jjson_style *style, size_t level) {
    if (style->indent.kind == J_ABSENT) return;
    jtext_put_char(run, '\n');
    jrun_spend(run, level);
    while (level--) jtext_put(run, style->indent);
}

static void put_json(jrun *run, jvalue v, const jjson_style *style, size_t level);

static void put_json_container(jrun *run, jvalue v, const jjson_style *style, size_t level) {
    bool is_object = v.kind == J_DICT;
    jvalue items = is_object ? jdict_list(run, v.dict, J_ITEMS) : v;
    if (is_object && style->sorted) items = jsort(run, items, items, false);
    jtext_put_char(run, is_object ? '{' : '[');
    for (size_t i = 0; i < items.size; i++) {
        jvalue item = items.items[i];
        if (i) jtext_put(run, style->comma);
        put_json_break(run, style, level + 1);
        if (is_object) put_json_key(run, item.items[0], style);
        put_json(run, is_object ? item.items[1] : item, style, level + 1);
    }
    if (items.size) put_json_break(run, style, level);
    jtext_put_char(run, is_object ? '}' : ']');
}

static void put_json(jrun *run, jvalue v, const jjson_style *style, size_t level) {
    jrun_enter(run);
    if (v.kind == J_STRING)
        put_json_string(run, v, style->ascii);
    else if (v.kind == J_DICT || jis_array(v))
        put_json_container(run, v, style, level);
    else
        put_json_scalar(run, v);
    jrun_leave(run);
}

void jput_json(jrun *run, jvalue v, const jjson_style *style) {
    put_json(run, v, style, 0);
}
