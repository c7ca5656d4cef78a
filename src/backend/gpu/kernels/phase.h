/* With GPU_PHASE defined, a kernel compiles to a phase of persistent.cu, and finds its launch in
 * shared memory. Its threads go on after they return, so all of them must reach each barrier and
 * wait_for_earlier_kernels, or none. */
#pragma once

#undef KERNEL
#undef thread_count
#undef block_x
#undef block_y
#undef blocks_x
#undef block_barrier
#undef wait_for_earlier_kernels

#define PHASE_FIELD(name) steady_u32(PHASE_AT + __builtin_offsetof(gpu_phase, name))

#define KERNEL(name, type, threads, blocks) \
    PHASE(name, type, PHASE_AT + __builtin_offsetof(gpu_phase, arguments))
#define thread_count() PHASE_FIELD(threads)
#define blocks_x() PHASE_FIELD(blocks_x)
#define block_x() (steady_u32(PHASE_BLOCK_AT) % blocks_x())
#define block_y() (steady_u32(PHASE_BLOCK_AT) / blocks_x())
#define block_barrier() barrier_of_first(thread_count())
#define wait_for_earlier_kernels() \
    (await_earlier_phases(), block_barrier(), note_earlier_phases_ended())
