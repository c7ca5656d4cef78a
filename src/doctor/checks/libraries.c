/* Files that are missing or damaged. */
#include <stdio.h>

#include "doctor/checks/checks.h"

/* Where toolkits are installed without being added to the loader's search. */
static const struct {
    const char *parent, *pattern, *below;
} toolkit_folders[] = {{"/usr/local", "cuda*", "/lib64"},
                       {"/opt", "cuda", "/lib64"},
                       {"/opt", "rocm*", "/lib"},
                       {"/usr/local", "lib", ""},
                       {"/usr/lib/wsl", "lib", ""}};

static bool find_nearby(const exam *e, const char *name, const program_file *needed_by,
                        char path[PATH_MAX]) {
    static const char *const neighbours[] = {".", "lib", "../lib", "../lib64"};
    char folder[PATH_MAX], real[PATH_MAX];
    if (!needed_by || e->host->source == HOST_SAVED || strchr(name, '/')) return false;
    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        if (!join_path(folder, folder_of(needed_by->path), neighbours[i])) continue;
        follow_links("", folder, real);
        if (join_path(path, slice_of(real), name) && file_exists(path)) return true;
    }
    bool is_found = false;
    for (size_t i = 0; i < COUNT_OF(toolkit_folders) && !is_found; i++) {
        strbuf names = {0};
        snprintf(folder, sizeof folder, "%s%s", e->host->root, toolkit_folders[i].parent);
        folder_names(folder, &names, &(keel_error){0});
        FOR_EACH_NAME (each, &names)
            is_found = is_found || (name_matches(toolkit_folders[i].pattern, each) &&
                                    snprintf(path, PATH_MAX, "%s/%s%s/%s", folder, each,
                                             toolkit_folders[i].below, name) < PATH_MAX &&
                                    file_exists(path));
        strbuf_free(&names);
    }
    return is_found;
}

static void advise_on_path(findings *out, slice folder) {
    command(out, "export LD_LIBRARY_PATH=\"${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}\"%s",
            shell_word(folder, "FOLDER").text);
}

void advise_on_library(const exam *e, const char *name, const program_file *needed_by) {
    findings *out = e->out;
    slice version = slice_of("");
    slice_after(slice_of(name), ".so.", &version);
    char path[PATH_MAX];
    if (find_nearby(e, name, needed_by, path)) {
        evidence(out, "there is one at %s, where the loader does not look", path);
        advise(out, "Add its folder to the search:");
        advise_on_path(out, folder_of(path));
    } else if (strcmp(name, LIBCUDA) == 0) {
        advise(out, "It comes with NVIDIA's driver, not the toolkit; a container needs --gpus all. "
                    "Install the driver, then check it:");
        command(out, "nvidia-smi");
    } else if (starts_with_any(slice_of(name), "libcudart. libcublas") &&
               leading_number(version.data)) {
        if (e->part && e->part->libcuda.kind == LIBCUDA_ZLUDA)
            evidence(out, "ZLUDA supplies the driver and cuBLAS, but not libcudart");
        advise(out, "Install the runtime libraries of CUDA %d, and put them on the search:",
               leading_number(version.data));
        command(out,
                "conda create -y -p ./cuda -c conda-forge cuda-cudart libcublas cuda-version=%d",
                leading_number(version.data));
        command(out,
                "export LD_LIBRARY_PATH=\"${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$PWD/cuda/lib\"");
    } else if (starts_with_any(slice_of(name), "libvulkan.")) {
        advise(out, "Install the Vulkan loader. On Debian or Ubuntu:");
        command(out, "sudo apt-get install libvulkan1");
    } else {
        advise(out, starts_with_any(slice_of(name), AMD_LIBRARIES)
                        ? "Install the release of ROCm that the program was built for, or rebuild "
                          "it. To see whether the file is somewhere:"
                        : "Install the package that has it. To see whether the file is somewhere:");
        command(out, "find /usr /opt /home -name %s",
                shell_word(slice_of(base_name(name)), "LIBRARY").text);
    }
}

static void report_missing(const exam *e, const load_entry *entry) {
    const program_file *needed_by = e->part->entries[entry->parent].file;
    const char *list = host_variable("LD_LIBRARY_PATH", e->host);
    found(e->out, SEVERITY_ERROR, "library-missing", "the loader will not find %s", entry->name);
    evidence(e->out, "%s %s it", needed_by->path, entry->is_opened_later ? "opens" : "needs");
    if (needed_by->contents.rpath) evidence(e->out, "its RPATH is %s", needed_by->contents.rpath);
    if (needed_by->contents.runpath)
        evidence(e->out, "its RUNPATH is %s", needed_by->contents.runpath);
    evidence(e->out, "LD_LIBRARY_PATH is %s", list ? list : "not set");
    if (e->part->is_optional)
        evidence(e->out, "ggml passes over a back end that does not load, and uses the CPU");
    advise_on_library(e, entry->name, needed_by);
}

static void check_file(const exam *e, const program_file *file) {
    if (file->damage) {
        bool is_unknown = file->damage->status == KEEL_ERROR_UNSUPPORTED;
        found(e->out, is_unknown ? SEVERITY_WARNING : SEVERITY_ERROR, "file-unreadable",
              "%s cannot be read: %s", file->path, file->damage->cause);
        evidence(e->out, "it has %s", format_size(file->map.size).text);
        advise(e->out, "To go on, %s.",
               file->damage->status == KEEL_ERROR_IO ? "check its permissions"
                                                     : file->damage->remedy);
    }
    if (file->contents.has_external_code)
        found(e->out, SEVERITY_INFO, "not-checked",
              "%s keeps its HIP code in external kpack archives, which the doctor does not read",
              file->path);
    if (file->contents.has_no_sections)
        found(e->out, SEVERITY_INFO, "not-checked",
              "%s has no table of sections, so any GPU code in it cannot be found", file->path);
}

void check_libraries(const exam *e) {
    FOR_EACH_ENTRY (entry, e->part) {
        if (entry->file) check_file(e, entry->file);
        /* With no NVIDIA GPU, that is the finding. */
        if (entry->is_opened_later && !host_shows_nvidia(e->host)) continue;
        if (entry->state == LOAD_MISSING) report_missing(e, entry);
        if (entry->state == LOAD_UNKNOWN)
            found(e->out, SEVERITY_INFO, "not-checked", "whether the host has %s cannot be seen",
                  entry->name);
        if (entry->state == LOAD_ELSEWHERE &&
            starts_with_any(slice_of(entry->name), "librocblas. libhipblas."))
            found(e->out, SEVERITY_INFO, "not-checked",
                  "the host's rocBLAS is not here, so its data files were not checked");
    }
}
