#pragma once

#include "backend/backend.h"

/* The bytes of weights in a second that a device multiplies by a few tokens. It reads no file. */
keel_status measure_speed(device *dev, double *speed, keel_error *err);
