#include "os/clock.h"

#include "base/random.h"

uint64_t fresh_bits(void) {
    static _Atomic uint64_t calls;
    return mix_bits(mix_bits((uint64_t)(clock_seconds() * 1e9)) + ++calls);
}
