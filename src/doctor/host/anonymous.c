#include "doctor/host/anonymous.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "os/environment.h"
#include "os/tree.h"

/* A shorter name is hidden only where it is a whole word. */
enum { DISTINCTIVE_NAME = 5 };

void own_names(char *list, size_t capacity) {
    static const char *const variables[] = {"USER", "LOGNAME", "SUDO_USER", "HOSTNAME"};
    own_identity own = environment_identity();
    add_word(list, capacity, slice_of(own.host));
    add_word(list, capacity, slice_until(slice_of(own.host), "."));
    add_word(list, capacity, slice_of(own.user));
    const char *home = home_folder();
    if (home) add_word(list, capacity, slice_of(base_name(home)));
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = getenv(variables[i]);
        if (name) add_word(list, capacity, slice_of(name));
    }
}

static size_t name_at(slice text, size_t at, const char *names) {
    slice before = {text.data, at}, rest = slice_from(text, at);
    if (slice_ends_with(before, slice_of("/home/")) || slice_ends_with(before, slice_of("/Users/")))
        return slice_until(rest, "/:").size;
    if (slice_ends_with(before, slice_of("\\Users\\"))) return slice_until(rest, "\\/;").size;
    size_t longest = 0;
    for (slice list = slice_of(names), name; take_part(&list, ' ', &name);) {
        if (name.size > rest.size || strncasecmp(rest.data, name.data, name.size) != 0) continue;
        bool is_word = !(at && isalnum((unsigned char)text.data[at - 1])) &&
                       !(name.size < rest.size && isalnum((unsigned char)rest.data[name.size]));
        if (is_word || name.size >= DISTINCTIVE_NAME) longest = MAX(longest, name.size);
    }
    return longest;
}

void append_anonymous(strbuf *out, slice text, const char *names) {
    for (size_t at = 0, size; at < text.size; at += MAX(size, 1)) {
        size = name_at(text, at, names);
        if (size)
            strbuf_puts(out, "NAME");
        else
            strbuf_putc(out, text.data[at]);
    }
}
