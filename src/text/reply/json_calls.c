/* Calls whose arguments are JSON. The arguments pass through as the model wrote them. */
#include "text/reply/parser.h"

static parser_state read_key, read_after_value;

/* Whether `byte` is the last of a string, an array or an object. */
static bool ends_value(json_extent *at, char byte) {
    if (at->in_string) {
        at->in_string = at->escaped || byte != '"';
        at->escaped = !at->escaped && byte == '\\';
        return !at->in_string && at->depth == 0;
    }
    if (byte == '"') at->in_string = true;
    if (byte == '{' || byte == '[') at->depth++;
    return (byte == '}' || byte == ']') && at->depth > 0 && --at->depth == 0;
}

/* Holds white space or `wanted`, which leads to `next`. Anything else spoils the call. */
static void expect(reply_parser *p, char byte, char wanted, parser_state *next) {
    if (byte != wanted && !is_blank(byte)) {
        parser_abandon_call(p, byte);
        return;
    }
    strbuf_putc(&p->held, byte);
    if (byte == wanted) p->state = next;
}

static call_syntax syntax_of(const reply_parser *p) {
    return p->plan->format->syntax;
}

static void read_arguments(reply_parser *p, char byte) {
    if (byte == '<' && !p->extent.in_string) { /* the closing tag, with a brace missing */
        parser_abandon_call(p, byte);
        return;
    }
    parser_add_arguments(p, (slice){&byte, 1});
    if (!ends_value(&p->extent, byte)) return;
    if (p->plan->format->calls->after_arguments) {
        parser_end_arguments(p);
        return;
    }
    p->calls[p->call_count - 1].whole = true;
    p->state = read_after_value;
}

static void start_arguments(reply_parser *p) {
    parser_open_call(p);
    p->state = read_arguments;
    read_arguments(p, '{');
}

void read_json_arguments(reply_parser *p, char byte) {
    if (byte == '{')
        start_arguments(p);
    else
        expect(p, byte, '{', read_json_arguments);
}

static void read_after_object(reply_parser *p, char byte) {
    if (byte == ',') {
        p->state = read_call_object;
    } else if (!is_blank(byte)) {
        p->state = read_content;
        if (byte != ']') read_content(p, byte);
    }
}

/* For arguments that could not stream: they came before the name, in a string, or not at all. */
static bool open_at_end(reply_parser *p) {
    slice arguments = without_blanks(strbuf_slice(&p->value));
    if (!p->name.size || (!arguments.size && syntax_of(p) == CALLS_LLAMA3)) return false;
    json_t *quoted = NULL;
    if (slice_starts_with(arguments, slice_of("\""))) {
        quoted = parser_load_json(p, arguments);
        if (!quoted) return false;
        arguments = (slice){json_string_value(quoted), json_string_length(quoted)};
    }
    if (!arguments.size || slice_is(arguments, "null")) arguments = slice_of("{}");
    if (arguments.data[0] == '{') parser_open_call(p);
    parser_add_arguments(p, arguments);
    json_decref(quoted);
    if (p->open) p->calls[p->call_count - 1].whole = true;
    return p->open;
}

static void read_after_value(reply_parser *p, char byte) {
    if (byte != '}')
        expect(p, byte, ',', read_key);
    else if (!p->open && !open_at_end(p))
        parser_abandon_call(p, byte);
    else if (syntax_of(p) == CALLS_MISTRAL_ARRAY)
        parser_leave_call(p, read_after_object);
    else
        parser_leave_call(p, syntax_of(p) == CALLS_HERMES ? read_call_end : read_content);
}

/* Llama 3 marks a call with nothing, so only a tool's name tells it from an answer in JSON. */
static bool take_name(reply_parser *p) {
    slice word = strbuf_slice(&p->word);
    if (word.size < 3 || word.data[0] != '"') return false;
    slice name = {word.data + 1, word.size - 2};
    if (syntax_of(p) == CALLS_LLAMA3 && !plan_find_tool(p->plan, name)) return false;
    strbuf_truncate(&p->name, 0);
    strbuf_append(&p->name, name.data, name.size);
    return true;
}

static void read_value(reply_parser *p, char byte) {
    bool is_outside = !p->extent.in_string && p->extent.depth == 0;
    if (is_outside && is_blank(byte)) {
        strbuf_putc(&p->held, byte);
    } else if (is_outside && (byte == ',' || byte == '}')) { /* after a number or a word */
        p->state = read_after_value;
        read_after_value(p, byte);
    } else if (byte == '<' && !p->extent.in_string) {
        parser_abandon_call(p, byte);
    } else if (is_outside && byte == '{' && p->field == FIELD_ARGUMENTS && p->name.size) {
        start_arguments(p);
    } else {
        strbuf_putc(p->field == FIELD_ARGUMENTS ? &p->value : &p->word, byte);
        bool is_last = ends_value(&p->extent, byte);
        if (is_last && p->field == FIELD_NAME && !take_name(p)) {
            parser_abandon_call(p, byte);
            return;
        }
        strbuf_putc(&p->held, byte);
        if (is_last) p->state = read_after_value;
    }
}

static void read_colon(reply_parser *p, char byte) {
    expect(p, byte, ':', read_value);
}

static void read_key_text(reply_parser *p, char byte) {
    if (byte != '"') {
        strbuf_putc(&p->held, byte);
        strbuf_putc(&p->word, byte);
        return;
    }
    slice key = strbuf_slice(&p->word);
    p->field = FIELD_OTHER;
    if (slice_is(key, "name")) p->field = FIELD_NAME;
    if (slice_is(key, "arguments") || slice_is(key, "parameters")) p->field = FIELD_ARGUMENTS;
    bool is_known =
        p->field == FIELD_OTHER ? slice_is(key, "id") || slice_is(key, "type") : !p->open;
    strbuf_truncate(&p->word, 0);
    if (is_known)
        expect(p, byte, '"', read_colon);
    else
        parser_abandon_call(p, byte);
}

static void read_key(reply_parser *p, char byte) {
    strbuf_truncate(&p->word, 0);
    expect(p, byte, '"', read_key_text);
}

void read_call_object(reply_parser *p, char byte) {
    expect(p, byte, '{', read_key);
}

void read_call_array(reply_parser *p, char byte) {
    expect(p, byte, '[', read_call_object);
}

/* Mistral's name[CALL_ID]id[ARGS], up to the brace. Later models leave out the id. */
void read_call_name(reply_parser *p, char byte) {
    if (byte != '{' && p->word.size < (size_t)2 * MAX_TOOL_NAME_SIZE) {
        strbuf_putc(&p->held, byte);
        strbuf_putc(&p->word, byte);
        return;
    }
    slice word = without_blanks(strbuf_slice(&p->word));
    slice name = without_blanks((slice){word.data, strcspn(word.data, "[")});
    if (byte != '{' || !name.size ||
        !slice_ends_with(word, slice_of(p->plan->format->marks[MARK_ARGS]))) {
        parser_abandon_call(p, byte);
        return;
    }
    strbuf_append(&p->name, name.data, name.size);
    start_arguments(p);
}
