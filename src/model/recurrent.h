/* What the architectures with a recurrent state share: its keys, its sizes, and Mamba-2. */
#pragma once

#include "model/checkpoint.h"
#include "model/decoder.h"

/* Sides for their tables. All are zero in a layer that is not recurrent. */
enum {
    SSM_HEADS = OWN_SIDE,
    SSM_HEAD,
    SSM_VALUES,   /* of all heads */
    SSM_CHANNELS, /* that are convolved: queries, keys and values */
    SSM_TAPS,
    SSM_GROUPS,
    SSM_GROUP, /* the values of one */
    MAMBA_INPUTS,
    AFTER_SSM_SIDES, /* an architecture numbers its own from here */
};

size_t recurrent_side(const model_config *config, const layer_config *layer, int side);

/* The ssm.* keys. */
recurrent_config recurrent_read(key_reader *keys);

/* Where the runs of this step are, for the recurrent operations. */
recurrent_context decoder_runs(const decoder *d);

/* SiLU of a causal convolution of each column, with NAME.bias if the file has it. */
value_id decoder_causal_conv(decoder *d, const char *name, value_id x, size_t dilation);

/* The Mamba-2 block, whose rows MAMBA_ROWS lists. The result has the wanted rows, and `residual` is
 * cut to match. */
value_id decoder_mamba(decoder *d, value_id x, value_id *residual);

/* clang-format off */
#define MAMBA_ROWS(module)                                                                       \
    {LAYER, "ssm_in", module ".in_proj", {MAMBA_INPUTS, WIDTH}, 0},                              \
    {LAYER, "ssm_conv1d", module ".conv1d", {SSM_CHANNELS, SSM_TAPS}, DEPTHWISE},                \
    {LAYER, "ssm_conv1d.bias", module ".conv1d.bias", {SSM_CHANNELS}, WHOLE_NAME | OPTIONAL},    \
    {LAYER, "ssm_dt.bias", module ".dt_bias", {SSM_HEADS}, WHOLE_NAME},                          \
    {LAYER, "ssm_a", module ".A_log", {SSM_HEADS, ONE}, WHOLE_NAME},                             \
    {LAYER, "ssm_d", module ".D", {SSM_HEADS, ONE}, WHOLE_NAME},                                 \
    {LAYER, "ssm_norm", module ".norm", {SSM_GROUPS, SSM_GROUP}, 0},                             \
    {LAYER, "ssm_out", module ".out_proj", {WIDTH, SSM_VALUES}, 0}
/* clang-format on */

/* Conversion */

/* ssm_a from A_log. */
float negative_exp(float stored);

/* A checkpoint_class.locate for MAMBA_ROWS. */
void mamba_locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                  tensor_source *source);

/* Refuses limits on the time step, which no GGUF key can hold. */
void mamba_check_time_step(settings_reader *reader, const json_t *json);
