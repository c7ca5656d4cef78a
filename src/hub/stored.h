/* The models that are on this machine already, whichever program stored them. Finding them reads
 * only names and small files, and changes nothing. */
#pragma once

#include "base/error.h"

typedef enum {
    STORE_FOLDER,
    STORE_KEEL,         /* Hugging Face's cache, where keel fetched or converted it */
    STORE_HUGGING_FACE, /* that cache, where another program did */
    STORE_OLLAMA,
    STORE_LM_STUDIO,
    STORE_LLAMA_CPP, /* the folder of files that it kept before it shared Hugging Face's cache */
} model_store;

const char *store_name(model_store store);

/* A flag without its dashes, and its value. */
typedef struct {
    const char *name;
    char *value;
} stored_setting;

typedef struct {
    char *name; /* no other model of its list has it */
    char *path; /* of a GGUF file, or its first shard */
    model_store store;
    uint64_t bytes;   /* of all its shards */
    int64_t modified; /* in seconds since 1970 */
    /* What was stored with it: a projector, an MTP file, and a Modelfile's settings. */
    stored_setting *settings;
    size_t setting_count, setting_capacity;
} stored_model;

/* Start from {0}, and free it even after a failure. */
typedef struct {
    stored_model *models;
    size_t count, capacity;
} stored_list;

/* Adds the models of every store, sorted by name. What cannot be read is passed over. */
keel_status stored_list_all(stored_list *list, keel_error *err);

/* Adds those of one folder, named as llama-server names them: a file by its name without ".gguf",
 * and a subfolder's model by the subfolder's. */
keel_status stored_list_folder(stored_list *list, const char *folder, keel_error *err);

void stored_model_free(stored_model *m);
void stored_list_free(stored_list *list);

/* Refuses all but those of STORE_KEEL, with the command that would delete the model. */
keel_status stored_check_removable(const stored_model *m, keel_error *err);

/* Deletes it, and whatever keel fetched that no other model then needs. Adds their sizes to
 * `freed`. */
keel_status stored_remove(const stored_model *m, uint64_t *freed, keel_error *err);

/* Case does not matter. A name may lack its tag if that is "latest", or if only one model then
 * matches. NULL if there is none. */
const stored_model *stored_find(const stored_list *list, const char *name);

/* For a name that stored_find did not find: an error if that is because several models match. */
keel_status stored_refuse_ambiguous(const stored_list *list, const char *name, keel_error *err);
