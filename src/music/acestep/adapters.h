/* The folder of adapters: NAME.safetensors, or PEFT's folder NAME. */
#pragma once

#include "music/acestep/lora.h"
#include "music/system.h"

/* An array of the names, in order. `folder` may be NULL. */
keel_status ace_list_adapters(const char *folder, json_t **names, keel_error *err);

/* Reads the fields adapter and adapter_scale. `*opened` stays NULL unless the job makes a song with
 * one. */
keel_status ace_open_adapter(music_job *job, lora **opened, keel_error *err);
