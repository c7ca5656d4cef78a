#include "cli/preset.h"

#include "base/alloc.h"

#define BLANKS " \t"
#define REMEDY_LINE "write [NAME] to start a model's section, and then lines such as c = 4096"

static char *trim(char *text) {
    text += strspn(text, BLANKS);
    size_t size = strlen(text);
    while (size && strchr(BLANKS, text[size - 1])) text[--size] = '\0';
    return text;
}

/* A ; or # inside a word is part of it, as in a path or a rule of -ot. */
static char *without_comment(char *line) {
    char *at = line = trim(line);
    const char *word_ends = *line == '[' ? BLANKS "]" : BLANKS;
    while (*at && !(strchr(";#", *at) && (at == line || strchr(word_ends, at[-1])))) at++;
    *at = '\0';
    return trim(line);
}

static keel_status add_section(preset_list *list, const char *name, size_t line, keel_error *err) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return FAIL(err, KEEL_ERROR_FORMAT, "join the two sections",
                        "[%.200s] was on line %zu already", name, list->items[i].line);
    if (list->count == MAX_PRESETS)
        return FAIL(err, KEEL_ERROR_LIMIT, "give fewer", "there are more than %d sections",
                    MAX_PRESETS);
    if (!RESERVE(list->items, list->capacity, list->count + 1))
        return FAIL_MEMORY(err, "the presets");
    list->items[list->count++] = (preset){.name = name, .line = line};
    return KEEL_OK;
}

static keel_status add_setting(preset *p, flag_setting setting, keel_error *err) {
    if (p->count == MAX_PRESET_SETTINGS)
        return FAIL(err, KEEL_ERROR_LIMIT, "give fewer", "a section has more than %d settings",
                    MAX_PRESET_SETTINGS);
    if (!RESERVE(p->settings, p->capacity, p->count + 1)) return FAIL_MEMORY(err, "the presets");
    p->settings[p->count++] = setting;
    return KEEL_OK;
}

static keel_status parse_line(preset_list *list, char *line, size_t number, keel_error *err) {
    if (!*line) return KEEL_OK;
    char *last = line + strlen(line) - 1, *equals = strchr(line, '=');
    if (*line == '[' && *last == ']') {
        *last = '\0';
        const char *name = trim(line + 1);
        return *name ? add_section(list, name, number, err)
                     : FAIL(err, KEEL_ERROR_FORMAT, REMEDY_LINE, "the section has no name");
    }
    if (*line == '[' || !equals || equals == line)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_LINE, "it is no section and no setting");
    *equals = '\0';
    flag_setting setting = {trim(line), trim(equals + 1)};
    if (strcmp(setting.name, "version") == 0) return KEEL_OK; /* llama-server reads none either */
    if (!list->count) TRY(add_section(list, "default", number, err));
    return add_setting(&list->items[list->count - 1], setting, err);
}

keel_status presets_parse(char *text, preset_list *list, keel_error *err) {
    for (size_t number = 1; text; number++) {
        char *line = text;
        if ((text = strchr(text, '\n'))) *text++ = '\0';
        keel_status status = parse_line(list, without_comment(line), number, err);
        if (status == KEEL_OK) continue;
        error_prefix(err, "line %zu", number);
        return status;
    }
    return KEEL_OK;
}

void presets_free(preset_list *list) {
    for (size_t i = 0; i < list->count; i++) mem_free(list->items[i].settings);
    mem_free(list->items);
}

const char *preset_value(const preset *p, const char *keys) {
    for (size_t i = p->count; i-- > 0;)
        if (has_word(keys, slice_of(p->settings[i].name))) return p->settings[i].value;
    return NULL;
}
