/* What the files of this folder know about a format. */
#pragma once

#include "text/reply.h"

typedef enum {
    CALLS_UNKNOWN,
    CALLS_HERMES,        /* <tool_call>{"name": "f", "arguments": {}}</tool_call> */
    CALLS_XML,           /* <tool_call><function=f><parameter=p>...</tool_call> */
    CALLS_LLAMA3,        /* {"name": "f", "parameters": {}} */
    CALLS_MISTRAL_ARRAY, /* [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}] */
    CALLS_MISTRAL_ARGS,  /* [TOOL_CALLS]f[CALL_ID]...[ARGS]{} */
} call_syntax;

/* Text that a vocabulary may hold as a control token. */
typedef enum {
    MARK_THINK,
    MARK_THINK_END,
    MARK_CALL,
    MARK_CALL_END,
    MARK_PYTHON_TAG,
    MARK_TOOL_CALLS,
    MARK_CALL_ID,
    MARK_ARGS,
    MARK_COUNT
} reply_mark;

/* No mark, nor PARAMETER_END, holds its first byte again: the parser and the rules rely on that. */
extern const char *const reply_marks[MARK_COUNT];

#define FUNCTION_START "<function="
#define FUNCTION_END "</function>"
#define PARAMETER_START "<parameter="
#define PARAMETER_END "</parameter>"

#define CODE_FENCE "```"

/* A gap is the spaces and line breaks between two parts of a call. */
enum { MISTRAL_ID_SIZE = 9, MAX_GAP = 4 };

struct reply_format {
    const tokenizer *tok;
    call_syntax syntax;
    reply_mark opener;           /* starts a call; for Llama 3 it is optional */
    bool thinks;                 /* the template knows of think blocks */
    token_id tokens[MARK_COUNT]; /* NO_TOKEN for a mark that is not a control token */
};

static inline bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline slice without_blanks(slice text) {
    while (text.size && is_blank(text.data[0])) text = (slice){text.data + 1, text.size - 1};
    while (text.size && is_blank(text.data[text.size - 1])) text.size--;
    return text;
}
