/* The display adapters that Windows lists. No driver is loaded to ask. */
#pragma once

#include "base/common.h"

enum { VENDOR_AMD = 0x1002, VENDOR_NVIDIA = 0x10de, VENDOR_INTEL = 0x8086 };

typedef struct {
    char name[96];
    int vendor;      /* its PCI id, or zero */
    char driver[32]; /* "32.0.15.6094"; empty if it has none, or only Windows' basic one */
    int problem;     /* the code that Device Manager shows, or zero */
} display_adapter;

/* Returns how many it wrote. On Linux that is none, since sysfs has these facts. */
size_t display_adapters(display_adapter *found, size_t capacity);
