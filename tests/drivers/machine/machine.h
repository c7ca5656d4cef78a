/* A GPU in software. It runs the kernels' source one block at a time, with a fiber for each thread,
 * and stops at the first rule of kernels/platform.h that they break. One launch runs at a time.
 *
 * The kernels see these names, so all have a prefix. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "drivers/machine/fiber.h"

typedef enum {
    MACHINE_PLAIN,
    MACHINE_DOT,
    MACHINE_MMA,
    MACHINE_WMMA11,
    MACHINE_WMMA12,
    MACHINE_PHASE, /* of the persistent kernel */
} machine_tier;

typedef struct machine_kernel {
    const char *name; /* "keel_norm" */
    unsigned tiers;   /* a bit for each machine_tier that this build of it serves */
    void (*run)(void);
    size_t argument_bytes;
    uint32_t max_threads;
    struct machine_kernel *next;
} machine_kernel;

void machine_add_kernel(machine_kernel *kernel);

/* NULL if there is none. */
const machine_kernel *machine_find_kernel(const char *name, machine_tier tier);

/* Device memory. An address holds the number of its region, and is none that the host can use. */

enum { MACHINE_REGIONS = 4096, MACHINE_REGION_SHIFT = 40 };

typedef struct {
    uint64_t start, size; /* the size is zero if the region is free */
    uint8_t *bytes;
    uint32_t *stamps; /* for each word, the last chain of kernels that stored to it */
} machine_region;

typedef struct {
    machine_region regions[MACHINE_REGIONS];
    uint64_t used;
} machine_memory;

/* NULL if the host has no room. The bytes start as NaNs. */
machine_region *machine_allocate(machine_memory *memory, uint64_t size);
void machine_release(machine_memory *memory, machine_region *region);

/* NULL unless the bytes lie in one allocation. */
machine_region *machine_region_of(machine_memory *memory, uint64_t at, uint64_t size);

/* Launches */

enum { MACHINE_MAX_THREADS = 1024, MACHINE_SHARED_BYTES = 227 * 1024, MACHINE_CONSTANTS = 16 };

typedef enum {
    MACHINE_OK,
    MACHINE_BAD_ADDRESS,
    MACHINE_MISALIGNED,
    MACHINE_BAD_INSTRUCTION,
    MACHINE_BROKEN_RULE,
} machine_outcome;

/* A cooperative launch's blocks take turns, so all their threads exist at once. */
enum { MACHINE_RESIDENT_THREADS = 16 * 1024, MACHINE_PHASES = 16 };

typedef struct {
    const machine_kernel *kernel; /* NULL for a kind that the module lacks */
    uint32_t constants[MACHINE_CONSTANTS];
} machine_phase;

typedef struct {
    const machine_kernel *kernel;
    const machine_phase *phases;
    bool is_cooperative;
    machine_memory *memory;
    const void *arguments;
    uint32_t constants[MACHINE_CONSTANTS];
    uint32_t blocks[3], threads, shared_bytes;
    uint32_t wave_lanes; /* how many threads the chip runs together: 32 or 64 */
    uint32_t chain;      /* not zero; the same for kernels with nothing but kernels between them */
    uint32_t seed;       /* of the order of blocks, warps and lanes */
    bool lacks_dot, lacks_matrices, miscomputes;
} machine_launch;

/* Prints any fault to stderr. */
machine_outcome machine_run(const machine_launch *launch);

/* What platform.h builds on. A `site` is a place in a kernel's source. */

typedef struct {
    uint32_t offset, words[4];
} machine_copy;

typedef struct {
    machine_fiber fiber;
    uint32_t index;
    bool has_waited, has_returned;
    bool has_shared;      /* it has stored to shared memory since the last block barrier */
    bool must_retry;      /* the phase that it waited for had not come */
    float *sums;          /* of the wgmma that it is at */
    machine_copy *copies; /* that have not arrived */
    uint32_t copy_count, copy_capacity;
} machine_thread;

enum { MACHINE_LANES = 32 };

typedef struct {
    machine_launch launch;
    machine_thread *thread;
    uint32_t block[3];
    uint64_t loaded_bytes; /* that the launch's threads have asked of device memory */

    /* Of the instruction that the running warp takes together. */
    uint32_t offered[MACHINE_LANES], shuffled[MACHINE_LANES];
    uint32_t operands[MACHINE_LANES][24], results[MACHINE_LANES][8];

    _Alignas(64) uint8_t shared[MACHINE_SHARED_BYTES];
    float halves[1 << 16];
} machine_state;

extern __attribute__((visibility("hidden"))) machine_state machine_now;

__attribute__((noreturn, cold, format(printf, 3, 4))) void
machine_fault(machine_outcome outcome, const char *site, const char *format, ...);

/* Each stops the thread, and returns the fiber that runs next. `instruction` is called once, when
 * all of the warp has come; if it is NULL, lanes that have returned need not. */
machine_fiber *machine_meet_warp(const char *site, void (*instruction)(const char *site));
machine_fiber *machine_meet_block(const char *site);
machine_fiber *machine_meet_first(const char *site, uint32_t count);

/* Other blocks run meanwhile. */
void machine_await_count(const char *site, uint64_t at, uint32_t count);
void machine_run_phase(const char *site, uint32_t kind);

/* For an instruction that waits. If it `must`, the warp goes behind the others. */
void machine_retry_later(const char *site, bool must);

const void *machine_load_slowly(const char *site, uint64_t at, uint32_t size);
void machine_check_prefetch(const char *site, uint64_t at, uint32_t size);
void machine_store(const char *site, uint64_t at, const void *value, uint32_t size);
__attribute__((noreturn, cold)) void machine_shared_fault(const char *site, uint32_t offset,
                                                          uint32_t size);
void machine_start_copy(const char *site, uint32_t offset, uint64_t at);
void machine_end_copies(void);

static inline const void *machine_load(const char *site, uint64_t at, uint32_t size) {
    const machine_region *region =
        &machine_now.launch.memory->regions[(at >> MACHINE_REGION_SHIFT) % MACHINE_REGIONS];
    uint64_t offset = at - region->start;
    machine_now.loaded_bytes += size;
    if (__builtin_expect((offset | (size - 1)) >= region->size || offset % size ||
                             !machine_now.thread->has_waited,
                         0))
        return machine_load_slowly(site, at, size);
    return region->bytes + offset;
}

static inline void *machine_shared(const char *site, uint32_t offset, uint32_t size) {
    if ((offset | (size - 1)) >= machine_now.launch.shared_bytes || offset % size)
        machine_shared_fault(site, offset, size);
    return machine_now.shared + offset;
}

void machine_mbarrier_init(const char *site, uint32_t offset, uint32_t arrivals);
void machine_mbarrier_arrive(const char *site, uint32_t offset, uint32_t bytes);
void machine_copy_bulk(const char *site, uint32_t offset, uint64_t at, uint32_t bytes,
                       uint32_t barrier);

/* Whether any had not arrived. */
bool machine_drop_bulk_copies(void);

uint32_t machine_to_half(float x);
uint32_t machine_to_bf16(float x);
float machine_power_of_two(float x);

/* Instructions of a warp. instructions.c and warpgroup.c give their operands. */
void machine_shuffle(const char *site);
void machine_ldmatrix(const char *site);
void machine_try_wait(const char *site);
void machine_wgmma(const char *site);
void machine_mma_s8(const char *site);
void machine_mma_f16(const char *site);
void machine_mma_bf16(const char *site);
void machine_wmma11_s8(const char *site);
void machine_wmma11_f16(const char *site);
void machine_wmma11_bf16(const char *site);
void machine_wmma12_s8(const char *site);
void machine_wmma12_f16(const char *site);
void machine_wmma12_bf16(const char *site);
