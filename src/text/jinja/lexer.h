/* Cuts source into tokens, and applies the rules for white space around tags. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    JTOKEN_END,
    JTOKEN_DATA,
    JTOKEN_OPEN_PRINT,
    JTOKEN_OPEN_BLOCK,
    JTOKEN_CLOSE,
    JTOKEN_NAME,
    JTOKEN_SYMBOL,
    JTOKEN_STRING,
    JTOKEN_NUMBER,
} jtoken_kind;

typedef struct {
    jtoken_kind kind;
    uint32_t line;
    jvalue value; /* of a string or a number; for the others, their text */
} jtoken;

typedef struct {
    jrun *run;
    jvalue source;
    size_t at, counted; /* lines have been counted up to `counted` */
    uint32_t line;
    enum { JLEX_DATA, JLEX_TAG_START, JLEX_PRINT, JLEX_BLOCK } state;
    size_t open_brackets;
} jlexer;

jlexer jlexer_start(jrun *run, slice source);
jtoken jlexer_next(jlexer *lx);
