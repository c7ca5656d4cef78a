/* Vulkan devices for tests: Mesa's lavapipe, which runs shaders on the CPU. */
#pragma once

#include "backend/backend.h"

/* The first device of the first driver whose name starts so. The program ends with the status that
 * ctest counts as a skip if there is none. */
device_info find_vulkan_device(const char *driver_prefix);

/* Opens lavapipe under the validation layers, synchronization included. It skips in the same way if
 * lavapipe lacks the variant. A message from the layers that no test has taken makes the program
 * fail as it ends. With $KEEL_TEST_WIDE, its kernels have the shapes that a GPU gets. */
device *open_lavapipe(device_options options);

/* Takes the layers' messages so far, and says whether they held `words`. */
bool take_layer_messages(const char *words);

/* Compiling shaders is slow, so where $KEEL_TEST_SHARE is "I/N", a test runs only share I of N of
 * its cases. Each call stands for the next case. */
bool in_test_share(void);
