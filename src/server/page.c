#include "server/page.h"

#include "server/page_files.h"

static const char *content_type(slice path) {
    if (slice_ends_with(path, slice_of(".js"))) return "text/javascript; charset=utf-8";
    if (slice_ends_with(path, slice_of(".css"))) return "text/css; charset=utf-8";
    if (slice_ends_with(path, slice_of(".woff2"))) return "font/woff2";
    return slice_ends_with(path, slice_of(".svg")) ? "image/svg+xml" : "text/html; charset=utf-8";
}

bool page_find(const char *path, page_file *file) {
    for (const embedded_file *each = page_files; each->path; each++) {
        if (strcmp(path, each->path) != 0) continue;
        *file = (page_file){content_type(slice_of(path)),
                            {each->start, (size_t)(each->end - each->start)}};
        return true;
    }
    return false;
}
