#include "backend/vulkan/matrix_spirv.h"

#include <string.h>

#include "base/alloc.h"

enum { HEADER_WORDS = 5, ID_BOUND_AT = 3, MAX_MOVED = 8 };

/* Opcodes */
enum {
    SPV_EXTENSION = 10,
    SPV_CAPABILITY = 17,
    SPV_TYPE_INT = 21,
    SPV_CONSTANT_TRUE = 41,
    SPV_CONSTANT = 43,
    SPV_SPEC_CONSTANT_OP = 52,
    SPV_VARIABLE = 59,
    SPV_DECORATE = 71,
    SPV_LABEL = 248,
    KHR_TYPE = 4456,
    KHR_LOAD,
    KHR_STORE,
    KHR_MUL_ADD,
    KHR_LENGTH,
    NV_TYPE = 5358,
    NV_LOAD,
    NV_STORE,
    NV_MUL_ADD,
    NV_LENGTH,
};

enum { NV_CAPABILITY = 5357, KHR_CAPABILITY = 6022, SPEC_ID = 1, ALL_SIGNED = 0xf };

/* The new operands are constants from 0 to 2. */
enum { USE_A, USE_B, USE_ACCUMULATOR, USE_COUNT, ROW_MAJOR = 0, COLUMN_MAJOR = 1 };

typedef struct {
    uint32_t *out;
    size_t size;
    uint32_t first_constant; /* the id of the new constant 0 */
    bool has_constants;
    uint32_t depth, truth;            /* the ids of K and of `true` */
    const uint32_t *moved[MAX_MOVED]; /* instructions that wait for the function to start */
    size_t moved_count;
    bool in_function;
} translation;

static void emit(translation *t, uint32_t opcode, const uint32_t *operands, size_t count) {
    t->out[t->size++] = (uint32_t)(count + 1) << 16 | opcode;
    memcpy(t->out + t->size, operands, count * sizeof *operands);
    t->size += count;
}

/* Adds an operand to the instruction of `length` words that was emitted last. */
static void append(translation *t, size_t length, uint32_t operand) {
    t->out[t->size - length] += 1u << 16;
    t->out[t->size++] = operand;
}

/* NVIDIA's load and store have a stride and then a truth; the others a layout and then a stride. */
static void emit_access(translation *t, uint32_t opcode, const uint32_t *operands, size_t count,
                        size_t stride_at) {
    emit(t, opcode, operands, count);
    uint32_t *pair = t->out + t->size - count + stride_at;
    pair[0] = t->first_constant + (operands[stride_at + 1] == t->truth ? COLUMN_MAJOR : ROW_MAJOR);
    pair[1] = operands[stride_at];
}

static void translate_matrix(translation *t, uint32_t opcode, const uint32_t *operands,
                             size_t count) {
    if (opcode == NV_LOAD || opcode == NV_STORE) {
        emit_access(t, opcode - NV_TYPE + KHR_TYPE, operands, count, opcode == NV_LOAD ? 3 : 2);
        return;
    }
    emit(t, opcode - NV_TYPE + KHR_TYPE, operands, count);
    if (opcode == NV_MUL_ADD) append(t, count + 1, ALL_SIGNED);
    if (opcode != NV_TYPE) return;
    uint32_t rows = operands[3], cols = operands[4];
    uint32_t use = cols == t->depth ? USE_A : rows == t->depth ? USE_B : USE_ACCUMULATOR;
    append(t, count + 1, t->first_constant + use);
}

static void emit_moved(translation *t) {
    for (size_t i = 0; i < t->moved_count; i++) {
        const uint32_t *words = t->moved[i];
        size_t length = words[0] >> 16;
        emit(t, words[3] == NV_LENGTH ? KHR_LENGTH : words[3], words + 1, 2);
        for (size_t k = 4; k < length; k++) append(t, k - 1, words[k]);
    }
    t->moved_count = 0;
}

/* Mesa takes no matrix's length as a constant. So that, and any constant made from it, moves to the
 * start of the module's one function. */
static bool moves(translation *t, uint32_t opcode, const uint32_t *operands) {
    if (t->in_function && opcode != SPV_VARIABLE) emit_moved(t);
    t->in_function |= opcode == SPV_LABEL;
    if (opcode != SPV_SPEC_CONSTANT_OP || t->moved_count == MAX_MOVED) return false;
    bool needs_length = operands[2] == NV_LENGTH;
    for (size_t i = 0; i < t->moved_count; i++) needs_length |= operands[3] == t->moved[i][2];
    if (needs_length) t->moved[t->moved_count++] = operands - 1;
    return needs_length;
}

static void translate(translation *t, uint32_t opcode, const uint32_t *operands, size_t count) {
    static const char nv_name[28] = "SPV_NV_cooperative_matrix",
                      khr_name[28] = "SPV_KHR_cooperative_matrix";
    if (moves(t, opcode, operands)) return;
    if (opcode >= NV_TYPE && opcode <= NV_LENGTH) {
        translate_matrix(t, opcode, operands, count);
        return;
    }
    emit(t, opcode, operands, count);
    uint32_t *emitted = t->out + t->size - count;
    if (opcode == SPV_CAPABILITY && operands[0] == NV_CAPABILITY) emitted[0] = KHR_CAPABILITY;
    if (opcode == SPV_EXTENSION && count * 4 == sizeof nv_name &&
        memcmp(operands, nv_name, sizeof nv_name) == 0)
        memcpy(emitted, khr_name, sizeof khr_name);
    if (opcode == SPV_DECORATE && operands[1] == SPEC_ID && operands[2] == CONSTANT_MATRIX_K)
        t->depth = operands[0];
    if (opcode == SPV_CONSTANT_TRUE) t->truth = operands[1];
    /* A matrix's sizes are of such a type, so it comes before any matrix. */
    if (opcode != SPV_TYPE_INT || operands[1] != 32 || t->has_constants) return;
    for (uint32_t i = 0; i < USE_COUNT; i++)
        emit(t, SPV_CONSTANT, (uint32_t[]){operands[0], t->first_constant + i, i}, 3);
    t->has_constants = true;
}

uint32_t *matrix_spirv_translate(const shader_code *code, size_t *bytes) {
    size_t words = code->bytes / sizeof(uint32_t);
    translation t = {NEW_ARRAY(uint32_t, 2 * words), HEADER_WORDS,
                     .first_constant = code->words[ID_BOUND_AT]};
    if (!t.out) return NULL;
    memcpy(t.out, code->words, HEADER_WORDS * sizeof(uint32_t));
    t.out[ID_BOUND_AT] += USE_COUNT;
    for (const uint32_t *at = code->words + HEADER_WORDS; at < code->words + words; at += *at >> 16)
        translate(&t, *at & 0xffff, at + 1, (*at >> 16) - 1);
    *bytes = t.size * sizeof(uint32_t);
    return t.out;
}
