/* The most that one core can multiply and add, with nothing to load and nothing else to do. */
#include <math.h>
#include <string.h>

#include "backend/cpu/kernel_check/harness.h"
#include "os/clock.h"

#if defined(__x86_64__)

/* Twelve independent chains of one instruction, on registers of one `width`. */
#define CHAINS(instruction, width)                                                          \
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" instruction " %%" width "15, %%" width \
    "15, %%" width "\\n\n.endr\n"

#define PEAK(name, instruction, width)                                                            \
    static void name(long steps) {                                                                \
        __asm__ volatile("vzeroall\n1:\n" CHAINS(instruction, width) "dec %0\njnz 1b\nvzeroupper" \
                         : "+r"(steps)                                                            \
                         :                                                                        \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",  \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
    }

PEAK(pairs_256, "vpmaddubsw", "ymm")
PEAK(quads_256, "%{vex%} vpdpbusd", "ymm")
PEAK(floats_256, "vfmadd231ps", "ymm")
PEAK(pairs_512, "vpmaddubsw", "zmm")
PEAK(quads_512, "vpdpbusd", "zmm")
PEAK(floats_512, "vfmadd231ps", "zmm")
PEAK(bf16_512, "vdpbf16ps", "zmm")

static double rate_of(void (*loop)(long steps), int per_instruction) {
    enum { STEPS = 100000 };
    double best = INFINITY;
    for (int round = 0; round < 200; round++) {
        double start = clock_seconds();
        loop(STEPS);
        best = fmin(best, clock_seconds() - start);
    }
    return 12.0 * STEPS * per_instruction / best;
}

core_ceilings measure_ceilings(const char *tier) {
    if (strncmp(tier, "avx", 3) != 0) return (core_ceilings){0};
    if (strncmp(tier, "avx512", 6) != 0) {
        double floats = rate_of(floats_256, 8);
        return (core_ceilings){rate_of(strcmp(tier, "avx2") == 0 ? pairs_256 : quads_256, 32),
                               floats, floats};
    }
    double floats = rate_of(floats_512, 16);
    return (core_ceilings){rate_of(strcmp(tier, "avx512-bw") == 0 ? pairs_512 : quads_512, 64),
                           floats,
                           strcmp(tier, "avx512-bf16") == 0 ? rate_of(bf16_512, 32) : floats};
}

#else

core_ceilings measure_ceilings(const char *tier) {
    (void)tier;
    return (core_ceilings){0};
}

#endif
