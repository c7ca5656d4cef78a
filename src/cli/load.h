/* Takes a model from its flags to an engine, in two stages, so that a command can find the faults
 * in its other input before it waits for the weights. */
#pragma once

#include "cli/model_file.h"
#include "device/devices.h"
#include "runtime/engine.h"
#include "text/tokenizer.h"

/* Start from {0}, and unload even after a failure. */
typedef struct {
    gguf_file *file;
    model *model;
    tokenizer *vocab;
    device_set devices;
    engine *engine;
} loaded_model;

/* The file, the model and its vocabulary. */
keel_status load_model(const cli_options *options, loaded_model *loaded, keel_error *err);

engine_options engine_options_from(const model_flags *named);
keel_status load_device(const model_flags *named, loaded_model *loaded, keel_error *err);
void log_devices(const device_set *devices);

/* The devices and the engine, in place of any that `loaded` had. */
keel_status load_engine(const model_flags *named, engine_options wanted, loaded_model *loaded,
                        keel_error *err);

void unload(loaded_model *loaded);
