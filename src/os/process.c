#include "os/process.h"

const char *own_program(void) {
    return "/proc/self/exe";
}
