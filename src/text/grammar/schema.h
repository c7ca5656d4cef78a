/* For a grammar that is made of several schemas. */
#pragma once

#include "text/grammar/conjunction.h"

/* As gbnf_append_schema, but the steps are added to the reader's, so that schemas share a limit. */
keel_status schema_append_rules(schema_reader *reader, strbuf *gbnf, const char *name,
                                const json_t *schema);
