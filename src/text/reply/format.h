/* What the files of this folder know about a format. */
#pragma once

#include "text/grammar/notation.h"
#include "text/reply.h"

/* Text that a vocabulary may hold as a control token. No mark, nor a notation's `text_end`, holds
 * its first byte again: the parser and the rules rely on that. */
typedef enum {
    MARK_THINK,
    MARK_THINK_END,
    MARK_OPEN, /* starts a call, or a list of them */
    MARK_CLOSE,
    MARK_ITEM, /* starts a call in a list */
    MARK_ITEM_END,
    MARK_ID,
    MARK_ARGS,
    MARK_COUNT
} reply_mark;

/* How a family marks its reasoning. */
typedef struct {
    const char *sign; /* in the template's source */
    const char *open, *close;
    const char *opening, *closing; /* as templates write them, with their white space */
    bool reopens;                  /* a block may start anywhere in the answer */
    /* For a reply that is a series of messages, each on a channel: see channels.c. */
    const char *answer_start;
    /* A template may end the prompt with `turn_end`, and forget to start the next turn. */
    const char *turn_end, *turn_start;
} think_style;

const think_style *think_style_of(const chat_template *chat);

/* Takes the reply's next byte. */
typedef void parser_state(reply_parser *p, char byte);

/* A call in GBNF is the opener, `lead`, `head`, a tool's name, `between`, `pad`, the arguments,
 * `tail` and `closer`. Several calls either repeat all that, or have `many_tail` in place of
 * `tail`. Where the name is a key, the arguments may come before it, after `other_head`. */
typedef struct {
    const char *lead; /* text, where the rest are GBNF */
    const char *head, *between, *pad, *tail, *closer, *many_tail;
    bool repeats;
    const char *other_head;
} call_rules;

/* For marked_calls.c. All but `middle` are forms: see forms.h. */
typedef struct {
    const char *head;   /* from the opener to the name */
    const char *middle; /* the text that ends the name */
    const char *again;  /* from the arguments to the next name, or NULL */
    const char *end;
} call_forms;

typedef enum {
    CALLS_UNKNOWN,
    CALLS_HERMES,        /* <tool_call>{"name": "f", "arguments": {}}</tool_call> */
    CALLS_XML,           /* <tool_call><function=f><parameter=p>...</tool_call> */
    CALLS_LLAMA3,        /* {"name": "f", "parameters": {}} */
    CALLS_MISTRAL_ARRAY, /* [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}] */
    CALLS_MISTRAL_ARGS,  /* [TOOL_CALLS]f[CALL_ID]...[ARGS]{} */
    CALLS_GLM,           /* <tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call> */
    CALLS_GEMMA,         /* <|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|> */
    CALLS_PYTHON,        /* <|tool_call_start|>[f(k="v")]<|tool_call_end|> */
    CALLS_DEEPSEEK, /* a list of <｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜> */
    CALLS_DEEPSEEK_R1, /* the same list, of function<｜tool▁sep｜>f, and {} in a code fence */
    CALLS_HARMONY,     /* <|channel|>commentary to=functions.f<|message|>{} */
    CALLS_COUNT
} call_syntax;

typedef struct {
    const char *name;
    const char *sign;                  /* how a call of PROBE_NAME starts, without white space */
    const char *marks[MARK_COUNT];     /* from MARK_OPEN on */
    const argument_notation *notation; /* NULL for JSON */
    bool short_ids;
    parser_state *reader;          /* of what follows the opener */
    parser_state *after_arguments; /* unless they are in a JSON call */
    call_forms forms;
    /* Forms that start a call in the reasoning, where an opener alone may be prose about it. The
     * second counts only at the start of a line. */
    const char *draft_starts[2];
    const char *bare_starts[2]; /* forms that start a call without its opener */
    call_rules rules;
} call_format;

extern const call_format call_formats[CALLS_COUNT];

#define PROBE_NAME "pr0be"

#define FUNCTION_START "<function="
#define FUNCTION_END "</function>"

#define CHANNEL "<|channel|>"
#define MESSAGE "<|message|>"
#define MESSAGE_END "<|end|>"
#define NEXT_MESSAGE "<|start|>assistant"
#define FUNCTIONS "functions."

#define CODE_FENCE "```"

/* A gap is the spaces and line breaks between two parts of a call. */
enum { MISTRAL_ID_SIZE = 9, MAX_GAP = 4 };

struct reply_format {
    const tokenizer *tok;
    call_syntax syntax;
    const call_format *calls;
    const think_style *style;
    bool thinks;                   /* the template knows of think blocks */
    const char *marks[MARK_COUNT]; /* NULL for one that it lacks */
    token_id tokens[MARK_COUNT];   /* NO_TOKEN for a mark that is not a control token */
};

static inline bool has_channels(const reply_format *format) {
    return format->style->answer_start != NULL;
}

static inline bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline slice without_blanks(slice text) {
    while (text.size && is_blank(text.data[0])) text = (slice){text.data + 1, text.size - 1};
    while (text.size && is_blank(text.data[text.size - 1])) text.size--;
    return text;
}
