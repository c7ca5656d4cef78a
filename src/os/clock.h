#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Seconds since an arbitrary moment. It never goes back. */
double clock_seconds(void);

/* A signal may cut it short. */
void clock_sleep(double seconds);

/* Differs from call to call. Not for secrets. */
uint64_t fresh_bits(void);

/* From the system's generator, so they cannot be guessed. False if it has none. */
bool secret_bits(uint64_t *bits);
