/* Where a program's time goes on the device, by timestamps between its phases. A phase is the
 * dispatches from one barrier to the next. Every function does nothing with a NULL profile. */
#pragma once

#include "backend/vulkan/step.h"

typedef struct profile profile;

/* Leaves `made` NULL unless $KEEL_VULKAN_PROFILE is set and the device has timestamps. */
keel_status profile_create(const dispatch_list *list, profile **made, keel_error *err);

/* Called before each phase, and after the last. */
void profile_mark(const vulkan_device *vk, profile *p, VkCommandBuffer commands);

/* Takes the times of a run that has ended. */
void profile_add_run(const vulkan_device *vk, profile *p);

/* Logs the times, with like phases together, and frees the profile. */
void profile_finish(const vulkan_device *vk, profile *p);
