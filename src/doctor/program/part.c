/* Follows a file's libraries in the loader's order, and notes what they need of a GPU. */
#include "base/alloc.h"
#include "doctor/program/program.h"

enum { MAX_CHAIN = 64, MAX_ENTRIES = 2048 };

static keel_status note_damage(program_file *file, const keel_error *why, keel_error *err) {
    if (why->status == KEEL_ERROR_MEMORY || (!file->damage && !(file->damage = NEW(keel_error))))
        return FAIL_MEMORY(err, file->path);
    *file->damage = *why;
    return KEEL_OK;
}

keel_status program_file_open(program_reader *r, const char *path, program_file **file) {
    program *prog = r->prog;
    char real[PATH_MAX];
    follow_links(r->host->root, path, real);
    int32_t known = name_map_get(&prog->by_real_path, slice_of(real));
    if (known >= 0) {
        *file = prog->files[known];
        return KEEL_OK;
    }
    if (prog->file_count == MAX_PROGRAM_FILES)
        return FAIL(r->err, KEEL_ERROR_LIMIT, "name one program or library",
                    "there are more files to read than the limit of %d", MAX_PROGRAM_FILES);
    if (!RESERVE(prog->files, prog->file_capacity, prog->file_count + 1) ||
        !(*file = NEW(program_file)))
        return FAIL_MEMORY(r->err, path);
    program_file *made = prog->files[prog->file_count++] = *file;
    made->path = mem_strdup(path);
    made->real_path = mem_strdup(real);
    if (!made->path || !made->real_path ||
        !name_map_put(&prog->by_real_path, slice_of(made->real_path),
                      (int32_t)prog->file_count - 1))
        return FAIL_MEMORY(r->err, path);
    keel_error why;
    if (file_map_open(real, &made->map, &why) == KEEL_OK &&
        binary_read((slice){(const char *)made->map.data, made->map.size}, &made->contents, &why) ==
            KEEL_OK)
        return KEEL_OK;
    return note_damage(made, &why, r->err);
}

static keel_status read_code(program_file *file, keel_error *err) {
    const binary *contents = &file->contents;
    if (file->code_was_read || (!contents->hip_code.size && !contents->cuda_code.size))
        return KEEL_OK;
    file->code_was_read = true;
    if (!(file->code = NEW(gpu_code))) return FAIL_MEMORY(err, file->path);
    keel_error why;
    if (hip_bundles_read(contents->hip_code, file->code, &why) == KEEL_OK &&
        cuda_fatbins_read(contents->cuda_code, file->code, &why) == KEEL_OK)
        return KEEL_OK;
    mem_free(file->code);
    file->code = NULL;
    return note_damage(file, &why, err);
}

static keel_status add_entry(program_reader *r, program_part *part, load_entry entry) {
    if (part->count == MAX_ENTRIES)
        return FAIL(r->err, KEEL_ERROR_LIMIT, "name one of its libraries",
                    "it loads more libraries than the limit of %d", MAX_ENTRIES);
    if (!RESERVE(part->entries, part->capacity, part->count + 1))
        return FAIL_MEMORY(r->err, "a program's libraries");
    part->entries[part->count++] = entry;
    return KEEL_OK;
}

static const load_entry *entry_named(const program_part *part, const char *name) {
    for (const load_entry *entry = part->entries; entry < part->entries + part->count; entry++) {
        const char *soname = entry->file ? entry->file->contents.soname : NULL;
        if ((entry->parent >= 0 && strcmp(entry->name, name) == 0) ||
            (soname && strcmp(soname, name) == 0))
            return entry;
    }
    return NULL;
}

/* A program's $ORIGIN is where it really is; a library's is where it was found. */
static void chain_from(const program_part *part, int index, requester chain[MAX_CHAIN]) {
    for (int i = 0; i < MAX_CHAIN; i++) {
        const program_file *file = part->entries[index].file;
        chain[i] = (requester){&file->contents,
                               file->contents.is_program ? file->real_path : file->path, NULL};
        if (i) chain[i - 1].parent = &chain[i];
        index = part->entries[index].parent;
        if (index < 0) return;
    }
}

static bool find_up_to(const char *top, const char *start, const char *name, library_place *place) {
    char folder[PATH_MAX];
    place->source = "its folder";
    for (COPY(folder, folder_of(start)); join_path(place->path, slice_of(folder), name);
         COPY(folder, folder_of(folder))) {
        if (file_exists(place->path)) return true;
        if (strlen(folder) <= strlen(top) || folder_of(folder).size >= strlen(folder)) break;
    }
    return false;
}

static bool has_unseen_folder(const requester *from) {
    char path[PATH_MAX];
    for (; from; from = from->parent) {
        const char *list = from->file->runpath ? from->file->runpath : from->file->rpath;
        for (slice rest = slice_of(list ? list : ""), folder; take_part(&rest, ':', &folder);) {
            COPY(path, folder);
            if (path[0] == '/' && !file_exists(path)) return true;
        }
    }
    return false;
}

static load_state state_of_absent(const host_facts *host, const char *name, const requester *from) {
    if (host->source == HOST_SAVED) {
        if (has_word(host->gpu_libraries, slice_of(name))) return LOAD_ELSEWHERE;
        if (!starts_with_any(slice_of(name), GPU_LIBRARIES) || has_unseen_folder(from))
            return LOAD_UNKNOWN;
    }
    /* The driver's library belongs to the host, and a copy of sys and proc leaves it out. */
    bool may_have_driver = host_shows_nvidia(host) || !host->amd.count;
    return !host->is_complete && may_have_driver && strcmp(name, LIBCUDA) == 0 ? LOAD_UNKNOWN
                                                                               : LOAD_MISSING;
}

static keel_status need(program_reader *r, program_part *part, load_entry entry, const char *top) {
    if (entry_named(part, entry.name)) return KEEL_OK;
    requester chain[MAX_CHAIN];
    library_place place;
    chain_from(part, entry.parent, chain);
    bool is_found =
        loader_find(r->l, entry.name, chain, &place) ||
        (top && find_up_to(top, part->entries[part->first].file->path, entry.name, &place));
    if (is_found) {
        TRY(program_file_open(r, place.path, &entry.file));
        entry.source = place.source;
    } else {
        entry.state = state_of_absent(r->host, entry.name, chain);
    }
    if (strcmp(base_name(entry.name), LIBCUDA) == 0) {
        bool is_own = is_found && has_word("RPATH RUNPATH", slice_of(place.source));
        if (r->host->source == HOST_SAVED && !is_own)
            part->libcuda = r->host->libcuda;
        else if (is_found)
            cuda_library_describe(r->host->root, &place, &part->libcuda);
        if (!is_found && part->libcuda.kind) entry.state = LOAD_ELSEWHERE;
    }
    return add_entry(r, part, entry);
}

/* The loader warns of a preloaded library that is missing, and goes on. */
static keel_status preload(program_reader *r, program_part *part) {
    const char *list = host_variable("LD_PRELOAD", r->host);
    for (slice rest = slice_of(list ? list : ""), item; rest.size;
         rest = slice_from(rest, item.size + 1)) {
        char name[PATH_MAX];
        item = slice_until(rest, ": ");
        COPY(name, item);
        size_t before = part->count;
        if (item.size) TRY(need(r, part, (load_entry){.name = name}, NULL));
        if (part->count == before) continue;
        load_entry *added = &part->entries[before];
        if (added->file) added->name = base_name(added->file->path);
        added->source = "LD_PRELOAD";
        part->count -= !added->file;
    }
    return KEEL_OK;
}

static unsigned uses_of(const load_entry *entry) {
    slice name = slice_of(base_name(entry->name));
    const binary *file = entry->file ? &entry->file->contents : NULL;
    unsigned uses = 0;
    if (starts_with_any(name, "libamdhip64 libggml-hip") ||
        (file && (file->hip_code.size || file->has_external_code)))
        uses |= USES_HIP;
    if (starts_with_any(name, "libcuda. libcudart.") || (file && file->cuda_code.size))
        uses |= USES_CUDA;
    return starts_with_any(name, "libvulkan. libggml-vulkan") ? uses | USES_VULKAN : uses;
}

/* NVIDIA's own libraries hold thousands of fat binaries, for every GPU that their release has. */
static keel_status follow(program_reader *r, program_part *part, size_t index, const char *top) {
    for (; index < part->count; index++) {
        program_file *file = part->entries[index].file;
        part->uses |= uses_of(&part->entries[index]);
        if (!file) continue;
        if (index == part->first || !file_is_named(file, NVIDIA_LIBRARIES))
            TRY(read_code(file, r->err));
        if (file_is_named(file, "librocblas.")) rocblas_data_find(r->host, file, &part->rocblas);
        for (size_t i = 0; i < file->contents.needed_count; i++)
            TRY(need(r, part, (load_entry){file->contents.needed[i], .parent = (int)index}, top));
    }
    return KEEL_OK;
}

/* The runtime opens the driver, from its own library or from the file that it is linked into. */
static keel_status open_driver(program_reader *r, program_part *part, const char *top) {
    int opener = (int)part->first;
    FOR_EACH_ENTRY (entry, part) {
        if (!entry->file || !(uses_of(entry) & USES_CUDA)) continue;
        opener = (int)(entry - part->entries);
        if (file_is_named(entry->file, "libcudart.")) break;
    }
    size_t before = part->count;
    TRY(need(r, part, (load_entry){LIBCUDA, .parent = opener, .is_opened_later = true}, top));
    return follow(r, part, before, top);
}

static keel_status scan_for_zluda(const program_part *part, keel_error *err) {
    FOR_EACH_ENTRY (entry, part) {
        program_file *file = entry->file;
        keel_error why;
        if (!file || !file->code || file->gaps) continue;
        if (!(file->gaps = NEW(zluda_gaps))) return FAIL_MEMORY(err, file->path);
        if (zluda_scan_fatbins(file->contents.cuda_code, part->libcuda.zluda_forms, file->gaps,
                               &why) != KEEL_OK)
            TRY(note_damage(file, &why, err));
    }
    return KEEL_OK;
}

keel_status program_add_part(program_reader *r, program_file *file, int parent, const char *top) {
    program *prog = r->prog;
    if (!RESERVE(prog->parts, prog->part_capacity, prog->part_count + 1))
        return FAIL_MEMORY(r->err, file->path);
    program_part *part = &prog->parts[prog->part_count++];
    *part = (program_part){.is_optional = parent >= 0 || top};
    if (parent >= 0) {
        const program_part *base = &prog->parts[parent];
        for (; part->first < base->count; part->first++)
            TRY(add_entry(r, part, base->entries[part->first]));
        part->libcuda = base->libcuda;
    }
    TRY(add_entry(r, part,
                  (load_entry){base_name(file->path), file, .parent = parent < 0 ? -1 : 0}));
    if (file->contents.is_program && file->contents.interpreter)
        TRY(need(r, part, (load_entry){file->contents.interpreter, .parent = (int)part->first},
                 NULL));
    if (parent < 0) TRY(preload(r, part));
    TRY(follow(r, part, part->first, top));
    if (part->uses & USES_CUDA) TRY(open_driver(r, part, top));
    if (part->libcuda.kind != LIBCUDA_ZLUDA || !(part->uses & USES_CUDA)) return KEEL_OK;
    part->uses |= USES_HIP;
    return scan_for_zluda(part, r->err);
}
