#include "text/jinja/lexer.h"

#include "text/jinja/letters.h"
#include "text/jinja/number.h"
#include "text/jinja/text.h"

enum { BYTE_ORDER_MARK = 0xFEFF, LAST_CODE_POINT = 0x10FFFF };

jlexer jlexer_start(jrun *run, slice source) {
    jvalue raw = jtext_decode(run, source, false);
    size_t mark = jtext_begin(run);
    for (size_t i = jtext_at(raw, 0) == BYTE_ORDER_MARK; i < raw.size; i++) {
        jchar c = raw.chars[i];
        if (jchar_is_surrogate(c)) {
            error_set(run->err, KEEL_ERROR_FORMAT, "save the template as UTF-8",
                      "it is not UTF-8 text");
            longjmp(run->escape, 1);
        }
        if (!jtext_has_at(raw, i, "\r\n")) jtext_put_char(run, c == '\r' ? '\n' : c);
    }
    jvalue text = jtext_end(run, mark);
    if (jtext_at(text, (size_t)text.size - 1) == '\n') text.size--;
    return (jlexer){.run = run, .source = text, .line = 1};
}

static jchar here(const jlexer *lx) {
    return jtext_at(lx->source, lx->at);
}

static bool accept(jlexer *lx, const char *text) {
    if (!jtext_has_at(lx->source, lx->at, text)) return false;
    lx->at += strlen(text);
    return true;
}

static void skip_space(jlexer *lx) {
    while (jchar_is_space(here(lx))) lx->at++;
}

static void count_lines(jlexer *lx) {
    for (; lx->counted < lx->at; lx->counted++)
        lx->line += jtext_at(lx->source, lx->counted) == '\n';
    lx->run->line = lx->line;
}

static jtoken token(const jlexer *lx, jtoken_kind kind, jvalue value) {
    return (jtoken){kind, lx->line, value};
}

static jtoken token_since(const jlexer *lx, jtoken_kind kind, size_t start) {
    return token(lx, kind, jpart(lx->source, start, lx->at));
}

/* Takes the end of a tag if it is next, with the white space that goes with it. */
static bool accept_close(jlexer *lx, const char *closer) {
    bool is_print = closer[0] == '}';
    jchar sign = here(lx);
    bool has_sign = sign == '-' || (sign == '+' && !is_print);
    if (!jtext_has_at(lx->source, lx->at + has_sign, closer)) return false;
    lx->at += has_sign + 2;
    if (sign == '-') skip_space(lx);
    if (!has_sign && !is_print) accept(lx, "\n");
    return true;
}

static void skip_opener(jlexer *lx) {
    lx->at += 2;
    lx->at += jchar_among(here(lx), "-+");
}

/* The text from `start` to the tag at `tag`, less the white space that the tag removes. */
static jtoken data_before(const jlexer *lx, size_t start, size_t tag) {
    jchar sign = jtext_at(lx->source, tag + 2);
    size_t end = tag;
    if (sign == '-') {
        while (end > start && jchar_is_space(jtext_at(lx->source, end - 1))) end--;
    } else if (sign != '+' && jchar_among(jtext_at(lx->source, tag + 1), "%#")) {
        for (jchar c;
             end > start && jchar_is_space(c = jtext_at(lx->source, end - 1)) && c != '\n';)
            end--;
        if (end > 0 && jtext_at(lx->source, end - 1) != '\n') end = tag;
    }
    return token(lx, JTOKEN_DATA, jpart(lx->source, start, end));
}

static jtoken read_data(jlexer *lx) {
    size_t start = lx->at;
    while (lx->at < lx->source.size &&
           !(here(lx) == '{' && jchar_among(jtext_at(lx->source, lx->at + 1), "{%#")))
        lx->at++;
    lx->state = JLEX_TAG_START;
    return lx->at < lx->source.size ? data_before(lx, start, lx->at)
                                    : token_since(lx, JTOKEN_DATA, start);
}

/* Steps past "{% word" if that is next. */
static bool accept_block_word(jlexer *lx, const char *word) {
    if (!jtext_has_at(lx->source, lx->at, "{%")) return false;
    skip_opener(lx);
    skip_space(lx);
    if (!accept(lx, word)) return false;
    skip_space(lx);
    return true;
}

static jtoken read_raw(jlexer *lx) {
    for (size_t start = lx->at, tag = start; tag < lx->source.size; tag++) {
        lx->at = tag;
        if (accept_block_word(lx, "endraw") && accept_close(lx, "%}"))
            return data_before(lx, start, tag);
    }
    JFAIL(lx->run, "a raw block never ends");
}

static jtoken read_tag_start(jlexer *lx) {
    size_t start = lx->at;
    if (start == lx->source.size) return token(lx, JTOKEN_END, JEMPTY_STRING);
    lx->state = JLEX_DATA;
    if (accept_block_word(lx, "raw") &&
        (here(lx) == '-' ? accept_close(lx, "%}") : accept(lx, "%}")))
        return read_raw(lx);
    lx->at = start;
    skip_opener(lx);
    jchar kind = jtext_at(lx->source, start + 1);
    if (kind != '#') {
        lx->state = kind == '{' ? JLEX_PRINT : JLEX_BLOCK;
        return token_since(lx, kind == '{' ? JTOKEN_OPEN_PRINT : JTOKEN_OPEN_BLOCK, start);
    }
    while (!accept_close(lx, "#}"))
        if (lx->at++ == lx->source.size) JFAIL(lx->run, "a comment never ends");
    return token(lx, JTOKEN_DATA, JEMPTY_STRING);
}

static jchar read_code(jlexer *lx, int base, size_t least, size_t most) {
    size_t start = lx->at;
    while (lx->at - start < most &&
           jchar_among(here(lx), base == 8 ? "01234567" : "0123456789abcdefABCDEF"))
        lx->at++;
    if (lx->at - start < least) JFAIL(lx->run, "an escape in a string is cut short");
    int64_t code = jnumber_parse_int(lx->run, jpart(lx->source, start, lx->at), base).integer;
    if (code > LAST_CODE_POINT || jchar_is_surrogate((jchar)code))
        JUNSUPPORTED(lx->run, "an escape that is not a character");
    return (jchar)code;
}

static jchar read_escape(jlexer *lx) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    jchar c = here(lx);
    if (c == 'N' || c >= 0x80) JUNSUPPORTED(lx->run, "\\N, or a backslash before non-ASCII text");
    if (jchar_among(c, "01234567")) return read_code(lx, 8, 1, 3);
    if (accept(lx, "x")) return read_code(lx, 16, 2, 2);
    if (accept(lx, "u")) return read_code(lx, 16, 4, 4);
    if (accept(lx, "U")) return read_code(lx, 16, 8, 8);
    if (!jchar_among(c, letters)) return '\\';
    lx->at++;
    return (jchar)meanings[strchr(letters, (int)c) - letters];
}

static jtoken read_string(jlexer *lx) {
    size_t mark = jtext_begin(lx->run);
    for (jchar quote = lx->source.chars[lx->at++];;) {
        if (lx->at == lx->source.size) JFAIL(lx->run, "a string never ends");
        if (accept(lx, "\\\n")) continue;
        jchar c = lx->source.chars[lx->at++];
        if (c == quote) return token(lx, JTOKEN_STRING, jtext_end(lx->run, mark));
        jtext_put_char(lx->run, c == '\\' ? read_escape(lx) : c);
    }
}

/* Steps past digits that start `gap` characters ahead, if there are any. */
static bool accept_digits(jlexer *lx, size_t gap, int base) {
    size_t end = jnumber_skip_digits(lx->source, lx->at + gap, base);
    if (end == lx->at + gap) return false;
    lx->at = end;
    return true;
}

static jvalue read_number(jlexer *lx) {
    size_t start = lx->at;
    jchar letter = here(lx) == '0' ? jtext_at(lx->source, start + 1) | 0x20 : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (base != 10 && accept_digits(lx, 2, base))
        return jnumber_parse_int(lx->run, jpart(lx->source, start + 2, lx->at), base);
    accept_digits(lx, 0, 10);
    size_t whole_end = lx->at;
    if (jtext_at(lx->source, start - 1) != '.') { /* as in pairs.0.1 */
        if (here(lx) == '.') accept_digits(lx, 1, 10);
        if (jchar_among(here(lx), "eE"))
            accept_digits(lx, 1 + jchar_among(jtext_at(lx->source, lx->at + 1), "+-"), 10);
    }
    jvalue text = jpart(lx->source, start, lx->at);
    if (lx->at > whole_end) return jnumber_parse_float(lx->run, text);
    jvalue number = jnumber_parse_int(lx->run, text, 10);
    if (jtext_at(text, 0) == '0' && number.integer) JFAIL(lx->run, "an integer starts with 0");
    return number;
}

static bool at_name_char(const jlexer *lx) {
    return here(lx) == '_' ||
           (here(lx) && jtext_in_class(lx->run, jitem_at(lx->source, lx->at), J_IS_ALNUM));
}

static void read_symbol(jlexer *lx) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (accept(lx, pairs[i])) return;
    jchar c = here(lx);
    if (!jchar_among(c, "+-*/%~[](){}<>=.:|,;"))
        JFAIL(lx->run, "unexpected '%s'", jtext_utf8(lx->run, jitem_at(lx->source, lx->at)));
    if (jchar_among(c, "([{")) lx->open_brackets++;
    if (jchar_among(c, ")]}") && lx->open_brackets) lx->open_brackets--;
    lx->at++;
}

static jtoken read_in_tag(jlexer *lx) {
    size_t start = lx->at;
    if (start == lx->source.size) return token(lx, JTOKEN_END, JEMPTY_STRING);
    if (!lx->open_brackets && accept_close(lx, lx->state == JLEX_PRINT ? "}}" : "%}")) {
        lx->state = JLEX_DATA;
        return token(lx, JTOKEN_CLOSE, JEMPTY_STRING);
    }
    if (jchar_among(here(lx), "'\"")) return read_string(lx);
    if (jchar_is_digit(here(lx))) return token(lx, JTOKEN_NUMBER, read_number(lx));
    while (at_name_char(lx)) lx->at++;
    if (lx->at > start) return token_since(lx, JTOKEN_NAME, start);
    read_symbol(lx);
    return token_since(lx, JTOKEN_SYMBOL, start);
}

jtoken jlexer_next(jlexer *lx) {
    for (;;) {
        bool in_tag = lx->state == JLEX_PRINT || lx->state == JLEX_BLOCK;
        if (in_tag) skip_space(lx);
        count_lines(lx);
        jtoken next = in_tag                   ? read_in_tag(lx)
                      : lx->state == JLEX_DATA ? read_data(lx)
                                               : read_tag_start(lx);
        if (next.kind != JTOKEN_DATA || next.value.size) return next;
    }
}
