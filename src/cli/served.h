/* Opens and loads a catalog's models for the server, and keeps account of their memory. */
#pragma once

#include "cli/catalog.h"
#include "os/thread.h"
#include "server/service.h"

/* Start from {0}, with the catalog open and a lock. */
typedef struct {
    catalog models;
    const char *keys; /* as in access_rules */
    monitor *lock;  /* over the rest, and the opening of devices: the music's thread shares both */
    size_t changes; /* counts the models that were loaded or unloaded */
    /* The host's memory. The system counts neither mapped weights nor a KV cache that has yet to
     * fill as taken, so what the loaded models may take is set against what was free before. */
    uint64_t free_before, promised;
} model_loader;

model_source loader_source(model_loader *loader);

/* Of the host's memory, what has not been promised. Hold the lock. */
uint64_t loader_memory_left(model_loader *loader);

/* The requests that one model runs at once. */
size_t sequences_of(const serve_flags *flags);
