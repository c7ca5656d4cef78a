/* The kinds of field that both systems' requests have. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/json_parse.h"
#include "music/system.h"
#include "text/json_values.h"

void field_not_built(fields *f, const char *name, const char *usual, const char *what) {
    const json_t *value = field_value(f, name);
    if (!value || f->fault.status != KEEL_OK) return;
    json_t *plain = json_parse(slice_of(usual), JSON_DECODE_ANY, &(json_error_t){0});
    if (!plain) {
        (void)FAIL_MEMORY(&f->fault, "the request");
        return;
    }
    bool same = json_is_number(value) && json_is_number(plain)
                    ? json_number_value(value) == json_number_value(plain)
                    : json_equal(value, plain);
    json_decref(plain);
    if (same) return;
    error_set(&f->fault, KEEL_ERROR_UNSUPPORTED, "",
              "keel does not have %s, which the field '%s' asks for", what, name);
    error_remedy(&f->fault, "leave it out, or give %s", usual);
}

slice field_caption(fields *f) {
    slice caption = field_text(f, "caption");
    if (slice_is_blank(caption))
        field_refuse(f, "caption", "a description of the music, there or with -p");
    return caption;
}

static const char *past_spaces(const char *at) {
    while (isspace((unsigned char)*at)) at++;
    return at;
}

/* SIZE_MAX if the text is not such a list. */
static size_t parse_codes(const char *at, int32_t max, size_t most, int32_t *codes) {
    size_t count = 0;
    while (*(at = past_spaces(at))) {
        char *end;
        long code = strtol(at, &end, 10);
        if (end == at || code < 0 || code > max || count == most) return SIZE_MAX;
        codes[count++] = (int32_t)code;
        at = past_spaces(end);
        if (*at && *at++ != ',') return SIZE_MAX;
    }
    return count;
}

size_t field_codes(fields *f, const char *name, int32_t max, size_t most, int32_t **codes) {
    slice text = field_text(f, name);
    *codes = NULL;
    if (!text.size || !*past_spaces(text.data) || f->fault.status != KEEL_OK) return 0;
    *codes = NEW_ARRAY(int32_t, MIN(most, text.size));
    if (!*codes) {
        (void)FAIL_MEMORY(&f->fault, "the audio codes");
        return 0;
    }
    size_t count = parse_codes(text.data, max, most, *codes);
    if (count != SIZE_MAX) return count;
    char what[120];
    snprintf(what, sizeof what, "at most %zu whole numbers from 0 to %d, with commas between them",
             most, max);
    field_refuse(f, name, what);
    return 0;
}

keel_status music_set_field(const music_job *job, size_t song, const char *name, json_t *value,
                            keel_error *err) {
    bool failed = false;
    for (size_t i = 0; i < job->variations; i++)
        failed |= json_object_set(first_take_of(job, song)[i].request, name, value) != 0;
    json_decref(value);
    return failed ? FAIL_MEMORY(err, "the request") : KEEL_OK;
}

keel_status music_set_codes(const music_job *job, size_t song, const char *name,
                            const int32_t *codes, size_t count, keel_error *err) {
    strbuf text = {0};
    for (size_t i = 0; i < count; i++) strbuf_printf(&text, "%s%d", i ? "," : "", codes[i]);
    json_t *value = text.failed ? NULL : json_text(strbuf_slice(&text));
    strbuf_free(&text);
    return music_set_field(job, song, name, value, err);
}
