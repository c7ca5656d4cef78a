/* Qwen3-Coder's and GLM's calls, whose parameters are turned into a JSON object. */
#include "text/reply/parser.h"
#include "text/reply/value_types.h"

static parser_state read_parameter_tag;

static bool is_glm(const reply_parser *p) {
    return p->plan->format->syntax == CALLS_GLM;
}

/* Text that is not JSON of an allowed type is a string. */
static void add_typed(reply_parser *p, slice text) {
    /* The template shows the model its earlier calls in Python's spelling. */
    slice json = json_word_for(without_blanks(text));
    json_t *value = parser_load_json(p, json);
    if (value && value_type_of(value) & p->value_types & ~(unsigned)VALUE_STRING)
        parser_add_arguments(p, json);
    else
        parser_add_string(p, text);
    json_decref(value);
}

/* Only what is sure to be a string can stream. */
static void stream_value(reply_parser *p) {
    if (p->value_types != VALUE_STRING) return;
    parser_add_escaped(p, strbuf_slice(&p->value));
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
    const char *end = p->plan->format->calls->notation->text_end;
    if (!parser_seek(p, byte, end, &p->value)) {
        stream_value(p);
        return;
    }
    if (p->held.failed) return;
    slice blanks = {p->held.data, p->held.size - strlen(end)};
    bool ends_line = !is_glm(p) && slice_ends_with(blanks, slice_of("\n"));
    strbuf_append(&p->value, blanks.data, blanks.size - ends_line);
    stream_value(p);
    if (p->value_types == VALUE_STRING)
        parser_add_text(p, "\"");
    else
        add_typed(p, strbuf_slice(&p->value));
    strbuf_truncate(&p->value, 0);
    strbuf_truncate(&p->held, 0);
    p->state = read_parameter_tag;
}

static void read_value_start(reply_parser *p, char byte) {
    p->state = read_value;
    if (byte != '\n' || is_glm(p)) read_value(p, byte);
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
    if (call->arguments.text.size > 1) parser_add_text(p, ", ");
    parser_add_string(p, key);
    parser_add_text(p, p->value_types == VALUE_STRING ? ": \"" : ": ");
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

/* GLM's key is in `name`. */
static void read_value_tag(reply_parser *p, char byte) {
    if (!tag_ends(p, byte)) return;
    if (tag_is(p, byte, GLM_VALUE))
        start_parameter(p, strbuf_slice(&p->name));
    else
        parser_abandon_call(p, byte);
}

static void read_key(reply_parser *p, char byte) {
    strbuf_putc(&p->name, byte);
    if (byte == '>' && slice_ends_with(strbuf_slice(&p->name), slice_of(GLM_KEY_END))) {
        strbuf_truncate(&p->name, p->name.size - strlen(GLM_KEY_END));
        p->state = read_value_tag;
    } else if (byte == '>' || byte == '\n') {
        parser_abandon_call(p, byte);
    }
}

static void read_parameter_tag(reply_parser *p, char byte) {
    if (!tag_ends(p, byte)) return;
    slice key = tag_name(p, byte, QWEN_PARAMETER);
    bool ends_function = tag_is(p, byte, FUNCTION_END);
    if (is_glm(p) && tag_is(p, byte, GLM_KEY)) {
        strbuf_truncate(&p->name, 0);
        strbuf_truncate(&p->word, 0);
        strbuf_truncate(&p->held, 0);
        p->state = read_key;
    } else if (key.size) {
        start_parameter(p, key);
    } else if (ends_function || tag_is(p, byte, p->plan->format->marks[MARK_CLOSE])) {
        parser_add_text(p, "}");
        p->calls[p->call_count - 1].whole = true;
        parser_leave_call(p, ends_function ? read_call_end : read_content);
    } else {
        parser_abandon_call(p, byte);
    }
}

static void start_parameters(reply_parser *p) {
    parser_open_call(p);
    parser_add_text(p, "{");
    p->state = read_parameter_tag;
}

void read_bare_name(reply_parser *p, char byte) {
    if (p->name.size && (byte == '<' || byte == '\n')) {
        start_parameters(p);
        read_parameter_tag(p, byte);
    } else if (is_blank(byte) ? p->name.size > 0
                              : byte == '<' || p->name.size == MAX_TOOL_NAME_SIZE) {
        parser_abandon_call(p, byte);
    } else {
        strbuf_putc(&p->held, byte);
        if (!is_blank(byte)) strbuf_putc(&p->name, byte);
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
    start_parameters(p);
}
