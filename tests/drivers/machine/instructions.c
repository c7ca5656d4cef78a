/* The instructions that are more than a line of C. The layouts of ldmatrix and mma are those of
 * NVIDIA's PTX ISA manual, under "Warp Level Matrix Multiply-Accumulate Instructions". Those
 * of WMMA are what AMD's Matrix Instruction Calculator gives for waves of 32. */
#include <float.h>
#include <math.h>

#include "drivers/machine/machine.h"
#include "quant/half.h"

typedef float float_row __attribute__((vector_size(32)));

uint32_t machine_to_half(float x) {
    return f32_to_f16(x);
}

float machine_power_of_two(float x) {
    return x < FLT_MIN_EXP - 1 ? 0 : exp2f(x);
}

void machine_shuffle(const char *site) {
    (void)site;
    memcpy(machine_now.shuffled, machine_now.offered, sizeof machine_now.shuffled);
}

static void require_matrices(const char *site) {
    if (machine_now.launch.lacks_matrices)
        machine_fault(MACHINE_BAD_INSTRUCTION, site, "the chip lacks this matrix instruction");
}

/* Lane 8m + r offers the offset of row r of matrix m. Four lanes share each row. */
void machine_ldmatrix(const char *site) {
    require_matrices(site);
    for (int matrix = 0; matrix < 4; matrix++)
        for (int row = 0; row < 8; row++) {
            const uint32_t *words = machine_shared(site, machine_now.offered[8 * matrix + row], 16);
            for (int i = 0; i < 4; i++) machine_now.results[4 * row + i][matrix] = words[i];
        }
}

/* A lane's operands are four registers of A, two of B and four of C. In the manual's terms its
 * groupID is lane / 4, and its threadID_in_group is lane % 4. */
enum { MMA_A = 0, MMA_B = 4, MMA_C = 6 };

/* Rows of A and columns of B, as eight registers each. */
typedef struct {
    uint32_t a[16][8], b[8][8];
} mma_factors;

static void gather_mma(mma_factors *factors) {
    for (int lane = 0; lane < MACHINE_LANES; lane++) {
        const uint32_t *registers = machine_now.operands[lane];
        int group = lane / 4, place = lane % 4;
        factors->a[group][place] = registers[MMA_A];
        factors->a[group + 8][place] = registers[MMA_A + 1];
        factors->a[group][place + 4] = registers[MMA_A + 2];
        factors->a[group + 8][place + 4] = registers[MMA_A + 3];
        factors->b[group][place] = registers[MMA_B];
        factors->b[group][place + 4] = registers[MMA_B + 1];
    }
}

static int mma_row(int lane, int i) {
    return lane / 4 + (i < 2 ? 0 : 8);
}

static int mma_column(int lane, int i) {
    return lane % 4 * 2 + (i & 1);
}

void machine_mma_s8(const char *site) {
    require_matrices(site);
    mma_factors factors;
    gather_mma(&factors);
    int16_t a[16][32], b[8][32];
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 32; k++) a[row][k] = (int16_t)((const int8_t *)factors.a[row])[k];
    for (int column = 0; column < 8; column++)
        for (int k = 0; k < 32; k++) b[column][k] = (int16_t)((const int8_t *)factors.b[column])[k];
    for (int lane = 0; lane < MACHINE_LANES; lane++)
        for (int i = 0; i < 4; i++) {
            const int16_t *row = a[mma_row(lane, i)], *column = b[mma_column(lane, i)];
            int32_t sum = 0;
            for (int k = 0; k < 32; k++) sum += row[k] * column[k];
            machine_now.results[lane][i] = machine_now.operands[lane][MMA_C + i] + (uint32_t)sum;
        }
}

static inline float widen(const uint32_t *registers, int k, bool is_bf16) {
    uint16_t bits = (uint16_t)(registers[k / 2] >> k % 2 * 16);
    return is_bf16 ? bf16_to_f32(bits) : machine_now.halves[bits];
}

static inline void mma_of_halves(const char *site, bool is_bf16) {
    require_matrices(site);
    mma_factors factors;
    gather_mma(&factors);
    float_row b[16], product[16] = {0};
    for (int k = 0; k < 16; k++)
        for (int column = 0; column < 8; column++)
            b[k][column] = widen(factors.b[column], k, is_bf16);
    for (int k = 0; k < 16; k++)
        for (int row = 0; row < 16; row++) product[row] += widen(factors.a[row], k, is_bf16) * b[k];
    for (int lane = 0; lane < MACHINE_LANES; lane++)
        for (int i = 0; i < 4; i++)
            machine_now.results[lane][i] =
                bits_of_float(float_from_bits(machine_now.operands[lane][MMA_C + i]) +
                              product[mma_row(lane, i)][mma_column(lane, i)]);
}

void machine_mma_f16(const char *site) {
    mma_of_halves(site, false);
}

void machine_mma_bf16(const char *site) {
    mma_of_halves(site, true);
}

/* WMMA. A lane's operands are the registers of A, as many of B, and eight of C. */

typedef enum { SIGNED_BYTES, HALVES, BRAIN_FLOATS } wmma_type;

/* The register that holds number k of a row of A or a column of B, and the half of the wave. */
static inline int wmma_register(int generation, wmma_type type, int k) {
    if (generation == 11) return type == SIGNED_BYTES ? k / 4 : k / 2;
    return type == SIGNED_BYTES ? k / 4 % 2 : k / 8 * 2 + k / 2 % 2;
}

static inline int wmma_half(int generation, wmma_type type, int k) {
    if (generation == 11) return 0;
    return type == SIGNED_BYTES ? k / 8 : k / 4 % 2;
}

/* Sums of 16 products of bytes are exact in floats. */
static inline float wmma_number(int generation, wmma_type type, int operand, int line, int k) {
    const uint32_t *registers = machine_now.operands[16 * wmma_half(generation, type, k) + line];
    uint32_t word = registers[operand + wmma_register(generation, type, k)];
    if (type == SIGNED_BYTES) return (int8_t)(word >> k % 4 * 8);
    return widen(&word, k % 2, type == BRAIN_FLOATS);
}

static inline __attribute__((always_inline)) void wmma(const char *site, int generation,
                                                       wmma_type type) {
    require_matrices(site);
    const int size = (type == SIGNED_BYTES ? 4 : 8) / (generation == 11 ? 1 : 2);
    for (int lane = 0; lane < 16 && generation == 11; lane++)
        if (memcmp(machine_now.operands[lane], machine_now.operands[lane + 16], 8 * size) != 0)
            machine_fault(MACHINE_BROKEN_RULE, site, "lanes %d and %d must hold the same factors",
                          lane, lane + 16);
    float a[16][16], b[16][16], product[16][16];
#pragma GCC unroll 16
    for (int k = 0; k < 16; k++)
        for (int line = 0; line < 16; line++) {
            a[line][k] = wmma_number(generation, type, 0, line, k);
            b[k][line] = wmma_number(generation, type, size, line, k);
        }
    for (int row = 0; row < 16; row++) {
        float_row sums[2] = {0}, factors;
        for (int k = 0; k < 16; k++)
            for (int half = 0; half < 2; half++) {
                memcpy(&factors, &b[k][8 * half], sizeof factors);
                sums[half] += a[row][k] * factors;
            }
        memcpy(product[row], sums, sizeof sums);
    }
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 16; column++) {
            int lane = 16 * (generation == 11 ? row % 2 : row / 8) + column;
            int i = generation == 11 ? row / 2 : row % 8;
            uint32_t c = machine_now.operands[lane][2 * size + i];
            machine_now.results[lane][i] =
                type == SIGNED_BYTES ? c + (uint32_t)(int32_t)product[row][column]
                                     : bits_of_float(float_from_bits(c) + product[row][column]);
        }
}

#define WMMA(generation, name, type)                           \
    void machine_wmma##generation##_##name(const char *site) { \
        wmma(site, generation, type);                          \
    }
WMMA(11, s8, SIGNED_BYTES)
WMMA(11, f16, HALVES)
WMMA(11, bf16, BRAIN_FLOATS)
WMMA(12, s8, SIGNED_BYTES)
WMMA(12, f16, HALVES)
WMMA(12, bf16, BRAIN_FLOATS)
