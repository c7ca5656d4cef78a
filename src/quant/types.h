/* The table of tensor types. Every block type decodes to the same integer fields:
 *
 *     weight[i] = d * scale(g) * level(code(i)) - dmin * min[g],    g = i / group_weights
 *     level(c)  = codebook ? codebook[c] : c - code_offset
 *
 * A lattice type stores no codes. Each cell of 4 or 8 weights has the index of a point, whose
 * coordinates are the low bits of its codes, and a sign is their bit 3.
 */
#pragma once

#include "base/common.h"
#include "quant/block_types.h"

/* The numbers are GGUF's. */
#define TYPE_NUMBER(name, number, ...) TYPE_##name = (number),
typedef enum {
    TYPE_F32 = 0,
    TYPE_F16 = 1,
    TYPE_I32 = 26,
    TYPE_BF16 = 30,
    EACH_BLOCK_TYPE(TYPE_NUMBER) /* TYPE_Q4_0 and the rest */
} tensor_type;
#undef TYPE_NUMBER

enum { MAX_BLOCK_WEIGHTS = 256, MAX_BLOCK_GROUPS = 16, SIGN_OF_CODE = 8 };

/* A decoder fills d, dmin, and the first entries of each array, as many as its type has. Where a
 * type has no group scales, scale[0] is 1. Where it has no minimum, dmin and min[] are 0; where it
 * has one for the whole block, min[0] is 1. Where it has no d, that is 1. */
typedef struct {
    float d, dmin;
    int8_t scale[MAX_BLOCK_GROUPS];
    uint8_t min[MAX_BLOCK_GROUPS];
    union {
        uint8_t code[MAX_BLOCK_WEIGHTS]; /* below 2^code_bits */
        struct {
            /* An index; with sign_per_cell, the sign is the bit above it. */
            uint16_t cell[MAX_BLOCK_WEIGHTS / 4];
            uint8_t signs[MAX_BLOCK_WEIGHTS / 8]; /* otherwise, a bit for each weight */
        };
    };
} block_fields;

/* With s for a block's scale[g], scale(g) is this, divided by 2^scale_shift. */
typedef enum {
    SCALE_INTEGER, /* s; d and dmin are exact in F16 */
    SCALE_ODD,     /* 2s + 1; d is exact in F16 */
    SCALE_E8M0,    /* 1; d is a power of two, and exact in BF16 */
    SCALE_E4M3,    /* the float with the bits s, in units of its least step; there is no d */
} scale_kind;

/* All that a kernel needs to know of a block type. */
typedef struct {
    int block_weights; /* 1 for F32, F16, BF16 and I32, where the rest is zero */
    int group_weights;
    int code_bits, code_offset;
    const int8_t *codebook;
    int codebook_reach; /* the largest magnitude in it */
    const uint16_t *lattice;
    int cell_weights, index_bits;
    bool sign_per_cell;
    scale_kind scale_kind;
    int scale_bits, scale_offset; /* scale + scale_offset, and min, fit scale_bits; 0: no scales */
    bool has_min;
    int scale_shift;
} block_scheme;

static inline int scheme_level(const block_scheme *scheme, int code) {
    return scheme->codebook ? scheme->codebook[code] : code - scheme->code_offset;
}

/* The bits of one of a block's cell[]. */
static inline int cell_bits(block_scheme scheme) {
    return scheme.index_bits + scheme.sign_per_cell;
}

/* The code of weight `i` of a cell, but for a sign of its own. */
static inline int cell_code(const block_scheme *scheme, unsigned cell, int i) {
    unsigned point = scheme->lattice[cell & ((1u << scheme->index_bits) - 1)];
    unsigned coordinate = scheme->cell_weights == 8 ? point >> 2 * i & 3 : point >> 4 * i & 7;
    return (int)(coordinate | (cell >> scheme->index_bits) * SIGN_OF_CODE);
}

/* code(i) and scale(g), in the formula at the top of this file. */
int block_code(const block_scheme *scheme, const block_fields *fields, int i);
float scheme_scale(const block_scheme *scheme, int stored);

typedef struct {
    tensor_type type;
    const char *name; /* "Q4_K" */
    size_t block_bytes;
    block_scheme scheme;
    void (*decode)(const uint8_t *block, block_fields *fields); /* NULL for unquantized types */
    void (*quantize)(const float *weights, uint8_t *block);     /* NULL if keel only reads it */
} type_info;

/* NULL for a type that keel does not know. */
const type_info *type_info_of(uint32_t type);
const type_info *type_info_named(const char *name); /* in any case */

/* Row `index` of the table, or NULL past its end. */
const type_info *type_info_at(size_t index);

/* The name of any GGUF type, whether or not keel runs it; NULL if the number has none. */
const char *type_name(uint32_t type);

typedef struct {
    const char *name;
    size_t block_weights, block_bytes;
} type_storage;

/* The same, with its sizes; all zero if the number has no type. */
type_storage type_storage_of(uint32_t type);

/* The whole formula. */
void block_weights_of(const block_scheme *scheme, const block_fields *fields, float *weights);

/* In these, `count` is a multiple of the block's weights, and `row` need not be aligned. */
size_t type_row_bytes(tensor_type type, size_t count);
void type_decode_row(tensor_type type, const void *row, size_t count, float *weights);

/* For F32, F16, BF16 and the types with a quantizer. A weight that is too large for the type, or is
 * not finite, gives a row that type_row_is_finite refuses. */
void type_encode_row(tensor_type type, const float *weights, size_t count, void *row);

/* False if any weight is a NaN or an infinity. */
bool type_row_is_finite(tensor_type type, const void *row, size_t count);
