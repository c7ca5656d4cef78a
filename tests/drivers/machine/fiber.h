/* Fibers: stacks between which one thread of the host switches by hand. */
#pragma once

#include <stddef.h>

#if defined(__x86_64__) && !defined(__AVX512F__) && !defined(MACHINE_USES_UCONTEXT)

typedef struct {
    void *stack, *frame;
    void (*resume)(void);
} machine_fiber;

/* `entry` must not return. */
static inline void machine_fiber_start(machine_fiber *fiber, char *stack, size_t size,
                                       void (*entry)(void)) {
    /* Windows' functions may write to the four words above it. */
    void **return_address = (void **)(stack + size) - 5;
    *return_address = NULL;
    *fiber = (machine_fiber){return_address, NULL, entry};
}

/* Inlined, so that each place has a jump of its own for the processor to predict. */
static inline __attribute__((always_inline)) void machine_fiber_switch(machine_fiber *from,
                                                                       machine_fiber *to) {
    __asm__ volatile("lea 1f(%%rip), %%rax\n"
                     "mov %%rsp, (%0)\n"
                     "mov %%rbp, 8(%0)\n"
                     "mov %%rax, 16(%0)\n"
                     "mov (%1), %%rsp\n"
                     "mov 8(%1), %%rbp\n"
                     "jmp *16(%1)\n"
                     "1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                       "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
                       "memory", "cc");
}

#else

#include <ucontext.h>

typedef ucontext_t machine_fiber;

static inline void machine_fiber_start(machine_fiber *fiber, char *stack, size_t size,
                                       void (*entry)(void)) {
    getcontext(fiber);
    fiber->uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    fiber->uc_link = NULL;
    makecontext(fiber, entry, 0);
}

static inline void machine_fiber_switch(machine_fiber *from, machine_fiber *to) {
    if (from != to) swapcontext(from, to);
}

#endif
