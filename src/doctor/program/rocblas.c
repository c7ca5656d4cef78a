/* rocBLAS keeps its matrix kernels in files beside it, and aborts if a GPU has none. */
#include "doctor/program/program.h"
#include "os/tree.h"

static void list_folder(const char *folder, strbuf *names) {
    keel_error ignored;
    folder_names(folder, names, &ignored);
}

/* In rocBLAS's own order. Debian puts a folder for the version in between. */
static bool find_folder(const char *library, char folder[PATH_MAX]) {
    static const char *const places[] = {"../../Tensile/library", "library", "../rocblas/library",
                                         "../Tensile/library", "rocblas/library"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (join_path(folder, folder_of(library), places[i]) && file_is_folder(folder)) return true;
    char versions[PATH_MAX], version[PATH_MAX];
    strbuf names = {0};
    bool is_found = false;
    if (join_path(versions, folder_of(library), "rocblas")) list_folder(versions, &names);
    FOR_EACH_NAME (name, &names) {
        is_found =
            is_found || (join_path(version, slice_of(versions), name) &&
                         join_path(folder, slice_of(version), "library") && file_is_folder(folder));
    }
    strbuf_free(&names);
    return is_found;
}

/* False if one file serves all targets, and so does not say which. */
static bool list_targets(const strbuf *names, rocblas_data *data) {
    bool is_split = true;
    FOR_EACH_NAME (name, names) {
        slice target = slice_of(name);
        is_split &= !starts_with_any(target, "TensileLibrary.");
        /* A folder may be named for a target. */
        if (take_text(&target, "TensileLibrary_")) take_text(&target, "lazy_");
        if (!starts_with_any(target, "gfx") || slice_has(target, ".co")) continue;
        ADD_WORD(data->targets,
                 slice_while(target,
                             slice_has(target, "-generic") ? LETTERS DIGITS "-" : LETTERS DIGITS));
    }
    return is_split;
}

void rocblas_data_find(const host_facts *host, const program_file *library, rocblas_data *data) {
    const char *chosen = host_variable("ROCBLAS_TENSILE_LIBPATH", host);
    char folder[PATH_MAX];
    *data = (rocblas_data){0};
    if (chosen) {
        if (!host->root[0] || !join_path(folder, slice_of(host->root), chosen) ||
            !file_is_folder(folder))
            COPY(folder, slice_of(chosen));
    } else if (!find_folder(library->path, folder) && !find_folder(library->real_path, folder)) {
        join_path(folder, folder_of(library->path), "rocblas/library");
    }
    COPY(data->folder, slice_of(folder[0] ? folder : "\"\""));
    strbuf names = {0};
    list_folder(folder, &names);
    bool is_sure_of_none = chosen && !names.size && host->source == HOST_LIVE;
    data->is_known =
        list_targets(&names, data) && !names.failed && (data->targets[0] || is_sure_of_none);
    strbuf_free(&names);
}
