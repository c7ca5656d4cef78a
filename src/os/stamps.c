#include "os/stamps.h"

#include "base/random.h"
#include "base/strings.h"
#include "os/environment.h"

uint64_t stamp_bytes(uint64_t stamp, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) stamp = mix_bits(stamp + 1 + ((const uint8_t *)data)[i]);
    return stamp;
}

uint64_t stamp_numbers(uint64_t stamp, const int64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) stamp = mix_bits(stamp + 1 + (uint64_t)numbers[i]);
    return stamp;
}

uint64_t stamp_text(uint64_t stamp, const char *text) {
    return stamp_bytes(stamp, text, strlen(text) + 1);
}

/* A sum, so that their order does not count. */
uint64_t stamp_variables(uint64_t stamp, const char *const *prefixes) {
    uint64_t sum = 0;
    for (char *const *variable = environment(); *variable; variable++)
        for (const char *const *prefix = prefixes; *prefix; prefix++)
            if (slice_starts_with(slice_of(*variable), slice_of(*prefix)))
                sum += stamp_text(0, *variable);
    return mix_bits(stamp + 1 + sum);
}
