#include "plan/placement.h"

keel_status placement_blame(const placement *where, size_t place, keel_status status) {
    if (status != KEEL_OK && where->culprit) *where->culprit = place;
    return status;
}

keel_status buffers_allocate(const placement *where, const size_t *sizes, buffer_set *buffers,
                             keel_error *err) {
    for (size_t d = 0; d < MAX_PLACES; d++) {
        device *dev = where->devices[d];
        if (!dev) continue;
        device_buffer *made;
        TRY(placement_blame(where, d, dev->info.backend->allocate(dev, sizes[d], &made, err)));
        buffers->on[d] = made;
    }
    return KEEL_OK;
}

void buffers_release(const placement *where, buffer_set *buffers) {
    for (size_t d = 0; d < MAX_PLACES; d++)
        if (buffers->on[d])
            where->devices[d]->info.backend->release(where->devices[d], buffers->on[d]);
    *buffers = (buffer_set){0};
}
