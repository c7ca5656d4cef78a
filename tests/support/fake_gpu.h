/* A discrete GPU made of another device. It fails the test if it is given a buffer that is not its
 * own, and it counts its calls. */
#pragma once

#include "backend/backend.h"

enum { MAX_FAKE_BUFFERS = 24 };

typedef struct {
    device base;
    device *inner;
    device_buffer *buffers[MAX_FAKE_BUFFERS];
    size_t held; /* bytes */
    size_t submits, waits, compiles, weights_loaded, bytes_written;
    /* If not NULL, a submit appends 'A' plus the GPU's number, and a wait 'a' plus that. */
    strbuf *trace;
    int number;
    bool is_busy; /* from a submit to its wait, in which time it takes only weights */

    /* Faults, for a test to set. */
    size_t capacity;          /* what it can really hold, whatever free_bytes says */
    long failing_allocation;  /* counts down, and the one that reaches zero fails */
    long calls_until_lost;    /* likewise for writes, reads, submits and waits, and all after it */
    uint32_t unsupported_ops; /* bit 1 << op */
    bool lost;
} fake_gpu;

/* It takes over `inner`, and is named "fake" and its number. Close it with close_device, which
 * checks that it holds nothing. */
fake_gpu *open_fake_gpu(device *inner, int number);

/* The same, on a reference device. */
fake_gpu *open_plain_fake_gpu(int number);
