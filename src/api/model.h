#pragma once

#include <stdatomic.h>

#include "runtime/draft_source.h"
#include "text/tokenizer.h"

struct keel_model {
    gguf_file *file;
    model *network;
    draft_source draft;
    tokenizer *vocab;
    keel_model_info info;
    atomic_size_t holders; /* its opener, and each context */
};

/* keel_model_free lets go of it. */
keel_model *model_hold(const keel_model *shared);
