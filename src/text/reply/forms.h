/* Tells the start of a call from other text, a byte at a time. */
#pragma once

#include "text/reply/plan.h"

typedef enum { DIFFERS, MAY_MATCH, MATCHES } verdict;

/* Whether `text` starts with the form, or might once there is more of it. In a form, a space stands
 * for a gap, @ for a tool's name, and # for a letter or a digit. */
verdict match_form(const reply_plan *plan, const char *form, slice text);
