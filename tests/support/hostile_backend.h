/* A back end that computes the reference's bits, but takes every liberty that the contract allows:
 * it fuses at random, hides results, asks for scratch, runs the steps of a phase in any order, and
 * fills with NaN all memory that is dead or about to be written. */
#pragma once

#include "backend/backend.h"

/* Close it with close_device. */
device *open_hostile_device(void);
