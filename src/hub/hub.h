/* Gets a model from the Hugging Face Hub, through the cache that huggingface_hub uses too.
 * docs/guides/downloads.md lists the environment variables that it reads. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "base/strbuf.h"

/* Files that are of use only together. */
typedef struct {
    const char *quant;        /* the QUANT that asks for it */
    const char *const *files; /* ending in NULL */
} hub_set;

/* Files that are published beside a model, and add to it. */
typedef enum { COMPANION_PROJECTOR, COMPANION_MTP, COMPANION_COUNT } companion_kind;

typedef struct {
    const char *model;   /* "OWNER/REPO", "OWNER/REPO:QUANT", or an address on the Hub */
    const char *file;    /* a GGUF's exact path in the repository, which overrides QUANT; or NULL */
    const char *token;   /* NULL takes HF_TOKEN, or the token that `hf auth login` stored */
    bool offline;        /* use only the cache; HF_HUB_OFFLINE does the same */
    bool tokenizer_only; /* so a GGUF file is fetched even if keel cannot run it */
    int threads;         /* for a conversion; zero means usable_cores() */
    /* Each that is not NULL gains the local path of that companion, if the repository has one. */
    strbuf *companions[COMPANION_COUNT];
    /* Called several times a second even while the server is silent, so that it can cancel. `total`
     * is zero while keel waits for something that has no size. */
    progress_handler progress;
} hub_request;

/* Appends to `path` the local path of a GGUF file (of a split model, the first shard), after
 * downloading what the cache lacks. A repository that has only safetensors is converted, once.
 * A GGUF file that keel cannot use is refused from its header. */
keel_status hub_get_model(const hub_request *request, strbuf *path, keel_error *err);

/* The same for the first of `sets` that the repository has whole, among those of QUANT if that is
 * given. `sets` ends with one that has no files. Appends the local folder. */
keel_status hub_get_set(const hub_request *request, const hub_set *sets, strbuf *path,
                        const hub_set **set, keel_error *err);
