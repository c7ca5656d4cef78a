/* One model, and what the routes need to serve it. */
#pragma once

#include "embed/embed.h"
#include "generate/plan.h"
#include "hub/stored.h"
#include "server/infill.h"
#include "server/worker.h"

/* All of it is borrowed from its source. */
typedef struct {
    void *own; /* the source's */
    const gguf_file *file;
    const model *model;
    const tokenizer *vocab;
    vision *eyes;              /* or NULL */
    embedder *embedder;        /* or NULL; with one, there is no engine and no worker */
    const chat_template *chat; /* or NULL */
    slice chat_source;
    const json_t *defaults;  /* an object of the request fields that the flags set */
    const json_t *variables; /* for the template */
    const json_t *opening;   /* the messages that start every conversation */
    size_t queue_limit;
    size_t context;    /* that the flags ask for, or zero */
    bool show_control; /* tokens, in answers */
    bool prefill;      /* a last message from the assistant is the start of the answer */
    bool suffix_first; /* in the prompt for /infill */

    /* Once it is loaded. */
    engine *engine;
    const char *devices; /* for people to read */
    uint64_t bytes, gpu_bytes;
} served_model;

/* Where models come from. Only the thread that tends the registry calls `fits` and `load`, or
 * closes a loaded model. Any thread may call the others. */
typedef struct {
    keel_status (*list)(void *user, stored_list *list, keel_error *err);
    /* NULL if no model of the list goes by that name. */
    const stored_model *(*find)(void *user, const stored_list *list, const char *name);
    /* Reads all but the weights. Only with `to_load` may it download. Close it either way. */
    keel_status (*open)(void *user, const char *name, bool to_load, served_model *m,
                        keel_error *err);
    /* Whether the models that are loaded leave it all the memory that it wants. It fails for one
     * that could not be loaded even without them. */
    keel_status (*fits)(void *user, served_model *m, bool *fits, keel_error *err);
    keel_status (*load)(void *user, served_model *m, keel_error *err);
    void (*close)(void *user, served_model *m);
    void *user;
} model_source;

/* Nothing in it changes once it has started, so any number of threads may use it. */
typedef struct {
    const model_source *source;
    const char *name;
    served_model served;
    generator generator;
    infill_tokens infill;
    worker *worker;    /* NULL until it has started */
    struct slot *slot; /* the registry's */
} service;

/* It borrows `source` and `name`. */
keel_status service_open(const model_source *source, const char *name, bool to_load,
                         service **opened, keel_error *err);

/* Loads the weights, and starts the worker. */
keel_status service_start(service *v, keel_error *err);

void service_close(service *v); /* NULL does nothing */

/* Once it has started, these speak for its worker or its embedder. */
engine_limits service_limits(const service *v);
void service_halt(service *v, const keel_error *reason);
keel_status service_health(service *v, keel_error *err);
worker_figures service_measure(service *v);

/* In Ollama's word: "completion" or "embedding"; or else "rerank". */
const char *service_capability(const service *v);

bool service_has_tools(const service *v);
