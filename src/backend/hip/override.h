/* What keel does about HSA_OVERRIDE_GFX_VERSION and its forms for one node. ROCm reads them once,
 * as it starts, so they are kept or hidden all together. */
#pragma once

#include "backend/amd_topology.h"
#include "backend/backend.h"
#include "base/strbuf.h"

typedef enum {
    OVERRIDE_ABSENT,
    OVERRIDE_IDLE,      /* it names a node that is no GPU */
    OVERRIDE_UNCHECKED, /* the kernel does not show the real chip */
    OVERRIDE_SOUND,
    OVERRIDE_RISKY,
    OVERRIDE_UNSAFE,
    OVERRIDE_MALFORMED,
} override_standing;

typedef struct {
    override_standing standing;
    amd_override given;
    gfx_version chip; /* from OVERRIDE_SOUND to OVERRIDE_UNSAFE */
} override_case;

/* The gravest among the GPUs that ROCm sees. It borrows from the environment. */
override_case override_gravest(const amd_topology *topology);

/* The first way keeps what is sound and hides the rest. The second does the opposite, but never
 * keeps what is unsafe or malformed. */
bool override_has_second_way(const override_case *gravest);
bool override_is_hidden(const override_case *gravest, bool second_way);

/* Fills in the note. `gpu` is NULL if the device is not in the topology. */
void override_explain(const override_case *gravest, const amd_gpu *gpu, bool second_way,
                      device_info *info);

/* Takes the variables out of the environment, and puts them back. Restoring frees `saved`. */
keel_status override_hide(strbuf *saved, keel_error *err);
void override_restore(strbuf *saved);
