/* Keeps the ledger for a Vulkan driver. */
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* Gives what to call in place of the driver's `function`. */
PFN_vkVoidFunction with_ledger(const char *name, PFN_vkVoidFunction function);
