#include "api/boundary.h"

#include <string.h>

#include "base/alloc.h"
#include "base/json_parse.h"
#include "base/log.h"

enum { MAX_STRUCT_SIZE = 4096 };

keel_status copy_sized(void *own, size_t own_size, size_t first_size, const void *given,
                       const char *name, keel_error *err) {
    memset(own, 0, own_size);
    if (!given) return KEEL_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < first_size || size > MAX_STRUCT_SIZE)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "zero the struct, then set `size` to its sizeof",
                    "the size of a %s cannot be %zu", name, size);
    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i])
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, "install a newer libkeel, or leave it zero",
                        "a %s sets a field that keel %s does not have", name, keel_version());
    memcpy(own, given, MIN(size, own_size));
    return KEEL_OK;
}

keel_status parse_json(const char *text, const char *name, json_t **value, keel_error *err) {
    json_error_t fault;
    *value = json_parse(slice_of(text), JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (*value) return KEEL_OK;
    TRY(json_check_room(&fault, name, err));
    return FAIL(err, KEEL_ERROR_FORMAT, "give JSON, in UTF-8", "line %d of %s is not JSON: %s",
                fault.line, name, fault.text);
}

void keel_free(void *memory) {
    mem_free(memory);
}

static keel_log_callback *log_callback;

static void pass_line(void *user, log_level level, const char *line) {
    static const keel_log_level levels[] = {
        [LOG_WARNING] = KEEL_LOG_WARNING, [LOG_INFO] = KEEL_LOG_INFO, [LOG_DEBUG] = KEEL_LOG_DEBUG};
    log_callback(user, levels[level], line);
}

void keel_set_log(keel_log_callback *callback, void *user) {
    log_callback = callback;
    log_set_handler(callback ? pass_line : NULL, user);
}
