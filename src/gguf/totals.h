/* What a file's tensors add up to. */
#pragma once

#include "gguf/gguf.h"

typedef struct {
    uint64_t weights, bytes;
    const char *main_type; /* the one that holds the most weights */
} tensor_totals;

tensor_totals total_tensors(const gguf_file *file);
const char *tensor_type_label(const gguf_tensor *tensor);

/* "134.52 M" */
size_text format_count(uint64_t count);
