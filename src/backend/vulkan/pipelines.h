/* Pipelines: each is made when a program first needs it, through a cache on disk. */
#pragma once

#include "backend/vulkan/device.h"

/* Every dispatch pushes this much: a dispatch_frame, then the shader's arguments. */
enum { PUSH_BYTES = 128 };

/* `cache_folder` may be NULL. */
keel_status pipelines_start(vulkan_device *vk, const char *cache_folder, keel_error *err);
void pipelines_destroy(vulkan_device *vk);

keel_status pipeline_for(vulkan_device *vk, const kernel_key *key, VkPipeline *pipeline,
                         keel_error *err);

/* Writes the cache if it has grown. A failure costs only time, so it is just logged. */
void pipelines_save(vulkan_device *vk);
