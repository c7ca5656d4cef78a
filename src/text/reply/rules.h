/* Writes the GBNF for a plan. */
#pragma once

#include "text/reply/plan.h"

/* For a keyword that is not enforced: an error if the tool is strict, and otherwise a warning. */
keel_status rules_cannot_enforce(const reply_tool *tool, const char *keyword, keel_error *err);

/* Appends the rule `name`, for a tool's XML parameters. It uses the rules xml-text and xml-any. */
keel_status rules_append_xml(strbuf *gbnf, const char *name, const reply_tool *tool,
                             keel_error *err);
