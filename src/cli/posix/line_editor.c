#include "cli/line_editor.h"

#include <histedit.h>
#include <wchar.h>

#include "base/alloc.h"
#include "os/terminal.h"

enum { HISTORY_SIZE = 1000 };

/* While this mode is on, a terminal puts marks round pasted text. */
#define MARK_PASTES_ON "\033[?2004h"
#define MARK_PASTES_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

struct line_editor {
    EditLine *line;
    History *history;
    FILE *screen;
    bool continuing;
};

static char *prompt_of(EditLine *line) {
    line_editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor->continuing ? "... " : "> ";
}

static unsigned char insert_newline(EditLine *line, wint_t key) {
    (void)key;
    return el_winsertstr(line, L"\n") == 0 ? CC_REFRESH : CC_ERROR;
}

static unsigned char insert_paste(EditLine *line, wint_t key) {
    (void)key;
    size_t matched = 0;
    for (wchar_t next; PASTE_END[matched] && el_wgetc(line, &next) == 1;) {
        matched = next == PASTE_END[matched] ? matched + 1 : next == PASTE_END[0];
        if (!matched) el_winsertstr(line, (wchar_t[]){next == L'\r' ? L'\n' : next, 0});
    }
    return CC_REFRESH;
}

static void bind_keys(EditLine *line) {
    static const char *const keys[][2] = {
        {PASTE_START, "keel-paste"},   {"\033\n", "keel-newline"},
        {"\033\r", "keel-newline"},    {"^R", "em-inc-search-prev"},
        {"^W", "ed-delete-prev-word"}, {"\033[3~", "ed-delete-next-char"},
        {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"},
        {"\033[1;5D", "ed-prev-word"}, {"\033[1;5C", "em-next-word"},
        {"\t", "ed-insert"},
    };
    el_set(line, EL_EDITOR, "emacs");
    el_wset(line, EL_ADDFN, L"keel-paste", L"Insert pasted text", insert_paste);
    el_wset(line, EL_ADDFN, L"keel-newline", L"Insert a newline", insert_newline);
    for (size_t i = 0; i < COUNT_OF(keys); i++) el_set(line, EL_BIND, keys[i][0], keys[i][1], NULL);
}

keel_status line_editor_create(line_editor **created, keel_error *err) {
    terminal_use_utf8();
    line_editor *editor = NEW(line_editor);
    if (editor) {
        editor->screen = is_terminal(stdout) ? stdout : stderr;
        editor->line = el_init("keel", stdin, editor->screen, stderr);
        editor->history = history_init();
    }
    if (!editor || !editor->line || !editor->history) {
        line_editor_free(editor);
        return FAIL_MEMORY(err, "the line editor");
    }
    history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_SIZE);
    history(editor->history, &(HistEvent){0}, H_SETUNIQUE, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt_of);
    el_set(editor->line, EL_SIGNAL, 1);
    bind_keys(editor->line);
    el_source(editor->line, NULL);
    *created = editor;
    return KEEL_OK;
}

void line_editor_free(line_editor *editor) {
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_end(editor->history);
    mem_free(editor);
}

static const char *read_line(line_editor *editor) {
    bool marks = is_terminal(editor->screen);
    if (marks) fputs(MARK_PASTES_ON, editor->screen);
    /* Before the prompt shows, so that keys typed at once are not echoed twice or lost. */
    el_set(editor->line, EL_PREP_TERM, 1);
    const char *line = el_gets(editor->line, &(int){0});
    el_set(editor->line, EL_PREP_TERM, 0);
    fprintf(editor->screen, "%s%s", marks ? MARK_PASTES_OFF : "", line ? "" : "\n");
    fflush(editor->screen);
    return line;
}

read_outcome line_editor_read(line_editor *editor, strbuf *message) {
    strbuf_truncate(message, 0);
    editor->continuing = false;
    do {
        const char *line = read_line(editor);
        if (!line) return interrupt_pending() ? READ_INTERRUPTED : READ_END;
        slice text = slice_of(line);
        editor->continuing = slice_ends_with(text, slice_of("\\\n"));
        size_t ending = editor->continuing + slice_ends_with(text, slice_of("\n"));
        strbuf_append(message, text.data, text.size - ending);
        if (editor->continuing) strbuf_putc(message, '\n');
    } while (editor->continuing);
    if (message->size) history(editor->history, &(HistEvent){0}, H_ENTER, message->data);
    return READ_MESSAGE;
}
