#include "text/grammar/spelling.h"

#include "text/grammar/network.h"

static void append_literal_byte(strbuf *gbnf, char byte) {
    if (byte == '"' || byte == '\\') strbuf_putc(gbnf, '\\');
    if ((uint8_t)byte < ' ')
        strbuf_printf(gbnf, "\\x%02x", byte);
    else
        strbuf_putc(gbnf, byte);
}

void gbnf_append_literal(strbuf *gbnf, slice text) {
    strbuf_putc(gbnf, '"');
    for (size_t i = 0; i < text.size; i++) append_literal_byte(gbnf, text.data[i]);
    strbuf_putc(gbnf, '"');
}

static bool needs_escape(uint32_t code) {
    return code < ' ' || code == '"' || code == '\\';
}

/* What follows the backslash. */
static void append_escape(strbuf *gbnf, char code) {
    static const char codes[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = code ? strchr(codes, code) : NULL;
    if (found)
        append_literal_byte(gbnf, letters[found - codes]);
    else
        strbuf_printf(gbnf, "u%04x", code);
}

void spell_json_text(strbuf *gbnf, slice text) {
    strbuf_putc(gbnf, '"');
    for (size_t i = 0; i < text.size; i++) {
        if (needs_escape((uint8_t)text.data[i])) {
            append_literal_byte(gbnf, '\\');
            append_escape(gbnf, text.data[i]);
        } else {
            strbuf_putc(gbnf, text.data[i]);
        }
    }
    strbuf_putc(gbnf, '"');
}

static void append_class_character(strbuf *gbnf, uint32_t code) {
    if (code < 0x100)
        strbuf_printf(gbnf, "\\x%02x", code);
    else
        strbuf_printf(gbnf, "\\U%08x", code);
}

static void append_range(strbuf *gbnf, uint32_t low, uint32_t high) {
    if (low > high) return;
    append_class_character(gbnf, low);
    if (low == high) return;
    strbuf_putc(gbnf, '-');
    append_class_character(gbnf, high);
}

void spell_bare_set(strbuf *gbnf, const char_set *set) {
    gbnf->failed |= set->failed;
    strbuf_putc(gbnf, '[');
    for (size_t i = 0; i < set->count; i++)
        append_range(gbnf, set->ranges[i].low, set->ranges[i].high);
    strbuf_putc(gbnf, ']');
}

void spell_single_quoted_set(strbuf *gbnf, const char_set *set) {
    gbnf->failed |= set->failed;
    strbuf_putc(gbnf, '[');
    for (size_t i = 0; i < set->count; i++) {
        char_range r = set->ranges[i];
        append_range(gbnf, r.low, MIN(r.high, '\'' - 1));
        append_range(gbnf, MAX(r.low, '\'' + 1), MIN(r.high, '\\' - 1));
        append_range(gbnf, MAX(r.low, '\\' + 1), r.high);
    }
    strbuf_putc(gbnf, ']');
}

void spell_json_set(strbuf *gbnf, const char_set *set) {
    gbnf->failed |= set->failed;
    strbuf_puts(gbnf, "([");
    for (size_t i = 0; i < set->count; i++) {
        char_range r = set->ranges[i];
        append_range(gbnf, MAX(r.low, ' '), MIN(r.high, '"' - 1));
        append_range(gbnf, MAX(r.low, '"' + 1), MIN(r.high, '\\' - 1));
        append_range(gbnf, MAX(r.low, '\\' + 1), r.high);
    }
    strbuf_putc(gbnf, ']');
    size_t escapes = 0;
    for (size_t i = 0; i < set->count; i++) {
        for (uint32_t code = set->ranges[i].low; code <= MIN(set->ranges[i].high, '\\'); code++) {
            if (!needs_escape(code)) continue;
            strbuf_puts(gbnf, escapes++ ? "|\"" : "|\"\\\\\" (\"");
            append_escape(gbnf, (char)code);
            strbuf_putc(gbnf, '"');
        }
    }
    strbuf_puts(gbnf, escapes ? "))" : ")");
}

void spell_counts(strbuf *gbnf, uint32_t least, uint32_t most) {
    if (most == UNBOUNDED)
        strbuf_printf(gbnf, "{%u,}", least);
    else
        strbuf_printf(gbnf, "{%u,%u}", least, most);
}
