/* The parser reads one byte at a time, so how the text is cut cannot matter. Each state is a
 * function that takes the next byte. */
#pragma once

#include "base/random.h"
#include "text/reply/plan.h"
#include "text/utf8.h"

typedef struct {
    strbuf text;
    size_t taken; /* by reply_parser_next; a prefill that is still held takes it past the end */
} reply_text;

typedef struct {
    char id[32];
    strbuf name;
    reply_text arguments;
    bool announced, whole;
} reply_call;

/* Finds where a JSON value ends. */
typedef struct {
    size_t depth;
    bool in_string, escaped;
} json_extent;

struct reply_parser {
    const reply_plan *plan;
    parser_state *state;
    rng ids;
    bool failed;
    utf8_stream input;

    reply_text reasoning, content;
    reply_call *calls;
    size_t call_count, call_capacity, calls_taken;

    strbuf held;    /* read, but it is not yet known what it is */
    size_t matched; /* how much of a mark `held` ends with */
    bool spoke;     /* the answer has content */
    bool trims;     /* white space here only follows a think block or a call */

    strbuf line;  /* the start of a line, while it may be that of a call or a code fence */
    bool in_line; /* the line has more than white space */
    bool fenced;

    reply_parser *draft; /* reads what is held of the reasoning, while that may be calls */
    bool is_draft, has_thought, has_drafted;
    bool in_analysis; /* of a reply with channels */

    /* The call being read. Until it is open all of its text is held, and may yet be content. */
    bool open;
    strbuf name, word, value;
    json_extent extent;
    enum { FIELD_OTHER, FIELD_NAME, FIELD_ARGUMENTS } field;
    unsigned value_types;
    char quote;
    bool needs_comma;
};

/* Holds `byte`, and gives true if that completes `mark`. Otherwise all that is held goes to `sink`,
 * but for white space and a start of the mark at its end. */
bool parser_seek(reply_parser *p, char byte, const char *mark, strbuf *sink);

/* Moves the first `size` bytes that are held to `sink`. */
void parser_release(reply_parser *p, size_t size, strbuf *sink);

/* Empties `text`, which is one of the parser's, and reads it again from `state` on. */
void parser_reread(reply_parser *p, strbuf *text, parser_state *state);

bool parser_has_failed(reply_parser *p);

/* Makes a call of `name`. There is no way back from this: the caller may have sent it on. */
void parser_open_call(reply_parser *p);

/* These add to the open call: the text as it is, as the inside of a JSON string, and as a string.
 */
void parser_add_arguments(reply_parser *p, slice text);
void parser_add_escaped(reply_parser *p, slice text);
void parser_add_string(reply_parser *p, slice text);

static inline void parser_add_text(reply_parser *p, const char *text) {
    parser_add_arguments(p, slice_of(text));
}

/* The open call is whole, and the format's `after_arguments` reads on. */
void parser_end_arguments(reply_parser *p);

/* Leaves a call that `byte` has shown to be malformed. What is held becomes content. */
void parser_abandon_call(reply_parser *p, char byte);

/* Leaves a call at its end. `next` reads on. */
void parser_leave_call(reply_parser *p, parser_state *next);

/* NULL if `text` is not JSON, or with `failed` set if memory ran out. */
json_t *parser_load_json(reply_parser *p, slice text);

/* The word, with Python's True, False and None as JSON spells them. */
slice json_word_for(slice word);

parser_state read_content, read_call_end;                       /* parser.c */
parser_state read_call_object, read_call_array, read_call_name; /* json_calls.c */
parser_state read_json_arguments;
parser_state read_call_head, read_call_tail;    /* marked_calls.c */
parser_state read_header, read_message;         /* channels.c */
parser_state read_line_start;                   /* line_starts.c */
parser_state read_reasoning;                    /* reasoning.c */
parser_state read_function_tag, read_bare_name; /* xml_calls.c */

/* Opens a call of `name`, and reads its arguments, whose first bracket has come. */
void literals_start(reply_parser *p);

/* At the end of a reply with channels. */
void channels_cut_off(reply_parser *p);

/* At the end of a reply that is still in its reasoning. It may go on to read calls. */
void reasoning_cut_off(reply_parser *p, bool by_end_token);

/* At the end of a reply, gives an open XML call the part of a value that was held back. */
void xml_cut_off(reply_parser *p);
