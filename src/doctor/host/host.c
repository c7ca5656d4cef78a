#include "doctor/host/host.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "doctor/host/models.h"
#include "os/environment.h"
#include "os/paths.h"
#include "os/tree.h"

#define VARIABLES                                                                       \
    AMD_OVERRIDE                                                                        \
    " HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER " \
    "HSA_XNACK HSA_ENABLE_DXG_DETECTION HIP_FORCE_SPIRV_CODEOBJECT "                    \
    "ROCBLAS_TENSILE_LIBPATH GGML_BACKEND_PATH LD_LIBRARY_PATH LD_PRELOAD LD_AUDIT "    \
    "VK_DRIVER_FILES VK_ICD_FILENAMES VK_LOADER_DRIVERS_DISABLE"

/* Those that builds of ggml choose by, as /proc/cpuinfo spells them. */
#define CPU_FEATURES                                                                              \
    "sse2 sse4_2 avx avx2 fma f16c bmi2 avx_vnni avx512f avx512_vnni avx512_bf16 amx_int8 asimd " \
    "asimddp "                                                                                    \
    "asimdhp i8mm sve sve2 sme"

enum { MAX_VARIABLE_BYTES = 1 << 20 };

const char *host_variable(const char *name, const void *host) {
    const strbuf *variables = &((const host_facts *)host)->variables;
    const char *value = NULL;
    FOR_EACH_NAME (entry, variables) {
        slice rest = slice_of(entry);
        if (take_text(&rest, name) && take_text(&rest, "=")) value = rest.data;
    }
    return value;
}

void host_set_variable(host_facts *host, slice name, slice value) {
    slice node = name;
    bool is_per_node = take_text(&node, AMD_OVERRIDE "_") && node.size && node.size < 5 &&
                       slice_while(node, DIGITS).size == node.size;
    if ((!is_per_node && !has_word(VARIABLES, name)) || host->variables.size > MAX_VARIABLE_BYTES)
        return;
    strbuf_printf(&host->variables, "%.*s=%.*s", (int)name.size, name.data,
                  (int)MIN(value.size, MAX_VARIABLE_BYTES), value.data);
    strbuf_putc(&host->variables, '\0');
}

const device_node *host_node(const host_facts *host, const char *path) {
    for (size_t i = 0; i < host->node_count; i++)
        if (strcmp(host->nodes[i].path, path) == 0) return &host->nodes[i];
    return NULL;
}

const char *vendor_name(long id) {
    return id == VENDOR_AMD      ? "amd"
           : id == VENDOR_NVIDIA ? "nvidia"
           : id == VENDOR_INTEL  ? "intel"
                                 : "";
}

/* Each call of text_of replaces the last one's result. */
typedef struct {
    host_facts *host;
    char path[PATH_MAX];
    strbuf text;
} reader;

static const char *path_of(reader *r, const char *folder, const char *name, const char *file) {
    snprintf(r->path, sizeof r->path, "%s%s%s%s%s", r->host->root, folder, name[0] ? "/" : "", name,
             file);
    return r->path;
}

static slice text_of(reader *r, const char *folder, const char *name, const char *file) {
    keel_error ignored;
    strbuf_truncate(&r->text, 0);
    file_read(path_of(r, folder, name, file), MIB, &r->text, &ignored);
    return strbuf_slice(&r->text);
}

static bool is_there(reader *r, const char *path) {
    return file_exists(path_of(r, path, "", ""));
}

/* Numbers in names are decimal, but for those of PCI addresses, which have a fixed width. */
static int by_name(const void *a, const void *b) {
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    bool is_pci = strchr(first, ':');
    if (is_pci != !!strchr(second, ':')) return is_pci ? -1 : 1;
    return is_pci ? strcmp(first, second) : strverscmp(first, second);
}

/* Calls `visit` for each name in a folder, in order. */
static void for_each_in(reader *r, const char *folder,
                        void visit(reader *r, const char *folder, const char *name)) {
    strbuf names = {0};
    keel_error ignored;
    folder_names(path_of(r, folder, "", ""), &names, &ignored);
    const char **sorted = NEW_ARRAY(const char *, names.size / 2);
    size_t count = 0;
    if (sorted) {
        FOR_EACH_NAME (name, &names) sorted[count++] = name;
        qsort(sorted, count, sizeof *sorted, by_name);
    }
    for (size_t i = 0; i < count; i++) visit(r, folder, sorted[i]);
    r->text.failed |= !sorted || names.failed;
    mem_free(sorted);
    strbuf_free(&names);
}

/* From a line such as "Model:  NVIDIA L4". */
static slice field(slice text, const char *key) {
    for (slice line; take_part(&text, '\n', &line);) {
        slice name = slice_until(line, ":");
        if (slice_is(slice_trim(name), key)) return slice_trim(slice_from(line, name.size + 1));
    }
    return slice_of("");
}

static void read_cpu(reader *r) {
    slice text = text_of(r, "/proc/cpuinfo", "", ""), flags = field(text, "flags");
    COPY(r->host->cpu, field(text, "model name"));
    if (!flags.size) flags = field(text, "Features");

    for (slice flag; take_part(&flags, ' ', &flag);)
        if (has_word(CPU_FEATURES, flag)) ADD_WORD(r->host->cpu_features, flag);
}

static bool names_microsoft(reader *r, const char *path) {
    return strcasestr(text_of(r, path, "", "").data, "microsoft");
}

static void read_surroundings(reader *r) {
    host_facts *host = r->host;
    slice groups = text_of(r, "/proc/1/cgroup", "", "");
    const char *container = slice_has(groups, "kubepods")       ? "kubernetes"
                            : is_there(r, "/run/.containerenv") ? "podman"
                            : is_there(r, "/.dockerenv") || slice_has(groups, "/docker") ? "docker"
                            : slice_has(groups, "/lxc")                                  ? "lxc"
                                                                                         : "";
    COPY(host->container, slice_of(container));
    host->is_wsl = names_microsoft(r, "/proc/version") ||
                   names_microsoft(r, "/proc/sys/kernel/osrelease") || is_there(r, "/dev/dxg");
    host->has_wsl_libcuda = is_there(r, "/usr/lib/wsl/lib/" LIBCUDA);
    host->sees_devices = host->is_complete || (container[0] && is_there(r, "/dev"));
}

static void note_node(reader *r, const char *folder, const char *name) {
    host_facts *host = r->host;
    slice rest = slice_of(name);
    int number;
    bool is_numbered = (take_text(&rest, "renderD") || take_text(&rest, "nvidia")) &&
                       take_number(&rest, &number) && !rest.size;
    if (host->node_count == MAX_DEVICE_NODES ||
        (!is_numbered && !has_word("kfd dxg nvidiactl nvidia-uvm", slice_of(name))))
        return;
    device_node *node = &host->nodes[host->node_count];
    long group;
    snprintf(node->path, sizeof node->path, "%s/%.20s", folder, name);
    node->state = device_file_try(path_of(r, folder, name, ""), &group);
    node->group = (int)group;
    host->node_count += node->state != DEVICE_FILE_ABSENT;
}

static void note_pci_device(reader *r, const char *folder, const char *name) {
    if (!slice_starts_with(text_of(r, folder, name, "/class"), slice_of("0x03"))) return;
    long id = strtol(text_of(r, folder, name, "/vendor").data, NULL, 16);
    ADD_WORD(r->host->pci_vendors, slice_of(vendor_name(id)));
}

static void note_nvidia_gpu(reader *r, const char *folder, const char *name) {
    host_facts *host = r->host;
    slice text = text_of(r, folder, name, "/information"), minor = field(text, "Device Minor");
    if (!text.size || host->nvidia_count == MAX_NVIDIA_GPUS) return;
    nvidia_gpu *gpu = &host->nvidia[host->nvidia_count++];
    COPY(gpu->model, field(text, "Model"));
    COPY(gpu->uuid, field(text, "GPU UUID"));
    COPY(gpu->pci_address, slice_of(name));
    gpu->capability = nvidia_capability_of(slice_of(gpu->model));
    char node[32];
    snprintf(node, sizeof node, "/dev/nvidia%.*s", (int)MIN(minor.size, 8), minor.data);
    /* Outside a container, the nodes are made when they are first needed. */
    gpu->is_withheld = host->sees_devices && host->container[0] &&
                       !host_node(host, minor.size ? node : "/dev/nvidiactl");
}

/* "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  Thu Feb 22 ..." */
static void read_nvidia(reader *r) {
    host_facts *host = r->host;
    slice line = slice_until(text_of(r, "/proc/driver/nvidia/version", "", ""), "\n");
    if (!line.size) line = slice_trim(text_of(r, "/sys/module/nvidia/version", "", ""));
    for (slice word; !host->nvidia_driver[0] && take_part(&line, ' ', &word);)
        if (slice_while(word, DIGITS ".").size == word.size && slice_has(word, "."))
            COPY(host->nvidia_driver, word);
    for_each_in(r, "/proc/driver/nvidia/gpus", note_nvidia_gpu);
}

static void note_manifest(reader *r, const char *folder, const char *name) {
    (void)folder;
    if (slice_ends_with(slice_of(name), slice_of(".json")))
        ADD_WORD(r->host->vulkan_manifests, slice_of(name));
}

/* A copy of a machine that shows no render device does not show that there is none. */
static void read_amd(host_facts *host) {
    amd_topology_read(host->root, &host->amd);
    bool sees_any = host->sees_devices;
    for (size_t i = 0; i < host->amd.count; i++) sees_any |= host->amd.gpus[i].node >= 0;
    for (size_t i = 0; i < host->amd.count && !sees_any; i++)
        host->amd.gpus[i].node = host->amd.gpus[i].listed_as;
}

/* False if memory ran out. */
static bool read_linux(host_facts *host) {
    reader r = {.host = host};
    read_cpu(&r);
    read_surroundings(&r);
    for_each_in(&r, "/dev", note_node);
    for_each_in(&r, "/dev/dri", note_node);
    for_each_in(&r, "/sys/bus/pci/devices", note_pci_device);
    for_each_in(&r, "/usr/share/vulkan/icd.d", note_manifest);
    for_each_in(&r, "/etc/vulkan/icd.d", note_manifest);
    read_nvidia(&r);
    read_amd(host);
    bool failed = r.text.failed;
    strbuf_free(&r.text);
    return !failed;
}

keel_status host_facts_read(const char *root, host_facts *host, keel_error *err) {
    host->root = root;
    host->source = root[0] ? HOST_FOLDER : HOST_LIVE;
    host->is_complete = !root[0];
    for (char *const *entry = environment(); *entry; entry++) {
        slice name = slice_until(slice_of(*entry), "=");
        host_set_variable(host, name, slice_from(slice_of(*entry), name.size + 1));
    }
    bool has_read = true;
    if (ON_WINDOWS && !root[0])
        host_read_windows(host);
    else
        has_read = read_linux(host);
    return has_read && !host->variables.failed ? KEEL_OK
                                               : FAIL_MEMORY(err, "the facts about this machine");
}

void host_find_libraries(host_facts *host, const loader *l) {
    binary program = {0};
    file_map own;
    keel_error ignored;
    if (!host->root[0] && file_map_open("/proc/self/exe", &own, &ignored) == KEEL_OK) {
        program.machine = elf_machine((slice){(const char *)own.data, own.size});
        file_map_close(&own);
    }
    library_place place;
    if (loader_find(l, LIBCUDA, &(requester){&program, ".", NULL}, &place))
        cuda_library_describe(host->root, &place, &host->libcuda);
    loader_list_gpu_libraries(l, host->gpu_libraries, sizeof host->gpu_libraries);
}

void host_facts_free(host_facts *host) {
    if (host) strbuf_free(&host->variables);
    mem_free(host);
}
