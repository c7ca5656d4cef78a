/* The machine beneath the drivers: WSL, and the processor. */
#include "doctor/checks/checks.h"

void check_wsl(const exam *e) {
    const host_facts *host = e->host;
    const cuda_library *libcuda = e->part ? &e->part->libcuda : &host->libcuda;
    const char *detects = host_variable("HSA_ENABLE_DXG_DETECTION", host);
    if (!host->is_wsl) return;
    if (host->sees_devices && !host_node(host, "/dev/dxg")) {
        found(e->out, SEVERITY_WARNING, "wsl-setup", "this is WSL, but it has no GPU");
        evidence(e->out, "/dev/dxg is absent: this is WSL 1, or a container without the device");
        advise(e->out, "Give a container --device /dev/dxg. Otherwise, in Windows:");
        command(e->out, "wsl.exe --update");
    } else if (host->has_wsl_libcuda && libcuda->kind == LIBCUDA_DRIVER && libcuda->version[0] &&
               exam_uses(e, USES_CUDA)) {
        found(e->out, SEVERITY_WARNING, "wsl-setup", "a Linux NVIDIA driver hides the one for WSL");
        evidence(e->out, "%s loads in place of /usr/lib/wsl/lib/" LIBCUDA, libcuda->path);
        advise(e->out, "Remove the Linux driver's packages, or put WSL's first:");
        command(e->out,
                "export LD_LIBRARY_PATH=\"/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"");
    } else if ((e->part ? e->part->uses & USES_HIP : !host_shows_nvidia(host)) &&
               (!detects || strcmp(detects, "1") != 0)) {
        found(e->out, SEVERITY_WARNING, "wsl-setup",
              "under WSL, ROCm before 7.13 may not look for the GPU unless it is told to");
        evidence(e->out, "WSL has no /dev/kfd, and HSA_ENABLE_DXG_DETECTION is not 1");
        advise(e->out, "For an AMD GPU, install librocdxg beside ROCm, and set:");
        command(e->out, "export HSA_ENABLE_DXG_DETECTION=1");
    }
}

/* What ggml's builds for x86 need at least. One with another name is taken to run. */
static const char *features_for(slice variant) {
    if (slice_is(variant, "sse42")) return "sse4_2";
    if (slice_is(variant, "sandybridge")) return "avx";
    if (slice_is(variant, "ivybridge")) return "avx f16c";
    if (slice_is(variant, "piledriver")) return "avx f16c fma";
    if (slice_is(variant, "haswell")) return "avx2 f16c fma bmi2";
    if (slice_is(variant, "alderlake")) return "avx2 avx_vnni";
    return has_word("skylakex cannonlake cascadelake icelake cooperlake zen4 sapphirerapids",
                    variant)
               ? "avx512f"
               : "";
}

void check_cpu(const exam *e, const program *prog) {
    if (!prog->cpu_variants[0] || !e->host->cpu_features[0]) return;
    for (slice variants = slice_of(prog->cpu_variants), variant;
         take_part(&variants, ' ', &variant);) {
        bool runs = true;
        for (slice rest = slice_of(features_for(variant)), feature;
             take_part(&rest, ' ', &feature);)
            runs &= !feature.size || has_word(e->host->cpu_features, feature);
        if (runs) return;
    }
    found(e->out, SEVERITY_ERROR, "cpu-feature-missing",
          "none of the program's CPU back ends runs on this processor");
    evidence(e->out, "it has libggml-cpu for: %s", prog->cpu_variants);
    evidence(e->out, "the processor has: %s", e->host->cpu_features);
    advise(e->out, "Build it on this machine:");
    command(e->out, "cmake -B build -DGGML_NATIVE=ON && cmake --build build");
}
