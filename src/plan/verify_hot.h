#pragma once

#include "plan/weights.h"

/* Proves that each layer of the set's cache of experts computes, for one use, what the nodes that
 * it replaces do, and that nothing else needs those nodes. Its plans are verified like any other.
 */
keel_status verify_hot(const weight_set *resident, keel_error *err);
