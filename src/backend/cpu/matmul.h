/* What describing a matmul task and running it agree on. */
#pragma once

#include "backend/cpu/task.h"

/* An item of work is up to GROUP_ROWS rows of a matrix times up to BATCH_TOKENS tokens. It goes
 * along the rows in chunks: a chunk of one panel, expanded, stays in the L1 cache while the tokens
 * pass, and the tokens' chunks stay in L2 while the group's panels pass. A batch holds 256
 * tokens in whole tiles of any tier, and a chunk two blocks of Q6_K in the widest. */
enum { BATCH_TOKENS = 264, CHUNK_BYTES = 21 * 1024, VERSIONS_CHUNK_BYTES = 25 * 1024 };

static inline size_t chunk_blocks(block_sizes sizes) {
    return (sizes.has_versions ? VERSIONS_CHUNK_BYTES : CHUNK_BYTES) / sizes.expanded;
}

/* Each thread's scratch. The task's sums, twice over for OP_GLU, and one normalized row follow it.
 */
typedef struct {
    uint8_t expanded[VERSIONS_CHUNK_BYTES];
    uint8_t packed[CHUNK_BYTES]; /* for a weight that was not packed at load */
    const uint8_t *prepared[BATCH_TOKENS + 2 * MAX_TILE_TOKENS];
} matmul_workspace;

/* Uses of one matrix. A use is token * choices + choice; with experts, `first` counts in the task's
 * order, which lists the uses by expert. */
typedef struct {
    uint32_t matrix, first, count;
} use_batch;
