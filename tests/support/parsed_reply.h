/* A reply put together from its deltas, as a client would: {"reasoning", "content", "called",
 * "calls": [{"id", "name", "arguments"}]}. */
#pragma once

#include "text/reply.h"

/* Pushes the `first` bytes, then `step` at a time. A delta that is out of order, or that is not
 * whole characters, is a failure. */
keel_status parse_in_steps(const reply_plan *plan, slice text, size_t first, size_t step,
                           json_t **parsed, keel_error *err);

/* Fails unless the result is the same in two pieces cut anywhere, and byte by byte. */
keel_status parse_at_every_cut(const reply_plan *plan, slice text, json_t **parsed,
                               keel_error *err);
