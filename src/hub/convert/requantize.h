/* Converts a GGUF file: the same keys and tensors, in another type. */
#pragma once

#include "hub/convert/stream.h"

keel_status requantize_gguf(const conversion *job, keel_error *err);
