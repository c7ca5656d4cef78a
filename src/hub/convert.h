/* Writes a model as a GGUF file of a chosen type. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"

/* Goes up whenever the same input would give other bytes, so that a cache converts again. */
enum { CONVERT_VERSION = 2 };

#define CONVERT_DEFAULT_TYPE "Q8_0"

typedef struct {
    const char *input;  /* a safetensors folder, or a GGUF file (any shard of a split one) */
    const char *output; /* written atomically; it may not be one of the input's files */
    const char *type;   /* in any case; NULL for the default */
    int threads;        /* 0 for all usable cores; the bytes written do not depend on it */
    progress_handler progress;
    bool keep_existing; /* fail rather than replace a file at `output` */
    bool projector;     /* write the part that sees, and not the language model */
} convert_options;

keel_status convert_model(const convert_options *options, keel_error *err);

/* Writes what convert_model would for a folder, from `older`, which an earlier version made of it
 * in the same type. It reads only the folder's config.json and generation_config.json. */
keel_status convert_update(const convert_options *options, const char *older, keel_error *err);

/* Name `index` of the types that can be written, or NULL past the last. */
const char *convert_type_at(size_t index);

/* Sets `canonical` to the type's usual name: "q4_k" is "Q4_K_M". For an unknown name the status is
 * KEEL_ERROR_ARGUMENT, and the remedy lists the types. */
keel_status convert_check_type(const char *name, const char **canonical, keel_error *err);

/* Whether the model that `folder`/config.json describes can be converted. It reads no other file,
 * so a download can stop before the weights. */
keel_status convert_check_config(const char *folder, keel_error *err);

/* Whether it also describes a projector that can be converted. */
keel_status convert_has_projector(const char *folder, bool *has_one, keel_error *err);

/* Whether a conversion reads the file at this path inside a repository, if it is there. */
bool convert_reads_file(const char *name);
