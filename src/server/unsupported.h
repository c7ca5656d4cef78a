/* The request fields of other servers that keel does not act on. */
#pragma once

#include "text/fields.h"

/* For a dialect's own fields that cannot change a result. The names have spaces between them. */
void fields_pass_over(fields *f, const char *names);

/* The first failure, if any. Otherwise it refuses an unread field that would change the result. */
keel_status fields_finish(fields *f, keel_error *err);

/* Logs an unread field that no server has. */
void warn_of_unknown_field(const fields *f);
