/* The ways in which models write a tool's arguments, besides JSON. */
#pragma once

#include "base/common.h"

#define GEMMA_QUOTE "<|\"|>"

typedef enum {
    LITERALS_JSON,
    LITERALS_GEMMA,  /* {key:<|"|>text<|"|>}: keys are bare, and strings have no escapes */
    LITERALS_PYTHON, /* JSON, or with single quotes, True, False and None */
} literal_style;

/* How an object's members are written. In GBNF, @ starts the name of one of the schema's rules. */
typedef struct {
    bool has_braces;
    const char *separator; /* GBNF */
    const char *start;     /* text before a name */
    const char *middle;    /* GBNF between a name and its value */
    const char *end;       /* GBNF after the value */
    const char *forbidden; /* in a name, which is then bare; NULL for a JSON string's inside */
} member_syntax;

typedef struct {
    literal_style literals;
    const member_syntax *members; /* of the outermost object, unless it is like any other */
    /* Members are tags: a string is then bare text, and any other value is a literal. */
    bool is_tagged;
    const char *text_end; /* what ends bare text, which is a tag's or a Gemma string's */
    const char *line_end; /* GBNF between a tag's value and `text_end` */
} argument_notation;

/* The caller's rule for any text without `text_end`. */
#define BARE_TEXT_RULE "bare-text"

#define QWEN_PARAMETER "<parameter="
#define GLM_KEY "<arg_key>"
#define GLM_KEY_END "</arg_key>"
#define GLM_VALUE "<arg_value>"

extern const argument_notation json_notation, qwen_notation, glm_notation, gemma_notation,
    python_notation;
extern const member_syntax json_members, gemma_members, single_quoted_members;
