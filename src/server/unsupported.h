/* The request fields of other servers that keel does not act on. */
#pragma once

#include "text/fields.h"

/* The first failure, if any. Otherwise it refuses an unread field that would change the result, and
 * logs one that no server has. */
keel_status fields_finish(fields *f, keel_error *err);
