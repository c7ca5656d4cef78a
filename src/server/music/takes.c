#include "server/music/takes.h"

#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "base/json_parse.h"
#include "hub/digest.h"
#include "os/file.h"
#include "os/private_file.h"
#include "text/json_values.h"

enum { VERSION = 1 };

/* The last stands for any other. */
static const struct {
    const char *name, *media_type;
} formats[] = {{"wav", "audio/wav"},   {"mp3", "audio/mpeg"},
               {"flac", "audio/flac"}, {"ogg", "audio/ogg"},
               {"opus", "audio/ogg"},  {"aiff", "audio/aiff"},
               {"w64", "audio/x-w64"}, {"audio", "application/octet-stream"}};

static size_t find_format(const char *name) {
    size_t i = 0;
    while (i + 1 < COUNT_OF(formats) && strcasecmp(name, formats[i].name) != 0) i++;
    return i;
}

const char *take_format(const char *file_name) {
    const char *dot = strrchr(file_name, '.');
    return formats[find_format(dot ? dot + 1 : "")].name;
}

const char *take_media_type(const char *format) {
    return formats[find_format(format)].media_type;
}

json_t *take_title(slice text) {
    size_t size = MIN(text.size, MAX_TITLE);
    while (size && size < text.size && (text.data[size] & 0xC0) == 0x80) size--;
    return json_text((slice){size ? text.data : "", size});
}

static void set_paths(take *t, const char *folder, const char *id) {
    t->record_path = format_path("%s/%s.json", folder, id);
    t->audio_path = format_path("%s/%s.%s", folder, id, t->format ? t->format : "");
}

keel_status take_write(const take *t, keel_error *err) {
    strbuf text = {0};
    json_append(&text, t->record, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    strbuf_putc(&text, '\n');
    slice whole = strbuf_slice(&text);
    keel_status status = text.failed ? FAIL_MEMORY(err, "the take")
                                     : file_write(t->record_path.text, &whole, 1, err);
    strbuf_free(&text);
    return status;
}

/* The audio goes first, so that a failure loses no song and lists none that is not there. An upload
 * that gets no record is only a copy, which would take up room unseen. */
keel_status take_add(const char *folder, const char *audio, const char *format, json_t *facts,
                     id_text *id, keel_error *err) {
    take t = {.format = format};
    t.record = with_fields(json_pack("{si ss sI}", "version", VERSION, "format", format, "created",
                                     (json_int_t)time(NULL)),
                           facts);
    *id = fresh_id();
    set_paths(&t, folder, id->text);
    keel_status status = private_folder_make(folder, err);
    if (status == KEEL_OK) status = file_move(audio, t.audio_path.text, err);
    if (status == KEEL_OK) status = take_write(&t, err);
    if (status != KEEL_OK && t.record && !json_object_get(t.record, "request"))
        file_discard(t.audio_path.text);
    json_decref(t.record);
    return status;
}

static keel_status read_record(take *t, keel_error *err) {
    strbuf text = {0};
    json_error_t fault;
    keel_status status = file_read(t->record_path.text, json_usual_budget().most.bytes, &text, err);
    if (status == KEEL_OK) t->record = json_parse(strbuf_slice(&text), JSON_ALLOW_NUL, &fault);
    strbuf_free(&text);
    TRY(status);
    if (!t->record && json_lacked_memory(&fault)) return FAIL_MEMORY(err, "the take");
    const char *format = json_string_value(json_object_get(t->record, "format"));
    if (format && json_integer_value(json_object_get(t->record, "version")) == VERSION) {
        t->format = formats[find_format(format)].name;
        return KEEL_OK;
    }
    json_decref(t->record);
    t->record = NULL;
    return FAIL(err, KEEL_ERROR_FORMAT, "use the version of keel that wrote it",
                "the take's record is damaged, or is of another version");
}

keel_status take_read(const char *folder, const char *id, take *t, keel_error *err) {
    *t = (take){0};
    if (!is_hex_digest(id, ID_DIGITS)) return KEEL_OK;
    set_paths(t, folder, id);
    if (!file_exists(t->record_path.text)) return KEEL_OK;
    TRY(read_record(t, err));
    set_paths(t, folder, id);
    return KEEL_OK;
}

keel_status take_remove(const take *t, keel_error *err) {
    TRY(file_remove(t->audio_path.text, err));
    return file_remove(t->record_path.text, err);
}

static json_t *with_take(json_t *takes, const char *folder, const char *name, int *unreadable) {
    id_text id;
    take t;
    snprintf(id.text, sizeof id.text, "%.*s", ID_DIGITS, name);
    if (strcmp(name + strlen(id.text), ".json") != 0) return takes;
    keel_status status = take_read(folder, id.text, &t, &(keel_error){0});
    *unreadable += status != KEEL_OK;
    if (!t.record) return status == KEEL_ERROR_MEMORY ? with_item(takes, NULL) : takes;
    json_object_del(json_object_get(t.record, "request"), "audio_codes");
    return with_item(takes, with_field(t.record, "id", json_string(id.text)));
}

keel_status takes_list(const char *folder, json_t **list, keel_error *err) {
    strbuf names = {0};
    int unreadable = 0;
    keel_status status = folder_names(folder, &names, err);
    if (status == KEEL_OK) {
        json_t *takes = json_array();
        FOR_EACH_NAME (name, &names) takes = with_take(takes, folder, name, &unreadable);
        *list = json_pack("{so si}", "takes", takes, "unreadable", unreadable);
    }
    strbuf_free(&names);
    return status;
}
