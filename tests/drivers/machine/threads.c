/* The order in which threads run. A warp runs alone from one block barrier to the next, and a lane
 * from one meeting of its warp to the next, so what lacks a barrier is as far out of step as it can
 * be. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef _WIN32
#include <sys/mman.h>
#endif

#include "drivers/machine/machine.h"
#include "quant/half.h"

/* The gap is no multiple of a cache's size, and overflowing into it is a segfault. */
enum {
    STACK_BYTES = 128 * 1024,
    STACK_GAP = 4096,
    MAX_WARPS = MACHINE_MAX_THREADS / MACHINE_LANES
};

machine_state machine_now;

static machine_kernel *kernels;
static machine_thread all_threads[MACHINE_RESIDENT_THREADS], *threads; /* the running block's */
static char *stacks[MACHINE_RESIDENT_THREADS];
static bool is_suspended, has_progressed; /* the running block; any block, in this round */
static machine_fiber host;
static machine_outcome outcome_of_run;
static uint64_t random_state;

static struct {
    uint32_t order[MAX_WARPS], count, next;
    const char *barrier; /* at which threads wait */
    /* A bit for each wave: some of it waits there, or has stored to shared memory and returned. */
    uint32_t waiting, departed;
    uint32_t retries; /* since a wait last ended */
    /* A barrier of the block's first threads: how many it is for, and how many wait there. */
    const char *partial_barrier;
    uint32_t wanted, come;
} warps;

static struct {
    machine_thread *order[MACHINE_LANES];
    uint32_t count, next, met, at_barrier;
    bool yield;
    const char *site;
    void (*instruction)(const char *site);
} lanes;

void machine_add_kernel(machine_kernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

const machine_kernel *machine_find_kernel(const char *name, machine_tier tier) {
    for (const machine_kernel *kernel = kernels; kernel; kernel = kernel->next)
        if (kernel->tiers >> tier & 1 && strcmp(kernel->name, name) == 0) return kernel;
    return NULL;
}

void machine_fault(machine_outcome outcome, const char *site, const char *format, ...) {
    const machine_launch *launch = &machine_now.launch;
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in: %s, constants", launch->kernel->name);
    for (int i = 0; i < MACHINE_CONSTANTS; i++)
        if (launch->constants[i]) fprintf(stderr, " [%d]=%#x", i, launch->constants[i]);
    fprintf(stderr, ", block %u,%u,%u of %u,%u,%u, thread %u of %u, at %s: %s\n",
            machine_now.block[0], machine_now.block[1], machine_now.block[2], launch->blocks[0],
            launch->blocks[1], launch->blocks[2], machine_now.thread->index, launch->threads, site,
            what);
    outcome_of_run = outcome;
    machine_fiber_switch(&machine_now.thread->fiber, &host);
    abort();
}

static uint32_t random_below(uint32_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((random_state >> 32) * limit >> 32);
}

static void shuffle_first_warps(uint32_t thread_count) {
    warps.count = thread_count / MACHINE_LANES;
    for (uint32_t i = 0; i < warps.count; i++) {
        uint32_t j = random_below(i + 1);
        warps.order[i] = warps.order[j];
        warps.order[j] = i;
    }
    warps.next = warps.come = 0;
    warps.partial_barrier = NULL;
}

static void shuffle_warps(void) {
    shuffle_first_warps(machine_now.launch.threads);
    warps.waiting = warps.departed = 0;
    warps.barrier = NULL;
}

static void line_up_lanes(uint32_t warp) {
    uint32_t flips = random_below(MACHINE_LANES);
    lanes.count = lanes.next = lanes.met = lanes.at_barrier = 0;
    for (uint32_t i = 0; i < MACHINE_LANES; i++) {
        machine_thread *thread = &threads[warp * MACHINE_LANES + (i ^ flips)];
        if (!thread->has_returned) lanes.order[lanes.count++] = thread;
    }
}

/* A warp that has not reached the block's barrier gets many turns before this is a deadlock. */
void machine_retry_later(const char *site, bool must) {
    for (uint32_t i = 0; i < lanes.count; i++) lanes.order[i]->must_retry = must;
    lanes.yield = must;
    warps.retries = must ? warps.retries + 1 : 0;
    if (warps.retries > 4 * MAX_WARPS)
        machine_fault(MACHINE_BROKEN_RULE, site, "it waits for a phase that cannot come");
}

static void yield_warp(void) {
    uint32_t *own = &warps.order[warps.next - 1], warp = *own;
    memmove(own, own + 1, (warps.count - warps.next) * sizeof *own);
    warps.order[warps.count - 1] = warp;
    lanes.yield = false;
    line_up_lanes(*own);
}

/* Called when all lanes of the warp have stopped. False once the block has ended. */
static __attribute__((noinline)) bool find_lanes_to_run(void) {
    if (lanes.met) {
        if (lanes.at_barrier || (lanes.instruction && lanes.met < MACHINE_LANES))
            machine_fault(MACHINE_BROKEN_RULE, lanes.site,
                          "only %u lanes of the warp come here; %u wait at a block barrier",
                          lanes.met, lanes.at_barrier);
        if (lanes.instruction) lanes.instruction(lanes.site);
        if (lanes.yield)
            yield_warp();
        else if (lanes.met < lanes.count)
            line_up_lanes(lanes.order[0]->index / MACHINE_LANES);
        lanes.next = lanes.met = 0;
        return true;
    }
    do {
        if (warps.next == warps.count && warps.partial_barrier) {
            if (warps.come != warps.wanted)
                machine_fault(MACHINE_BROKEN_RULE, warps.partial_barrier,
                              "only %u of %u threads come here, so they would wait for ever",
                              warps.come, warps.wanted);
            shuffle_first_warps(warps.wanted);
        } else if (warps.next == warps.count) {
            if (!warps.barrier) return false;
            /* A wave takes one branch after another, and passes a barrier as a whole. */
            if (warps.waiting & warps.departed)
                machine_fault(MACHINE_BROKEN_RULE, warps.barrier,
                              "part of a wave of %u stores to shared memory and returns, which may "
                              "come after the rest has passed this barrier",
                              machine_now.launch.wave_lanes);
            shuffle_warps();
        }
        line_up_lanes(warps.order[warps.next++]);
    } while (!lanes.count);
    return true;
}

static inline machine_fiber *next_fiber(void) {
    if (lanes.next == lanes.count && !find_lanes_to_run()) return &host;
    machine_now.thread = lanes.order[lanes.next++];
    return &machine_now.thread->fiber;
}

machine_fiber *machine_meet_warp(const char *site, void (*instruction)(const char *site)) {
    if (lanes.met++ && (site != lanes.site || instruction != lanes.instruction))
        machine_fault(MACHINE_BROKEN_RULE, site, "other lanes of the warp wait at %s", lanes.site);
    lanes.site = site;
    lanes.instruction = instruction;
    return next_fiber();
}

static uint32_t bit_of_wave(const machine_thread *thread) {
    return 1u << (thread->index >> (machine_now.launch.wave_lanes == 64 ? 6 : 5));
}

machine_fiber *machine_meet_block(const char *site) {
    if (warps.barrier && site != warps.barrier)
        machine_fault(MACHINE_BROKEN_RULE, site, "other threads wait at the barrier at %s",
                      warps.barrier);
    warps.barrier = site;
    warps.waiting |= bit_of_wave(machine_now.thread);
    machine_now.thread->has_shared = false;
    lanes.at_barrier++;
    return next_fiber();
}

machine_fiber *machine_meet_first(const char *site, uint32_t count) {
    if (machine_now.thread->index >= count || (warps.come++ && site != warps.partial_barrier))
        machine_fault(MACHINE_BROKEN_RULE, site, "this is not the barrier of the first %u threads",
                      count);
    warps.partial_barrier = site;
    warps.wanted = count;
    lanes.at_barrier++;
    return next_fiber();
}

void machine_await_count(const char *site, uint64_t at, uint32_t count) {
    const machine_region *region = machine_region_of(machine_now.launch.memory, at, sizeof count);
    if (!region || !machine_now.launch.is_cooperative)
        machine_fault(MACHINE_BROKEN_RULE, site, "it waits for blocks that may not be running");
    const volatile uint32_t *word = (const uint32_t *)(region->bytes + (at - region->start));
    while (*word < count) {
        is_suspended = true;
        machine_fiber_switch(&machine_now.thread->fiber, &host);
    }
    has_progressed = true;
}

void machine_run_phase(const char *site, uint32_t kind) {
    if (kind >= MACHINE_PHASES || !machine_now.launch.phases[kind].kernel)
        machine_fault(MACHINE_BAD_INSTRUCTION, site, "there is no phase of kind %u", kind);
    const machine_phase *phase = &machine_now.launch.phases[kind];
    memcpy(machine_now.launch.constants, phase->constants, sizeof phase->constants);
    machine_now.thread->has_waited = false;
    phase->kernel->run();
    machine_now.thread->has_waited = true;
}

static void run_thread(void) {
    machine_now.launch.kernel->run();
    machine_thread *thread = machine_now.thread;
    if (!thread->has_waited &&
        !(machine_now.block[0] | machine_now.block[1] | machine_now.block[2]))
        machine_fault(MACHINE_BROKEN_RULE, "its end", "it never called wait_for_earlier_kernels");
    if (thread->has_shared) warps.departed |= bit_of_wave(thread);
    thread->has_returned = true;
    machine_fiber_switch(&thread->fiber, next_fiber());
}

static char *stack_of(uint32_t thread) {
    if (!stacks[thread]) {
#ifdef _WIN32
        char *gap = malloc(STACK_GAP + STACK_BYTES);
        if (!gap) abort();
#else
        char *gap = mmap(NULL, STACK_GAP + STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (gap == MAP_FAILED || mprotect(gap, STACK_GAP, PROT_NONE)) abort();
#endif
        stacks[thread] = gap + STACK_GAP;
    }
    return stacks[thread];
}

static void run_block(uint32_t first_thread) {
    const machine_launch *launch = &machine_now.launch;
    threads = all_threads + first_thread;
    memset(machine_now.shared, 0xff, launch->shared_bytes);
    for (uint32_t i = 0; i < launch->threads; i++) {
        machine_thread *thread = &threads[i];
        thread->index = i;
        thread->has_waited = thread->has_returned = thread->has_shared = false;
        thread->copy_count = 0;
        size_t stagger = i % MACHINE_LANES * 128;
        machine_fiber_start(&thread->fiber, stack_of(first_thread + i), STACK_BYTES - stagger,
                            run_thread);
    }
    shuffle_warps();
    lanes.count = lanes.next = lanes.met = warps.retries = 0;
    lanes.yield = false;
    machine_fiber_switch(&host, next_fiber());
    if (machine_drop_bulk_copies() && outcome_of_run == MACHINE_OK) {
        fprintf(stderr, "stand-in: a block of %s ends before its bulk copies\n",
                launch->kernel->name);
        outcome_of_run = MACHINE_BROKEN_RULE;
    }
}

/* What the machine holds for the running block alone. */
typedef struct {
    bool has_started, has_ended;
    __typeof__(warps) warps;
    __typeof__(lanes) lanes;
    uint8_t state[];
} resident_block;

static size_t state_bytes(void) {
    return offsetof(machine_state, shared) + machine_now.launch.shared_bytes;
}

/* Until it ends, or must wait for others. */
static void give_turn(resident_block *block, uint32_t index) {
    uint32_t first_thread = index * machine_now.launch.threads;
    is_suspended = false;
    if (block->has_started) {
        uint64_t loaded_bytes = machine_now.loaded_bytes;
        memcpy(&machine_now, block->state, state_bytes());
        machine_now.loaded_bytes = loaded_bytes;
        warps = block->warps;
        lanes = block->lanes;
        threads = all_threads + first_thread;
        machine_fiber_switch(&host, &machine_now.thread->fiber);
    } else {
        block->has_started = has_progressed = true;
        machine_now.block[0] = index;
        machine_now.block[1] = machine_now.block[2] = 0;
        run_block(first_thread);
    }
    block->has_ended = !is_suspended;
    block->warps = warps;
    block->lanes = lanes;
    memcpy(block->state, &machine_now, state_bytes());
}

/* Each block runs as far ahead of the others as it can. */
static void run_together(bool backwards) {
    uint32_t count = machine_now.launch.blocks[0];
    size_t size = (sizeof(resident_block) + state_bytes() + 63) / 64 * 64;
    char *blocks = calloc(count, size);
    if (!blocks) abort();
    for (uint32_t left = count; left && outcome_of_run == MACHINE_OK;) {
        has_progressed = false;
        for (uint32_t i = 0; i < count && outcome_of_run == MACHINE_OK; i++) {
            uint32_t index = backwards ? count - 1 - i : i;
            resident_block *block = (resident_block *)(blocks + index * size);
            if (block->has_ended) continue;
            give_turn(block, index);
            left -= block->has_ended;
        }
        if (has_progressed || outcome_of_run != MACHINE_OK) continue;
        fprintf(stderr, "stand-in: the blocks of %s wait for each other\n",
                machine_now.launch.kernel->name);
        outcome_of_run = MACHINE_BROKEN_RULE;
    }
    free(blocks);
}

machine_outcome machine_run(const machine_launch *launch) {
    if (machine_now.halves[1] == 0)
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
            machine_now.halves[bits] = f16_to_f32((uint16_t)bits);
    machine_now.launch = *launch;
    random_state = launch->seed * 0x9e3779b97f4a7c15u;
    outcome_of_run = MACHINE_OK;

    uint64_t count = (uint64_t)launch->blocks[0] * launch->blocks[1] * launch->blocks[2];
    bool backwards = random_below(2);
    if (launch->is_cooperative) {
        run_together(backwards);
        return outcome_of_run;
    }
    for (uint64_t i = 0; i < count && outcome_of_run == MACHINE_OK; i++) {
        uint64_t block = backwards ? count - 1 - i : i;
        for (int axis = 0; axis < 3; axis++) {
            machine_now.block[axis] = (uint32_t)(block % launch->blocks[axis]);
            block /= launch->blocks[axis];
        }
        run_block(0);
    }
    return outcome_of_run;
}
