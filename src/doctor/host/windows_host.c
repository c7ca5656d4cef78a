/* The facts about this machine, where it runs Windows. */
#include <stdio.h>

#include "doctor/host/host.h"
#include "doctor/host/models.h"
#include "os/cpu_features.h"

static void read_cpu(host_facts *host) {
    static const struct {
        cpu_feature feature;
        const char *names;
    } known[] = {{CPU_AVX2, "avx avx2 fma f16c"},
                 {CPU_AVX_VNNI, "avx_vnni"},
                 {CPU_AVX512_BW, "avx512f"},
                 {CPU_AVX512_VNNI, "avx512_vnni"},
                 {CPU_AVX512_BF16, "avx512_bf16"}};
    cpu_model_name(host->cpu, sizeof host->cpu);
    ADD_WORD(host->cpu_features, slice_of("sse2"));
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (cpu_features() & known[i].feature)
            ADD_WORD(host->cpu_features, slice_of(known[i].names));
}

/* NVIDIA's own number is in the last five digits of Windows': 32.0.15.6094 is 560.94. */
static void note_nvidia(host_facts *host, const display_adapter *adapter) {
    nvidia_gpu *gpu = &host->nvidia[host->nvidia_count++];
    COPY(gpu->model, slice_of(adapter->name));
    gpu->capability = nvidia_capability_of(slice_of(gpu->model));
    slice rest = slice_of(adapter->driver);
    int high = 0, low = 0, parts = 0;
    for (int number; take_number(&rest, &number); take_text(&rest, "."))
        high = low, low = number, parts++;
    if (parts == 4)
        snprintf(host->nvidia_driver, sizeof host->nvidia_driver, "%d.%02d",
                 high % 10 * 100 + low / 100, low % 100);
}

void host_read_windows(host_facts *host) {
    host->is_windows = true;
    read_cpu(host);
    host->adapter_count = display_adapters(host->adapters, COUNT_OF(host->adapters));
    for (size_t i = 0; i < host->adapter_count; i++) {
        const display_adapter *adapter = &host->adapters[i];
        ADD_WORD(host->pci_vendors, slice_of(vendor_name(adapter->vendor)));
        if (!adapter->driver[0] || adapter->problem) continue;
        if (adapter->vendor == VENDOR_NVIDIA) note_nvidia(host, adapter);
        if (adapter->vendor == VENDOR_AMD)
            host->amd.gpus[host->amd.count++] =
                (amd_gpu){.chip = amd_chip_of(slice_of(adapter->name))};
    }
}
