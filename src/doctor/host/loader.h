/* Which file glibc's loader would pick for a library's name. Nothing is loaded. */
#pragma once

#include <limits.h>

#include "doctor/formats/binary.h"
#include "os/file.h"

/* Libraries that come with a GPU's driver or toolkit, by the starts of their names. */
#define NVIDIA_LIBRARIES                                                                         \
    "libcuda. libcudart. libcublas libcudnn libcufft libcurand libcusolver libcusparse libnccl " \
    "libnvrtc libnvJitLink libnvidia-ml libcupti libcufile libnvshmem"
#define AMD_LIBRARIES "libamdhip64 libamd_comgr libhsa-runtime libhip libroc librccl libMIOpen"
#define GPU_LIBRARIES NVIDIA_LIBRARIES " " AMD_LIBRARIES " libvulkan."

typedef struct {
    /* A folder that stands for "/", or "". Every path is tried under it first. Unless it has a C
     * library, this machine's system folders are searched too. */
    const char *root;
    const char *library_path, *audit; /* LD_LIBRARY_PATH and LD_AUDIT, or NULL */
    bool is_elsewhere; /* the host is another machine, so this one's GPU libraries do not count */

    bool root_is_whole;
    file_map root_cache, own_cache;
} loader;

/* Call it with the first four fields set, and close it even after a failure. */
keel_status loader_open(loader *l, keel_error *err);
void loader_close(loader *l);

/* The file that asks for a library, then the one that asked for that, up to the program. */
typedef struct requester {
    const binary *file;
    const char *path;
    const struct requester *parent;
} requester;

typedef struct {
    char path[PATH_MAX];
    const char *source; /* "RPATH", "LD_LIBRARY_PATH"... */
} library_place;

bool loader_find(const loader *l, const char *name, const requester *from, library_place *place);

/* Adds, as words, the GPU libraries that a program with no paths of its own would find. */
void loader_list_gpu_libraries(const loader *l, char *list, size_t capacity);

/* The file that links lead to, with absolute ones read under `root` where they lead somewhere. */
void follow_links(const char *root, const char *path, char real[PATH_MAX]);

/* False if it does not fit. */
bool join_path(char path[PATH_MAX], slice folder, const char *name);
