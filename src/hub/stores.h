/* For the files that each read one kind of store. */
#pragma once

#include "hub/file_names.h"
#include "hub/stored.h"

/* As folder_names, but a folder that cannot be read is empty. */
keel_status store_read_folder(const char *folder, strbuf *names, keel_error *err);

/* `added` is NULL if the file is gone, or the list has it under that name already. It is valid
 * until the next call. */
keel_status stored_add(stored_list *list, const char *name, const char *path, model_store store,
                       stored_model **added, keel_error *err);
keel_status stored_set(stored_model *m, const char *name, const char *value, keel_error *err);

/* Adds the models among the sorted `files` of `folder`, with their companions. They are named
 * GROUP:TYPE, or GROUP alone for the only model of a plain folder. */
keel_status stored_add_group(stored_list *list, const char *group, const char *folder,
                             const hub_listing *files, model_store store, keel_error *err);

/* Points `settings` at the repository in this folder of its cache. False if it is none. */
bool enter_repository(hub_settings *settings, const char *folder_name);

keel_status list_hub_caches(stored_list *list, keel_error *err);
keel_status list_ollama(stored_list *list, keel_error *err);
keel_status list_lm_studio(stored_list *list, keel_error *err);
keel_status list_llama_cpp(stored_list *list, keel_error *err);
keel_status list_folder_of(stored_list *list, const char *folder, model_store store,
                           keel_error *err);
