/* What the host and the kernels agree on: arguments, constants and layouts. */
#pragma once

#include "tiers.h"

#ifndef GPU_TIER
#include <stdint.h>
#endif

enum { WARP = 32, GPU_CONSTANTS = 12, MAX_SHARED_BYTES = 48 * 1024 };

/* Rows of F32 or I32. A stride of zero repeats one row; an address of zero means none. */
typedef struct {
    uint64_t at;
    uint32_t stride, cols;
} gpu_rows;

/* Every kernel's arguments start with this. */
typedef struct {
    uint64_t count; /* the address of this run's count of rows */
    uint64_t fault; /* the address of a word to set to `op` + 1 if an index is out of range */
    uint32_t op;
} gpu_frame;

/* Products and gathers */

/* The rows of a weight are interleaved in panels; see backend/planes.h. */
enum { PANEL_ROWS = 8, MAX_PRODUCTS = 3 };

/* A type is five constants: its scheme, then its codebook or its lattice. The last product of a
 * launch may have a type of its own; otherwise that scheme is zero. */
enum {
    CONSTANT_SCHEME = 0,
    CONSTANT_LAST_SCHEME = 5,
    CONSTANT_STAGING = 10,    /* a staging_format */
    CONSTANT_FRAGMENTS = 11,  /* a tile has 32 tokens for each */
    CONSTANT_PREFETCHES = 11, /* a matvec does */
};

/* The lowest bit of each of a scheme's fields. */
enum {
    SCHEME_LOW_BITS = 0, /* 1, 2, 4 or 8 of a code; 16 or 32 of a float */
    SCHEME_HIGH_BITS = 6,
    SCHEME_CODE_OFFSET = 8,
    SCHEME_SCALE_OFFSET = 16,
    SCHEME_SCALE_NIBBLES = 24, /* 0, 1 or 2 in a scale */
    SCHEME_TWO_GROUPS = 26,    /* in a unit of 32 */
    SCHEME_LONG_BLOCKS = 27,   /* of 256, not 32 */
    SCHEME_HAS_MIN = 28,
    SCHEME_BF16 = 29,
    SCHEME_HAS_CODEBOOK = 30,
    SCHEME_E4M3 = 31,
};

/* The same for the constant after a scheme without a codebook. It is zero if there is no lattice.
 */
enum {
    LATTICE_CELL_WEIGHTS = 0,
    LATTICE_CELL_BITS = 4,
    LATTICE_HIGH_BITS = 8, /* of a record, in the second plane and in the third */
    LATTICE_SCALE_BITS = 16,
    LATTICE_SCALE_SHIFT = 24,
    LATTICE_HAS_SIGNS = 28,
};

/* Before a product, x is cut along its columns into stages, each with a record for every row. A
 * record is four pieces of numbers, or eight, and a tail. */
typedef enum {
    STAGED_BYTES,         /* 64 columns; for each 32, the tail has a step and the bytes' sum */
    STAGED_BYTES_BY_HALF, /* the same, but the sum is two F16, one for each 16 */
    STAGED_FLOATS,        /* 16 columns */
    STAGED_BF16,          /* 32 columns */
    STAGED_F16_PAIRS,     /* 32 columns, then what their rounding lost; the tail has a factor */
    STAGED_SWIZZLED,      /* see below */
} staging_format;

enum { RECORD_NUMBERS = 64, RECORD_BYTES = 80, PAIRS_RECORD_BYTES = 144 };

enum { GLU_NONE, GLU_FIRST /* plus an activation_kind */ };

/* A product's code has a copy of these for each of a thread's sums, so it knows only the first. */
enum { FUSED_ACTIVATIONS = 2 };

enum { TOKEN_GROUP = 4, MAX_TEAM = 4, FEW_PANELS = 4 };
enum { ONE_PANEL_ITEMS = 16 }; /* of each row, when a warp loads from one panel */
enum { TASK_TOKENS = 8, MAX_TASKS = 1023, RECIPROCAL_BITS = 22 }; /* tasks.h */
enum { MATVEC_ONE_THREADS = 768, MATVEC_FEW_THREADS = 256, STAGE_THREADS = 256 };
/* On a chip with waves of 64, a larger block would leave each thread only 64 registers. */
enum { WAVE64_THREADS = 512 };
enum { MATVEC_PLAIN_THREADS = 512 }; /* without dot products, a thread needs more registers */
enum { TILE_ROWS = 128, TILE_THREADS = 256, WIDE_RECORD_BYTES = 112 };

/* For wgmma, a record is eight pieces of BF16 and no tail, and two stages hold four items between
 * them. Their piece p has columns 2p and 2p + 1 of each item, and lies at (p ^ token) % 8. */
enum { SWIZZLED_BYTES = 128, WGMMA_COLS = 128, WGMMA_TOKENS = 128, WGMMA_STAGE_THREADS = 512 };
enum { WARPGROUP = 4 * WARP, WARPGROUP_ROWS = 64, MAX_WARPGROUPS = 3, WGMMA_BUFFERS = 5 };
enum { WGMMA_BUFFER_BYTES = 2 * WGMMA_TOKENS * SWIZZLED_BYTES };
enum {
    WGMMA_SHARED_BYTES = WGMMA_BUFFERS * (WGMMA_BUFFER_BYTES + 16) + 4 * MAX_WARPGROUPS * WARPGROUP
};

/* Blocks share a tile only if each takes this many rounds of WGMMA_COLS, and saves as many. Each
 * then has room for two tiles' sums at `partials`. */
enum { WGMMA_SPLIT_ROUNDS = 8, WGMMA_SUM_BYTES = 4 * WGMMA_TOKENS / 2 /* of a thread */ };

typedef struct {
    uint64_t at, matrix_bytes;
    uint64_t lattice; /* the address of its table */
    uint32_t rows, row_bytes;
    uint32_t high_at, scales_at, factors_at; /* in a row, as if it stood alone */
    uint32_t end_block;                      /* of the blocks that take this product */
    gpu_rows result, addend;
} gpu_product;

typedef struct {
    gpu_frame frame;
    gpu_rows x;    /* each row is `parts` runs of `cols` */
    uint64_t gain; /* if not zero, x is normed first */
    float epsilon;
    uint32_t cols, parts;

    uint64_t staged, partials;
    uint32_t stage_bytes, stages;

    /* For experts; otherwise `choices` is zero. A list is a count, then that many items: an item is
     * token * choices + choice. */
    gpu_rows ids;
    uint64_t lists;
    uint32_t list_bytes, choices, matrices;

    /* A block of a matvec takes `panels` of each weight. A group of them has `batches`, of which a
     * warp takes a `run`, and prefetches those that are `lookahead` on. */
    uint32_t panels, batches, run, lookahead;
    uint32_t slices, slices_reciprocal; /* in tasks.h, a panel is so many tasks of `batches` */

    uint32_t glu; /* if not GLU_NONE, the first product gates the second, into the first's result */
    gpu_product products[MAX_PRODUCTS];
} product_arguments;

/* KV states
 *
 * A page holds one head after another, in octets of eight numbers. For keys an octet is eight
 * columns of a place, ordered [column / 8][place], and any last columns follow as [column][place].
 * For values it is eight places of a column, ordered [place / 8][column]. So both are rows of a
 * product along their octets. A block type's steps follow a head's codes, ordered [column /
 * 32][place], and Q4_1's least values follow those. A byte of 4-bit codes has two neighbouring
 * columns, so for values those are ordered [place / 8][column / 2]. */

enum { PAGE_PLACES = 32 };
enum { STATE_F32, STATE_F16, STATE_Q8, STATE_Q4_0, STATE_Q4_1 };

typedef struct {
    uint64_t at;
    uint32_t page_bytes, head_bytes, pages;
} gpu_state;

enum { MAX_CHAINS = 3, HEADS_THREADS = 128 };

/* Each of these may be absent: a norm, a rotation, and a store. */
typedef struct {
    gpu_rows x, table, slots, result;
    uint64_t gain;
    gpu_state state;
    float epsilon;
    uint32_t head_size, end_head, halves, state_type, holds_values;
} gpu_chain;

typedef struct {
    gpu_frame frame;
    gpu_chain chains[MAX_CHAINS];
} heads_arguments;

enum {
    CONSTANT_KEY_TYPE,
    CONSTANT_VALUE_TYPE,
    CONSTANT_VALUE_RUNS, /* of 32 columns in a head */
    CONSTANT_QUERIES,    /* that a warp of attend_rows.cu takes, or a block of attend_blocks.cu */
    CONSTANT_LATENT,     /* the values are the first columns of the keys */
    CONSTANT_BLOCK_SIZE, /* of the blocks that a token chooses; or zero */
};

enum { ATTEND_THREADS = 128, MAX_QUERIES = 4, MAX_VALUE_RUNS = 16, TILE_QUERIES = 64 };
enum { MAX_TILED_HEAD = 256, DOUBLE_BUFFERED_HEAD = 128, MAX_SPLITS = 128, COMBINE_THREADS = 256 };

/* attend_blocks.cu */
enum { CHUNK_COLS = 128, CHUNK_BYTES = 2 * CHUNK_COLS * PAGE_PLACES, BLOCK_SUMS = 16384 };

enum { MMA_ATTEND_THREADS = 256, MMA_QUERIES = 8, MMA_HEADER_BYTES = 64, MMA_PART_TAIL = 32 };
enum { MAX_TICKETS = 4096 };

/* Where attend_rows.cu splits the context, each head of each token has a partial result for each
 * split: the highest score, the sum of weights (zero if the split is unused), then the weighted
 * values. */
enum { PARTIAL_HEADER_BYTES = 8 };

typedef struct {
    gpu_frame frame;
    gpu_rows queries, positions, sequences, lengths, pages, result;
    gpu_rows chosen;         /* a bit for each block */
    uint64_t sequence_count; /* an address, as the frame's count is */
    gpu_state keys, values;
    uint64_t sinks; /* a logit for each head; or zero */
    uint64_t partials;
    uint64_t tickets; /* for attend_mma.cu: words that are zero between launches */
    uint32_t kv_heads, group, key_size, value_size, splits;
    uint32_t causal, window;
    uint32_t mends;          /* only results that are not finite are computed */
    uint32_t tiles_by_token; /* no block of attend_blocks.cu takes queries of two tokens */
    float scale, soft_cap;
} attention_arguments;

/* top_blocks.cu scores the blocks of some rows into `ranks`, and then chooses among them. */
enum { CONSTANT_CHOOSES = CONSTANT_KEY_TYPE, RANK_THREADS = 256 };

typedef struct {
    gpu_frame frame;
    gpu_rows queries, positions, sequences, pages, result, ranks;
    uint64_t sequence_count; /* an address, as the frame's count is */
    gpu_state keys;
    uint32_t first_row, key_size, used;
} top_blocks_arguments;

/* Recurrent operations */

enum {
    CONSTANT_KEY_QUADS, /* of a head's keys, for each warp of scan.cu */
    CONSTANT_DELTA_RULE,
};

enum { SCAN_THREADS = 128, SCAN_WARPS = SCAN_THREADS / WARP, SCAN_TOKENS = 8, MAX_KEY_QUADS = 16 };
enum { SCAN_FIXED_BYTES = 10 * 1024 }; /* of shared memory, beside the keys and queries */

typedef struct {
    gpu_frame frame;
    gpu_rows x, slots, log, runs, marks, result;
    uint64_t run_count; /* an address, as the frame's count is */
    uint32_t slot_count, log_count;

    uint64_t weights, bias;
    uint32_t taps, dilation, activation;

    gpu_rows queries, keys, decays, rates;
    uint32_t key_heads, key_size, value_size, keys_cycle;
    uint32_t run_step; /* a block takes every so many runs */
    float epsilon;
} recurrent_arguments;

/* Operations on rows */

enum { CONSTANT_MODE };

enum {
    MAP_ADD,
    MAP_MUL,
    MAP_SCALE,
    MAP_SOFT_CAP,
    MAP_GLU,
    MAP_GATHER,
    MAP_ROPE_TABLE,
    MAP_SOFTMAX_AT,
    MAP_WEIGHTED_SUM,
    MAP_SLICE,
    MAP_CONCAT,
    MAP_POSITION_SCALE,
};

/* Modes of reduce.cu. The first three are graph.h's take_kind. */
enum { REDUCE_TAKE, REDUCE_NORMALIZED, REDUCE_SOFTMAX, REDUCE_SUM };

enum { MAX_RANKED_GROUPS = 64 };

enum { MAP_THREADS = 256, NORM_THREADS = 512 };

typedef struct {
    gpu_frame frame;
    gpu_rows result, first, second, third;
    uint64_t first_count; /* an address, as the frame's count is */
    uint32_t row_threads, glu;
    uint32_t head_size, first_col, step; /* of the result's heads, and where they lie in `first` */
    uint32_t groups, used_groups, period;
    float factor;
} row_arguments;

/* Convolutions */

typedef struct {
    gpu_frame frame;
    gpu_rows result, positions, sequences, pages;
    gpu_state history;
    uint64_t weights, sequence_count;
    uint32_t head_size, taps;
} short_conv_arguments;

enum {
    CONSTANT_RUNS,    /* of CONV_RUN columns in a block: 1 or 2 */
    CONSTANT_ALIGNED, /* x and each tap's weights can be read in whole pieces */
};

enum { CONV_THREADS = 256, CONV_GROUPS = 128, CONV_RUN = 64 };

/* Shared memory has two buffers of x and two of weights, each four planes of lines of one piece.
 * Planes that are two lines past a multiple of eight keep a warp's copies in different banks. */
enum { CONV_X_LINES = 194, CONV_WEIGHT_LINES = 138 };
enum { CONV_SHARED_BYTES = 2 * 4 * (CONV_X_LINES + CONV_WEIGHT_LINES) * 16 };

/* The frame counts the rows of x. Either the result or its Snake may be absent. */
typedef struct {
    gpu_frame frame;
    gpu_rows x, weights, addend, result, snaked;
    uint64_t bias, frequencies, gains;
    uint32_t width, taps, dilation, reach, padding, phases, skip;
} conv_arguments;

/* The persistent kernel */

typedef struct {
    uint64_t phases;   /* the address of `count` gpu_phase */
    uint64_t arrivals; /* of a word that is zero between launches */
    uint32_t count;
} persistent_arguments;

typedef union {
    gpu_frame frame;
    persistent_arguments persistent;
    product_arguments product;
    heads_arguments heads;
    attention_arguments attention;
    top_blocks_arguments top_blocks;
    recurrent_arguments recurrent;
    row_arguments row;
    conv_arguments conv;
    short_conv_arguments short_conv;
} gpu_arguments;

/* With more threads, each would have too few registers for attend_mma.cu. */
enum { PHASE_THREADS = 256, MAX_PHASE_KINDS = 16 };

/* A launch, as a phase. Its kind is its kernel's place among those that the module holds. */
typedef struct __attribute__((aligned(16))) {
    uint32_t kind, threads, blocks_x, blocks;
    gpu_arguments arguments;
} gpu_phase;

/* These follow a phase's own shared memory. */
enum {
    PHASE_AT = MAX_SHARED_BYTES,
    PHASE_COUNTER_AT = PHASE_AT + sizeof(gpu_phase), /* the address of the count of arrivals */
    PHASE_AWAITED_AT = PHASE_COUNTER_AT + 8,         /* how many to wait for; zero once they came */
    PHASE_BLOCK_AT = PHASE_AWAITED_AT + 4,           /* the phase's block that is running */
    NEXT_PHASE_AT = PHASE_BLOCK_AT + 4,
    PHASE_NUMBER_AT = NEXT_PHASE_AT + sizeof(gpu_phase),
    PERSISTENT_SHARED_BYTES = PHASE_NUMBER_AT + 4,
};
