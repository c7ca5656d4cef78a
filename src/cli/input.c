#include "cli/input.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text_file.h"
#include "cli/parse.h"
#include "os/file.h"
#include "os/terminal.h"
#include "text/utf8.h"

#define REMEDY_ENCODING "save it as UTF-8"
#define MAX_TEXT_BYTES (16 * MIB)
#define MAX_CORPUS_BYTES (256 * MIB)

static void unify_line_ends(strbuf *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->size; at++) {
        if (text->data[at] == '\r' && text->data[at + 1] == '\n') continue;
        text->data[kept++] = text->data[at] == '\r' ? '\n' : text->data[at];
    }
    strbuf_truncate(text, kept);
}

static keel_status check_readable(const char *name, slice text, keel_error *err) {
    size_t valid = strnlen(text.data, utf8_valid_size(text)), line = 1;
    if (valid == text.size) return KEEL_OK;
    for (size_t at = 0; at < valid; at++) line += text.data[at] == '\n';
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_ENCODING,
                "%s is not UTF-8 text: line %zu has the byte 0x%02x", name, line,
                (uint8_t)text.data[valid]);
}

/* The size of the escape that `at` starts with, or 0. */
static size_t read_escape(const char *at, char *meaning) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    if (at[0] != '\\' || !at[1]) return 0;
    if (at[1] == 'x' && isxdigit((uint8_t)at[2]) && isxdigit((uint8_t)at[3])) {
        *meaning = (char)strtol((char[]){at[2], at[3], 0}, NULL, 16);
        return 4;
    }
    const char *letter = strchr(letters, at[1]);
    if (letter) *meaning = meanings[letter - letters];
    return letter ? 2 : 0;
}

static void expand_escapes(strbuf *text) {
    size_t kept = 0, size = text->size;
    for (size_t at = 0; at < size;) {
        char byte = text->data[at];
        size_t taken = read_escape(text->data + at, &byte);
        text->data[kept++] = byte;
        at += MAX(taken, 1);
    }
    strbuf_truncate(text, kept);
}

const char *input_name(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

keel_status read_text_file(const char *path, unsigned rules, strbuf *text, keel_error *err) {
    bool piped = strcmp(path, "-") == 0;
    const char *name = input_name(path);
    size_t limit = rules & TEXT_CORPUS ? MAX_CORPUS_BYTES : MAX_TEXT_BYTES;
    TRY(piped ? file_read_stdin(limit, text, err) : file_read(path, limit, text, err));
    TRY(text_file_decode(name, text, err));
    if (rules & TEXT_FOR_READING) {
        unify_line_ends(text);
        TRY(check_readable(name, strbuf_slice(text), err));
    }
    if ((rules & TEXT_DROP_NEWLINE) && slice_ends_with(strbuf_slice(text), slice_of("\n")))
        strbuf_truncate(text, text->size - 1);
    if (rules & TEXT_ESCAPES) expand_escapes(text);
    return KEEL_OK;
}

keel_status read_text_argument(const char *argument, unsigned rules, strbuf *text,
                               keel_error *err) {
    strbuf_puts(text, argument);
    if (text->failed) return FAIL_MEMORY(err, "the text");
    if (rules & TEXT_ESCAPES) expand_escapes(text);
    return KEEL_OK;
}

unsigned escape_rule(const cli_options *options, bool by_default) {
    const bool *escape = &options->prompt.escape;
    return (option_is_given(options, escape) ? *escape : by_default) ? TEXT_ESCAPES : 0;
}

keel_status read_one_text(const prompt_flags *prompt, unsigned rules, strbuf *text,
                          keel_error *err) {
    int sources = (prompt->text != NULL) + (prompt->file != NULL) + prompt->from_stdin;
    if (sources > 1) return FAIL_USAGE(err, "give only one", "more than one text is given");
    if (sources == 0 && is_terminal(stdin))
        return FAIL_USAGE(err, "give -f FILE or -p TEXT, or pipe it in", "no text is given");
    if (prompt->text) return read_text_argument(prompt->text, rules, text, err);
    return read_text_file(prompt->file ? prompt->file : "-", rules | TEXT_CORPUS, text, err);
}
