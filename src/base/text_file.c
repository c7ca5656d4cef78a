#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>

#define REMEDY_ENCODING "save it as UTF-8"

static keel_status convert_utf16(const char *name, const strbuf *bytes, strbuf *text,
                                 keel_error *err) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_ENCODING,
                    "cannot convert %s from UTF-16: %s", name, strerror(errno));
    char *next = bytes->data, chunk[4096];
    size_t left = bytes->size;
    for (bool is_valid = true; left && is_valid;) {
        char *end = chunk;
        size_t room = sizeof chunk;
        is_valid = iconv(converter, &next, &left, &end, &room) != (size_t)-1 || errno == E2BIG;
        strbuf_append(text, chunk, (size_t)(end - chunk));
    }
    iconv_close(converter);
    if (text->failed) return FAIL_MEMORY(err, name);
    /* UTF-32 starts with the same mark, and then shows itself by its zeros. */
    if (strlen(strbuf_string(text)) < text->size)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_ENCODING,
                    "%s starts as UTF-16, but is not valid UTF-16 text: it has a NUL", name);
    if (left)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_ENCODING,
                    "%s starts as UTF-16, but is not valid UTF-16 at byte %zu", name,
                    bytes->size - left);
    return KEEL_OK;
}

slice without_byte_order_mark(slice text) {
    slice mark = slice_of("\xef\xbb\xbf");
    return slice_starts_with(text, mark) ? (slice){text.data + mark.size, text.size - mark.size}
                                         : text;
}

keel_status text_file_decode(const char *name, strbuf *contents, keel_error *err) {
    slice bytes = strbuf_slice(contents), text = without_byte_order_mark(bytes);
    if (text.size < bytes.size) {
        memmove(contents->data, text.data, text.size);
        strbuf_truncate(contents, text.size);
    } else if (slice_starts_with(bytes, slice_of("\xff\xfe")) ||
               slice_starts_with(bytes, slice_of("\xfe\xff"))) {
        strbuf utf16 = *contents;
        *contents = (strbuf){0};
        keel_status status = convert_utf16(name, &utf16, contents, err);
        strbuf_free(&utf16);
        return status;
    }
    return KEEL_OK;
}
