#include "os/clock.h"

#include <time.h>
#include <unistd.h>

#include "base/random.h"

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void clock_sleep(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

uint64_t fresh_bits(void) {
    static _Atomic uint64_t calls;
    return mix_bits(mix_bits((uint64_t)(clock_seconds() * 1e9)) + ++calls);
}

bool secret_bits(uint64_t *bits) {
    return getentropy(bits, sizeof *bits) == 0;
}
