/* From the path that the user gave to the parts that it stands for. */
#include "doctor/program/program.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "os/tree.h"

#define GPU_BACKENDS "libggml-cuda libggml-hip libggml-vulkan"

/* Build trees keep the compiler's test programs in the first, and toolkits their stubs in the
 * second. */
#define SKIPPED_FOLDERS "CMakeFiles stubs"

enum { MAX_DEPTH = 4, MAX_FOLDER_ENTRIES = 50000 };

static bool is_backend(const char *name) {
    return starts_with_any(slice_of(name), GPU_BACKENDS) &&
           slice_ends_with(slice_of(name), slice_of(".so"));
}

static bool is_in_a_part(const program *prog, const program_file *file, size_t first_part) {
    for (size_t i = first_part; i < prog->part_count; i++)
        FOR_EACH_ENTRY (entry, &prog->parts[i])
            if (entry->file == file) return true;
    return false;
}

static keel_status add_backend(program_reader *r, const char *path, int parent) {
    program_file *file;
    if (!file_exists(path)) return KEEL_OK;
    TRY(program_file_open(r, path, &file));
    return is_in_a_part(r->prog, file, 0) ? KEEL_OK : program_add_part(r, file, parent, NULL);
}

static keel_status add_backends_in(program_reader *r, slice place, int parent) {
    char folder[PATH_MAX], path[PATH_MAX];
    strbuf names = {0};
    keel_error ignored;
    COPY(folder, place);
    folder_names(folder, &names, &ignored);
    keel_status status = KEEL_OK;
    FOR_EACH_NAME (name, &names) {
        slice variant = slice_of(name);
        if (take_text(&variant, "libggml-cpu-"))
            ADD_WORD(r->prog->cpu_variants, slice_until(variant, "."));
        if (status == KEEL_OK && is_backend(name) && join_path(path, place, name))
            status = add_backend(r, path, parent);
    }
    strbuf_free(&names);
    return status;
}

static const program_file *ggml_of(const program_part *part) {
    FOR_EACH_ENTRY (entry, part) {
        if (entry->file && file_is_named(entry->file, "libggml.")) return entry->file;
    }
    return NULL;
}

/* ggml opens back ends beside the program, in a folder chosen when it was built, and from a
 * variable. */
static keel_status add_backends(program_reader *r, const program_file *file, int parent) {
    static const char *const places[] = {"ggml", "ggml/backends0"};
    const program_file *ggml = ggml_of(&r->prog->parts[parent]);
    const char *named = host_variable("GGML_BACKEND_PATH", r->host);
    char folder[PATH_MAX];
    TRY(add_backends_in(r, folder_of(file->real_path), parent));
    for (size_t i = 0; ggml && i < COUNT_OF(places); i++)
        if (join_path(folder, folder_of(ggml->path), places[i]))
            TRY(add_backends_in(r, slice_of(folder), parent));
    return ggml && named && !file_is_folder(named) ? add_backend(r, named, parent) : KEEL_OK;
}

typedef struct {
    program_reader *r;
    program_file *files[MAX_PROGRAM_FILES];
    size_t count, seen;
} folder_scan;

static bool starts_as_binary(const char *path) {
    file_map map;
    keel_error ignored;
    if (file_map_open(path, &map, &ignored) != KEEL_OK) return false;
    slice bytes = {(const char *)map.data, map.size};
    bool is_binary = is_elf(bytes) && !is_code_object(bytes);
    file_map_close(&map);
    return is_binary;
}

static keel_status scan_folder(folder_scan *scan, const char *folder, int depth);

static keel_status scan_entry(folder_scan *scan, const char *path, int depth) {
    const char *name = base_name(path);
    char target[PATH_MAX];
    if (++scan->seen > MAX_FOLDER_ENTRIES || scan->count == MAX_PROGRAM_FILES)
        return FAIL(scan->r->err, KEEL_ERROR_LIMIT, "name the program, or a smaller folder",
                    "the folder has more than the limit of %d entries, or of %d binaries",
                    MAX_FOLDER_ENTRIES, MAX_PROGRAM_FILES);
    if (name[0] == '.' || slice_ends_with(slice_of(name), slice_of(".o"))) return KEEL_OK;
    if (file_is_folder(path))
        return depth == MAX_DEPTH || has_word(SKIPPED_FOLDERS, slice_of(name)) ||
                       link_read(path, target, sizeof target)
                   ? KEEL_OK
                   : scan_folder(scan, path, depth + 1);
    return starts_as_binary(path) ? program_file_open(scan->r, path, &scan->files[scan->count++])
                                  : KEEL_OK;
}

static keel_status scan_folder(folder_scan *scan, const char *folder, int depth) {
    strbuf names = {0};
    char path[PATH_MAX];
    keel_status status = folder_names(folder, &names, scan->r->err);
    if (depth && status == KEEL_ERROR_IO) status = KEEL_OK;
    FOR_EACH_NAME (name, &names) {
        if (status == KEEL_OK && join_path(path, slice_of(folder), name))
            status = scan_entry(scan, path, depth);
    }
    strbuf_free(&names);
    return status;
}

/* Programs first, then back ends, since each may load the files that come after it. */
static int rank_of(const program_file *file) {
    return file->contents.is_program ? 0 : file_is_named(file, GPU_BACKENDS) ? 1 : 2;
}

static int by_rank(const void *a, const void *b) {
    const program_file *first = *(program_file *const *)a, *second = *(program_file *const *)b;
    return rank_of(first) != rank_of(second) ? rank_of(first) - rank_of(second)
                                             : strcmp(first->path, second->path);
}

static keel_status add_from_folder(program_reader *r, program_file *file, const char *folder) {
    program *prog = r->prog;
    int index = (int)prog->part_count;
    if (is_in_a_part(prog, file, 0)) return KEEL_OK;
    /* A vendor's library that nothing here loads is no reason to fail. */
    if (index && file_is_named(file, GPU_LIBRARIES)) {
        for (size_t i = 0; i < prog->part_count; i++)
            if (prog->parts[i].uses) return KEEL_OK;
    }
    TRY(program_add_part(r, file, -1, file->contents.is_program ? NULL : folder));
    program_part *part = &prog->parts[index];
    part->is_optional = rank_of(file) == 1;
    if (file->contents.is_program && ggml_of(part)) return add_backends(r, file, index);
    bool matters = part->uses || file->damage;
    FOR_EACH_ENTRY (entry, part)
        matters |= file->contents.is_program && entry->state == LOAD_MISSING;
    if (!matters) mem_free(prog->parts[--prog->part_count].entries);
    return KEEL_OK;
}

static keel_status add_folder(program_reader *r, const char *folder, size_t *binaries) {
    folder_scan *scan = NEW(folder_scan);
    if (!scan) return FAIL_MEMORY(r->err, folder);
    scan->r = r;
    keel_status status = scan_folder(scan, folder, 0);
    qsort(scan->files, scan->count, sizeof *scan->files, by_rank);
    for (size_t i = 0; i < scan->count && status == KEEL_OK; i++)
        status = add_from_folder(r, scan->files[i], folder);
    *binaries = scan->count;
    mem_free(scan);
    return status;
}

static keel_status refuse_other_file(const char *path, keel_error *err) {
    file_map map;
    TRY(file_map_open(path, &map, err));
    slice bytes = {(const char *)map.data, map.size};
    bool is_binary =
        (is_elf(bytes) && !is_code_object(bytes)) || is_hip_bundle(bytes) || is_cuda_fatbin(bytes);
    if (starts_with_any(bytes, "#!"))
        error_set(err, KEEL_ERROR_FORMAT,
                  "name the program or library that it starts, or its folder", "%s is a script",
                  path);
    else if (starts_with_any(bytes, "MZ"))
        error_set(err, KEEL_ERROR_FORMAT, "give what it printed to `keel doctor --log`",
                  "%s is a Windows program, and the doctor reads only Linux ones", path);
    else
        error_set(err, KEEL_ERROR_FORMAT,
                  "name a program, a library or their folder; give a log with --log", "%s is %s",
                  path, bytes.size ? "no program or library" : "empty");
    file_map_close(&map);
    return is_binary ? KEEL_OK : KEEL_ERROR_FORMAT;
}

keel_status program_read(const char *path, const host_facts *host, const loader *l, program *prog,
                         keel_error *err) {
    program_reader r = {prog, host, l, err};
    size_t binaries;
    if (strchr(path, '/') || file_exists(path) || !find_on_path(path, prog->path, PATH_MAX))
        copy_slice(prog->path, PATH_MAX, slice_of(path));
    if (file_is_folder(prog->path)) {
        TRY(add_folder(&r, prog->path, &binaries));
        return binaries ? KEEL_OK
                        : FAIL(err, KEEL_ERROR_FORMAT, "name a program, a library or their folder",
                               "%s holds no program or library", path);
    }
    program_file *file;
    TRY(refuse_other_file(prog->path, err));
    TRY(program_file_open(&r, prog->path, &file));
    TRY(program_add_part(&r, file, -1, NULL));
    if (!file->contents.is_program && (file->code_was_read || file_is_named(file, GPU_BACKENDS)))
        return KEEL_OK;
    TRY(add_backends(&r, file, 0));
    char folder[PATH_MAX];
    bool is_ollama = file_is_named(file, "ollama") &&
                     join_path(folder, folder_of(file->real_path), "../lib/ollama");
    return is_ollama ? add_folder(&r, folder, &binaries) : KEEL_OK;
}

void program_free(program *prog) {
    for (size_t i = 0; i < prog->file_count; i++) {
        program_file *file = prog->files[i];
        file_map_close(&file->map);
        mem_free(file->path);
        mem_free(file->real_path);
        mem_free(file->code);
        mem_free(file->damage);
        mem_free(file->gaps);
        mem_free(file);
    }
    for (size_t i = 0; i < prog->part_count; i++) mem_free(prog->parts[i].entries);
    mem_free(prog->files);
    mem_free(prog->parts);
    name_map_free(&prog->by_real_path);
    *prog = (program){0};
}
