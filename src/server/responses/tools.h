/* The tools of a request to OpenAI's Responses. A template knows only plain functions, so a custom
 * tool becomes a function of one string, and a namespace becomes the start of its tools' names. */
#pragma once

#include "server/call.h"

#define CUSTOM_INPUT "input"                /* that string's name */
#define ADDITIONAL_TOOLS "additional_tools" /* the type of an item that holds more */

/* `space` may be empty. NULL if out of memory. */
json_t *qualified_name(slice space, slice name);

/* Sets the tools, the choice and single_call, which borrow from the call. `origins` gains, for each
 * function's name, the "type", "name" and any "namespace" that its calls have in the output. */
keel_status responses_read_tools(call *c, const json_t *items, completion_request *r,
                                 json_t *origins, keel_error *err);
