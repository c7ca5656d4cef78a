/* What this processor, and the system that saves its registers, can run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    CPU_AVX2 = 1 << 0, /* with FMA and F16C */
    CPU_AVX_VNNI = 1 << 1,
    CPU_AVX512_VNNI = 1 << 2, /* with F, BW, DQ and VL */
    CPU_AVX512_BF16 = 1 << 3,
    CPU_NEON_DOT = 1 << 4,
    CPU_AVX512_BW = 1 << 5, /* with F, DQ and VL */
} cpu_feature;

/* A mask of cpu_feature. */
unsigned cpu_features(void);

/* True on a Zen 4, where prefetch instructions slow the reading of one long run of memory. */
bool cpu_streams_best_unaided(void);

void cpu_model_name(char *name, size_t size);
