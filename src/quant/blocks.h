/* Each block type's bytes to and from its fields. Only the table of types calls these. */
#pragma once

#include "quant/types.h"

#define DECLARE_DECODER(name, number, bytes, decoder, ...) \
    void decoder(const uint8_t *block, block_fields *fields);
EACH_BLOCK_TYPE(DECLARE_DECODER)

void quantize_q4_0(const float *weights, uint8_t *block);
void quantize_q4_1(const float *weights, uint8_t *block);
void quantize_q5_0(const float *weights, uint8_t *block);
void quantize_q5_1(const float *weights, uint8_t *block);
void quantize_q8_0(const float *weights, uint8_t *block);
void quantize_q4_k(const float *weights, uint8_t *block);
void quantize_q5_k(const float *weights, uint8_t *block);
void quantize_q6_k(const float *weights, uint8_t *block);
