#include "text/grammar/notation.h"

const member_syntax json_members = {true, "@comma", "\"", "\"\\\"\" @colon", "", NULL};
const member_syntax gemma_members = {true, "@comma", "", "@colon", "", ":,{}<\t\r\n"};
const member_syntax single_quoted_members = {true, "@comma", "'", "\"'\" @colon", "", "'\\\n"};

static const member_syntax qwen_tags = {
    .separator = "",
    .start = QWEN_PARAMETER,
    .middle = "\">\\n\"",
    .end = "\"</parameter>\\n\"",
    .forbidden = "<>\n",
};

/* GLM-4.5 and 4.6 put each tag on a line of its own, and 4.7 does not. */
static const member_syntax glm_tags = {
    .separator = "",
    .start = GLM_KEY,
    .middle = "\"" GLM_KEY_END "\" \"\\n\"? \"" GLM_VALUE "\"",
    .end = "\"</arg_value>\" \"\\n\"?",
    .forbidden = "<>\n",
};

static const member_syntax keyword_arguments = {
    .separator = "@comma",
    .start = "",
    .middle = "\"=\"",
    .end = "",
    .forbidden = "=,() \t\r\n",
};

const argument_notation json_notation = {.literals = LITERALS_JSON};
const argument_notation qwen_notation = {LITERALS_JSON, &qwen_tags, true, "</parameter>",
                                         "\"\\n\""};
const argument_notation glm_notation = {LITERALS_JSON, &glm_tags, true, "</arg_value>", ""};
const argument_notation gemma_notation = {.literals = LITERALS_GEMMA, .text_end = GEMMA_QUOTE};
const argument_notation python_notation = {.literals = LITERALS_PYTHON,
                                           .members = &keyword_arguments};
