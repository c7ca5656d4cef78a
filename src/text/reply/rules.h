/* Writes the GBNF for a plan. */
#pragma once

#include "text/grammar/schema.h"
#include "text/reply/plan.h"

/* Appends the rule `name`, for a tool's XML parameters. It uses the rules xml-text and xml-any. */
keel_status rules_append_xml(schema_reader *reader, strbuf *gbnf, const char *name,
                             const reply_tool *tool);
