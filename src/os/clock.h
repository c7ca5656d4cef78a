#pragma once

/* Seconds since an arbitrary moment. It never goes back. */
double clock_seconds(void);

/* A signal may cut it short. */
void clock_sleep(double seconds);
