#include "drivers/rocm.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif
#include <string.h>

/* The instructions are from LLVM's AMDGPU.td. */
static const rocm_chip chips[] = {
    {"gfx900", 5, 9, NO_DOT, 0, true},        {"gfx902", 5, 9, NO_DOT, 0, true},
    {"gfx906", 5, 9, SIGNED_DOT, 0, true},    {"gfx908", 5, 9, SIGNED_DOT, 0, true},
    {"gfx90a", 5, 9, SIGNED_DOT, 0, true},    {"gfx90c", 5, 9, NO_DOT, 0, true},
    {"gfx942", 6, 9, SIGNED_DOT, 0, true},    {"gfx950", 7, 9, SIGNED_DOT, 0, true},
    {"gfx1010", 5, 10, NO_DOT, 0, true},      {"gfx1012", 5, 10, SIGNED_DOT, 0, true},
    {"gfx1030", 5, 10, SIGNED_DOT, 0, false}, {"gfx1031", 5, 10, SIGNED_DOT, 0, false},
    {"gfx1032", 5, 10, SIGNED_DOT, 0, false}, {"gfx1035", 5, 10, SIGNED_DOT, 0, false},
    {"gfx1036", 5, 10, SIGNED_DOT, 0, false}, {"gfx1100", 5, 11, MIXED_DOT, 11, false},
    {"gfx1101", 5, 11, MIXED_DOT, 11, false}, {"gfx1102", 5, 11, MIXED_DOT, 11, false},
    {"gfx1103", 5, 11, MIXED_DOT, 11, false}, {"gfx1150", 6, 11, MIXED_DOT, 11, false},
    {"gfx1151", 6, 11, MIXED_DOT, 11, false}, {"gfx1153", 7, 11, MIXED_DOT, 11, false},
    {"gfx1200", 6, 12, MIXED_DOT, 12, false}, {"gfx1201", 6, 12, MIXED_DOT, 12, false},
};

int rocm_major(void) {
#ifdef _WIN32
    return 7;
#else
    Dl_info library;
    return dladdr(chips, &library) ? library.dli_fname[strlen(library.dli_fname) - 1] - '0' : 0;
#endif
}

const rocm_chip *rocm_chip_of(const char *target, int major) {
    size_t size = strcspn(target, ":\n");
    for (const rocm_chip *chip = chips; chip < chips + sizeof chips / sizeof *chips; chip++)
        if (strlen(chip->name) == size && memcmp(chip->name, target, size) == 0)
            return chip->since <= major ? chip : NULL;
    return NULL;
}
