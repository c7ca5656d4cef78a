/* What the files of this folder know about a plan. */
#pragma once

#include "base/name_map.h"
#include "text/reply/format.h"

enum { MAX_TOOLS = 1024, MAX_TOOL_NAME_SIZE = 256 };

typedef struct {
    const char *name;
    json_t *parameters; /* a schema whose type is "object" */
    bool strict;
} reply_tool;

typedef enum { CHOICE_NONE, CHOICE_AUTO, CHOICE_REQUIRED } call_choice;

struct reply_plan {
    const reply_format *format;
    json_t *definitions; /* a copy of the request's tools, which `tools` points into */
    reply_tool *tools;
    size_t tool_count;
    name_map tool_numbers;
    call_choice choice;
    const reply_tool *named; /* the only one that may be called, or NULL */
    think_state think;
    strbuf prefix;   /* the prefill, which the matcher and the parser read first */
    bool after_text; /* there is a prefill, but the grammar starts only after it */
    bool single_call, json, inline_reasoning;

    grammar *rules;
};

/* NULL if there is no such tool. */
const reply_tool *plan_find_tool(const reply_plan *plan, slice name);

/* Whether a call may lack its opening mark. Where the answer is JSON, JSON must be the answer. */
static inline bool plan_takes_bare_calls(const reply_plan *plan) {
    return plan->choice != CHOICE_NONE && plan->format->calls->bare_starts[0] &&
           (plan->format->syntax == CALLS_XML || !plan->json);
}

/* Sets `rules` from the rest of the plan. */
keel_status plan_compile_rules(reply_plan *plan, const reply_request *request, keel_error *err);
