/* Back ends named "vulkan" and "cuda" whose drivers are files, and whose one device is the CPU. A
 * test program that uses them is its own probe helper. */
#pragma once

#include "device/probe/registry.h"

extern const registry fake_registry;

/* Call first in main. True if this process was a probe's child, and is done. */
bool serve_fake_probe(int argc, char **argv);

void remove_fake_drivers(void);

/* A name that starts with "cuda" belongs to that back end. */
void install_fake_driver(const char *name, const char *conduct);

/* Changes what a driver does, and leaves its file alone. The conduct holds any of these:
 *
 *     empty, software     it lists no device, or a software one, and not a discrete one
 *     shared              its card is that of every other such driver
 *     crash, hang         while it lists; it hangs with a child, and prints that one's id
 *     meet                it lists only once two drivers are listing at the same time
 *     fast-crash          opening its first variant crashes
 *     busy                opening it runs out of memory
 *     nan, drift, stale   a result has a NaN; one token is 10% too large; a replay does nothing
 *     plain-nan           only the second variant's results have one
 *     timed, rival        its variants are timed; it is another maker's driver than the others
 *     slow-VARIANT        that variant, fast or plain, takes a hundred times as long
 *     die, lose           allocating kills the process, or fails
 *     two-ways            it has a second way; "1:" or "2:" before a word limits that to one way */
void set_fake_conduct(const char *name, const char *conduct);

/* How many times, in any process, drivers have listed or opened since the last call. */
typedef struct {
    size_t listed, opened;
} fake_calls;

fake_calls take_fake_calls(void);
