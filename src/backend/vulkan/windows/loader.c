/* Windows' drivers are listed in the registry, by adapter, so keel leaves finding them to the
 * loader, and tests them all in one child. */
#include <stdio.h>

#include "backend/vulkan/driver.h"
#include "os/library.h"

keel_status vulkan_list_drivers(driver_info *found, size_t capacity, size_t *count,
                                keel_error *err) {
    (void)err;
    *count = 0;
    if (!capacity) return KEEL_OK;
    *found = (driver_info){.name = "vulkan-1"};
    *count = library_locate(VULKAN_LOADER, found->library, sizeof found->library) == LIBRARY_FOUND;
    return KEEL_OK;
}
