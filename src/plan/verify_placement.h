/* The verifier's first part. It shares no code with place.c. */
#pragma once

#include "plan/placement.h"

/* Proves that the placed graph means what its source does, and that only a copy reaches from one
 * device to another. Anything else is KEEL_ERROR_INTERNAL. */
keel_status verify_placement(const placement *where, keel_error *err);
