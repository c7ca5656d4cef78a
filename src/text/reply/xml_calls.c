/* Qwen3-Coder's calls, whose parameters are turned into a JSON object. */
#include "text/reply/parser.h"
#include "text/reply/value_types.h"

static parser_state read_parameter_tag;

static void add_text(reply_parser *p, const char *text) {
    parser_add_arguments(p, slice_of(text));
}

static void add_escaped(reply_parser *p, slice text) {
    static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt", hex[] = "0123456789abcdef";
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        const char *special = byte ? strchr(plain, byte) : NULL;
        if (special)
            add_text(p, (char[]){'\\', escaped[special - plain], 0});
        else if (byte < ' ')
            add_text(p, (char[]){'\\', 'u', '0', '0', hex[byte / 16], hex[byte % 16], 0});
        else
            parser_add_arguments(p, (slice){text.data + i, 1});
    }
}

static void add_string(reply_parser *p, slice text) {
    add_text(p, "\"");
    add_escaped(p, text);
    add_text(p, "\"");
}

/* Text that is not JSON of an allowed type is a string. */
static void add_typed(reply_parser *p, slice text) {
    /* The template shows the model its earlier calls in Python's spelling. */
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    slice json = without_blanks(text);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (slice_is(json, words[i][0])) json = slice_of(words[i][1]);
    json_t *value = parser_load_json(p, json);
    if (value && value_type_of(value) & p->value_types & ~(unsigned)VALUE_STRING)
        parser_add_arguments(p, json);
    else
        add_string(p, text);
    json_decref(value);
}

/* Only what is sure to be a string can stream. */
static void stream_value(reply_parser *p) {
    if (p->value_types != VALUE_STRING) return;
    add_escaped(p, strbuf_slice(&p->value));
    strbuf_truncate(&p->value, 0);
}

/* Whether the byte is in a JSON string, where the end tag ends nothing. No line break is in one. */
static bool is_quoted(reply_parser *p, char byte) {
    json_extent *at = &p->extent;
    bool was_quoted = at->in_string && byte != '\n';
    at->in_string = was_quoted ? at->escaped || byte != '"' : byte == '"';
    at->escaped = was_quoted && !at->escaped && byte == '\\';
    return was_quoted;
}

static void read_value(reply_parser *p, char byte) {
    if (!(p->value_types & VALUE_STRING) && is_quoted(p, byte)) {
        strbuf_putc(&p->value, byte);
        return;
    }
    if (!parser_seek(p, byte, PARAMETER_END, &p->value)) {
        stream_value(p);
        return;
    }
    if (p->held.failed) return;
    slice blanks = {p->held.data, p->held.size - strlen(PARAMETER_END)};
    strbuf_append(&p->value, blanks.data, blanks.size - slice_ends_with(blanks, slice_of("\n")));
    stream_value(p);
    if (p->value_types == VALUE_STRING)
        add_text(p, "\"");
    else
        add_typed(p, strbuf_slice(&p->value));
    strbuf_truncate(&p->value, 0);
    strbuf_truncate(&p->held, 0);
    p->state = read_parameter_tag;
}

static void read_value_start(reply_parser *p, char byte) {
    p->state = read_value;
    if (byte != '\n') read_value(p, byte);
}

void xml_cut_off(reply_parser *p) {
    if (p->state != read_value) return;
    strbuf_append(&p->value, p->held.data, p->held.size - p->matched);
    if (p->value_types == VALUE_STRING)
        stream_value(p);
    else
        parser_add_arguments(p, strbuf_slice(&p->value));
}

static void start_parameter(reply_parser *p, slice key) {
    const reply_call *call = &p->calls[p->call_count - 1];
    const reply_tool *tool = plan_find_tool(p->plan, strbuf_slice(&call->name));
    p->value_types = value_types_of_parameter(tool ? tool->parameters : NULL, key);
    if (call->arguments.text.size > 1) add_text(p, ", ");
    add_string(p, key);
    add_text(p, p->value_types == VALUE_STRING ? ": \"" : ": ");
    strbuf_truncate(&p->word, 0);
    strbuf_truncate(&p->held, 0);
    p->state = read_value_start;
}

/* Collects a tag in `word`. True at the byte that ends it, or that shows there is none. */
static bool tag_ends(reply_parser *p, char byte) {
    bool is_before = !p->word.size && is_blank(byte);
    if (!is_before && (byte == '>' || byte == '\n' || (byte == '<') != !p->word.size)) return true;
    strbuf_putc(&p->held, byte);
    if (!is_before) strbuf_putc(&p->word, byte);
    return false;
}

/* What follows `start` in the tag that `byte` has ended; empty for any other tag. */
static slice tag_name(const reply_parser *p, char byte, const char *start) {
    slice word = strbuf_slice(&p->word);
    if (byte != '>' || !slice_starts_with(word, slice_of(start))) return slice_of("");
    return (slice){word.data + strlen(start), word.size - strlen(start)};
}

static bool tag_is(const reply_parser *p, char byte, const char *tag) {
    return byte == '>' && slice_equal(strbuf_slice(&p->word), (slice){tag, strlen(tag) - 1});
}

static void read_parameter_tag(reply_parser *p, char byte) {
    if (!tag_ends(p, byte)) return;
    slice key = tag_name(p, byte, PARAMETER_START);
    bool ends_function = tag_is(p, byte, FUNCTION_END);
    if (key.size) {
        start_parameter(p, key);
    } else if (ends_function || tag_is(p, byte, reply_marks[MARK_CALL_END])) {
        add_text(p, "}");
        p->calls[p->call_count - 1].whole = true;
        parser_leave_call(p, ends_function ? read_call_end : read_content);
    } else {
        parser_abandon_call(p, byte);
    }
}

void read_function_tag(reply_parser *p, char byte) {
    if (!tag_ends(p, byte)) return;
    slice name = tag_name(p, byte, FUNCTION_START);
    if (!name.size) {
        parser_abandon_call(p, byte);
        return;
    }
    strbuf_append(&p->name, name.data, name.size);
    strbuf_truncate(&p->word, 0);
    parser_open_call(p);
    add_text(p, "{");
    p->state = read_parameter_tag;
}
