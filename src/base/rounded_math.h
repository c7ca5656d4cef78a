/* For values that go into a network. C libraries' F32 functions differ in their last bit, which
 * quantized layers magnify into another answer. Their F64 results round to the same float. */
#pragma once

#include <math.h>

static inline float rounded_sin(float x) {
    return (float)sin((double)x);
}

static inline float rounded_cos(float x) {
    return (float)cos((double)x);
}

static inline float rounded_exp(float x) {
    return (float)exp((double)x);
}

static inline float rounded_log(float x) {
    return (float)log((double)x);
}
