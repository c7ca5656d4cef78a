/* Reads messages from the terminal, with editing and history. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

typedef struct line_editor line_editor;

keel_status line_editor_create(line_editor **created, keel_error *err);
void line_editor_free(line_editor *editor);

typedef enum { READ_MESSAGE, READ_INTERRUPTED, READ_END } read_outcome;

/* Replaces `message`. It runs over several lines if they were pasted together, or if a line ends
 * in a backslash or Alt-Enter. */
read_outcome line_editor_read(line_editor *editor, strbuf *message);
