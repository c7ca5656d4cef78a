#include <stdio.h>

#include "keel.h"

int main(void) {
    printf("keel %s\n", keel_version());
}
