#include "doctor/host/cuda_library.h"

#include <stdio.h>

#include "doctor/formats/zluda_ptx.h"

static bool is_in(const char *path, const char *folder) {
    return slice_ends_with(folder_of(path), slice_of(folder));
}

static libcuda_kind kind_by_folder(const char *path) {
    if (is_in(path, "/stubs")) return LIBCUDA_STUB;
    if (is_in(path, "/compat") || is_in(path, "/compat/lib") || is_in(path, "/compat/lib.real"))
        return LIBCUDA_COMPAT;
    return strstr(path, "/usr/lib/wsl/") ? LIBCUDA_WSL : LIBCUDA_DRIVER;
}

static bool needs_hip(slice bytes) {
    binary file;
    keel_error ignored;
    binary_read(bytes, &file, &ignored);
    for (size_t i = 0; i < file.needed_count; i++)
        if (starts_with_any(slice_of(file.needed[i]), "libamdhip64")) return true;
    return false;
}

static int newest_cublas_beside(const char *path) {
    for (int release = 19; release >= 11; release--) {
        char name[32], beside[PATH_MAX];
        snprintf(name, sizeof name, "libcublas.so.%d", release);
        if (join_path(beside, folder_of(path), name) && file_exists(beside)) return release;
    }
    return 0;
}

void cuda_library_describe(const char *root, const library_place *place, cuda_library *library) {
    char real[PATH_MAX];
    follow_links(root, place->path, real);
    *library = (cuda_library){.kind = kind_by_folder(place->path)};
    if (library->kind == LIBCUDA_DRIVER) library->kind = kind_by_folder(real);
    COPY(library->path, slice_of(place->path));
    COPY(library->source, slice_of(place->source));
    slice version = slice_of(base_name(real));
    if (take_text(&version, "libcuda.so.") && leading_number(version.data) >= 100)
        COPY(library->version, slice_while(version, DIGITS "."));

    file_map map;
    keel_error ignored;
    if (file_map_open(real, &map, &ignored) != KEEL_OK) return;
    slice bytes = {(const char *)map.data, map.size};
    if (needs_hip(bytes) || strcmp(place->source, "LD_AUDIT") == 0) {
        library->kind = LIBCUDA_ZLUDA;
        library->zluda_release = newest_cublas_beside(real);
        zluda_matrix_forms(bytes, library->zluda_forms, sizeof library->zluda_forms);
    }
    file_map_close(&map);
}
