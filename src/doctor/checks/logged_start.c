/* Why a log's program found no GPU, or left one out. */
#include "doctor/checks/log_exam.h"

#define KERNEL_LOG "sudo dmesg | keel doctor --log -"

static const plain_error plain_errors[] = {
    {SIGN_UVM, "driver-fails",
     "CUDA failed to start, most often because the nvidia_uvm module is not loaded, or is stuck "
     "after a suspend",
     "Stop the programs that use the GPU, and reload it, on the host if this is a container. If "
     "that fails, restart:",
     "sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm"},
    {SIGN_NO_MODULE, "driver-missing",
     "the GPU's kernel module is not loaded, or another module has the GPU",
     "Install the driver, sign it if Secure Boot is on, and restart. To see which module has the "
     "GPU:",
     "lspci -k"},
    {SIGN_MODULE_REFUSED, "driver-fails", "the kernel's module could not start a GPU",
     "Install a driver and firmware that support it; NVIDIA's GPUs from Blackwell on need the open "
     "modules. The module's other lines may say more:",
     "sudo dmesg | grep -iE 'nvrm|amdgpu|kfd'"},
    {SIGN_NO_ATOMICS, "gpu-unsupported",
     "ROCm needs PCIe atomics for this GPU, and its slot has none",
     "Move it to a slot that is wired to the processor, or use a Vulkan build.", NULL},
    {SIGN_NO_VULKAN_DRIVER, "driver-missing", "the Vulkan loader found no driver that it can use",
     "Install the GPU's Vulkan driver, and pass it to any container. For AMD and Intel on Debian "
     "or Ubuntu:",
     "sudo apt-get install mesa-vulkan-drivers"},
    {SIGN_VULKAN_FEATURE, "gpu-unsupported",
     "the GPU or its Vulkan driver lacks a feature that the program needs",
     "Update the driver, or choose another GPU with GGML_VK_VISIBLE_DEVICES. To list them:",
     "vulkaninfo --summary"},
    {SIGN_HIDDEN, "no-visible-device", "GGML_VK_VISIBLE_DEVICES names a device that does not exist",
     "Correct it, or remove it:", "unset GGML_VK_VISIBLE_DEVICES"},
    {SIGN_NO_ROCM, "library-missing",
     "there is an AMD GPU, but Ollama did not find its ROCm libraries",
     "Unpack Ollama's ROCm archive over its installation, or use its image with the tag rocm.",
     NULL},
    {SIGN_OLD_AMD_DRIVER, "driver-too-old", "AMD's driver is older than the program's ROCm",
     "Install a newer AMD driver, and restart.", NULL},
    {SIGN_DRIVER_TOO_OLD_FOR_CHIP, "driver-too-old",
     "Ollama left out a GPU, because NVIDIA's driver is too old",
     "Install the driver that the line names as required, and restart. On Ubuntu:",
     "sudo ubuntu-drivers install"},
    {SIGN_OLD_CHIP, "no-code-for-device", "Ollama left out a GPU that it has no code for",
     "Use Ollama's Vulkan back end, or a program that is built for this GPU.", NULL},
    {SIGN_DISCOVERY_HANGS, "driver-hangs", "a driver did not answer while Ollama looked for GPUs",
     "Update the driver: AMD's hangs if it is older than Ollama's ROCm. To see what the kernel "
     "says:",
     KERNEL_LOG},
    {SIGN_BACKEND, "backend-not-loaded", "a GPU back end of the program did not load",
     "Take the program and its back ends from one build. To see what they lack, run this on that "
     "machine:",
     "keel doctor PROGRAM"},
};

/* They follow from any other error in starting, so they are told only in its absence. */
static const plain_error vague_errors[] = {
    {SIGN_START_FAILED, "driver-fails", "the GPU's runtime failed to start",
     "Restart the container or the machine. If it recurs, see what the kernel says:", KERNEL_LOG},
    {SIGN_DISCOVERY_FAILED, "driver-fails", "a back end failed while Ollama looked for GPUs",
     "Get the driver's own message:", "OLLAMA_DEBUG=2 ollama serve 2>&1 | tee ollama.log"},
};

static void check_driver(log_exam *x) {
    findings *out = x->e.out;
    if (report(x, SIGN_OLD_DRIVER, SEVERITY_ERROR, "driver-too-old",
               "the driver is older than the program's CUDA runtime, or is missing")) {
        if (x->log->nvidia_driver[0]) evidence(out, "the driver is %s", x->log->nvidia_driver);
        if (shows(x, SIGN_ZLUDA))
            advise(out, "ZLUDA is the driver here: update it, or build with an older CUDA.");
        else
            advise_newer_driver(out, 0);
        advise_checking(out, "which driver loads, and which the program needs");
    }
    if (report(x, SIGN_NEW_PTX, SEVERITY_ERROR, "ptx-too-new",
               "the program has only PTX for this GPU, and the driver is too old to compile it")) {
        advise_newer_driver(out, 0);
        advise_cuda_build(out, true, x->log->gpu_count ? x->log->gpus[0].capability : 0);
    }
    if (!x->host.amd.count && leading_number(x->log->nvidia_driver) < FIRST_DRIVER_WITH_ZSTD &&
        report(x, SIGN_BAD_IMAGE, SEVERITY_ERROR, "driver-too-old",
               "the driver cannot read the program's GPU code, most often because it is compressed "
               "in a way that needs a newer driver")) {
        advise_newer_driver(out, FIRST_DRIVER_WITH_ZSTD);
        advise_checking(out, "whether that is so");
    }
    if (report(x, SIGN_STUB, SEVERITY_ERROR, "stub-driver",
               "the toolkit's stub loaded in place of NVIDIA's driver")) {
        advise(out, "Take any folder named stubs off LD_LIBRARY_PATH.");
        advise_checking(out, "where it is found");
    }
    if (report(x, SIGN_COMPAT, SEVERITY_ERROR, "compat-driver-shadows",
               "the libcuda that loaded does not suit the kernel's module: a forward-compatibility "
               "one hides the driver's, or the driver was updated without a restart")) {
        advise(out, "Take any folder named compat off LD_LIBRARY_PATH, or restart.");
        advise_checking(out, "which it is");
    }
    if (report(x, SIGN_MISMATCH, SEVERITY_ERROR, "driver-mismatch",
               "NVIDIA's library and its kernel module are of different versions")) {
        advise(out, "If the driver was just updated, restart; otherwise reinstall it:");
        command(out, "sudo reboot");
    }
}

static void check_library(log_exam *x) {
    findings *out = x->e.out;
    bool is_fatal = shows(x, SIGN_LIBRARY), has_gpu = false;
    for (logged_backend b = 0; b < LOGGED_BACKENDS; b++) has_gpu |= x->log->listed[b] > 0;
    bool is_missed =
        is_unresolved(x, SIGN_OPTIONAL_LIBRARY) && (!has_gpu || shows(x, SIGN_CPU_ONLY));
    if ((is_fatal || is_missed) && report(x, is_fatal ? SIGN_LIBRARY : SIGN_OPTIONAL_LIBRARY,
                                          is_fatal ? SEVERITY_ERROR : SEVERITY_WARNING,
                                          "library-missing", "the loader did not find a library")) {
        char name[256];
        evidence(out, "missing: %s", x->log->missing_libraries);
        COPY(name, slice_until(slice_of(x->log->missing_libraries), " "));
        advise_on_library(&x->e, name, NULL);
        advise_checking(out, "all that are missing");
    }
}

static void check_access(log_exam *x) {
    findings *out = x->e.out;
    bool lacks_kfd = shows(x, SIGN_CONTAINER) && !shows(x, SIGN_KFD_PASSED);
    if (report(x, SIGN_PERMISSION, SEVERITY_ERROR, "device-permission",
               "the program may not open the GPU"))
        advise_on_permission(&x->e, 0);
    if (!report(x, SIGN_NO_KFD, SEVERITY_ERROR, "device-permission",
                lacks_kfd ? "the container has no /dev/kfd, so ROCm finds no GPU"
                          : "ROCm finds no GPU, most often because /dev/kfd is absent or denied"))
        return;
    show_line(x, &x->log->signs[SIGN_CONTAINER]);
    advise(out, "Give a container the devices, since --gpus is for NVIDIA's. If it has them, add "
                "the numbers of their groups with --group-add:");
    command(out, "docker run --device /dev/kfd --device /dev/dri IMAGE");
    if (!shows(x, SIGN_CONTAINER)) advise_on_permission(&x->e, 0);
    advise_checking(out, "its devices and permissions");
}

void check_logged_start(log_exam *x) {
    check_driver(x);
    check_library(x);
    check_access(x);
    report_plain_errors(x, plain_errors, COUNT_OF(plain_errors));
    for (size_t i = 0; i < COUNT_OF(vague_errors) && !x->is_explained; i++)
        report_plain_errors(x, &vague_errors[i], 1);
}

static void check_software_vulkan(log_exam *x) {
    findings *out = x->e.out;
    if (shows(x, SIGN_VULKAN_GPU) || x->log->taken[LOGGED_VULKAN]) return;
    if (report(x, SIGN_LLVMPIPE, SEVERITY_WARNING, "software-vulkan-only",
               shows(x, SIGN_DOZEN) ? "the only Vulkan device is llvmpipe, which runs on the CPU: "
                                      "Mesa's dozen driver is installed, but cannot reach DXCore"
                                    : "the only Vulkan device in the log is llvmpipe, which is "
                                      "software that runs on the CPU"))
        show_line(x, &x->log->signs[SIGN_DOZEN]);
    else if (!report(x, SIGN_DOZEN, SEVERITY_WARNING, "wsl-setup",
                     "Mesa's dozen driver is installed, but cannot reach DXCore"))
        return;
    if (!shows(x, SIGN_DOZEN)) {
        advise_on_software_vulkan(out, shows(x, SIGN_WSL));
        return;
    }
    advise(out, "Under WSL, let it find libdxcore.so and libd3d12.so:");
    command(out,
            "export LD_LIBRARY_PATH=\"/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"");
    advise(out, "If those or /dev/dxg are absent, update the GPU's driver in Windows, and WSL:");
    command(out, "wsl.exe --update");
    advise(out, "Outside WSL dozen always fails, and the GPU needs a Vulkan driver of its own.");
}

static void check_no_device(log_exam *x) {
    findings *out = x->e.out;
    if (!is_unresolved(x, SIGN_NO_DEVICE) ||
        !report(x, SIGN_NO_DEVICE, SEVERITY_WARNING, "no-gpu", "the program found no GPU"))
        return;
    if (shows(x, SIGN_VISIBILITY)) {
        show_line(x, &x->log->signs[SIGN_VISIBILITY]);
        advise(out, "A variable may hide the GPU. Remove it from the shell or the service:");
        command(out, "unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES");
    }
    if (shows(x, SIGN_WSL) && !shows(x, SIGN_NVIDIA_GPU)) {
        show_line(x, &x->log->signs[SIGN_WSL]);
        advise(out, "Under WSL, ROCm before 7.13 looks for an AMD GPU only if it is told to. "
                    "Install librocdxg beside ROCm, and set:");
        command(out, "export HSA_ENABLE_DXG_DETECTION=1");
    }
    advise_checking(out, "its drivers, permissions and variables, and whether it has GPU code");
}

void check_logged_idleness(log_exam *x) {
    findings *out = x->e.out;
    check_software_vulkan(x);
    if (x->is_explained) return;
    if (is_unresolved(x, SIGN_INTEGRATED) &&
        report(x, SIGN_INTEGRATED, SEVERITY_WARNING, "gpu-unused",
               "Ollama left out an integrated GPU")) {
        advise(out, "Allow it, in the service's environment; an old Ollama must be updated first:");
        command(out, "export OLLAMA_IGPU_ENABLE=1");
        return;
    }
    check_no_device(x);
    if (!x->has_failure && report(x, SIGN_CPU_ONLY, SEVERITY_WARNING, "gpu-unused",
                                  "a model was loaded with no layer on a GPU")) {
        advise(out, "Ask for layers there (-ngl 99, or Ollama's num_gpu), and leave room for them: "
                    "close other programs, or give a smaller context.");
        advise_checking(out, "whether the program has a back end that suits the GPU");
    }
}
