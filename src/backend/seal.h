/* For the verifier alone: the include check keeps every other file from making a
 * verified_schedule. */
#pragma once

#include "backend/schedule.h"

/* Copies the steps and homes. NULL if out of memory. */
verified_schedule *schedule_seal(const schedule *plan);
