/* llama.cpp's --override-tensor: weights that go to a device by their names, whatever their layer.
 */
#pragma once

#include "plan/placement.h"
#include "runtime/options.h"

enum { NOT_PINNED = UINT8_MAX };

typedef struct {
    size_t tensors[MAX_PLACES]; /* that are pinned to each place */
    slice unmatched;            /* the first pattern that matches no weight, or empty */
} override_outcome;

/* Fills `pins`, which has an entry for each value, with a place or NOT_PINNED. A pattern may match
 * any part of a name, and the first that matches wins. A malformed rule is KEEL_ERROR_ARGUMENT, and
 * a device that is not in use KEEL_ERROR_DEVICE. */
keel_status overrides_match(const override_list *overrides, const device_set *devices,
                            const graph *g, uint8_t *pins, override_outcome *outcome,
                            keel_error *err);
