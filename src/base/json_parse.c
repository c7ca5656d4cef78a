#include "base/json_parse.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/strbuf.h"

enum { MAX_DEPTH = 2048 };

/* jansson keeps a fault's code in its text's last byte, and has none of its own for a count. */
enum { CODE_AT = JSON_ERROR_TEXT_LENGTH - 1, TOO_MANY = json_error_stack_overflow };

typedef struct {
    const char *at, *end;
    size_t flags;
    strbuf words;        /* the key in each open object, then the string or number being read */
    const char *problem; /* with the text; a failure that has none is for lack of memory */
} parser;

static json_t *read_value(parser *p, int depth);

static bool refuse(parser *p, const char *problem) {
    p->problem = problem;
    return false;
}

static bool take(parser *p, const char *wanted) {
    bool is_next = slice_starts_with((slice){p->at, (size_t)(p->end - p->at)}, slice_of(wanted));
    if (is_next) p->at += strlen(wanted);
    return is_next;
}

static bool is_at_one_of(const parser *p, const char *bytes) {
    return p->at < p->end && *p->at && strchr(bytes, *p->at);
}

static void skip_blanks(parser *p) {
    while (is_at_one_of(p, " \n\t\r")) p->at++;
}

static bool take_mark(parser *p, const char *mark) {
    skip_blanks(p);
    return take(p, mark);
}

/* Strings */

static bool take_code_unit(parser *p, int32_t *unit) {
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        if (!is_at_one_of(p, "0123456789abcdefABCDEF")) return false;
        digits[i] = *p->at++;
    }
    *unit = (int32_t)strtol(digits, NULL, 16);
    return true;
}

/* After the backslash. */
static bool read_escape(parser *p) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (is_at_one_of(p, letters)) {
        strbuf_putc(&p->words, meanings[strchr(letters, *p->at++) - letters]);
        return true;
    }
    int32_t code, low;
    if (!take(p, "u") || !take_code_unit(p, &code)) return refuse(p, "an invalid escape");
    const char *after = p->at;
    if (code >> 10 == 0xd800 >> 10 && take(p, "\\u") && take_code_unit(p, &low) &&
        low >> 10 == 0xdc00 >> 10)
        code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
    else
        p->at = after;
    if (!utf8proc_codepoint_valid(code) && (p->flags & JSON_APPROXIMATE)) code = 0xfffd;
    if (!utf8proc_codepoint_valid(code)) return refuse(p, "half of a surrogate pair");
    if (!code && !(p->flags & JSON_ALLOW_NUL)) return refuse(p, "\\u0000 is not allowed");
    uint8_t bytes[4];
    strbuf_append(&p->words, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return true;
}

/* Zero unless the next character stands for itself. */
static size_t plain_character_size(const parser *p) {
    if (p->at == p->end || (uint8_t)*p->at < ' ' || *p->at == '"' || *p->at == '\\') return 0;
    if ((uint8_t)*p->at < 0x80) return 1;
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)p->at, MIN(p->end - p->at, 4), &code);
    return (size_t)MAX(size, 0);
}

/* After the opening quote. Appends the string to the words. */
static bool read_string(parser *p) {
    for (;;) {
        const char *start = p->at;
        for (size_t size; (size = plain_character_size(p));) p->at += size;
        strbuf_append(&p->words, start, (size_t)(p->at - start));
        if (take(p, "\"")) return !p->words.failed;
        if (p->at == p->end) return refuse(p, "expected a closing quote");
        if (!take(p, "\\"))
            return refuse(p, (uint8_t)*p->at < ' ' ? "a control character in a string"
                                                   : "a byte that is not UTF-8");
        if (!read_escape(p)) return false;
    }
}

/* Numbers */

static bool take_digits(parser *p) {
    const char *start = p->at;
    while (p->at < p->end && *p->at >= '0' && *p->at <= '9') p->at++;
    return p->at > start;
}

static bool take_number(parser *p, bool *is_whole) {
    take(p, "-");
    if (!take(p, "0") && !take_digits(p)) return refuse(p, "expected a value");
    *is_whole = !is_at_one_of(p, ".eE");
    if (take(p, ".") && !take_digits(p)) return refuse(p, "expected a digit");
    if (!take(p, "e") && !take(p, "E")) return true;
    if (is_at_one_of(p, "+-")) p->at++;
    return take_digits(p) || refuse(p, "expected a digit");
}

static json_t *to_real(parser *p, const char *figures) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return NULL;
    double number = strtod_l(figures, NULL, plain);
    freelocale(plain);
    if (isfinite(number)) return json_real(number);
    refuse(p, "a number that is too large");
    return NULL;
}

static json_t *to_integer(parser *p, const char *figures) {
    errno = 0;
    long long number = strtoll(figures, NULL, 10);
    if (errno != ERANGE) return json_integer(number);
    if (p->flags & JSON_APPROXIMATE) return to_real(p, figures);
    refuse(p, "an integer of more than 64 bits");
    return NULL;
}

static json_t *read_number(parser *p) {
    const char *start = p->at;
    size_t held = p->words.size;
    bool is_whole;
    if (!take_number(p, &is_whole)) return NULL;
    strbuf_append(&p->words, start, (size_t)(p->at - start));
    if (p->words.failed) return NULL;
    is_whole &= !(p->flags & JSON_DECODE_INT_AS_REAL);
    return (is_whole ? to_integer : to_real)(p, p->words.data + held);
}

/* Containers */

static bool read_item(parser *p, json_t *array, int depth) {
    return json_array_append_new(array, read_value(p, depth)) == 0;
}

static bool read_member(parser *p, json_t *object, int depth) {
    size_t key = p->words.size;
    if (!take_mark(p, "\"")) return refuse(p, "expected a key in double quotes");
    if (!read_string(p)) return false;
    if (key + strlen(p->words.data + key) < p->words.size) return refuse(p, "\\u0000 in a key");
    if (p->flags & JSON_REJECT_DUPLICATES && json_object_get(object, p->words.data + key))
        return refuse(p, "a duplicate key");
    if (!take_mark(p, ":")) return refuse(p, "expected ':'");
    json_t *value = read_value(p, depth);
    bool is_added = json_object_set_new_nocheck(object, p->words.data + key, value) == 0;
    strbuf_truncate(&p->words, key);
    return is_added;
}

/* After the opening bracket. */
static json_t *read_container(parser *p, json_t *container, int depth) {
    bool is_array = json_is_array(container), is_sound = container != NULL;
    const char *closer = is_array ? "]" : "}";
    for (bool is_first = true; is_sound && !take_mark(p, closer); is_first = false)
        is_sound = is_first || take(p, ",")
                       ? (is_array ? read_item : read_member)(p, container, depth + 1)
                       : refuse(p, is_array ? "expected ',' or ']'" : "expected ',' or '}'");
    if (is_sound) return container;
    json_decref(container);
    return NULL;
}

static json_t *read_value(parser *p, int depth) {
    if (depth > MAX_DEPTH) {
        refuse(p, "more than 2048 levels");
        return NULL;
    }
    if (take_mark(p, "[")) return read_container(p, json_array(), depth);
    if (take(p, "{")) return read_container(p, json_object(), depth);
    if (take(p, "true")) return json_true();
    if (take(p, "false")) return json_false();
    if (take(p, "null")) return json_null();
    size_t held = p->words.size;
    json_t *value = NULL;
    if (!take(p, "\""))
        value = read_number(p);
    else if (read_string(p))
        value = json_stringn_nocheck(p->words.data + held, p->words.size - held);
    strbuf_truncate(&p->words, held);
    return value;
}

/* Limits */

/* What can be read, copied for a chat template and freed again in a fraction of a second. */
json_budget json_usual_budget(void) {
    return (json_budget){.most = {32 * MIB, 1 << 17, 1 << 18, 1 << 20}};
}

/* Gemma 3's merges are half a million arrays. An audio model's tokenizer_config.json has seven keys
 * for each of 65,536 codes. */
json_budget json_model_budget(const char *path) {
    if (slice_ends_with(slice_of(path), slice_of("/tokenizer.json")))
        return (json_budget){.most = {100 * MIB, 1 << 21, 1 << 21, 1 << 22}};
    json_budget budget = json_usual_budget();
    budget.most.keys *= 2;
    return budget;
}

static bool is_within(size_t count, size_t most, const char *what, json_error_t *fault) {
    if (count <= most) return true;
    *fault = (json_error_t){.line = 1, .column = 1};
    snprintf(fault->text, CODE_AT, "more than %zu %s", most, what);
    fault->text[CODE_AT] = TOO_MANY;
    return false;
}

/* Values take up to 80 times the room of their text, so they are counted before any is made. */
static bool spend(json_budget *budget, slice text, json_error_t *fault) {
    json_counts used = budget->used, most = budget->most;
    used.bytes += text.size;
    if (!is_within(used.bytes, most.bytes, "bytes of JSON", fault)) return false;
    bool is_quoted = false;
    for (size_t at = 0; at < text.size; at++) {
        char byte = text.data[at];
        if (byte == '"') is_quoted = !is_quoted;
        if (is_quoted) {
            if (byte == '\\') at++;
        } else {
            used.containers += byte == '[' || byte == '{';
            used.keys += byte == ':';
            used.commas += byte == ',';
        }
    }
    budget->used = used;
    return is_within(used.containers, most.containers, "arrays and objects", fault) &&
           is_within(used.keys, most.keys, "keys", fault) &&
           is_within(used.commas, most.commas, "commas between values", fault);
}

/* Whole texts */

static void describe(const parser *p, const char *start, json_error_t *fault) {
    *fault = (json_error_t){.line = 1, .column = 1};
    for (const char *at = start; at < p->at; at++) {
        fault->line += *at == '\n';
        fault->column = *at == '\n' ? 1 : fault->column + ((*at & 0xc0) != 0x80);
    }
    fault->text[CODE_AT] = p->problem ? json_error_invalid_syntax : json_error_out_of_memory;
    snprintf(fault->text, CODE_AT, "%s%s", p->problem ? p->problem : "out of memory",
             p->problem && p->at == p->end ? ", where the text ends" : "");
}

json_t *json_parse_within(slice text, size_t flags, json_budget *budget, json_error_t *fault) {
    if (!spend(budget, text, fault)) return NULL;
    const char *start = text.size ? text.data : "";
    parser p = {start, start + text.size, flags, .problem = NULL};
    json_t *value = NULL;
    skip_blanks(&p);
    if (!(flags & JSON_DECODE_ANY) && !is_at_one_of(&p, "[{"))
        refuse(&p, "expected '[' or '{'");
    else
        value = read_value(&p, 1);
    strbuf_free(&p.words);
    if (value) skip_blanks(&p);
    if (value && p.at == p.end) return value;
    if (value) refuse(&p, "more text after the value");
    json_decref(value);
    describe(&p, start, fault);
    return NULL;
}

json_t *json_parse(slice text, size_t flags, json_error_t *fault) {
    json_budget budget = json_usual_budget();
    return json_parse_within(text, flags, &budget, fault);
}

keel_status json_check_room(const json_error_t *fault, const char *name, keel_error *err) {
    if (json_lacked_memory(fault)) return FAIL_MEMORY(err, name);
    if (fault->text[CODE_AT] != TOO_MANY) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "give smaller JSON", "there are %s in %s", fault->text,
                name);
}
