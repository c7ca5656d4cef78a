#include "os/private_file.h"

keel_status private_file_write(private_file *file, const void *data, size_t size, keel_error *err) {
    file->offset += size;
    return handle_write_at(file->handle, file->path, file->offset - size, data, size, err);
}

bool private_file_read(private_file *file, void *data, size_t size) {
    size_t got;
    file->offset += size;
    return handle_read_at(file->handle, file->offset - size, data, size, &got) && got == size;
}

void private_file_close(private_file *file) {
    handle_close(file->handle);
    file->handle = NO_HANDLE;
}
