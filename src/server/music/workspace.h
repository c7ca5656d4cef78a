/* The folder that --takes names. It has a folder of takes for each API key, and under work/ one for
 * each running server, which holds its jobs' uploads and results. */
#pragma once

#include "os/paths.h"
#include "os/tree.h"

enum { MAX_WORKSPACE_PATH = 1024, ID_DIGITS = 24 };

/* Of a job or a take. Later ones sort after earlier ones. */
typedef struct {
    char text[ID_DIGITS + 1];
} id_text;

id_text fresh_id(void);

/* Start from {0}, and close it even after a failure. */
typedef struct {
    const char *root;
    path_text work; /* this server's */
    file_lock lock;
    bool is_locked;
} workspace;

/* It borrows `root`, and clears away the work of servers that were killed. */
keel_status workspace_open(workspace *w, const char *root, keel_error *err);
void workspace_close(workspace *w);

/* The folder of an API key's takes, which need not exist. The key is empty if there are none. */
path_text workspace_takes(const workspace *w, slice key);

/* Has an error name the folder's files without the server's path to them. */
void hide_folder(const char *folder, keel_error *err);

void discard_files_in(const char *folder);

/* Removes a folder with its files. */
void discard_with_files(const char *folder);
