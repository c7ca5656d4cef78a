#include "music/acestep/yaml.h"

#include "music/acestep/brief.h"

enum { FOLD_AFTER_COLUMN = 80 };

static bool reads_as_keyword(const char *line) {
    static const char *const keywords[] = {
        "no",  "No",   "NO",   "yes",  "Yes",   "YES",   "on",    "On",   "ON",   "off",  "Off",
        "OFF", "true", "True", "TRUE", "false", "False", "FALSE", "null", "Null", "NULL", "~"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(line, keywords[i]) == 0) return true;
    return false;
}

static bool needs_quotes(const strbuf *words) {
    const char *line = strbuf_string(words);
    if (!words->size || strchr("#,[]{}&*!|>'\"%@`", line[0])) return true;
    if (strchr("?-", line[0]) && (!line[1] || line[1] == ' ')) return true;
    return strncmp(line, "---", 3) == 0 || strncmp(line, "...", 3) == 0 || strstr(line, ": ") ||
           strstr(line, " #") || line[words->size - 1] == ':' || reads_as_keyword(line);
}

void ace_yaml_put(strbuf *yaml, const char *key, slice value) {
    strbuf words = {0};
    ace_append_words(&words, value);
    const char *quote = needs_quotes(&words) ? "'" : "";
    strbuf_printf(yaml, "%s: %s", key, quote);
    size_t column = strlen(key) + 2 + strlen(quote);
    for (size_t i = 0; i < words.size; i++) {
        char byte = words.data[i];
        if (byte == ' ' && column > FOLD_AFTER_COLUMN) {
            strbuf_puts(yaml, "\n ");
            column = 1;
        } else if (byte == *quote) {
            strbuf_putc(yaml, byte);
            column++;
        }
        strbuf_putc(yaml, byte);
        column += (byte & 0xc0) != 0x80;
    }
    strbuf_printf(yaml, "%s\n", quote);
    yaml->failed |= words.failed;
    strbuf_free(&words);
}

void ace_yaml_unfold(slice folded, strbuf *value) {
    strbuf words = {0};
    ace_append_words(&words, folded);
    bool quoted = words.size > 1 && words.data[0] == '\'' && words.data[words.size - 1] == '\'';
    for (size_t i = quoted; i < words.size - quoted; i++) {
        strbuf_putc(value, words.data[i]);
        i += quoted && words.data[i] == '\'' && words.data[i + 1] == '\'';
    }
    value->failed |= words.failed;
    strbuf_free(&words);
}
