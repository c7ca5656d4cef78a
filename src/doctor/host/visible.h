/* Which GPUs the visibility variables leave to a program. */
#pragma once

#include "doctor/host/host.h"

typedef struct {
    size_t gpus[MAX_AMD_GPUS]; /* places in the host's list, in their new order */
    size_t count;
    const char *variable; /* the last one that hid a GPU, or NULL */
    bool is_uncertain;    /* which GPUs the variable means cannot be told, so all are listed */
} visible_gpus;

/* With `before_hip`, only ROCR_VISIBLE_DEVICES is applied: HIP's own numbers count in that list. */
visible_gpus visible_amd_gpus(const host_facts *host, bool before_hip);
visible_gpus visible_nvidia_gpus(const host_facts *host);
