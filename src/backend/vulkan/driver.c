#include "backend/vulkan/driver.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "os/library.h"

/* Of the interface between loader and driver. From 5, a driver accepts any apiVersion. */
enum { LOADER_INTERFACE = 5 };

keel_status vulkan_fail(VkResult result, const char *action, keel_error *err) {
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        return FAIL(err, KEEL_ERROR_MEMORY, "close other programs to free memory",
                    "Vulkan cannot %s: it is out of %s memory", action,
                    result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device");
    return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER, "Vulkan cannot %s (VkResult %d)", action,
                result);
}

static keel_status create_instance(vulkan_driver *driver, const char *extension, keel_error *err) {
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)driver->find(NULL, "vkCreateInstance");
    if (!create)
        return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER, "the driver has no vkCreateInstance");
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pApplicationName = "keel",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application,
                                 .enabledExtensionCount = extension != NULL,
                                 .ppEnabledExtensionNames = &extension};
    VkInstance instance;
    VkResult result = create(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return KEEL_OK;
    if (result != VK_SUCCESS) return vulkan_fail(result, "create an instance", err);
    driver->instance = instance;
    const char *missing = NULL;
#define FIND(name)                                                   \
    driver->name = (PFN_vk##name)driver->find(instance, "vk" #name); \
    if (!driver->name) missing = "vk" #name;
    VULKAN_FUNCTIONS(FIND)
#undef FIND
    if (!missing) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER,
                "the driver has no %s, and keel needs Vulkan 1.1", missing);
}

/* NVIDIA's driver opens libEGL as it starts, and says nothing of it if that fails. */
static keel_status fail_to_start(const driver_info *info, VkResult result, keel_error *err) {
    char path[sizeof info->library];
    if (!strstr(info->library, "_nvidia.so") ||
        library_locate("libEGL.so.1", path, sizeof path) == LIBRARY_FOUND)
        return vulkan_fail(result, "start the driver", err);
    return FAIL(err, KEEL_ERROR_DEVICE, "install libegl1 (Debian, Ubuntu) or libglvnd-egl (Fedora)",
                "NVIDIA's Vulkan driver cannot start without libEGL.so.1");
}

keel_status vulkan_driver_open(const driver_info *info, vulkan_driver *driver, keel_error *err) {
    *driver = (vulkan_driver){0};
    library *icd;
    TRY(library_open(info->library, REMEDY_DRIVER, &icd, err));
    driver->find = (PFN_vkGetInstanceProcAddr)library_find(
        icd, ON_WINDOWS ? "vkGetInstanceProcAddr" : "vk_icdGetInstanceProcAddr");
    if (!driver->find)
        return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER, "%s is not a Vulkan driver",
                    info->library);
    VkResult (*negotiate)(uint32_t *) =
        (VkResult(*)(uint32_t *))library_find(icd, "vk_icdNegotiateLoaderICDInterfaceVersion");
    VkResult result = negotiate ? negotiate(&(uint32_t){LOADER_INTERFACE}) : VK_SUCCESS;
    if (result != VK_SUCCESS) return fail_to_start(info, result, err);
    return create_instance(driver, NULL, err);
}

bool vulkan_layers_are_wanted(void) {
    const char *named = secure_getenv("VK_INSTANCE_LAYERS"),
               *matched = secure_getenv("VK_LOADER_LAYERS_ENABLE");
    return (named && *named) || (matched && *matched);
}

static VKAPI_ATTR VkBool32 VKAPI_CALL log_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                  VkDebugUtilsMessageTypeFlagsEXT types,
                                                  const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                  void *user) {
    (void)severity, (void)types, (void)user;
    log_line(LOG_WARNING, "Vulkan: %s", data->pMessage);
    return VK_FALSE;
}

keel_status vulkan_loader_open(vulkan_driver *driver, keel_error *err) {
    static const char remedy[] = "install the Vulkan loader (libvulkan1), or unset "
                                 "VK_INSTANCE_LAYERS and VK_LOADER_LAYERS_ENABLE";
    *driver = (vulkan_driver){0};
    library *loader;
    TRY(library_open(VULKAN_LOADER, remedy, &loader, err));
    driver->find = (PFN_vkGetInstanceProcAddr)library_find(loader, "vkGetInstanceProcAddr");
    if (!driver->find) return FAIL(err, KEEL_ERROR_DEVICE, remedy, "%s is damaged", VULKAN_LOADER);
    TRY(create_instance(driver, VK_EXT_DEBUG_UTILS_EXTENSION_NAME, err));
    if (!driver->instance) return KEEL_OK;
    VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = log_message};
    VkResult result = ((PFN_vkCreateDebugUtilsMessengerEXT)driver->find(
        driver->instance, "vkCreateDebugUtilsMessengerEXT"))(driver->instance, &info, NULL,
                                                             &driver->messenger);
    return result == VK_SUCCESS ? KEEL_OK : vulkan_fail(result, "listen to the layers", err);
}

void vulkan_driver_close(vulkan_driver *driver) {
    if (driver->messenger)
        ((PFN_vkDestroyDebugUtilsMessengerEXT)driver->find(
            driver->instance, "vkDestroyDebugUtilsMessengerEXT"))(driver->instance,
                                                                  driver->messenger, NULL);
    if (driver->DestroyInstance) driver->DestroyInstance(driver->instance, NULL);
    *driver = (vulkan_driver){0};
}
