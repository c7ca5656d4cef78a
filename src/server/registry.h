/* Which models are loaded. Requests hold a model while they use it, and wait in line for one that
 * is not loaded. One thread tends the registry: it alone loads and unloads, one model at a time,
 * and never unloads one that is held. Models are known by their names in the source's list. */
#pragma once

#include "server/service.h"

typedef struct {
    model_source source;
    const char *only_model; /* the name of a server's one model, or NULL if it has several */
    size_t most_loaded;     /* zero for no limit */
    size_t most_waiting;    /* requests, for all models together */
    double idle_seconds;    /* after which a model sleeps; negative for never */
    bool autoload;
} registry_options;

typedef struct registry registry;

/* It borrows the options. */
keel_status registry_create(const registry_options *options, registry **created, keel_error *err);

/* Once nothing is held or waited for. NULL does nothing. */
void registry_free(registry *r);

/* For the thread that tends it */

/* Loads or unloads one model, or else waits for up to `seconds`, or for a signal. */
void registry_tend(registry *r, double seconds);

keel_status registry_load(registry *r, const char *name, keel_error *err);

/* Requests that wait for a model, now or later, fail with `reason`. With `halts`, so do those that
 * are generating. */
void registry_close(registry *r, const keel_error *reason, bool halts);

/* For any thread */

/* Waits on `news` until the model is loaded, unless the socket `peer` hangs up first. `err` tells
 * why it gives no model. */
typedef enum { HOLD_GIVEN, HOLD_QUEUE_FULL, HOLD_FAILED } hold_result;
hold_result registry_hold(registry *r, const char *name, wakeup news, int peer, service **held,
                          keel_error *err);
void registry_release(service *held);

/* A hold that loads nothing, and does not count as a use. NULL if the model is not loaded. */
service *registry_peek(registry *r, const char *name);

/* The same, but a model that is not loaded is opened for the caller, with no engine. Only one such
 * is open at a time. */
keel_status registry_inspect(registry *r, const char *name, service **seen, keel_error *err);
void registry_end_peek(registry *r, service *seen); /* for either; NULL does nothing */

/* The model goes once its answers have ended. */
void registry_unload(registry *r, const char *name);

/* Replaces the options' idle_seconds for a held model, until it is unloaded. */
void registry_set_idle_time(service *held, double seconds);

/* For the music's thread: its weights are a guest in the same memory */

typedef enum { GUEST_ABSENT, GUEST_IDLE, GUEST_BUSY, GUEST_ALONE } guest_state;

/* False if the guest must unload and become absent, because a model lacks room; or, for
 * GUEST_ALONE, while models have yet to go. None is loaded until the guest leaves that state.
 * `news` is signalled when the answer may have changed. */
bool registry_set_guest(registry *r, guest_state state, wakeup news);
bool registry_has_loaded(registry *r);

typedef enum { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED, MODEL_SLEEPING } model_status;

typedef struct {
    model_status status;
    bool has_failed;      /* the last time that it was to be loaded */
    engine_limits limits; /* from the last time that it was loaded, or zeros */
    double seconds_left;  /* until a loaded model sleeps, or INFINITY */
} model_state;

model_state registry_state(registry *r, const char *name);
