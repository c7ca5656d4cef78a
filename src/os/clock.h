#pragma once

#include <stdint.h>

/* Seconds since an arbitrary moment. It never goes back. */
double clock_seconds(void);

/* A signal may cut it short. */
void clock_sleep(double seconds);

/* Differs from call to call. Not for secrets. */
uint64_t fresh_bits(void);
