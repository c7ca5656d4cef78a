#include "os/cpu_features.h"

#include <stdio.h>
#include <string.h>

#include "base/strings.h"

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

/* Zeros where the processor has no such leaf. */
static cpuid_leaf read_leaf(unsigned leaf, unsigned subleaf) {
    cpuid_leaf got = {0};
    __get_cpuid_count(leaf, subleaf, &got.eax, &got.ebx, &got.ecx, &got.edx);
    return got;
}

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

unsigned cpu_features(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, HAS_AVX_VNNI = 1 << 4, HAS_AVX512_BF16 = 1 << 5 };
    if (!has_all(read_leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    unsigned saved, saved_high;
    __asm__("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
    cpuid_leaf extended = read_leaf(7, 0);
    if (!has_all(saved, SAVES_YMM) || !has_all(extended.ebx, bit_AVX2)) return 0;
    unsigned newer = extended.eax >= 1 ? read_leaf(7, 1).eax : 0;
    unsigned features = CPU_AVX2 | (has_all(newer, HAS_AVX_VNNI) ? CPU_AVX_VNNI : 0);
    if (!has_all(saved, SAVES_ZMM) ||
        !has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return features;
    features |= CPU_AVX512_BW;
    if (has_all(extended.ecx, bit_AVX512VNNI))
        features |= CPU_AVX512_VNNI | (has_all(newer, HAS_AVX512_BF16) ? CPU_AVX512_BF16 : 0);
    return features;
}

void cpu_model_name(char *name, size_t size) {
    char brand[3 * sizeof(cpuid_leaf) + 1] = "";
    for (unsigned i = 0; i < 3; i++) {
        cpuid_leaf part = read_leaf(0x80000002 + i, 0);
        memcpy(brand + i * sizeof part, &part, sizeof part);
    }
    for (size_t end = strlen(brand); end && brand[end - 1] == ' ';) brand[--end] = '\0';
    make_printable(brand);
    snprintf(name, size, "%s", brand[0] ? brand + strspn(brand, " ") : "x86-64");
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

unsigned cpu_features(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_NEON_DOT : 0;
}

void cpu_model_name(char *name, size_t size) {
    snprintf(name, size, "AArch64");
}

#else

unsigned cpu_features(void) {
    return 0;
}

void cpu_model_name(char *name, size_t size) {
    snprintf(name, size, "CPU");
}

#endif

bool cpu_streams_best_unaided(void) {
#if defined(__x86_64__)
    enum { ZEN_3_AND_4 = 0x19 };
    unsigned signature = read_leaf(1, 0).eax;
    unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    return read_leaf(0, 0).ebx == signature_AMD_ebx && family == ZEN_3_AND_4 &&
           has_all(read_leaf(7, 0).ebx, bit_AVX512F);
#else
    return false;
#endif
}
