#include "text/reply/forms.h"

#include <ctype.h>

static slice after(slice text, size_t size) {
    return (slice){text.data + size, text.size - size};
}

static verdict match_name(const reply_plan *plan, const char *rest_of_form, slice text) {
    verdict best = DIFFERS;
    for (size_t i = 0; i < plan->tool_count; i++) {
        slice name = slice_of(plan->tools[i].name);
        verdict each = slice_starts_with(name, text) ? MAY_MATCH
                       : slice_starts_with(text, name)
                           ? match_form(plan, rest_of_form, after(text, name.size))
                           : DIFFERS;
        best = MAX(best, each);
    }
    return best;
}

verdict match_form(const reply_plan *plan, const char *form, slice text) {
    for (; *form; form++) {
        if (!text.size) return MAY_MATCH;
        if (*form == '@') return match_name(plan, form + 1, text);
        size_t size = 0;
        if (*form == ' ')
            while (size < MIN(text.size, MAX_GAP) &&
                   (text.data[size] == ' ' || text.data[size] == '\n'))
                size++;
        else if (*form == '#' ? isascii(*text.data) && isalnum(*text.data) : *form == *text.data)
            size = 1;
        else
            return DIFFERS;
        text = after(text, size);
    }
    return MATCHES;
}
