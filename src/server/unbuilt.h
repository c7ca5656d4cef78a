/* The request fields of other servers that keel does not act on. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Refuses a field of `unread` that would change the result, and logs one that no server has. */
keel_status check_unread_fields(json_t *unread, keel_error *err);
