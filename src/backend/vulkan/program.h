/* A program: a schedule recorded once, as command buffers that are replayed for every run. */
#pragma once

#include "backend/backend.h"

keel_status vulkan_compile(device *dev, const verified_schedule *verified,
                           device_program **compiled, keel_error *err);
void vulkan_drop(device *dev, device_program *program);
keel_status vulkan_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err);
keel_status vulkan_wait(device *dev, keel_error *err);
