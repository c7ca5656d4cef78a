/* Lists the devices, and says why each is chosen or not. */
#include <keel.h>
#include <stdio.h>

int main(void) {
    keel_error err;
    keel_device_list *list;
    if (keel_devices_probe(NULL, &list, &err) != KEEL_OK) {
        fprintf(stderr, "error: %s\n  %s\n", err.cause, err.remedy);
        return 1;
    }
    const keel_device *device;
    for (size_t i = 0; (device = keel_devices_get(list, i)); i++) {
        const char *state = device->is_chosen ? "chosen" : device->is_usable ? "usable" : "failed";
        printf("%s (%s): %s, %s\n", device->name, state, device->description, device->reason);
        if (device->remedy[0]) printf("  %s\n", device->remedy);
    }
    keel_devices_free(list);
    return 0;
}
