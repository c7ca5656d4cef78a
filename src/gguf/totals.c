#include "gguf/totals.h"

#include <stdio.h>

#include "quant/types.h"

const char *tensor_type_label(const gguf_tensor *tensor) {
    const char *name = type_name(tensor->type);
    return name ? name : "unknown";
}

tensor_totals total_tensors(const gguf_file *file) {
    enum { TYPE_SLOTS = 256 };
    uint64_t of_type[TYPE_SLOTS] = {0}, most = 0;
    tensor_totals totals = {.main_type = "none"};
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        totals.weights += tensor->weights;
        totals.bytes += tensor->bytes;
        uint64_t *sum = &of_type[MIN(tensor->type, TYPE_SLOTS - 1)];
        *sum += tensor->weights;
        if (*sum > most) {
            most = *sum;
            totals.main_type = tensor_type_label(tensor);
        }
    }
    return totals;
}

size_text format_count(uint64_t count) {
    size_text out;
    bool billions = count >= 1000000000;
    snprintf(out.text, sizeof out.text, "%.2f %c", (double)count / (billions ? 1e9 : 1e6),
             billions ? 'B' : 'M');
    return out;
}
