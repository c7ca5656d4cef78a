#include "doctor/formats/log_lines.h"

#include <ctype.h>
#include <utf8proc.h>

#include "text/utf8.h"

/* Ollama lists its whole environment on one line. A longer line is read in parts that overlap. */
enum { MAX_LINE = 8192, OVERLAP = 256, MAX_TAG = 512 };

typedef struct {
    log_line_handler *handle;
    void *user;
    size_t number, size;
    bool has_message;
    char line[MAX_LINE];
} reader;

/* As a terminal, a pager, a web page and JSON show the byte that starts a colour. */
static const char *const ESCAPES[] = {"\033",   "^[",      "\u241b", "\u2190",
                                      "\ufffd", "\\u001b", "\\x1b"};

static const struct {
    const char *written, *meant;
} SPELLINGS[] = {
    {"&quot;", "\""}, {"&#34;", "\""},  {"&#39;", "'"},   {"&#x27;", "'"}, {"&apos;", "'"},
    {"&lt;", "<"},    {"&gt;", ">"},    {"&amp;", "&"},   {"&nbsp;", " "}, {"&#160;", " "},
    {"\\_", "_"},     {"\\[", "["},     {"\\]", "]"},     {"\\*", "*"},    {"\\\"", "\""},
    {"\\u003e", ">"}, {"\u201c", "\""}, {"\u201d", "\""}, {"\u2018", "'"}, {"\u2019", "'"},
    {"\u2011", "-"},  {"**", ""},
};

static void end_line(reader *r) {
    while (r->size && r->line[r->size - 1] == ' ') r->size--;
    r->line[r->size] = '\0';
    if (r->size) r->handle(r->user, (slice){r->line, r->size}, r->number);
    r->size = 0;
    r->has_message = false;
}

/* It is cut at spaces, so that no value is read in part. */
static void make_room(reader *r) {
    size_t size = r->size, end = size, start = size - OVERLAP;
    while (end > size - OVERLAP / 2 && r->line[end - 1] != ' ') end--;
    while (start < end && r->line[start - 1] != ' ') start++;
    char rest[OVERLAP];
    memcpy(rest, r->line + start, size - start);
    r->size = end;
    end_line(r);
    r->size = size - start;
    memcpy(r->line, rest, r->size);
}

static void put(reader *r, slice text) {
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == ' ' && (!r->size || r->line[r->size - 1] == ' ')) continue;
        if (r->size == MAX_LINE - 1) make_room(r);
        r->line[r->size++] = text.data[i];
    }
}

static slice start_of(slice text, size_t size) {
    return (slice){text.data, MIN(text.size, size)};
}

/* How llama.cpp, Ollama and the kernel begin their lines. */
static bool starts_message(slice text) {
    text = start_of(text, 64);
    int number;
    if (take_text(&text, "Device ")) return take_number(&text, &number) && take_text(&text, ":");
    if (take_text(&text, "[")) {
        text = slice_from(text, slice_while(text, " ").size);
        return take_number(&text, &number) && take_text(&text, ".") &&
               slice_while(text, DIGITS).size == 6;
    }
    if (take_text(&text, "ggml_") || take_text(&text, "llama_") || take_text(&text, "llm_") ||
        take_text(&text, "load_")) {
        text = slice_from(text, slice_while(text, LETTERS "_").size);
        return take_text(&text, ":");
    }
    return take_text(&text, "time=20") || take_text(&text, "CUDA error") ||
           take_text(&text, "ROCm error");
}

/* A paste may have lost the escape byte, and then only a colour is safe to drop. */
static bool take_colour(slice *rest) {
    slice text = *rest;
    bool has_escape = false;
    for (size_t i = 0; i < COUNT_OF(ESCAPES) && !has_escape; i++)
        has_escape = take_text(&text, ESCAPES[i]);
    if (!take_text(&text, "[")) return false;
    slice settings = slice_while(start_of(text, 32), DIGITS ";?");
    text = slice_from(text, settings.size);
    if (!slice_while(start_of(text, 1), has_escape ? LETTERS : settings.size ? "m" : "").size)
        return false;
    *rest = slice_from(text, 1);
    return true;
}

/* Only tags that pages put around code: logs have words such as <unk> of their own. */
static bool take_tag(reader *r, slice *rest) {
    slice text = start_of(*rest, MAX_TAG);
    if (!take_text(&text, "</") && !take_text(&text, "<")) return false;
    slice name = slice_while(text, LETTERS);
    bool is_block = has_word("br p div pre li tr blockquote", name);
    if (!is_block && !has_word("span code a b i em strong td", name)) return false;
    text = slice_from(text, slice_until(text, "<>\n").size);
    if (!take_text(&text, ">")) return false;
    if (is_block) end_line(r);
    *rest = slice_from(*rest, (size_t)(text.data - rest->data));
    return true;
}

static bool take_spelling(reader *r, slice *rest) {
    for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++) {
        if (SPELLINGS[i].written[0] != rest->data[0] || !take_text(rest, SPELLINGS[i].written))
            continue;
        put(r, slice_of(SPELLINGS[i].meant));
        return true;
    }
    /* JSON's line break, but not the one in C:\nvidia. */
    slice text = *rest;
    if (!take_text(&text, "\\n") ||
        (text.size && islower((unsigned char)*text.data) && !starts_message(text)))
        return false;
    end_line(r);
    *rest = text;
    return true;
}

static void take_character(reader *r, slice *rest) {
    uint32_t code = (unsigned char)rest->data[0];
    size_t size = code < 0x80 ? 1 : MAX(utf8_decode(*rest, &code), 1);
    utf8proc_category_t kind = utf8proc_category((utf8proc_int32_t)code);
    if (code == '\n' || code == '\r' || kind == UTF8PROC_CATEGORY_ZL ||
        kind == UTF8PROC_CATEGORY_ZP)
        end_line(r);
    else if (code == '\t' || kind == UTF8PROC_CATEGORY_ZS)
        put(r, slice_of(" "));
    else if (code && code != '\033' && kind != UTF8PROC_CATEGORY_CF)
        put(r, start_of(*rest, size));
    r->number += code == '\n';
    *rest = slice_from(*rest, size);
}

void log_read_lines(slice text, log_line_handler *handle, void *user) {
    reader r = {handle, user, .number = 1};
    while (text.size) {
        if ((!r.size || r.line[r.size - 1] == ' ') && starts_message(text)) {
            if (r.has_message) end_line(&r);
            r.has_message = true;
        }
        unsigned char first = (unsigned char)text.data[0];
        if (isalnum(first) || first == ' ' ||
            !(take_colour(&text) || take_tag(&r, &text) || take_spelling(&r, &text)))
            take_character(&r, &text);
    }
    end_line(&r);
}
