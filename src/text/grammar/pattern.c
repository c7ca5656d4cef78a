#include "text/grammar/pattern.h"

#include <ctype.h>

#include "text/grammar/network.h"
#include "text/grammar/spelling.h"

enum { MAX_PATTERN_NESTING = 64 };

/* What a class escape gives in place of a character. */
#define WHOLE_CLASS UINT32_MAX

/* In characters. It stops growing at UNBOUNDED. */
typedef struct {
    uint64_t least, most;
} extent;

typedef struct {
    slice rest;
    strbuf *gbnf;
    size_t depth;
    bool padded; /* any text may stand on a side that has no anchor */
    /* A pattern's length can be limited if it varies in one place: a repeat of one character. */
    size_t varying_parts;
    extent repeat;       /* the counts of the last such repeat */
    const extent *limit; /* in place of them, or NULL */
    keel_error *err;
} pattern_reader;

static keel_status unsupported(const pattern_reader *r, const char *what) {
    return FAIL(r->err, KEEL_ERROR_UNSUPPORTED, "write the pattern without it, or leave it out",
                "has %s, which cannot be enforced", what);
}

static keel_status malformed(const pattern_reader *r, const char *what) {
    return FAIL(r->err, KEEL_ERROR_FORMAT, "correct the pattern", "has %s", what);
}

static bool next_is(const pattern_reader *r, const char *any_of) {
    return r->rest.size && *r->rest.data && strchr(any_of, *r->rest.data);
}

/* As ECMA-262 defines them. The dot's are the characters that it leaves out. */
static const struct {
    char letter;
    char_range ranges[11];
} classes[] = {
    {'d', {{'0', '9'}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
    {'.', {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}},
    {'s',
     {{'\t', '\r'},
      {' ', ' '},
      {0xa0, 0xa0},
      {0x1680, 0x1680},
      {0x2000, 0x200a},
      {0x2028, 0x2029},
      {0x202f, 0x202f},
      {0x205f, 0x205f},
      {0x3000, 0x3000},
      {0xfeff, 0xfeff}}},
};

static void add_class(char_set *set, int letter, bool complement) {
    char_set part = {0};
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        for (const char_range *r = classes[i].ranges; classes[i].letter == letter && r->high; r++)
            char_set_add(&part, r->low, r->high);
    char_set_finish(&part, complement);
    for (size_t i = 0; i < part.count; i++)
        char_set_add(set, part.ranges[i].low, part.ranges[i].high);
    set->failed |= part.failed;
    char_set_free(&part);
}

static bool take_unicode_escape(slice *text, uint32_t *code) {
    if (!take_hex(text, 4, code)) return false;
    slice rest = *text;
    uint32_t low;
    if (*code >> 10 == 0x36 && take_prefix(&rest, "\\u") && take_hex(&rest, 4, &low) &&
        low >> 10 == 0x37) {
        *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
        *text = rest;
    }
    return true;
}

/* One character or escape. A class escape is added to `set`. */
static keel_status read_character(pattern_reader *r, char_set *set, uint32_t *code) {
    static const char letters[] = "0tnvfr", codes[] = "\0\t\n\v\f\r";
    bool escaped = take_prefix(&r->rest, "\\");
    if (!take_character(&r->rest, code)) return malformed(r, "an unfinished class or escape");
    int letter = (int)*code;
    if (!escaped || *code >= 0x80 || !isalnum(letter)) return KEEL_OK;
    if (strchr("dDsSwW", letter)) {
        add_class(set, tolower(letter), isupper(letter));
        *code = WHOLE_CLASS;
    } else if (strchr(letters, letter) && !(letter == '0' && next_is(r, "0123456789"))) {
        *code = (uint32_t)codes[strchr(letters, letter) - letters];
    } else if (!(letter == 'x' && take_hex(&r->rest, 2, code)) &&
               !(letter == 'u' && take_unicode_escape(&r->rest, code))) {
        return unsupported(r, (char[]){'\\', (char)letter, '\0'});
    }
    return KEEL_OK;
}

static keel_status read_class(pattern_reader *r, char_set *set) {
    while (!take_prefix(&r->rest, "]")) {
        uint32_t low, high;
        TRY(read_character(r, set, &low));
        if (low == WHOLE_CLASS) continue;
        high = low;
        if (!slice_starts_with(r->rest, slice_of("-]")) && take_prefix(&r->rest, "-"))
            TRY(read_character(r, set, &high));
        if (high < low || high == WHOLE_CLASS) return malformed(r, "a range that is not valid");
        char_set_add(set, low, high);
    }
    return KEEL_OK;
}

static keel_status read_set(pattern_reader *r) {
    char_set set = {0};
    bool complement = take_prefix(&r->rest, "[^");
    keel_status status = KEEL_OK;
    uint32_t code = WHOLE_CLASS;
    if (complement || take_prefix(&r->rest, "["))
        status = read_class(r, &set);
    else if (take_prefix(&r->rest, "."))
        add_class(&set, '.', true);
    else
        status = read_character(r, &set, &code);
    if (status == KEEL_OK && code != WHOLE_CLASS) char_set_add(&set, code, code);
    char_set_finish(&set, complement);
    spell_json_set(r->gbnf, &set);
    char_set_free(&set);
    return status;
}

static keel_status read_alternatives(pattern_reader *r, extent *size);

static keel_status read_group(pattern_reader *r, extent *size) {
    if (r->depth == MAX_PATTERN_NESTING)
        return FAIL(r->err, KEEL_ERROR_LIMIT, "write a simpler pattern",
                    "has groups nested more than %d deep", MAX_PATTERN_NESTING);
    if (take_prefix(&r->rest, "?") && !take_prefix(&r->rest, ":")) {
        if (!(take_prefix(&r->rest, "<") || take_prefix(&r->rest, "P<")) || next_is(r, "=!"))
            return unsupported(r, "a lookaround or a flag");
        for (uint32_t code = 0; code != '>';)
            if (!take_character(&r->rest, &code)) return malformed(r, "an unfinished group name");
    }
    r->depth++;
    TRY(read_alternatives(r, size));
    r->depth--;
    return take_prefix(&r->rest, ")") ? KEEL_OK : malformed(r, "a ( with no )");
}

/* A brace that does not start counts is an ordinary character. */
static bool take_quantifier(slice *text, extent *counts) {
    slice rest = *text;
    uint32_t least = 0, most = UNBOUNDED;
    if (take_prefix(&rest, "{")) {
        bool has_least = take_decimal(&rest, &least), has_comma = take_prefix(&rest, ",");
        if (!has_comma) most = least;
        if (!((has_comma && take_decimal(&rest, &most)) || has_least) || !take_prefix(&rest, "}"))
            return false;
    } else if (take_prefix(&rest, "+")) {
        least = 1;
    } else if (take_prefix(&rest, "?")) {
        most = 1;
    } else if (!take_prefix(&rest, "*")) {
        return false;
    }
    take_prefix(&rest, "?"); /* a lazy repeat matches the same texts */
    *counts = (extent){least, most};
    *text = rest;
    return true;
}

static keel_status read_repeated(pattern_reader *r, extent *size) {
    extent counts = {1, 1};
    *size = counts;
    if (take_quantifier(&r->rest, &counts)) return malformed(r, "a repeat of nothing");
    if (next_is(r, "^$")) return unsupported(r, "an anchor in a group or in the middle");
    TRY(take_prefix(&r->rest, "(") ? read_group(r, size) : read_set(r));
    bool repeated = take_quantifier(&r->rest, &counts);
    if (counts.least > counts.most) return malformed(r, "counts that run backwards");
    if (r->depth == 0 && (counts.least != counts.most || size->least != size->most)) {
        r->varying_parts += size->least == 1 && size->most == 1 ? 1 : 2;
        r->repeat = counts;
        if (r->limit) counts = *r->limit;
    }
    if (repeated) spell_counts(r->gbnf, (uint32_t)counts.least, (uint32_t)counts.most);
    size->least = MIN(size->least * counts.least, UNBOUNDED);
    size->most = MIN(size->most * counts.most, UNBOUNDED);
    return KEEL_OK;
}

static void pad(pattern_reader *r, extent *size) {
    if (!r->padded) return;
    char_set any = {0};
    char_set_finish(&any, true);
    spell_json_set(r->gbnf, &any);
    strbuf_putc(r->gbnf, '*');
    char_set_free(&any);
    size->most = UNBOUNDED;
}

static bool take_end_anchor(pattern_reader *r) {
    bool ends = slice_is(r->rest, "$") || slice_starts_with(r->rest, slice_of("$|"));
    return r->depth == 0 && ends && take_prefix(&r->rest, "$");
}

static keel_status read_sequence(pattern_reader *r, extent *size) {
    *size = (extent){0, 0};
    if (r->depth == 0 && !take_prefix(&r->rest, "^")) pad(r, size);
    while (r->rest.size && !next_is(r, "|)")) {
        if (take_end_anchor(r)) return KEEL_OK;
        extent part;
        TRY(read_repeated(r, &part));
        size->least = MIN(size->least + part.least, UNBOUNDED);
        size->most = MIN(size->most + part.most, UNBOUNDED);
        if (r->gbnf->size > GRAMMAR_MAX_SIZE) break;
    }
    if (r->depth == 0) pad(r, size);
    if (r->gbnf->size <= GRAMMAR_MAX_SIZE) return KEEL_OK;
    return FAIL(r->err, KEEL_ERROR_LIMIT, "write a simpler schema",
                "makes the grammar larger than %s", format_size(GRAMMAR_MAX_SIZE).text);
}

static keel_status read_alternatives(pattern_reader *r, extent *size) {
    strbuf_putc(r->gbnf, '(');
    TRY(read_sequence(r, size));
    while (take_prefix(&r->rest, "|")) {
        extent other;
        strbuf_putc(r->gbnf, '|');
        TRY(read_sequence(r, &other));
        *size = (extent){MIN(size->least, other.least), MAX(size->most, other.most)};
        if (r->depth == 0) r->varying_parts += 2;
    }
    strbuf_putc(r->gbnf, ')');
    return KEEL_OK;
}

keel_status pattern_to_gbnf(slice pattern, uint32_t least, uint32_t most, strbuf *gbnf,
                            keel_error *err) {
    /* pydantic's Decimal: its lookahead only asks for a digit. */
    if (slice_is(pattern, "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"))
        pattern = slice_of("^[+-]?(\\d+\\.?\\d*|\\.\\d+)$");
    size_t start = gbnf->size;
    pattern_reader r = {.rest = pattern, .gbnf = gbnf, .padded = most == UNBOUNDED, .err = err};
    extent size;
    TRY(read_alternatives(&r, &size));
    if (r.rest.size) return malformed(&r, "a ) with no (");
    if (size.least >= least && size.most <= most) return KEEL_OK;
    if (r.varying_parts != 1)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "put the limits in a pattern, as in ^[a-z]{1,20}$",
                    "cannot be enforced together with its minLength or maxLength");
    uint64_t fixed = size.least - r.repeat.least;
    extent limit = {MAX(size.least, least) - fixed,
                    most == UNBOUNDED ? r.repeat.most : MIN(r.repeat.most, most - fixed)};
    strbuf_truncate(gbnf, start);
    if (most < fixed || limit.least > limit.most) {
        strbuf_puts(gbnf, "[]");
        return KEEL_OK;
    }
    r.rest = pattern;
    r.limit = &limit;
    return read_alternatives(&r, &size);
}
