#include "hub/convert/folder.h"

#include <stdio.h>
#include <strings.h>

#include "base/json_parse.h"
#include "base/text_file.h"

folder_path folder_join(const char *folder, const char *name) {
    folder_path path;
    const char *gap = slice_ends_with(slice_of(folder), slice_of("/")) ? "" : "/";
    int size = snprintf(path.text, sizeof path.text, "%s%s%s", folder, gap, name);
    if (size < 0 || (size_t)size >= sizeof path.text) path.text[0] = '\0';
    return path;
}

bool folder_has(const char *folder, const char *name) {
    return file_exists(folder_join(folder, name).text);
}

static bool starts_in_any_case(slice text, const char *start) {
    return text.size >= strlen(start) && strncasecmp(text.data, start, strlen(start)) == 0;
}

static keel_status check_not_stand_in(const char *path, slice bytes, keel_error *err) {
    if (bytes.size == 0) return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD, "%s is empty", path);
    if (starts_in_any_case(bytes, "version https://git-lfs"))
        return FAIL(err, KEEL_ERROR_FORMAT, "run `git lfs pull` in its folder",
                    "%s is a Git LFS pointer, not the file itself", path);
    if (starts_in_any_case(bytes, "<!doctype html") || starts_in_any_case(bytes, "<html"))
        return FAIL(err, KEEL_ERROR_FORMAT, "download the file itself, by its \"resolve\" link",
                    "%s is a saved web page", path);
    return KEEL_OK;
}

keel_status folder_map(const char *folder, const char *name, file_map *map, keel_error *err) {
    folder_path path = folder_join(folder, name);
    TRY(file_map_open(path.text, map, err));
    keel_status status =
        check_not_stand_in(path.text, (slice){(const char *)map->data, map->size}, err);
    if (status != KEEL_OK) file_map_close(map);
    return status;
}

keel_status folder_read_text(const char *folder, const char *name, strbuf *text, keel_error *err) {
    folder_path path = folder_join(folder, name);
    TRY(file_read(path.text, json_model_budget(path.text).most.bytes, text, err));
    TRY(text_file_decode(path.text, text, err));
    return check_not_stand_in(path.text, strbuf_slice(text), err);
}

keel_status parse_json_object(const char *path, slice text, size_t flags, json_t **object,
                              keel_error *err) {
    json_budget budget = json_model_budget(path);
    json_error_t fault;
    flags |= JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    *object = json_parse_within(text, flags, &budget, &fault);
    if (!*object) TRY(json_check_room(&fault, path, err));
    if (!*object)
        return FAIL(err, KEEL_ERROR_FORMAT, "correct it, or download the file again",
                    "%s has invalid JSON at line %d: %s", path, fault.line, fault.text);
    if (json_is_object(*object)) return KEEL_OK;
    json_decref(*object);
    *object = NULL;
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD, "%s does not hold a JSON object", path);
}

keel_status folder_read_json(const char *folder, const char *name, json_t **object,
                             keel_error *err) {
    *object = NULL;
    if (!folder_has(folder, name)) return KEEL_OK;
    strbuf text = {0};
    keel_status status = folder_read_text(folder, name, &text, err);
    /* Python writes this word, which is no JSON, for Mamba's unlimited time step. */
    for (char *at = text.data;
         at && strcmp(name, "config.json") == 0 && (at = strstr(at, "Infinity"));)
        for (const char *number = "1e300   "; *number;) *at++ = *number++;
    if (status == KEEL_OK)
        status =
            parse_json_object(folder_join(folder, name).text, strbuf_slice(&text), 0, object, err);
    strbuf_free(&text);
    return status;
}
