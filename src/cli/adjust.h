/* The flags that change a model as it is opened: its keys, its rotations, and adapters. */
#pragma once

#include "cli/options.h"
#include "model/model.h"

/* As model_open. Call it before anything else reads the file's keys. The caller closes the model,
 * even after a failure. */
keel_status open_adjusted_model(const adjust_flags *flags, gguf_file *file, model **opened,
                                keel_error *err);
