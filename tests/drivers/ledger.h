/* Each stand-in driver exports one of these, through which a test in its process fails its
 * allocations and counts what is left. */
#pragma once

#include <stdbool.h>

typedef struct {
    bool (*must_fail)(void); /* asked at each call that may run out of memory; or NULL */
    long held;               /* objects and blocks that were made, and not given back */
} driver_ledger;

extern __attribute__((visibility("default"))) driver_ledger test_ledger;

static inline bool runs_out_of_memory(void) {
    return test_ledger.must_fail && test_ledger.must_fail();
}
