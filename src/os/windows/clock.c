#include "os/clock.h"

#include "os/windows/wide.h"

#include <bcrypt.h>

double clock_seconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
}

void clock_sleep(double seconds) {
    Sleep((DWORD)(seconds * 1e3 + 0.5));
}

bool secret_bits(uint64_t *bits) {
    return BCryptGenRandom(NULL, (PUCHAR)bits, sizeof *bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0;
}
