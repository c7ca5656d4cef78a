/* What a user may choose about how a model runs. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "model/model.h"

enum { MAX_BATCH = 65536, MAX_SEQUENCES = 256 };

typedef struct {
    size_t context;   /* tokens, in all sequences together; zero for the largest that fits */
    size_t batch;     /* the most tokens in one step */
    size_t sequences; /* how many may be under way at once */
    tensor_type key_type, value_type; /* of the KV cache */
    bool many_logits;          /* logits are wanted for more than each sequence's last token */
    progress_handler progress; /* of loading the weights */
} engine_options;

/* The largest context, a batch of 512, one sequence, and an F16 cache. */
engine_options engine_defaults(void);

/* Reads "f16", "q8_0" or "f32", in any case. */
keel_status kv_type_named(const char *name, tensor_type *type, keel_error *err);

keel_status engine_options_check(const engine_options *options, const model_info *info,
                                 keel_error *err);
