/* Valid bytes for a tensor of any type in the table. It needs no library, so that a cross-compiled
 * harness can link it. */
#pragma once

#include "quant/types.h"

/* Each fills `rows` rows of type_row_bytes(type, cols) bytes. */

/* Every code and scale occurs. The weights have a mean near 0 and an RMS near 1 / sqrt(cols).
 * For I32 they are integers below `cols`. */
void random_tensor(tensor_type type, size_t rows, size_t cols, uint64_t seed, void *data);

typedef enum { EXTREME_LOWEST, EXTREME_HIGHEST } extreme;

/* Every level is at the `levels` end of its range, and every group's scale and min at the `scales`
 * end. d and dmin are positive powers of two. Unquantized weights are -1 or 1, by `levels`. */
void extreme_tensor(tensor_type type, size_t rows, size_t cols, extreme levels, extreme scales,
                    void *data);
