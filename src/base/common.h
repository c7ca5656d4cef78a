/* Small macros and checked sizes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#ifdef _WIN32
#define PRINTF_LIKE(format_at, values_at) __attribute__((format(gnu_printf, format_at, values_at)))
#else
#define PRINTF_LIKE(format_at, values_at) __attribute__((format(printf, format_at, values_at)))
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Each returns false on overflow. */
static inline bool checked_add(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_mul(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline size_t ceil_div(size_t value, size_t unit) {
    return value / unit + (value % unit != 0);
}

static inline size_t round_up(size_t value, size_t unit) {
    return ceil_div(value, unit) * unit;
}
