/* Hopper's mbarriers, bulk copies and wgmma, as NVIDIA's PTX ISA manual gives them. */
#include <string.h>

#include "drivers/machine/machine.h"
#include "quant/half.h"

enum { MAX_COPIES = 32, TOKENS = 128, ROW_BYTES = 128 };

/* As it lies in shared memory, which starts as ones. */
typedef struct {
    uint8_t arrivals, awaited, parity, is_unset;
    int32_t bytes;
} mbarrier;

typedef struct {
    uint32_t offset, bytes, barrier;
    const void *from;
} bulk_copy;

static bulk_copy copies[MAX_COPIES];
static uint32_t copy_count;

uint32_t machine_to_bf16(float x) {
    return f32_to_bf16(x);
}

static mbarrier *barrier_at(const char *site, uint32_t offset) {
    mbarrier *barrier = machine_shared(site, offset, sizeof *barrier);
    if (barrier->is_unset)
        machine_fault(MACHINE_BROKEN_RULE, site, "the mbarrier at %u was never set up", offset);
    return barrier;
}

static void end_phase_if_due(mbarrier *barrier) {
    if (barrier->awaited || barrier->bytes) return;
    barrier->awaited = barrier->arrivals;
    barrier->parity ^= 1;
}

void machine_mbarrier_init(const char *site, uint32_t offset, uint32_t arrivals) {
    mbarrier *barrier = machine_shared(site, offset, sizeof *barrier);
    *barrier = (mbarrier){(uint8_t)arrivals, (uint8_t)arrivals, .parity = 1};
}

void machine_mbarrier_arrive(const char *site, uint32_t offset, uint32_t bytes) {
    mbarrier *barrier = barrier_at(site, offset);
    if (!barrier->awaited--)
        machine_fault(MACHINE_BROKEN_RULE, site, "too many arrive at the mbarrier at %u", offset);
    barrier->bytes += (int32_t)bytes;
    end_phase_if_due(barrier);
}

/* A real copy may arrive at any time until it is waited for, so the old bytes go at once. */
void machine_copy_bulk(const char *site, uint32_t offset, uint64_t at, uint32_t bytes,
                       uint32_t barrier) {
    if (copy_count == MAX_COPIES) machine_fault(MACHINE_BROKEN_RULE, site, "too many bulk copies");
    machine_load(site, at + bytes - 16, 16);
    machine_now.loaded_bytes += (uint64_t)bytes - 32; /* two loads here count themselves */
    machine_shared(site, offset + bytes - 16, 16);
    copies[copy_count++] = (bulk_copy){offset, bytes, barrier, machine_load(site, at, 16)};
    memset(machine_shared(site, offset, 16), 0xff, bytes);
}

bool machine_drop_bulk_copies(void) {
    bool had_some = copy_count;
    copy_count = 0;
    return had_some;
}

/* A lane's operands are the barrier and the parity. */
void machine_try_wait(const char *site) {
    uint32_t offset = machine_now.operands[0][0], kept = 0;
    mbarrier *barrier = barrier_at(site, offset);
    for (const bulk_copy *copy = copies; copy < copies + copy_count; copy++) {
        if (copy->barrier != offset) {
            copies[kept++] = *copy;
            continue;
        }
        memcpy(machine_now.shared + copy->offset, copy->from, copy->bytes);
        barrier->bytes -= (int32_t)copy->bytes;
        end_phase_if_due(barrier);
    }
    copy_count = kept;
    machine_retry_later(site, barrier->parity != machine_now.operands[0][1]);
}

/* A lane's operands are four registers of A, as for mma.sync, and the offset of B. The hardware
 * swizzles by a byte's address, not by its row in B. */
void machine_wgmma(const char *site) {
    uint32_t start = machine_now.operands[0][4];
    if (machine_now.launch.threads % 128 || start % 1024 >= ROW_BYTES)
        machine_fault(MACHINE_BROKEN_RULE, site, "wgmma needs whole warpgroups and aligned rows");
    static float b[16][TOKENS], product[16][TOKENS];
    for (uint32_t token = 0; token < TOKENS; token++)
        for (uint32_t half = 0; half < 2; half++) {
            uint32_t at = start + token * ROW_BYTES + 16 * half;
            const uint16_t *numbers = machine_shared(site, at ^ (at >> 7 & 7) << 4, 16);
            for (uint32_t k = 0; k < 8; k++) b[8 * half + k][token] = bf16_to_f32(numbers[k]);
        }
    memset(product, 0, sizeof product);
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++) {
            uint32_t word = machine_now.operands[row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2];
            float a = bf16_to_f32((uint16_t)(word >> k % 2 * 16));
            for (int token = 0; token < TOKENS; token++) product[row][token] += a * b[k][token];
        }
    machine_thread *lanes = machine_now.thread - machine_now.thread->index % MACHINE_LANES;
    for (int lane = 0; lane < MACHINE_LANES; lane++)
        for (int i = 0; i < TOKENS / 2; i++)
            lanes[lane].sums[i] +=
                product[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
}
