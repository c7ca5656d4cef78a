/* gguf_copy INPUT OUTPUT: reads a file or a set of shards, and writes it as one file. */
#include <stdio.h>

#include "gguf/writer.h"

static keel_status copy(const gguf_file *file, const char *path, keel_error *err) {
    gguf_writer *writer;
    TRY(gguf_writer_create(path, &writer, err));
    for (size_t i = 0; i < gguf_value_count(file); i++)
        gguf_copy_value(writer, gguf_value_at(file, i));
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        gguf_add_tensor(writer, tensor->name, tensor->type, tensor->dim_count, tensor->dims);
    }
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        if (gguf_writer_write(writer, tensor->data, tensor->bytes, err) != KEEL_OK) break;
    }
    return gguf_writer_commit(writer, err);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    keel_error err;
    gguf_file *file = NULL;
    keel_status status = gguf_open(argv[1], &file, &err);
    if (status == KEEL_OK) status = copy(file, argv[2], &err);
    gguf_close(file);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    return status != KEEL_OK;
}
