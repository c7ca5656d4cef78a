#include "runtime/device_names.h"

#include <stdio.h>

device_names name_devices(const device_set *devices, const engine *e) {
    device_names names = {""};
    for (size_t g = 0; g < devices->gpu_count; g++) {
        size_t used = strlen(names.text);
        if (engine_offload(e)->layers[g])
            snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? "," : "",
                     devices->gpus[g]->info.name);
    }
    if (!*names.text) snprintf(names.text, sizeof names.text, "%s", devices->cpu->info.name);
    return names;
}
