/* The console edits the line, and keeps the history. */
#include "cli/line_editor.h"

#include "base/alloc.h"
#include "os/terminal.h"

struct line_editor {
    FILE *screen;
};

keel_status line_editor_create(line_editor **created, keel_error *err) {
    if (!(*created = NEW(line_editor))) return FAIL_MEMORY(err, "the line editor");
    (*created)->screen = is_terminal(stdout) ? stdout : stderr;
    return KEEL_OK;
}

void line_editor_free(line_editor *editor) {
    mem_free(editor);
}

read_outcome line_editor_read(line_editor *editor, strbuf *message) {
    strbuf_truncate(message, 0);
    for (const char *prompt = "> ";; prompt = "... ") {
        fputs(prompt, editor->screen);
        fflush(editor->screen);
        if (!console_read_line(message)) return interrupt_pending() ? READ_INTERRUPTED : READ_END;
        if (message->failed) return READ_MESSAGE;
        /* Text that is waiting already was pasted with this line. */
        if (console_has_typed_text()) continue;
        bool goes_on = slice_ends_with(strbuf_slice(message), slice_of("\\\n"));
        strbuf_truncate(message, message->size - 1 - goes_on);
        if (!goes_on) return READ_MESSAGE;
        strbuf_putc(message, '\n');
    }
}
