/* What can be wrong only with a Windows machine. */
#include "doctor/checks/checks.h"

/* Device Manager's codes. */
enum { PROBLEM_DISABLED = 22, PROBLEM_NO_DRIVER = 28 };

static void check_adapter(findings *out, const display_adapter *adapter) {
    const char *vendor = vendor_name(adapter->vendor);
    if (!vendor[0]) return;
    if (adapter->problem == PROBLEM_DISABLED) {
        found(out, SEVERITY_WARNING, "driver-missing", "the %s is disabled", adapter->name);
        evidence(out, "Device Manager shows code %d", adapter->problem);
        advise(out, "Enable it in Device Manager, under Display adapters:");
        command(out, "devmgmt.msc");
    } else if (!adapter->driver[0] || adapter->problem == PROBLEM_NO_DRIVER) {
        found(out, SEVERITY_WARNING, "driver-missing",
              "a GPU (%s) lacks its maker's driver, so it cannot compute", vendor);
        evidence(out, "Windows lists it as \"%s\"", adapter->name);
        advise(out, ADVICE_WINDOWS_DRIVER);
    } else if (adapter->problem) {
        found(out, SEVERITY_WARNING, "driver-fails", "Windows has stopped the %s", adapter->name);
        evidence(out, "Device Manager shows code %d", adapter->problem);
        advise(out, ADVICE_WINDOWS_DRIVER);
    }
}

void check_windows_host(const exam *e) {
    const host_facts *host = e->host;
    for (size_t i = 0; i < host->adapter_count; i++) check_adapter(e->out, &host->adapters[i]);
    FOR_EACH_NAME (entry, &host->variables) {
        char variable[48];
        COPY(variable, slice_until(slice_of(entry), "="));
        if (!starts_with_any(slice_of(variable), AMD_OVERRIDE)) continue;
        found(e->out, SEVERITY_WARNING, "override-unused", "%s has no effect on Windows", variable);
        evidence(e->out, "%.200s", entry);
        advise(e->out, "For a GPU that a HIP program has no code for, use its Vulkan build. Remove "
                       "the variable:");
        command(e->out, "unset %s", variable);
    }
    visible_gpus visible = visible_amd_gpus(host, false);
    if (!visible.count && visible.variable) report_hidden_gpus(e, "AMD", visible.variable);
    check_nvidia(e);
    check_probe(e);
}
