/* A preset file. */
#include "cli/preset.h"

#include "fuzz/support/fuzz.h"

static bool is_trimmed_line(const char *text) {
    return !strchr(text, '\n') &&
           (!*text || (!strchr(" \t", *text) && !strchr(" \t", text[strlen(text) - 1])));
}

void fuzz_one(slice input) {
    strbuf text = {0};
    strbuf_append(&text, input.data, input.size);
    preset_list list = {0};
    bool is_whole = passed(presets_parse(text.data, &list, &last_error));
    for (size_t i = 0; is_whole && i < list.count; i++) {
        const preset *p = &list.items[i];
        MUST(*p->name && is_trimmed_line(p->name));
        MUST(!i || p[-1].line < p->line);
        for (size_t k = 0; k < p->count; k++) {
            flag_setting setting = p->settings[k];
            MUST(*setting.name && is_trimmed_line(setting.name) && !strchr(setting.name, '='));
            MUST(is_trimmed_line(setting.value) && !strstr(setting.value, " ;"));
        }
    }
    presets_free(&list);
    strbuf_free(&text);
}
