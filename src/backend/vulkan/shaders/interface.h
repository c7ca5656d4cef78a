/* What the host and the shaders agree on. This file is both C and GLSL. */
#ifndef KEEL_SHADER_INTERFACE_H
#define KEEL_SHADER_INTERFACE_H

#ifdef VULKAN
#define WORD uint
#else
#include <stdint.h>
#define WORD uint32_t
#endif

/* Bindings. A dispatch writes slot 0, and reads the operands in the slots after it. */
#define SLOT_RESULT 0
#define OPERAND_SLOTS 10
#define SLOT_SIZES 10 /* this run's size of each symbol */
#define SLOT_FAULT 11 /* set to 1 by a dispatch that meets an index out of range */
#define SLOT_COUNT 12

/* A count is a number, or this plus a symbol. */
#define COUNT_OF_SYMBOL 0xfffffff0u

/* Specialization constants */
#define CONSTANT_THREADS 0
#define CONSTANT_MODE 1
#define CONSTANT_ALIGNED 2 /* rows can be read four numbers at a time, with no tail */
#define CONSTANT_BATCH 3
#define CONSTANT_KEY_TYPE 4
#define CONSTANT_VALUE_TYPE 5
#define CONSTANT_LOW_BITS 6 /* from here, the layout of a weight: see weights.glsl */
#define CONSTANT_HIGH_BITS 7
#define CONSTANT_CODE_OFFSET 8
#define CONSTANT_UNIT_GROUPS 9
#define CONSTANT_BLOCK_UNITS 10
#define CONSTANT_SCALE_BITS 11
#define CONSTANT_SCALE_OFFSET 12
#define CONSTANT_HAS_MIN 13
#define CONSTANT_BF16 14
#define CONSTANT_CODEBOOK 15 /* four words */
#define CONSTANT_MATRIX_M 19 /* the shape of a cooperative matrix product */
#define CONSTANT_MATRIX_N 20
#define CONSTANT_MATRIX_K 21
#define CONSTANT_TILE_ROWS 22 /* of a weight, for one workgroup of a product */
#define CONSTANT_TILE_ITEMS 23
#define CONSTANT_AHEAD 24        /* loads that an invocation of attention.comp starts together */
#define CONSTANT_CELL_WEIGHTS 25 /* from here, more of a weight's layout */
#define CONSTANT_CELL_BITS 26
#define CONSTANT_CELL_SIGNS 27
#define CONSTANT_UNIT_HIGH_BITS 28
#define CONSTANT_UNIT_SCALE_BITS 29
#define CONSTANT_SCALE_SHIFT 30
#define CONSTANT_E4M3 31
#define CONSTANT_COUNT 32

/* Shaders that read no weights use some of those numbers for these. */
#define CONSTANT_KEY_SIZE CONSTANT_LOW_BITS
#define CONSTANT_VALUE_SIZE CONSTANT_HIGH_BITS
#define CONSTANT_LATENT CONSTANT_CODE_OFFSET /* the values are the first columns of the keys */
#define CONSTANT_SUBGROUPS CONSTANT_UNIT_GROUPS

#define THREADS 128     /* in a workgroup, unless CONSTANT_THREADS gives it */
#define UNIT_WEIGHTS 32 /* what one invocation decodes at a time */
#define LEAST_SUBGROUP 4
#define TILE_SIZE 64      /* the usual rows of a weight, and tokens, of a tiled product */
#define ROUNDED_WORDS 12  /* a unit of activations in int8: see rounding.glsl */
#define QUERY_FLOATS 2304 /* that a workgroup of attention.comp can hold */

#define START_BITS 6 /* no device aligns a binding to more than 256 bytes */

/* Push constants start with this, and go on with one of the structures below. */
struct dispatch_frame {
    /* The word where the first row starts, in the low START_BITS; then the words from one row to
     * the next. */
    WORD places[OPERAND_SLOTS];
    WORD rows;                 /* a count */
    WORD first_row, most_rows; /* the part of them that this dispatch takes */
};

/* Modes of map.comp */
#define MAP_COPY 0
#define MAP_ADD 1
#define MAP_MUL 2
#define MAP_SCALE 3
#define MAP_SOFT_CAP 4
#define MAP_GATHER 5
#define MAP_ROPE_TABLE 6
#define MAP_SLICE 7
#define MAP_CONCAT 8
#define MAP_POSITION_SCALE 9
#define MAP_SOFTMAX_AT 10
#define MAP_WEIGHTED_SUM 11
#define MAP_SNAKE 12      /* of pointwise.comp */
#define MAP_ACTIVATION 13 /* plus an activation_kind: a GLU, but alone in pointwise.comp */

/* A product's code has a copy of these for each of its sums, so it knows only the first. */
#define FUSED_ACTIVATIONS 2

/* Modes of reduce.comp. The first three are graph.h's take_kind. */
#define REDUCE_TAKE 0
#define REDUCE_NORMALIZED 1
#define REDUCE_SOFTMAX 2
#define REDUCE_SUM 3

#define MAX_RANKED_GROUPS 64

struct map_arguments {
    WORD cols; /* of the result */
    WORD first_cols, second_cols;
    WORD first_rows;                 /* a count */
    WORD head_size, first_col, step; /* of the result's heads, and where they lie in the first */
    WORD groups, used_groups, period;
    float factor;
};

struct norm_arguments {
    WORD group, adds;
    float epsilon;
};

/* Types of a KV state */
#define STATE_F32 0
#define STATE_F16 1
#define STATE_Q8 2
#define STATE_Q4_0 3
#define STATE_Q4_1 4

/* Modes of heads.comp */
#define HEADS_TO_ROWS 0
#define HEADS_TO_KEYS 1
#define HEADS_TO_VALUES 2

struct heads_arguments {
    WORD head_size, pairs, halves, slots;
};

/* Slots of the shaders that read weights */
#define SLOT_WEIGHTS 1
#define SLOT_X 2
#define SLOT_IDS 3
#define SLOT_OTHER 4 /* the other operand of the operation that follows the product */
#define SLOT_GATES 5 /* a second weight, in a paired product */
#define SLOT_LATTICE 6

struct weight_arguments {
    WORD rows, cols, matrices;
    WORD first, end; /* the rows that are bound, counted through all the matrices */
    WORD high_at, scales_at, factors_at; /* words from the start of a row */
    WORD choices;                        /* experts for each token; zero for a dense product */
    WORD parts;                          /* of a row of x: 1, or `choices` */
    WORD unit_stride;                    /* words from one unit of rounded x to the next */
    WORD follower;                       /* MAP_COPY, MAP_ADD or a GLU's mode */
};

/* conv.comp */
#define SLOT_BIAS 3
#define CONV_GROUPS 128
#define CONV_WEIGHT_ROWS 64
#define CONV_REACH 64

struct conv_arguments {
    WORD width, channels; /* of the result, and of x */
    WORD taps, dilation, padding, phases, skip;
    WORD first, end; /* the rows of the weight that are bound */
    WORD x_first;    /* the first row of x that is bound */
    WORD x_rows;     /* a count */
    WORD adds;
};

struct attention_arguments {
    WORD heads, kv_heads, key_size, value_size;
    WORD sequences; /* a count */
    WORD table_pages, state_pages;
    WORD causal, window, splits;
    WORD last_col; /* of the positions: the one with the last that a causal token sees */
    WORD sinks, block_size;
    WORD mends;          /* only results that are not finite are computed */
    WORD tiles_by_token; /* no tile has queries of two tokens */
    WORD used;           /* blocks that top_blocks.comp chooses */
    float scale, soft_cap;
};

#define SLOT_EXTRA 8 /* the sinks, or the chosen blocks */

/* A tile of attention: the most columns of a page that it shares at once, the most sums that it
 * keeps, and the floats that it has for writing its cooperative matrices out. */
#define CHUNK_COLS 128
#define TILE_SUMS 8192
#define STAGED_SUMS 2048

/* Slots of causal_conv.comp and scan.comp, which write the two states as well as the result. */
#define SLOT_STATES 2
#define SLOT_LOG 3
#define SLOT_RUNS 4
#define SLOT_MARKS 5
#define SCAN_COLS 32 /* of a head's state, for one workgroup */

struct recurrent_arguments {
    WORD cols;
    WORD runs; /* a count */
    WORD slots, log_rows;
    WORD taps, dilation, has_bias;
    WORD heads, key_heads, keys_cycle;
    float epsilon;
};

#endif
