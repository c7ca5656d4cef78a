/* Choosing a block's fields for given weights. All start from zeroed fields, and leave d or dmin
 * beyond F16's range if a weight is too large for the type or is not finite. */
#pragma once

#include "quant/types.h"

/* 32 weights, by the plain rounding that defines these formats. */
void fit_centred(const float *weights, int code_bits, block_fields *fields); /* Q4_0, Q5_0 */
void fit_range(const float *weights, int code_bits, block_fields *fields);   /* Q4_1, Q5_1 */
void fit_bytes(const float *weights, block_fields *fields);                  /* Q8_0 */

/* 256 weights, by a search for the least squared error. */
void fit_grouped_range(const float *weights, int code_bits, block_fields *fields); /* Q4_K, Q5_K */
void fit_grouped_centred(const float *weights, block_fields *fields);              /* Q6_K */
