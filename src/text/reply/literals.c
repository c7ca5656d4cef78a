/* Arguments in Gemma's or Python's literals, which become JSON as they stream. The parser's `value`
 * is the stack of the brackets that are yet to come. */
#include <ctype.h>

#include "text/reply/parser.h"

static parser_state read_member, read_after_literal, read_literal, read_quoted;

static bool is_gemma(const reply_parser *p) {
    return p->plan->format->calls->notation->literals == LITERALS_GEMMA;
}

static char closer_of(const reply_parser *p) {
    return strbuf_string(&p->value)[p->value.size - (p->value.size > 0)];
}

static void open_bracket(reply_parser *p, char closer) {
    strbuf_putc(&p->value, closer);
    parser_add_text(p, closer == ']' ? "[" : "{");
    p->needs_comma = false;
    p->state = read_member;
}

static void close_bracket(reply_parser *p) {
    parser_add_text(p, closer_of(p) == ']' ? "]" : "}");
    strbuf_truncate(&p->value, p->value.size - 1);
    p->state = read_after_literal;
    if (!p->value.size) parser_end_arguments(p);
}

static void end_string(reply_parser *p) {
    parser_add_text(p, "\"");
    p->matched = 0;
    p->state = read_after_literal;
}

static void read_gemma_string(reply_parser *p, char byte) {
    if (byte != GEMMA_QUOTE[p->matched]) {
        parser_add_escaped(p, (slice){GEMMA_QUOTE, p->matched});
        p->matched = 0;
    }
    if (byte != GEMMA_QUOTE[p->matched])
        parser_add_escaped(p, (slice){&byte, 1});
    else if (!GEMMA_QUOTE[++p->matched])
        end_string(p);
}

static void read_gemma_quote(reply_parser *p, char byte) {
    if (byte != GEMMA_QUOTE[p->matched]) {
        parser_abandon_call(p, byte);
    } else if (!GEMMA_QUOTE[++p->matched]) {
        parser_add_text(p, "\"");
        p->matched = 0;
        p->state = read_gemma_string;
    }
}

static void read_after_apostrophe(reply_parser *p, char byte) {
    if (isascii(byte) && isalpha(byte)) {
        parser_add_text(p, "'");
        p->state = read_quoted;
    } else {
        end_string(p);
    }
    p->state(p, byte);
}

/* `word` has what follows the backslash. Python keeps the backslash of an unknown escape. */
static void read_escape(reply_parser *p, char byte) {
    bool is_first = !p->word.size;
    strbuf_putc(&p->word, byte);
    slice word = strbuf_slice(&p->word);
    size_t size = *word.data == 'x' ? 3 : *word.data == 'u' ? 5 : 1;
    bool is_known = is_first
                        ? (byte && strchr("\"'\\bfnrtxu", byte)) || (byte == '/' && p->quote == '"')
                        : isascii(byte) && isxdigit(byte);
    if (!is_known) {
        parser_add_text(p, "\\\\");
        parser_reread(p, &p->word, read_quoted);
    } else if (word.size == size) {
        parser_add_text(p, size == 3 ? "\\u00" : byte == '\'' ? "" : "\\");
        parser_add_text(p, word.data + (size == 3));
        strbuf_truncate(&p->word, 0);
        p->state = read_quoted;
    }
}

static void read_quoted(reply_parser *p, char byte) {
    if (byte == '\\')
        p->state = read_escape;
    else if (byte != p->quote)
        parser_add_escaped(p, (slice){&byte, 1});
    else if (byte == '\'')
        p->state = read_after_apostrophe;
    else
        end_string(p);
}

/* A number, true, false or null. */
static void read_word(reply_parser *p, char byte) {
    if (isascii(byte) && (isalnum(byte) || byte == '+' || byte == '-' || byte == '.')) {
        strbuf_putc(&p->word, byte);
        return;
    }
    slice word = json_word_for(strbuf_slice(&p->word));
    json_t *value = parser_load_json(p, word);
    if (!value) {
        parser_abandon_call(p, byte);
        return;
    }
    json_decref(value);
    parser_add_arguments(p, word);
    strbuf_truncate(&p->word, 0);
    p->state = read_after_literal;
    read_after_literal(p, byte);
}

static void read_literal(reply_parser *p, char byte) {
    if (is_blank(byte)) return;
    if (!is_gemma(p) && (byte == '"' || byte == '\'')) {
        parser_add_text(p, "\"");
        p->quote = byte;
        p->state = read_quoted;
    } else if (p->field == FIELD_NAME) {
        parser_abandon_call(p, byte);
    } else if (byte == '{' || byte == '[') {
        open_bracket(p, byte == '{' ? '}' : ']');
    } else {
        p->state = is_gemma(p) && byte == *GEMMA_QUOTE ? read_gemma_quote : read_word;
        p->state(p, byte);
    }
}

static void start_value(reply_parser *p) {
    parser_add_text(p, ": ");
    p->field = FIELD_OTHER;
    p->state = read_literal;
}

static void read_bare_key(reply_parser *p, char byte) {
    if (byte == (is_gemma(p) ? ':' : '=')) {
        parser_add_string(p, strbuf_slice(&p->word));
        strbuf_truncate(&p->word, 0);
        start_value(p);
    } else if (byte == ',' || byte == '\n' || byte == closer_of(p)) {
        parser_abandon_call(p, byte);
    } else {
        strbuf_putc(&p->word, byte);
    }
}

/* Or an item of an array. */
static void read_member(reply_parser *p, char byte) {
    char closer = closer_of(p);
    if (is_blank(byte)) return;
    if (byte == closer) {
        close_bracket(p);
        return;
    }
    if (p->needs_comma) parser_add_text(p, ", ");
    bool has_key = closer != ']';
    p->field = has_key ? FIELD_NAME : FIELD_OTHER;
    p->state = has_key && (is_gemma(p) || closer == ')') ? read_bare_key : read_literal;
    p->state(p, byte);
}

static void read_after_literal(reply_parser *p, char byte) {
    bool is_key = p->field == FIELD_NAME;
    if (is_key && byte == ':') {
        start_value(p);
    } else if (!is_key && byte == ',') {
        p->needs_comma = true;
        p->state = read_member;
    } else if (!is_key && byte == closer_of(p)) {
        close_bracket(p);
    } else if (!is_blank(byte)) {
        parser_abandon_call(p, byte);
    }
}

void literals_start(reply_parser *p) {
    parser_open_call(p);
    p->field = FIELD_OTHER;
    open_bracket(p, is_gemma(p) ? '}' : ')');
}
