/* Compiles all but the products for the including tier, and names the table TIER_KERNELS. */
#pragma once

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/recurrent.h"
#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/kernels/signal.h"

const cpu_kernels TIER_KERNELS = {
    .panel_rows = PANEL_ROWS,
    .streams = STREAMS,
    .matmuls = TIER_PRODUCTS,
    .set_query = set_query,
    .attend = attend,
    .merge = merge,
    .store_kv = store_kv,
    .score_blocks = score_blocks,
    .rms_norm = rms_norm,
    .add = add,
    .mul = mul,
    .scale = scale,
    .shift = shift,
    .sum = sum_of_row,
    .add_scaled = add_scaled,
    .soft_cap = soft_cap,
    .glu = glu,
    .rope = rope,
    .hadamard = hadamard,
    .signal = &signal_table,
    .recurrent = &recurrent_table,
};
