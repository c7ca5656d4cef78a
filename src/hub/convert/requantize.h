/* Converts a GGUF file: the same keys and tensors, in another type. */
#pragma once

#include "hub/convert/stream.h"

keel_status requantize_gguf(const conversion *job, keel_error *err);

/* The same for a file that is in the job's type already, but of its keys only the tokenizer's. */
keel_status copy_tokenizer_and_tensors(const conversion *job, const char *path, keel_error *err);
