/* Device memory and shared memory, with every access checked. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/machine/machine.h"

/* Filling more would make a large allocation cost real memory. */
enum { POISONED_BYTES = 16 << 20 };

static machine_region *region_near(machine_memory *memory, uint64_t at) {
    return &memory->regions[(at >> MACHINE_REGION_SHIFT) % MACHINE_REGIONS];
}

machine_region *machine_allocate(machine_memory *memory, uint64_t size) {
    /* No address comes twice, in any device. Each allocation crosses a multiple of 4 GiB after 256
     * bytes, which shows arithmetic done in 32 bits. */
    static uint64_t serial = 1 << 20;
    for (int tries = 0; tries < MACHINE_REGIONS; tries++) {
        uint64_t start = (++serial << MACHINE_REGION_SHIFT) + (UINT64_C(1) << 32) - 256;
        machine_region *region = region_near(memory, start);
        if (region->size) continue;
        *region = (machine_region){start, size, malloc(size), calloc(size / 4 + 1, 4)};
        memory->used += size;
        if (!region->bytes || !region->stamps) {
            machine_release(memory, region);
            return NULL;
        }
        memset(region->bytes, 0xff, size < POISONED_BYTES ? size : POISONED_BYTES);
        return region;
    }
    return NULL;
}

void machine_release(machine_memory *memory, machine_region *region) {
    memory->used -= region->size;
    free(region->bytes);
    free(region->stamps);
    *region = (machine_region){0};
}

machine_region *machine_region_of(machine_memory *memory, uint64_t at, uint64_t size) {
    machine_region *region = region_near(memory, at);
    uint64_t offset = at - region->start;
    return offset < region->size && size <= region->size - offset ? region : NULL;
}

static inline machine_region *checked_region(const char *site, const char *access, uint64_t at,
                                             uint32_t size) {
    machine_region *region = region_near(machine_now.launch.memory, at);
    if (!machine_region_of(machine_now.launch.memory, at, size)) {
        if (!region->size || (at ^ region->start) >> MACHINE_REGION_SHIFT)
            machine_fault(MACHINE_BAD_ADDRESS, site,
                          "a %s of %u bytes at %#" PRIx64 " is in no allocation of this device",
                          access, size, at);
        machine_fault(MACHINE_BAD_ADDRESS, site,
                      "a %s of %u bytes at %#" PRIx64 " is at offset %" PRId64
                      " of an allocation of %" PRIu64,
                      access, size, at, (int64_t)(at - region->start), region->size);
    }
    if (at & (size - 1))
        machine_fault(MACHINE_MISALIGNED, site, "a %s of %u bytes at %#" PRIx64 " is misaligned",
                      access, size, at);
    return region;
}

const void *machine_load_slowly(const char *site, uint64_t at, uint32_t size) {
    const machine_region *region = checked_region(site, "load", at, size);
    uint64_t offset = at - region->start;
    if (!machine_now.thread->has_waited)
        for (uint64_t word = offset / 4; word * 4 < offset + size; word++)
            if (region->stamps[word] == machine_now.launch.chain)
                machine_fault(MACHINE_BROKEN_RULE, site,
                              "a load at %#" PRIx64
                              ", which a kernel wrote, comes before wait_for_earlier_kernels",
                              at);
    return region->bytes + offset;
}

void machine_check_prefetch(const char *site, uint64_t at, uint32_t size) {
    if (!size) return;
    checked_region(site, "prefetch", at, 1);
    checked_region(site, "prefetch", at + size - 1, 1);
}

/* Numbers that look like indices are spared, so that nothing but a comparison can tell. */
static void spoil(uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    if (word >> 24 && word >> 24 != 0xff) word ^= 1u << 22;
    memcpy(bytes, &word, sizeof word);
}

void machine_store(const char *site, uint64_t at, const void *value, uint32_t size) {
    const machine_region *region = checked_region(site, "store", at, size);
    if (!machine_now.thread->has_waited)
        machine_fault(MACHINE_BROKEN_RULE, site,
                      "a store at %#" PRIx64 " comes before wait_for_earlier_kernels", at);
    uint64_t offset = at - region->start;
    memcpy(region->bytes + offset, value, size);
    for (uint64_t word = offset / 4; word * 4 < offset + size; word++)
        region->stamps[word] = machine_now.launch.chain;
    if (machine_now.launch.miscomputes && size >= 4) spoil(region->bytes + offset);
}

void machine_shared_fault(const char *site, uint32_t offset, uint32_t size) {
    if (offset % size)
        machine_fault(MACHINE_MISALIGNED, site, "%u bytes at %u in shared memory are misaligned",
                      size, offset);
    machine_fault(MACHINE_BAD_ADDRESS, site, "%u bytes at %u are outside the %u of shared memory",
                  size, offset, machine_now.launch.shared_bytes);
}

/* A real copy may arrive at any time until it is waited for, so the old bytes go at once. */
void machine_start_copy(const char *site, uint32_t offset, uint64_t at) {
    machine_thread *thread = machine_now.thread;
    if (thread->copy_count == thread->copy_capacity) {
        thread->copy_capacity = 2 * thread->copy_capacity + 8;
        machine_copy *more = realloc(thread->copies, thread->copy_capacity * sizeof *more);
        if (!more) abort();
        thread->copies = more;
    }
    machine_copy *copy = &thread->copies[thread->copy_count++];
    copy->offset = offset;
    memcpy(copy->words, machine_load(site, at, sizeof copy->words), sizeof copy->words);
    memset(machine_shared(site, offset, sizeof copy->words), 0xff, sizeof copy->words);
}

void machine_end_copies(void) {
    machine_thread *thread = machine_now.thread;
    for (uint32_t i = 0; i < thread->copy_count; i++) {
        const machine_copy *copy = &thread->copies[i];
        memcpy(machine_now.shared + copy->offset, copy->words, sizeof copy->words);
    }
    thread->copy_count = 0;
}
