/* A program as the loader would put it together, read and never run. */
#pragma once

#include "base/name_map.h"
#include "doctor/formats/zluda_ptx.h"
#include "doctor/host/host.h"

enum { MAX_PROGRAM_FILES = 4096 };

typedef struct {
    char *path;      /* as it was first found */
    char *real_path; /* past any links */
    file_map map;
    binary contents;
    gpu_code *code; /* NULL if it has none, or it was not read */
    bool code_was_read;
    keel_error *damage; /* NULL if it is sound */
    zluda_gaps *gaps;   /* NULL unless it runs on ZLUDA */
} program_file;

typedef enum {
    LOAD_FOUND,
    LOAD_MISSING,
    LOAD_ELSEWHERE, /* a saved host has it */
    LOAD_UNKNOWN,   /* the host may have it, out of sight */
} load_state;

typedef struct {
    const char *name;
    program_file *file; /* if found */
    load_state state;
    const char *source;   /* as in library_place; NULL for the first of a part */
    int parent;           /* the entry that needs it, or -1 */
    bool is_opened_later; /* by the CUDA runtime, so the program starts without it */
} load_entry;

enum { USES_HIP = 1, USES_CUDA = 2, USES_VULKAN = 4 };

/* The targets that rocBLAS has data files for. */
typedef struct {
    char folder[1024];  /* empty if the part has no rocBLAS */
    char targets[1024]; /* as words */
    bool is_known;
} rocblas_data;

/* What loads together: a program with its libraries, or one of ggml's back ends with its own. */
typedef struct {
    load_entry *entries; /* those before `first` are its program's */
    size_t first, count, capacity;
    bool is_optional; /* ggml goes on without a back end that does not load */
    unsigned uses;
    cuda_library libcuda;
    rocblas_data rocblas;
} program_part;

/* Start from {0}. */
typedef struct {
    char path[PATH_MAX];
    program_file **files;
    size_t file_count, file_capacity;
    name_map by_real_path;
    program_part *parts;
    size_t part_count, part_capacity;
    char cpu_variants[512]; /* as words: "haswell" for a libggml-cpu-haswell.so beside it */
} program;

/* `path` names a program, a library or a folder. A bare name is also looked for on the PATH. A file
 * that is damaged is no failure: its `damage` says what is wrong. */
keel_status program_read(const char *path, const host_facts *host, const loader *l, program *prog,
                         keel_error *err);
void program_free(program *prog);

#define FOR_EACH_ENTRY(entry, part)                                   \
    for (const load_entry *(entry) = (part)->entries + (part)->first; \
         (entry) < (part)->entries + (part)->count; (entry)++)

static inline bool file_is_named(const program_file *file, const char *prefixes) {
    return starts_with_any(slice_of(base_name(file->path)), prefixes);
}

/* The rest is for the files in this folder. */

typedef struct {
    program *prog;
    const host_facts *host;
    const loader *l;
    keel_error *err;
} program_reader;

keel_status program_file_open(program_reader *r, const char *path, program_file **file);

/* Adds a part that starts with `file`. A back end goes on from the part of its program, `parent`,
 * or has -1. If `top` is not NULL, a launcher is taken to put the folders from the file's own up to
 * that one on the library path, as Ollama does. */
keel_status program_add_part(program_reader *r, program_file *file, int parent, const char *top);

void rocblas_data_find(const host_facts *host, const program_file *library, rocblas_data *data);
