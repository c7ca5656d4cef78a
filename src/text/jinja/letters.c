#include "text/jinja/letters.h"

#include <utf8proc.h>

#include "text/jinja/text.h"

enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

#define CATEGORY(name) (1U << UTF8PROC_CATEGORY_##name)
#define LETTERS (CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT) | CATEGORY(LM) | CATEGORY(LO))

static bool in_categories(jchar c, uint32_t categories) {
    return categories >> utf8proc_category((int32_t)CODE(c)) & 1;
}

bool jchar_is_printable(jchar c) {
    return CODE(c) == ' ' ||
           !in_categories(c, CATEGORY(CC) | CATEGORY(CF) | CATEGORY(CS) | CATEGORY(CO) |
                                 CATEGORY(CN) | CATEGORY(ZL) | CATEGORY(ZP) | CATEGORY(ZS));
}

bool jchar_is_decimal(jchar c) {
    return in_categories(c, CATEGORY(ND));
}

static bool is_upper(jchar c) {
    return in_categories(c, CATEGORY(LU)) ||
           (!in_categories(c, LETTERS) && (jchar)utf8proc_tolower((int32_t)c) != c);
}

static bool is_lower(jchar c) {
    return in_categories(c, CATEGORY(LL)) || c == 0xAA || c == 0xBA ||
           (!in_categories(c, LETTERS) && (jchar)utf8proc_toupper((int32_t)c) != c);
}

static bool is_cased(jchar c) {
    return is_lower(c) || is_upper(c) || in_categories(c, CATEGORY(LT));
}

static bool is_case_ignorable(jchar c) {
    return jchar_among(c, "'.:") || c == 0xB7 || c == 0x387 || c == 0x2018 || c == 0x2019 ||
           in_categories(c,
                         CATEGORY(MN) | CATEGORY(ME) | CATEGORY(CF) | CATEGORY(LM) | CATEGORY(SK));
}

static bool cased_beside(jrun *run, jvalue string, size_t at, int direction) {
    do {
        jrun_spend(run, COST_UNICODE);
        at += direction;
    } while (is_case_ignorable(jtext_at(string, at)));
    return is_cased(jtext_at(string, at));
}

static void put_lower(jrun *run, jvalue string, size_t at) {
    jchar c = jtext_at(string, at), typed = string.chars[at] & JCHAR_TYPED;
    bool final =
        c == SIGMA && cased_beside(run, string, at, -1) && !cased_beside(run, string, at, 1);
    jtext_put_char(run, (final ? FINAL_SIGMA : (jchar)utf8proc_tolower((int32_t)c)) | typed);
    if (c == DOTTED_I) jtext_put_char(run, DOT_ABOVE | typed);
}

/* The letters whose capital is several letters are those that case folding expands. */
static void put_capital(jrun *run, jchar c, bool title) {
    int32_t parts[4], code = (int32_t)CODE(c);
    int boundary = 0;
    utf8proc_ssize_t count = 1;
    if (code >= 0x80 && !is_upper(CODE(c)))
        count = utf8proc_decompose_char(code, parts, COUNT_OF(parts), UTF8PROC_CASEFOLD, &boundary);
    if (count == 1) parts[0] = code;
    if (title && count > 1 && (code == 0x149 || (code >= 0x1F80 && code <= 0x1FFF)))
        JUNSUPPORTED(run, "the title case of U+%04X", code);
    for (int i = 0; i < count; i++) {
        int32_t part = !title ? utf8proc_toupper(parts[i])
                       : i    ? parts[i]
                              : utf8proc_totitle(parts[i]);
        jtext_put_char(run, (jchar)part | (c & JCHAR_TYPED));
    }
}

jvalue jtext_recase(jrun *run, jvalue string, jcase wanted) {
    size_t mark = jtext_begin(run);
    jrun_spend(run, string.size * (size_t)COST_UNICODE);
    for (size_t i = 0; i < string.size; i++) {
        bool title = (wanted == J_CAPITALIZE && i == 0) ||
                     (wanted == J_TITLE && !is_cased(jtext_at(string, i - 1)));
        if (title || wanted == J_UPPER)
            put_capital(run, string.chars[i], title);
        else
            put_lower(run, string, i);
    }
    return jtext_end(run, mark);
}

static bool char_in_class(jrun *run, jchar c, jclass wanted) {
    switch (wanted) {
    case J_IS_LOWER:
        return is_lower(c);
    case J_IS_UPPER:
        return is_upper(c);
    case J_IS_SPACE:
        return jchar_is_space(c);
    case J_IS_ALPHA:
        return in_categories(c, LETTERS);
    case J_IS_DIGIT:
        if (in_categories(c, CATEGORY(NO))) JUNSUPPORTED(run, "isdigit of U+%04X", c);
        return jchar_is_decimal(c);
    default:
        return in_categories(c, LETTERS | CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO));
    }
}

bool jtext_in_class(jrun *run, jvalue string, jclass wanted) {
    bool about_case = wanted == J_IS_LOWER || wanted == J_IS_UPPER, any = false;
    for (size_t i = 0; i < string.size; i++) {
        jrun_spend(run, COST_UNICODE);
        jchar c = jtext_at(string, i);
        if (about_case && !is_cased(c)) continue;
        if (!char_in_class(run, c, wanted)) return false;
        any = true;
    }
    return any;
}
