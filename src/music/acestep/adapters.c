#include "music/acestep/adapters.h"

#include "hub/convert/folder.h"
#include "os/stamps.h"
#include "os/tree.h"
#include "text/json_values.h"

#define EXTENSION ".safetensors"

enum { MAX_SCALE = 10 };

static bool is_adapter(const char *folder, const char *name) {
    folder_path path = folder_join(folder, name);
    if (name[0] == '.') return false;
    if (file_is_folder(path.text)) return folder_has(path.text, PEFT_WEIGHTS);
    return slice_ends_with(slice_of(name), slice_of(EXTENSION));
}

static bool insert_in_order(json_t *names, const char *name) {
    size_t at = json_array_size(names);
    while (at && strcmp(json_string_value(json_array_get(names, at - 1)), name) > 0) at--;
    return json_array_insert_new(names, at, json_text(slice_of(name))) == 0;
}

keel_status ace_list_adapters(const char *folder, json_t **names, keel_error *err) {
    if (folder && !file_is_folder(folder))
        return FAIL(err, KEEL_ERROR_IO, "give --adapters the folder that holds the adapters",
                    "there is no folder %s", folder);
    strbuf all = {0};
    json_t *found = json_array();
    keel_status status = folder ? folder_names(folder, &all, err) : KEEL_OK;
    bool is_whole = found != NULL;
    FOR_EACH_NAME (name, &all) {
        if (is_adapter(folder, name)) is_whole &= insert_in_order(found, name);
    }
    strbuf_free(&all);
    if (status == KEEL_OK && !is_whole) status = FAIL_MEMORY(err, "the list of adapters");
    if (status == KEEL_OK)
        *names = found;
    else
        json_decref(found);
    return status;
}

/* Only a listed name is ever joined to the folder, since a request may come from the network. */
static const char *find_name(const json_t *names, slice asked) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!slice_starts_with(slice_of(name), asked)) continue;
        if (!name[asked.size] || strcmp(name + asked.size, EXTENSION) == 0) return name;
    }
    return NULL;
}

static keel_status open_named(music_job *job, const char *name, float scale, lora **opened,
                              keel_error *err) {
    const char *folder = job->order->adapters;
    folder_path own = folder_join(folder, name);
    if (file_is_folder(own.text)) {
        folder = own.text;
        name = PEFT_WEIGHTS;
    }
    job->adapter_stamp = stamp_contents(folder_join(folder, name).text);
    return lora_open(folder, name, scale, opened, err);
}

keel_status ace_open_adapter(music_job *job, lora **opened, keel_error *err) {
    slice asked = field_text(&job->request, "adapter");
    float scale = (float)field_number(&job->request, "adapter_scale", -MAX_SCALE, MAX_SCALE, 1);
    TRY(fields_check(&job->request, err));
    if (!asked.size || job->order->goal != MUSIC_SONG) return KEEL_OK;
    const char *folder = job->order->adapters;
    if (!folder)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give their folder with --adapters DIR",
                    "the field 'adapter' names %.*s, but there are no adapters",
                    SLICE_SHOWN(asked));
    json_t *names;
    TRY(ace_list_adapters(folder, &names, err));
    const char *name = find_name(names, asked);
    keel_status status =
        name ? open_named(job, name, scale, opened, err)
             : FAIL(err, KEEL_ERROR_ARGUMENT,
                    "name a " EXTENSION " file in it, or a folder in it that holds " PEFT_WEIGHTS,
                    "%s does not have the adapter %.*s that the field 'adapter' names", folder,
                    SLICE_SHOWN(asked));
    json_decref(names);
    return status;
}
