/* quant_rows decode|encode TYPE INPUT OUTPUT: converts a file of blocks to floats, or back. */
#include <stdio.h>

#include "base/alloc.h"
#include "os/file.h"
#include "quant/types.h"

static keel_status write_whole(const char *path, const void *data, size_t size, keel_error *err) {
    atomic_file *file;
    TRY(atomic_file_create(path, &file, err));
    keel_status status = atomic_file_write(file, data, size, err);
    if (status == KEEL_OK) return atomic_file_commit(file, err);
    atomic_file_discard(file);
    return status;
}

static keel_status convert(bool decoding, const type_info *info, file_map input, const char *path,
                           keel_error *err) {
    size_t count = decoding ? input.size / info->block_bytes * (size_t)info->scheme.block_weights
                            : input.size / sizeof(float);
    size_t bytes = type_row_bytes(decoding ? TYPE_F32 : info->type, count);
    void *output = mem_alloc(bytes, 1);
    if (!output) return FAIL_MEMORY(err, path);
    if (decoding)
        type_decode_row(info->type, input.data, count, output);
    else
        type_encode_row(info->type, (const float *)input.data, count, output);
    keel_status status = write_whole(path, output, bytes, err);
    mem_free(output);
    return status;
}

int main(int argc, char **argv) {
    const type_info *info = argc == 5 ? type_info_named(argv[2]) : NULL;
    if (!info) return 2;
    keel_error err;
    file_map input;
    keel_status status = file_map_open(argv[3], &input, &err);
    if (status == KEEL_OK)
        status = convert(strcmp(argv[1], "decode") == 0, info, input, argv[4], &err);
    file_map_close(&input);
    if (status != KEEL_OK) fprintf(stderr, "%s\n", err.cause);
    return status != KEEL_OK;
}
