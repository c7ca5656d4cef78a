#include "os/adapters.h"

size_t display_adapters(display_adapter *found, size_t capacity) {
    (void)found, (void)capacity;
    return 0;
}
