#include "backend/cpu/tier.h"

#include "backend/cpu/cpu.h"
#include "os/cpu_features.h"

static const cpu_tier tiers[] = {
    {"portable", 0, &portable_kernels},
#if defined(__x86_64__)
    {"avx2", CPU_AVX2, &avx2_kernels},
    {"avx-vnni", CPU_AVX2 | CPU_AVX_VNNI, &avx_vnni_kernels},
    {"avx512-bw", CPU_AVX2 | CPU_AVX512_BW, &avx512_bw_kernels},
    {"avx512", CPU_AVX2 | CPU_AVX512_VNNI, &avx512_kernels},
    {"avx512-bf16", CPU_AVX2 | CPU_AVX512_VNNI | CPU_AVX512_BF16, &avx512_bf16_kernels},
#elif defined(__aarch64__)
    {"neon", CPU_NEON_DOT, &neon_kernels},
#endif
};

const cpu_tier *cpu_tier_at(size_t index) {
    return index < COUNT_OF(tiers) ? &tiers[index] : NULL;
}

bool cpu_tier_runs_here(const cpu_tier *tier) {
    return (cpu_features() & tier->features) == tier->features;
}

const char *cpu_tier_name(size_t index) {
    for (size_t i = 0; i < COUNT_OF(tiers); i++)
        if (cpu_tier_runs_here(&tiers[i]) && index-- == 0) return tiers[i].name;
    return NULL;
}

const matmul_kernels *matmul_kernels_for(const cpu_kernels *kernels, tensor_type type) {
    for (const matmul_kernels *row = kernels->matmuls; row->prepare; row++)
        if (row->type == type) return row;
    return NULL;
}
