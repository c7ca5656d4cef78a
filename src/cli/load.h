/* Takes a model from its flags to an engine, in two stages, so that a command can find the faults
 * in its other input before it waits for the weights. */
#pragma once

#include "cli/model_file.h"
#include "device/devices.h"
#include "embed/embed.h"
#include "runtime/disk_cache.h"
#include "runtime/draft_source.h"
#include "runtime/engine.h"
#include "text/tokenizer.h"
#include "vision/vision.h"

typedef enum { ONLY_WRITES, WRITES_OR_EMBEDS, ONLY_EMBEDS } model_use;

/* Start from {0}, and unload even after a failure. */
typedef struct {
    gguf_file *file;
    model *model;
    tokenizer *vocab;
    draft_source draft;
    draft_options drafts;
    bool wants_eyes;    /* the caller sets it, before load_model, if it may be given pictures */
    vision *eyes;       /* NULL if it cannot see */
    model_use use;      /* likewise the caller's */
    embedder *embedder; /* in place of the engine, or NULL */
    device_set devices;
    engine *engine;
    disk_cache *disk;
    disk_cache_options disk_options; /* a server sets its keys before load_engine */
} loaded_model;

/* The file, the model, its vocabulary, and what drafts for it. */
keel_status load_model(const cli_options *options, loaded_model *loaded, keel_error *err);

/* Sets `drafts`, and opens any file that they come from. `mtp_file` is the one that came with the
 * model, or NULL. load_model does this, and load_engine uses them. */
keel_status load_drafts(const model_flags *named, const char *mtp_file, loaded_model *loaded,
                        keel_error *err);

engine_options engine_options_from(const model_flags *named);
keel_status load_device(const model_flags *named, loaded_model *loaded, keel_error *err);
void log_devices(const device_set *devices);

/* The devices and the engine, in place of any that `loaded` had. */
keel_status load_engine(const model_flags *named, engine_options wanted, loaded_model *loaded,
                        keel_error *err);

/* The devices, and the weights of `embedder`. */
keel_status load_embedder(const model_flags *named, engine_options wanted, loaded_model *loaded,
                          keel_error *err);

void unload(loaded_model *loaded);
