/* What the system's loader reads in an ELF file, and where the file keeps its GPU code. */
#pragma once

#include "doctor/formats/gpu_code.h"

enum { MAX_NEEDED = 256, SHORTEST_ELF_HEADER = 52, MACHINE_AARCH64 = 183 };

/* It points into the file's bytes. A string that the file lacks is NULL. */
typedef struct {
    unsigned machine; /* its processor and word size; zero for a bare bundle or fat binary */
    bool is_program;
    bool skips_default_folders;
    bool has_no_sections;   /* so its GPU code, if any, cannot be found */
    bool has_external_code; /* its HIP code is in ROCm's kpack archives */
    const char *interpreter, *soname, *rpath, *runpath;
    const char *needed[MAX_NEEDED];
    size_t needed_count;
    slice hip_code, cuda_code, constants;
} binary;

bool is_elf(slice bytes);

/* As `machine` above, from the header alone. */
unsigned elf_machine(slice bytes);

/* Whether it is an ELF file for a GPU itself: a cubin, or an AMD code object. */
bool is_code_object(slice bytes);

/* `bytes` is an ELF file, a HIP bundle or a CUDA fat binary, aligned as malloc would. */
keel_status binary_read(slice bytes, binary *file, keel_error *err);
