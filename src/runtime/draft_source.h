/* A second file that drafts for a model: a smaller model, or the model's own MTP block. */
#pragma once

#include "model/model.h"

/* Start from {0}, and close it after the target, even after a failure. */
typedef struct {
    gguf_file *file;
    model *m; /* NULL for an MTP block, which becomes part of the target */
} draft_source;

/* Call it before any engine of the target is made. */
keel_status draft_source_open(model *target, const char *path, draft_source *draft,
                              keel_error *err);
void draft_source_close(draft_source *draft);
