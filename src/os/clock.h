#pragma once

/* Seconds since an arbitrary moment. It never goes back. */
double clock_seconds(void);
