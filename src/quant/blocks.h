/* Each block type's bytes to and from its fields. Only the table of types calls these. */
#pragma once

#include "quant/types.h"

void decode_q4_0(const uint8_t *block, block_fields *fields);
void decode_q4_1(const uint8_t *block, block_fields *fields);
void decode_q5_0(const uint8_t *block, block_fields *fields);
void decode_q5_1(const uint8_t *block, block_fields *fields);
void decode_q8_0(const uint8_t *block, block_fields *fields);
void decode_q2_k(const uint8_t *block, block_fields *fields);
void decode_q3_k(const uint8_t *block, block_fields *fields);
void decode_q4_k(const uint8_t *block, block_fields *fields);
void decode_q5_k(const uint8_t *block, block_fields *fields);
void decode_q6_k(const uint8_t *block, block_fields *fields);
void decode_iq4_xs(const uint8_t *block, block_fields *fields);
void decode_mxfp4(const uint8_t *block, block_fields *fields);

void quantize_q4_0(const float *weights, uint8_t *block);
void quantize_q4_1(const float *weights, uint8_t *block);
void quantize_q5_0(const float *weights, uint8_t *block);
void quantize_q5_1(const float *weights, uint8_t *block);
void quantize_q8_0(const float *weights, uint8_t *block);
void quantize_q4_k(const float *weights, uint8_t *block);
void quantize_q5_k(const float *weights, uint8_t *block);
void quantize_q6_k(const float *weights, uint8_t *block);
