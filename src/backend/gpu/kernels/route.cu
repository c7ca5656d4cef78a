/* Lists the items that chose each expert. A block takes one expert. The order of a list varies from
 * run to run, but no result depends on it. */
#include "common.h"

KERNEL(route, product_arguments, MAP_THREADS, 1) {
    uint32_t expert = block_x(), items = load_u32(a.frame.count) * a.choices;
    uint64_t list = a.lists + (uint64_t)expert * a.list_bytes;
    wait_for_earlier_kernels();
    if (thread_index() == 0) share_u32(0, 0);
    block_barrier();
    for (uint32_t item = thread_index(); item < items; item += MAP_THREADS) {
        uint32_t id = load_id(a.ids, item / a.choices, item % a.choices);
        if (id >= a.matrices) report_fault(a.frame);
        if (id == expert) store_u32(list + 4 + 4 * (uint64_t)shared_increment(0), item);
    }
    block_barrier();
    if (thread_index() == 0) store_u32(list, shared_u32(0));
}
