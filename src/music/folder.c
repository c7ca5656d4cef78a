#include "music/folder.h"

#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/json_parse.h"
#include "base/text_file.h"
#include "music/systems.h"
#include "os/file.h"
#include "os/stamps.h"
#include "os/tree.h"
#include "text/json_values.h"

#define REMEDY_GET \
    "download what is missing, or let -hf fetch a whole set: see docs/guides/music.md"
#define EXTENSION ".gguf"

typedef struct {
    const char *name;
    const music_system *system; /* NULL for a file that is no part */
    size_t part;
} folder_entry;

struct music_folder {
    strbuf names, path;
    folder_entry *entries; /* by name */
    size_t count, capacity;
    keel_error unreadable; /* of one file, which may be a part that seems to be missing */
};

/* It lasts until the next call. */
static keel_status path_of(const music_job *job, const char *name, const char **path,
                           keel_error *err) {
    const char *folder = job->order->folder;
    strbuf *joined = &job->folder->path;
    strbuf_truncate(joined, 0);
    bool has_slash = slice_ends_with(slice_of(folder), slice_of("/"));
    strbuf_printf(joined, "%s%s%s", folder, has_slash ? "" : "/", name);
    if (joined->failed) return FAIL_MEMORY(err, "a path");
    *path = joined->data;
    if (!job->order->output || !file_is_same(*path, job->order->output)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "give -o another path",
                "the output would overwrite the model's file %s", *path);
}

/* audio.cpp gives all its files one architecture, so there the name tells the part. */
static void classify(folder_entry *entry, slice architecture) {
    for (const music_system *const *system = music_systems; *system; system++) {
        for (size_t i = 0; i < (*system)->part_count; i++) {
            const music_part *part = &(*system)->parts[i];
            bool by_key = slice_is(architecture, part->architecture);
            bool by_name =
                part->stem && slice_starts_with(slice_of(entry->name), slice_of(part->stem));
            if (by_key || by_name) *entry = (folder_entry){entry->name, *system, i};
            if (by_key) return;
        }
    }
}

static keel_status examine(music_job *job, folder_entry *entry, keel_error *err) {
    const char *path;
    TRY(path_of(job, entry->name, &path, err));
    gguf_file *file = NULL;
    slice architecture;
    keel_status status = gguf_open(path, &file, err);
    if (status == KEEL_OK)
        status = gguf_get_string_or(file, "general.architecture", "", &architecture, err);
    if (status == KEEL_OK) classify(entry, architecture);
    gguf_close(file);
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
    job->folder->unreadable = *err;
    return KEEL_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const folder_entry *)a)->name, ((const folder_entry *)b)->name);
}

static keel_status list_files(music_job *job, keel_error *err) {
    music_folder *folder = job->folder;
    TRY(folder_names(job->order->folder, &folder->names, err));
    for (size_t at = 0; at < folder->names.size; at += strlen(folder->names.data + at) + 1) {
        const char *name = folder->names.data + at, *dot = strrchr(name, '.');
        if (name[0] == '.' || !dot || strcasecmp(dot, EXTENSION) != 0) continue;
        if (!RESERVE(folder->entries, folder->capacity, folder->count + 1))
            return FAIL_MEMORY(err, "the list of files");
        folder->entries[folder->count++] = (folder_entry){.name = name};
    }
    if (folder->count) qsort(folder->entries, folder->count, sizeof *folder->entries, by_name);
    for (size_t i = 0; i < folder->count; i++) TRY(examine(job, &folder->entries[i], err));
    return KEEL_OK;
}

keel_status folder_open(music_job *job, keel_error *err) {
    const char *path = job->order->folder;
    if (!file_is_folder(path))
        return FAIL(err, KEEL_ERROR_IO, "give the folder that holds the model's GGUF files",
                    file_exists(path) ? "%s is not a folder" : "there is no folder %s", path);
    music_folder *folder = job->folder = NEW(music_folder);
    if (!folder) return FAIL_MEMORY(err, "the list of files");
    TRY(list_files(job, err));
    for (size_t i = 0; i < folder->count; i++) {
        const music_system *system = folder->entries[i].system;
        if (system && job->system && system != job->system)
            return FAIL(err, KEEL_ERROR_FORMAT, "keep each system's files in a folder of their own",
                        "%s holds files of both %s and %s", path, job->system->name, system->name);
        if (system) job->system = system;
    }
    if (job->system) return KEEL_OK;
    if (folder->unreadable.status != KEEL_OK) return (*err = folder->unreadable).status;
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_GET,
                "%s holds no GGUF file of ACE-Step 1.5 or MiniMax Music 3", path);
}

void folder_close(music_folder *folder) {
    if (!folder) return;
    strbuf_free(&folder->names);
    strbuf_free(&folder->path);
    mem_free(folder->entries);
    mem_free(folder);
}

keel_status folder_list(const music_job *job, json_t **list, keel_error *err) {
    json_t *adapters = NULL;
    if (job->system->list_adapters)
        TRY(job->system->list_adapters(job->order->adapters, &adapters, err));
    json_t *models = json_object();
    for (size_t part = 0; part < job->system->part_count; part++) {
        json_t *names = json_array();
        for (size_t i = 0; i < job->folder->count; i++) {
            const folder_entry *entry = &job->folder->entries[i];
            if (entry->system && entry->part == part)
                names = with_item(names, json_text(slice_of(entry->name)));
        }
        models = with_field(models, job->system->parts[part].kind, names);
    }
    *list = json_pack("{ss so so}", "system", job->system->name, "models", models, "adapters",
                      adapters ? adapters : json_array());
    return *list ? KEEL_OK : FAIL_MEMORY(err, "the list of files");
}

/* Parts */

/* With or without its extension. */
static bool is_named(const char *name, slice asked) {
    return slice_is(asked, name) ||
           slice_equal(asked, (slice){name, strlen(name) - strlen(EXTENSION)});
}

static int preference(const music_job *job, const folder_entry *entry) {
    for (const char *const *name = job->order->chosen_files; name && *name; name++)
        if (strcmp(*name, entry->name) == 0) return 2;
    const char *usual = job->system->parts[entry->part].usual;
    return usual && strcmp(usual, entry->name) == 0;
}

/* NULL if there is none. */
static const folder_entry *choose_file(const music_job *job, size_t part, slice asked) {
    const folder_entry *best = NULL, *entries = job->folder->entries;
    size_t choices = 0;
    for (size_t i = 0; i < job->folder->count; i++) {
        const folder_entry *entry = &entries[i];
        if (!entry->system || entry->part != part) continue;
        if (asked.size && !is_named(entry->name, asked)) continue;
        choices++;
        if (!best || preference(job, entry) > preference(job, best)) best = entry;
    }
    const music_part *about = &job->system->parts[part];
    if (choices > 1)
        log_line(LOG_INFO, "%s: %s, of %zu files%s%s", about->name, best->name, choices,
                 about->field ? "; a request can name another in " : "",
                 about->field ? about->field : "");
    return best;
}

bool music_lacks_part(const music_job *job, size_t part) {
    const music_folder *folder = job->folder;
    for (size_t i = 0; i < folder->count; i++)
        if (folder->entries[i].system && folder->entries[i].part == part) return false;
    return folder->unreadable.status == KEEL_OK;
}

/* Adds the part to `missing` if the folder lacks it. */
static keel_status open_part(music_job *job, size_t part, slice asked, strbuf *missing,
                             keel_error *err) {
    const music_part *about = &job->system->parts[part];
    const folder_entry *entry = choose_file(job, part, asked);
    if (entry) {
        const char *path;
        TRY(path_of(job, entry->name, &path, err));
        job->stamps[part] = stamp_contents(path);
        return gguf_open(path, &job->files[part], err);
    }
    strbuf_printf(missing, "%sthe %s", missing->size ? ", " : "", about->name);
    if (asked.size)
        strbuf_printf(missing, " %.*s that the field '%s' names", SLICE_SHOWN(asked), about->field);
    else if (about->usual)
        strbuf_printf(missing, " (such as %s)", about->usual);
    return missing->failed ? FAIL_MEMORY(err, "the list of files") : KEEL_OK;
}

keel_status music_open_parts(music_job *job, unsigned wanted, keel_error *err) {
    const music_system *system = job->system;
    slice asked[MAX_PARTS] = {0};
    for (size_t i = 0; i < system->part_count; i++)
        if (system->parts[i].field) asked[i] = field_text(&job->request, system->parts[i].field);
    keel_status status = fields_check(&job->request, err);
    strbuf missing = {0};
    for (size_t i = 0; status == KEEL_OK && i < system->part_count; i++)
        if (wanted >> i & 1) status = open_part(job, i, asked[i], &missing, err);
    const keel_error *unreadable = &job->folder->unreadable;
    bool has_unreadable = unreadable->status != KEEL_OK;
    if (status == KEEL_OK && missing.size)
        status = FAIL(err, KEEL_ERROR_IO, has_unreadable ? unreadable->remedy : REMEDY_GET,
                      "%s is missing part of %s: %s%s%s", job->order->folder, system->name,
                      missing.data, has_unreadable ? "; and " : "", unreadable->cause);
    else if (status == KEEL_OK && has_unreadable)
        log_line(LOG_WARNING, "%s", unreadable->cause);
    strbuf_free(&missing);
    return status;
}

keel_status music_read_json(const music_job *job, const char *name, json_t **object,
                            keel_error *err) {
    const char *path;
    TRY(path_of(job, name, &path, err));
    if (!file_exists(path))
        return FAIL(err, KEEL_ERROR_IO, REMEDY_GET, "%s is missing part of %s: %s",
                    job->order->folder, job->system->name, name);
    strbuf text = {0};
    keel_status status = file_read(path, json_model_budget(path).most.bytes, &text, err);
    if (status == KEEL_OK) status = text_file_decode(path, &text, err);
    if (status == KEEL_OK) status = music_parse_json(path, strbuf_slice(&text), object, err);
    strbuf_free(&text);
    return status;
}
