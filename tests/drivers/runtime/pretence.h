/* The machine that the stand-ins pretend to be. $KEEL_TEST_GPUS describes it, in words with spaces
 * between them:
 *
 *     driver=11040 sm_61 memory=2G sm_90 name=H100 miscompute=mma
 *
 * Unset, it is "sm_90 gfx1100".
 *
 * A chip (sm_90, gfx1032, gfx90a:xnack-) starts a GPU, and the words after it describe that GPU:
 *     name=TEXT  memory=SIZE  processors=N  integrated  bus=N (on PCI, for CUDA)
 *     idle_above=SIZE  while more is allocated, a kernel computes nothing
 *     idle_for=N       and takes this many microseconds
 *     cooperative[=N]  it has cooperative launches; an idle one takes N microseconds more
 *     crowded          but no processor has room for a block of one
 *     spills=N         every function claims so many bytes of local memory
 *
 * These describe the driver, and come first:
 *     driver=N         its version, as the vendor's call gives it
 *     wsl              HIP finds no GPU unless $HSA_ENABLE_DXG_DETECTION is 1
 *     seed=N           of the order in which threads run
 *     count=PATH       a file that gets a line for each launch, copy and wait, with its bytes
 *     log=PATH         a file that gets a line for each call, and for each kernel loaded
 *
 * Faults are of a GPU, or of all if they come first. CALL is a field of gpu_api, `init`, `open` or
 * `compile`; CALL:N means from its Nth time on in a process.
 *     fail=CALL[:N]    it returns an error
 *     lose=CALL[:N]    it loses the device
 *     crash=CALL[:N]   spin=CALL[:N]
 *     missing=SYMBOL   the library lacks it
 *     largest=SIZE     a larger allocation fails
 *     stale_above=N    a graph with more commands runs only at its first replay
 *     drop=TEXT        a kernel whose PTX holds this text loads, but has no function
 *     miscompute=TIER  of plain, dot and matrix; that tier's kernels give wrong numbers
 *     miscompute=NAME  and so does the kernel with that name, such as keel_scan */
#pragma once

#include "drivers/machine/machine.h"

enum { MAX_PRETENDED_GPUS = 8, MAX_WORDS = 32 };

typedef struct {
    const char *words[MAX_WORDS];
    size_t count;
} word_list;

typedef struct {
    const char *chip;
    word_list own;
} pretended_gpu;

/* The GPUs whose chips start with `prefix`. */
size_t pretended_gpus(const char *prefix, const pretended_gpu **gpus);

/* Value `index` of a key, among the GPU's words and then the driver's; NULL past the last. A word
 * with no value gives "". `gpu` may be NULL. */
const char *pretended(const pretended_gpu *gpu, const char *key, size_t index);

bool pretends(const pretended_gpu *gpu, const char *key, const char *value);

/* Takes the suffixes K, M and G. */
uint64_t pretended_number(const pretended_gpu *gpu, const char *key, uint64_t usual);

typedef enum { CALL_WORKS, CALL_FAILS, CALL_LOSES_DEVICE } call_fate;

/* Counts and logs a call. Does not return if that is to crash or spin. */
call_fate fate_of_call(const pretended_gpu *gpu, const char *call);

__attribute__((format(printf, 1, 2))) void log_event(const char *format, ...);

/* Each library defines this. */
bool is_exported(const char *symbol);

/* Exports `function` as `symbol`, unless that is to be missing: dlsym asks the resolver. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarations */
#ifdef _WIN32
#define EXPORT(symbol, function)                                                         \
    __attribute__((used)) static __typeof__(function) *const target_##symbol = function; \
    __asm__(".text\n.globl " #symbol "\n" #symbol ": jmp *target_" #symbol "(%rip)");
#else
#define EXPORT(symbol, function)                                                \
    __attribute__((used)) static __typeof__(function) *resolve_##symbol(void) { \
        return is_exported(#symbol) ? (function) : NULL;                        \
    }                                                                           \
    __attribute__((visibility("default"), ifunc("resolve_" #symbol))) __typeof__(function) symbol;
#endif
/* NOLINTEND(bugprone-macro-parentheses) */
