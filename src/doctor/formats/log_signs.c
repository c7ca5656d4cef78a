/* The words are those of llama.cpp (ggml-cuda, ggml-vulkan, ggml-backend-reg), of Ollama from 0.3
 * on (discover/, llm/), of the vendors' runtimes, and of the kernel's GPU drivers. */
#include "doctor/formats/log_signs.h"

#include <ctype.h>

typedef struct {
    log_sign sign;
    const char *words, *also, *unless; /* the line has the first two, and not the third */
} sign_row;

/* A line with one of these shows nothing else, whatever error it names. */
static const sign_row harmless[] = {
    {SIGN_PINNING, "pinned memory", "ailed to", NULL},
    {SIGN_RESERVING, "failed to allocate graph, reserving", NULL, NULL},
    {SIGN_SOFT_RESET, "timeout, but soft recovered", NULL, NULL},
    {SIGN_WENT_ON, "retrying without pipeline parallelism", NULL, NULL},
    {SIGN_HARMLESS, "failed to find ggml_backend_score", NULL, NULL},
    {SIGN_HARMLESS, "ggml-cpu", "load_b", "no backends"},
    {SIGN_HARMLESS, "; falling back to", "AllReduce", NULL},
    {SIGN_HARMLESS, "/proc/meminfo", "ggml_", NULL},
    {SIGN_HARMLESS, "cudaMemGetInfo failed", "returning 0/0", NULL},
    {SIGN_HARMLESS, "ggml_vulkan: Failed g", NULL, NULL}, /* to import the host's memory */
    {SIGN_HARMLESS, "failed to fit params to free device memory", NULL, NULL},
    {SIGN_HARMLESS, "ollama recommends running the", NULL, NULL},
    {SIGN_HARMLESS, "error looking up nvidia GPU memory", NULL, NULL},
    {SIGN_HARMLESS, "module verification failed", NULL, NULL},
};

static const sign_row known[] = {
    {SIGN_NO_DEVICE, "-capable device is detected", NULL, NULL},
    {SIGN_NO_DEVICE, "no compatible GPUs were discovered", NULL, NULL},
    {SIGN_NO_DEVICE, "unable to locate gpu dependency libraries", NULL, NULL},
    {SIGN_NO_DEVICE, "ggml_vulkan: No devices found", NULL, NULL},
    {SIGN_NO_DEVICE, "no usable GPU found", NULL, NULL},
    {SIGN_NO_DEVICE, "No NVIDIA/AMD GPU detected", NULL, NULL},
    {SIGN_NO_DEVICE, "inference compute", "library=cpu", NULL},
    {SIGN_NO_DEVICE, "compiled without support for GPU offload", NULL, NULL},
    {SIGN_NO_DEVICE, "not compiled with GPU offload support", NULL, NULL},
    {SIGN_NO_DEVICE, "found 0 CUDA devices", NULL, NULL},
    {SIGN_NO_DEVICE, "found 0 ROCm devices", NULL, NULL},
    {SIGN_NO_DEVICE, "Found 0 Vulkan devices", NULL, NULL},
    {SIGN_NO_DEVICE, "no compatible amdgpu devices detected", NULL, NULL},
    {SIGN_NO_DEVICE, "no nvidia devices detected", NULL, NULL},
    {SIGN_NO_DEVICE, "ROCm reports no devices found", NULL, NULL},
    {SIGN_NO_DEVICE, "No devices were found", NULL, NULL},
    {SIGN_NO_DEVICE, "No CUDA GPUs are available", NULL, NULL},
    {SIGN_NO_DEVICE, "No HIP GPUs are available", NULL, NULL},
    {SIGN_NO_DEVICE, "GPU inference disabled", NULL, NULL},
    {SIGN_NO_DEVICE, "No device of requested type available", NULL, NULL}, /* SYCL */
    {SIGN_NO_DEVICE, "ggml_opencl: platform IDs not available", NULL, NULL},
    {SIGN_NO_DEVICE, "invalid device: ", "error while handling argument", NULL},
    {SIGN_OLD_DRIVER, "driver version is insufficient", NULL, NULL},
    {SIGN_OLD_DRIVER, "If you have a CUDA GPU please upgrade", NULL, NULL},
    {SIGN_OLD_DRIVER, "NVIDIA driver on your system is too old", NULL, NULL},
    {SIGN_STUB, "is a stub library", NULL, NULL},
    {SIGN_STUB, "CUDA_ERROR_STUB_LIBRARY", NULL, NULL},
    {SIGN_NO_MODULE, "communicate with the NVIDIA driver", NULL, NULL},
    {SIGN_NO_MODULE, "Found no NVIDIA driver", NULL, NULL},
    {SIGN_NO_MODULE, "ROCk module is NOT loaded", NULL, NULL},
    {SIGN_NO_MODULE, "probe routine was not called for", NULL, NULL},
    {SIGN_NO_VULKAN_DRIVER, "ErrorIncompatibleDriver", NULL, NULL},
    {SIGN_NO_VULKAN_DRIVER, "ERROR_INCOMPATIBLE_DRIVER", NULL, NULL},
    {SIGN_NO_VULKAN_DRIVER, "Found no drivers!", NULL, NULL},
    {SIGN_DOZEN, "Failed to create DXCore adapter factory", NULL, NULL},
    {SIGN_DOZEN, "libvulkan_dzn", "failed with error", NULL},
    {SIGN_HIDDEN, "Invalid device index", "GGML_VK_VISIBLE_DEVICES", NULL},
    {SIGN_INTEGRATED, "dropping integrated GPU", NULL, NULL},
    {SIGN_INTEGRATED, "unsupported Radeon iGPU detected", NULL, NULL},
    {SIGN_COMPAT, "forward compatibility was attempted", NULL, NULL},
    {SIGN_COMPAT, "unsupported display driver / cuda driver combination", NULL, NULL},
    {SIGN_MISMATCH, "Driver/library version mismatch", NULL, NULL},
    {SIGN_MISMATCH, "NVRM: API mismatch", NULL, NULL},
    {SIGN_MISMATCH, "version mismatch between driver and cuda driver", NULL, NULL},
    {SIGN_UVM, "failed to initialize CUDA: unknown error", NULL, NULL},
    {SIGN_UVM, "failed to initialize CUDA: initialization error", NULL, NULL},
    {SIGN_UVM, "unknown error initializing cuda driver", NULL, NULL},
    {SIGN_UVM, "CUDA unknown error", NULL, NULL},
    {SIGN_PERMISSION, "ermission denied", "/dev/kfd", NULL},
    {SIGN_PERMISSION, "ermission denied", "/dev/dri/renderD", NULL},
    {SIGN_PERMISSION, "Operation not permitted", "/dev/kfd", NULL},
    {SIGN_PERMISSION, "permission problems block access", NULL, NULL},
    {SIGN_NO_KFD, "kfd driver not loaded", NULL, NULL},
    {SIGN_NO_KFD, "/dev/kfd", "No such file", NULL},
    {SIGN_NO_KFD, "Could not initialize Tensile host: No devices found", NULL, NULL},
    {SIGN_NO_ROCM, "no compatible rocm library found", NULL, NULL},
    {SIGN_NO_ROCM, "unable to verify rocm library", NULL, NULL},
    {SIGN_OLD_AMD_DRIVER, "AMD driver is too old", NULL, NULL},
    {SIGN_OLD_AMD_DRIVER, "upgrade to the latest amd driver", NULL, NULL},
    {SIGN_DISCOVERY_HANGS, "failed to finish discovery before timeout", NULL, NULL},
    {SIGN_DISCOVERY_HANGS, "discovery watchdog timed out", NULL, NULL},
    {SIGN_DISCOVERY_HANGS, "discovery: timed out waiting", NULL, NULL},
    {SIGN_UNSUPPORTED_CHIP, "amdgpu is not supported", NULL, NULL},
    {SIGN_UNSUPPORTED_CHIP, "no rocblas support for gfx target", NULL, NULL},
    {SIGN_OLD_CHIP, "compute capability not in compiled architectures", NULL, NULL},
    {SIGN_OLD_CHIP, "CUDA GPU is too old", NULL, NULL},
    {SIGN_OLD_CHIP, "amdgpu too old", NULL, NULL},
    {SIGN_DRIVER_TOO_OLD_FOR_CHIP, "NVIDIA driver too old", NULL, NULL},
    {SIGN_MODULE_REFUSED, "RmInitAdapter failed", NULL, NULL},
    {SIGN_MODULE_REFUSED, "NVIDIA probe routine failed", NULL, NULL},
    {SIGN_MODULE_REFUSED, "NVRM: installed in this system is not supported", NULL, NULL},
    {SIGN_MODULE_REFUSED, "Fatal error during GPU init", NULL, NULL},
    {SIGN_MODULE_REFUSED, "not supported in kfd", NULL, NULL},
    {SIGN_NO_ATOMICS, "PCI rejects atomics", NULL, NULL},
    {SIGN_MEMORY, "error: out of memory", NULL, "fatal error"},
    {SIGN_MEMORY, "failed: out of memory", NULL, NULL},
    {SIGN_MEMORY, "CUDA out of memory", NULL, NULL},
    {SIGN_MEMORY, "HIP out of memory", NULL, NULL},
    {SIGN_MEMORY, "ErrorOutOfDeviceMemory", NULL, "Requested buffer size exceeds"},
    {SIGN_MEMORY, "OutOfMemoryError", NULL, NULL},
    {SIGN_MEMORY, "BLAS_STATUS_ALLOC_FAILED", NULL, NULL},
    {SIGN_BUFFER_LIMIT, "Requested buffer size exceeds", NULL, NULL},
    {SIGN_NO_CODE, "invalid device function", NULL, NULL},
    {SIGN_NO_CODE, "no kernel image is available", NULL, NULL},
    {SIGN_NO_CODE, "hipErrorNoBinaryForGpu", NULL, NULL},
    {SIGN_NO_CODE, "No compatible code objects found", NULL, NULL},
    {SIGN_NO_CODE, "has no device code compatible with", NULL, NULL},
    {SIGN_NO_CODE, "compiled without support for the current GPU architecture", NULL, NULL},
    {SIGN_BAD_IMAGE, "device kernel image is invalid", NULL, NULL},
    {SIGN_NEW_PTX, "compiled with an unsupported toolchain", NULL, NULL},
    {SIGN_NEW_PTX, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", NULL, NULL},
    {SIGN_NO_SYMBOL, "named symbol not found", NULL, NULL},
    {SIGN_UNKNOWN_PTX, "Unrecognized statement", NULL, NULL},
    {SIGN_ROCBLAS, "Cannot read", "TensileLibrary", NULL},
    {SIGN_VULKAN_FEATURE, "Vulkan 1.2 required", NULL, NULL},
    {SIGN_VULKAN_FEATURE, "does not support 16-bit storage", NULL, NULL},
    {SIGN_VULKAN_FEATURE, "Shared memory size too small for matrix multiplication", NULL, NULL},
    {SIGN_VULKAN_FEATURE, "No suitable queue family index found", NULL, NULL},
    {SIGN_SHADER, "Compute pipeline creation failed", NULL, NULL},
    {SIGN_HOST_MEMORY, "ut of memory: Killed process", NULL, NULL},
    {SIGN_HOST_MEMORY, "model requires more system memory (", NULL, NULL},
    {SIGN_HOST_MEMORY, "ErrorOutOfHostMemory", NULL, NULL},
    {SIGN_HOST_MEMORY, "std::bad_alloc", NULL, NULL},
    {SIGN_HOST_MEMORY, "to allocate CPU", "buffer", NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "Illegal instruction", NULL, "command stream"},
    {SIGN_ILLEGAL_INSTRUCTION, "signal: illegal instruction", NULL, NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "SIGILL", NULL, NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "trap invalid opcode", "llama", NULL}, /* browsers trap on purpose */
    {SIGN_ILLEGAL_INSTRUCTION, "0xc000001d", NULL, NULL},
    {SIGN_WATCHDOG, "timeout, signaled seq=", NULL, NULL},
    {SIGN_WATCHDOG, "GPU HANG: ecode", NULL, NULL},
    {SIGN_WATCHDOG, "Timedout job: seqno=", NULL, NULL},
    {SIGN_WATCHDOG, "launch timed out and was terminated", NULL, NULL},
    {SIGN_RESET, "GPU reset begin", NULL, NULL},
    {SIGN_RESET, "MES failed to respon", NULL, NULL},
    {SIGN_RESET, "Engine reset: engine_class=", NULL, NULL},
    {SIGN_RESET, "device wedged", NULL, NULL},
    {SIGN_GPU_FAULT, "page fault (src_id", NULL, NULL},
    {SIGN_GPU_LOST, "fallen off the bus", NULL, NULL},
    {SIGN_DEVICE_LOST, "ErrorDeviceLost", NULL, NULL},
    {SIGN_DEVICE_LOST, "VK_ERROR_DEVICE_LOST", NULL, NULL},
    {SIGN_DEVICE_LOST, "ggml_vulkan: device lost", NULL, NULL},
    {SIGN_DEVICE_LOST, "ggml_vulkan: device fault", NULL, NULL},
    {SIGN_DEVICE_LOST, "GPU Hang", NULL, NULL},
    {SIGN_SEGFAULT, "egmentation fault", NULL, NULL},
    {SIGN_SEGFAULT, "SIGSEGV", NULL, NULL},
    {SIGN_SEGFAULT, "segfault at", NULL, NULL},
    {SIGN_SEGFAULT, "0xc0000005", NULL, NULL},
    {SIGN_ABORT, "CUDA error", NULL, NULL},
    {SIGN_ABORT, "ROCm error", NULL, NULL},
    {SIGN_ABORT, "HIP error", NULL, NULL},
    {SIGN_ABORT, "MUSA error", NULL, NULL},
    {SIGN_ABORT, "rocBLAS error", NULL, NULL},
    {SIGN_ABORT, "HSA_STATUS_ERROR", NULL, NULL},
    {SIGN_ABORT, "Memory access fault", NULL, NULL},
    {SIGN_ABORT, "GGML_ASSERT", NULL, NULL},
    {SIGN_ABORT, "SIGABRT", NULL, NULL},
    {SIGN_ABORT, "(core dumped)", NULL, NULL},
    {SIGN_ABORT, "terminate called", NULL, NULL},
    {SIGN_ABORT, "process has terminated", NULL, NULL},
    {SIGN_ABORT, "process no longer running", NULL, NULL},
    {SIGN_ABORT, "runner has unexpectedly stopped", NULL, NULL},
    {SIGN_ABORT, "timed out waiting for llama", NULL, "context canceled"},
    {SIGN_ABORT, "failed to load model", NULL, NULL},
    {SIGN_ABORT, "error loading model", NULL, NULL},
    {SIGN_ABORT, "failed to create context", NULL, NULL},
    {SIGN_ABORT, "failed to initialize the context", NULL, NULL},
    {SIGN_ABORT, "ggml_vulkan: ", " error ", NULL},
    {SIGN_ABORT, ": op not supported", NULL, NULL},
    {SIGN_CPU_ONLY, " layers.offload=0", NULL, NULL},
    {SIGN_CPU_ONLY, "B 100% CPU", NULL, NULL}, /* `ollama ps`, after the model's size */
    {SIGN_WENT_ON, "runner started in", NULL, NULL},
    {SIGN_WENT_ON, "llama-server started in", NULL, NULL},
    {SIGN_WENT_ON, ": model loaded", NULL, NULL},
    {SIGN_WENT_ON, "server is listening on", NULL, NULL},
    {SIGN_WENT_ON, "eval time =", NULL, NULL},
    {SIGN_CULPRIT, " pid ", "Process ", NULL},
    {SIGN_VISIBILITY, "user overrode visible devices", NULL, NULL},
    {SIGN_VISIBILITY, "filtering out device per user request", NULL, NULL},
    {SIGN_LLVMPIPE, "llvmpipe", NULL, NULL},
    {SIGN_NVIDIA_GPU, "NVIDIA-SMI", NULL, NULL},
    {SIGN_NVIDIA_GPU, "GeForce", NULL, NULL},
    {SIGN_ZLUDA, "[ZLUDA]", NULL, NULL},
    {SIGN_ZLUDA, "zluda", NULL, NULL},
    {SIGN_WSL, "WSL", NULL, NULL},
    {SIGN_WSL, "/usr/lib/wsl/", NULL, NULL},
    {SIGN_WINDOWS, "_windows.go", NULL, NULL},
    {SIGN_WINDOWS, ".dll", NULL, NULL},
    {SIGN_WINDOWS, "C:\\", NULL, NULL},
    {SIGN_LINUX, "_linux.go", NULL, NULL},
    {SIGN_LINUX, ".so.", NULL, NULL},
    {SIGN_LINUX, "/usr/", NULL, NULL},
    {SIGN_LINUX, "/dev/", NULL, NULL},
    {SIGN_LINUX, "/home/", NULL, NULL},
    {SIGN_LINUX, "/opt/", NULL, NULL},
    {SIGN_LINUX, "NVRM: ", NULL, NULL},
    {SIGN_LINUX, "amdgpu: ", NULL, NULL},
    {SIGN_LINUX, "[drm", NULL, NULL},
    {SIGN_CONTAINER, "docker run", NULL, NULL},
    {SIGN_CONTAINER, "podman run", NULL, NULL},
    {SIGN_CONTAINER, "docker compose", NULL, NULL},
    {SIGN_KFD_PASSED, "--device", "/dev/kfd", "remember to include"},
    {SIGN_CPU_FEATURES, "system_info", "AVX", NULL},
};

/* These count only on a line that names no cause. */
static const sign_row vague[] = {
    {SIGN_BACKEND, "load_backend: failed to load", NULL, NULL},
    {SIGN_BACKEND, "load_best: failed to load", NULL, NULL},
    {SIGN_BACKEND, "load_backend: backend", "is not supported on this system", NULL},
    {SIGN_BACKEND, "failed to find ggml_backend_init", NULL, NULL},
    {SIGN_BACKEND, "failed to initialize backend from", NULL, NULL},
    {SIGN_BACKEND, "no backends are loaded", NULL, NULL},
    {SIGN_START_FAILED, "failed to initialize CUDA", NULL, NULL},
    {SIGN_START_FAILED, "failed to initialize ROCm", NULL, NULL},
    {SIGN_START_FAILED, "failed to initialize MUSA", NULL, NULL},
    {SIGN_START_FAILED, "Failed to initialize NVML", NULL, NULL},
    {SIGN_START_FAILED, "hipGetDeviceCount failed", NULL, NULL},
    {SIGN_START_FAILED, "cuDeviceGetCount failed", NULL, NULL},
    {SIGN_START_FAILED, "ErrorInitializationFailed", NULL, NULL},
    {SIGN_START_FAILED, "ErrorExtensionNotPresent", NULL, NULL},
    {SIGN_START_FAILED, "ErrorFeatureNotPresent", NULL, NULL},
    {SIGN_START_FAILED, "ggml_vulkan: Device with index", NULL, NULL},
    {SIGN_DISCOVERY_FAILED, "failure during", "GPU discovery", NULL},
    {SIGN_DISCOVERY_FAILED, "filtering device which didn't fully initialize", NULL, NULL},
    {SIGN_DISCOVERY_FAILED, "failed to get device context", NULL, NULL},
    {SIGN_ALLOCATION, "ggml_vulkan: ", "emory allocation of size", NULL},
    {SIGN_ALLOCATION, "cudaMalloc failed", NULL, NULL},
    {SIGN_ALLOCATION, "to allocate CUDA", "buffer", NULL},
    {SIGN_ALLOCATION, "to allocate ROCm", "buffer", NULL},
    {SIGN_ALLOCATION, "to allocate Vulkan", "buffer", NULL},
    {SIGN_ALLOCATION, "failed to allocate compute", "buffers", NULL},
    {SIGN_ALLOCATION, "memory layout cannot be allocated", NULL, NULL},
};

static bool match(const sign_row *rows, size_t count, slice line, const char *at[SIGN_COUNT]) {
    bool has_match = false;
    for (const sign_row *row = rows; row < rows + count; row++) {
        const char *found = at[row->sign] ? NULL : strstr(line.data, row->words);
        if (!found || (row->also && !strstr(line.data, row->also)) ||
            (row->unless && strstr(line.data, row->unless)))
            continue;
        at[row->sign] = found;
        has_match = true;
    }
    return has_match;
}

/* A CUresult, or the cudaError_t of the same number. */
static log_sign sign_of_cuda_code(int code) {
    switch (code) {
    case 3:   /* not initialized */
    case 999: /* unknown */
        return SIGN_UVM;
    case 34:
        return SIGN_STUB;
    case 35:
        return SIGN_OLD_DRIVER;
    case 100:
        return SIGN_NO_DEVICE;
    case 803:
    case 804:
        return SIGN_COMPAT;
    default:
        return SIGN_START_FAILED;
    }
}

/* The numbers are those of nverror.h, in NVIDIA's kernel module. */
static log_sign sign_of_xid(int xid) {
    switch (xid) {
    case 8:   /* a channel did not become idle */
    case 109: /* a context switch timed out */
        return SIGN_WATCHDOG;
    case 13: /* an exception in a kernel */
    case 31: /* a page fault */
    case 43:
        return SIGN_GPU_FAULT;
    case 48: /* errors in its memory */
    case 94:
    case 95:
    case 62: /* its firmware halted */
    case 119:
    case 120:
    case 79: /* off the bus */
        return SIGN_GPU_LOST;
    case 45: /* cleaning up, as after Ctrl-C */
    case 63: /* a bad page was retired */
        return SIGN_HARMLESS;
    default:
        return SIGN_UNKNOWN_ERROR;
    }
}

static void match_codes(slice line, const char *at[SIGN_COUNT]) {
    slice rest;
    int code;
    if ((slice_after(line, "cuInit failed: ", &rest) ||
         slice_after(line, "cuda driver library init failure: ", &rest) ||
         slice_after(line, "cudart init failure: ", &rest)) &&
        take_number(&rest, &code))
        at[sign_of_cuda_code(code)] = rest.data;
    if (slice_after(line, "NVRM: Xid (", &rest) && slice_after(rest, "): ", &rest) &&
        take_number(&rest, &code))
        at[sign_of_xid(code)] = rest.data;
}

/* In any case. `words` ends in NULL. */
static const char *find_any(const char *line, const char *const *words, bool starts_word) {
    for (; *words; words++)
        for (const char *at = line; (at = strcasestr(at, *words)); at++)
            if (!starts_word || at == line || !isalnum((unsigned char)at[-1])) return at;
    return NULL;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* ggml's ROCm build has "cuda" in its functions' names, so that comes last. */
logged_backend backend_named_in(const char *line) {
    if (find_any(line, WORDS("vulkan", "vk::"), false)) return LOGGED_VULKAN;
    if (find_any(line,
                 WORDS("rocm", "rocblas", "amdgpu", "amd driver", "kfd", "ggml-hip", "amdhip"),
                 false))
        return LOGGED_ROCM;
    return find_any(line, WORDS("cuda", "cuInit", "nvidia", "nvml", "nvrm"), false) ? LOGGED_CUDA
                                                                                    : LOGGED_OTHER;
}

static bool has_sign_below(const char *at[SIGN_COUNT], log_sign end) {
    for (log_sign sign = 0; sign < end; sign++)
        if (at[sign]) return true;
    return false;
}

void find_signs(slice line, const char *at[SIGN_COUNT]) {
    for (log_sign sign = 0; sign < SIGN_COUNT; sign++) at[sign] = NULL;
    if (line.size < strlen("WSL") || match(harmless, COUNT_OF(harmless), line, at)) return;
    match(known, COUNT_OF(known), line, at);
    match_codes(line, at);
    if (!has_sign_below(at, SIGN_ABORT) && !slice_has(line, "cannot open shared object"))
        match(vague, COUNT_OF(vague), line, at);
    if (has_sign_below(at, FIRST_SIGN_OF_NO_FAILURE) || at[SIGN_HARMLESS] || at[SIGN_UNKNOWN_ERROR])
        return;
    const char *error = find_any(line.data, WORDS("error", "failed", "failure", "fatal"), true);
    if (error && !slice_has(line, "level=DEBUG") && !slice_has(line, "server config") &&
        (backend_named_in(line.data) != LOGGED_OTHER ||
         find_any(line.data, WORDS("gpu", "cublas", "hipblas", "sycl", "ggml_metal", "opencl"),
                  true)))
        at[SIGN_UNKNOWN_ERROR] = error;
}
