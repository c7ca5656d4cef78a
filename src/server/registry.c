#include "server/registry.h"

#include <math.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/thread.h"

/* Made at a model's first request, and kept. */
typedef struct slot {
    struct slot *next;
    registry *r;
    char *name;
    service *loaded;
    size_t holds;
    bool must_unload, is_asleep, has_failed;
    double last_use, idle_seconds;
    engine_limits limits;
} slot;

typedef struct waiter {
    struct waiter *next;
    slot *wanted;
    wakeup news;
    service *given;
    keel_error failure;
} waiter;

struct registry {
    const registry_options *options;
    wakeup chores;
    monitor *inspection;
    /* The tender's own: the next model to load, opened first so that a bad file evicts nothing. */
    service *next;
    monitor *lock; /* over the rest, and the slots; never held through a call of the source */
    slot *slots;
    waiter *waiters; /* oldest first */
    size_t loaded_count;
    bool next_lacks_room, next_lacks_memory;
    slot *victim; /* takes no new requests, or a busy server could keep `next` waiting for good */
    keel_error closure;
    guest_state guest;
    wakeup guest_news;
    bool guest_must_go, is_vacant;
};

keel_status registry_create(const registry_options *options, registry **created, keel_error *err) {
    registry *r = NEW(registry);
    if (!r) return FAIL_MEMORY(err, "the server");
    *r = (registry){.options = options, .inspection = monitor_create(), .lock = monitor_create()};
    keel_status status = wakeup_open(&r->chores, err);
    if (!r->inspection || !r->lock) status = FAIL_MEMORY(err, "the server");
    if (status == KEEL_OK)
        *created = r;
    else
        registry_free(r);
    return status;
}

void registry_free(registry *r) {
    if (!r) return;
    service_close(r->next);
    for (slot *s = r->slots, *after; s; s = after) {
        after = s->next;
        service_close(s->loaded);
        mem_free(s->name);
        mem_free(s);
    }
    wakeup_close(r->chores);
    monitor_free(r->inspection);
    monitor_free(r->lock);
    mem_free(r);
}

/* Slots and waiters, under the lock */

static slot *find_slot(const registry *r, const char *name) {
    slot *s = r->slots;
    while (s && strcmp(s->name, name) != 0) s = s->next;
    return s;
}

static slot *add_slot(registry *r, const char *name) {
    slot *s = NEW(slot);
    if (s) *s = (slot){.next = r->slots, .r = r, .name = mem_strdup(name)};
    if (s && s->name) return r->slots = s;
    mem_free(s);
    return NULL;
}

static waiter **link_to(registry *r, const waiter *w) {
    waiter **link = &r->waiters;
    while (*link && *link != w) link = &(*link)->next;
    return link;
}

static bool is_answered(const waiter *w) {
    return w->given || w->failure.status != KEEL_OK;
}

/* Gives each waiter its model if that takes requests, or else `failure` if it wants `failed`. */
static void answer_waiters(registry *r, const slot *failed, const keel_error *failure) {
    for (waiter **link = &r->waiters, *w; (w = *link);) {
        slot *s = w->wanted;
        if (s->loaded && !s->must_unload && s != r->victim) {
            w->given = s->loaded;
            s->holds++;
        } else {
            w->failure = s == failed ? *failure : r->closure;
        }
        if (!is_answered(w)) {
            link = &w->next;
            continue;
        }
        *link = w->next;
        wakeup_signal(w->news);
    }
}

static void spare_victim(registry *r) {
    r->victim = NULL;
    answer_waiters(r, NULL, NULL);
}

/* The tender. Each chore takes and leaves with the lock, but lets go of it meanwhile. */

static double seconds_left(const slot *s) {
    if (s->idle_seconds < 0) return INFINITY;
    return s->holds ? s->idle_seconds : s->last_use + s->idle_seconds - clock_seconds();
}

static void unload(registry *r, slot *s, const char *reason) {
    service *v = s->loaded;
    s->loaded = NULL;
    s->is_asleep = !s->must_unload;
    s->must_unload = false;
    r->loaded_count--;
    r->next_lacks_room = false;
    if (r->victim == s) r->victim = NULL;
    monitor_leave(r->lock);
    service_close(v);
    log_line(LOG_INFO, "unloaded %s%s", s->name, reason);
    monitor_enter(r->lock);
}

static bool unload_one_that_is_due(registry *r) {
    for (slot *s = r->slots; s; s = s->next) {
        if (!s->loaded || s->holds || (!s->must_unload && seconds_left(s) > 0)) continue;
        unload(r, s, s->must_unload ? "" : ", which was idle");
        return true;
    }
    return false;
}

static bool goes_before(const slot *a, const slot *b) {
    return !a->holds != !b->holds ? !a->holds : a->last_use < b->last_use;
}

/* False if all are held. */
static bool evict(registry *r) {
    slot *first = NULL;
    for (slot *s = r->slots; s; s = s->next)
        if (s->loaded && (!first || goes_before(s, first))) first = s;
    bool is_first_free = first && !first->holds;
    if (r->next_lacks_memory && r->guest && (r->guest == GUEST_IDLE || !is_first_free)) {
        if (!r->guest_must_go) wakeup_signal(r->guest_news);
        r->guest_must_go = true;
        if (r->guest == GUEST_IDLE) return false;
    }
    if (is_first_free) {
        first->must_unload = true;
        unload(r, first, ", to make room");
        return true;
    }
    if (!r->victim && (r->victim = first))
        log_line(LOG_INFO, "%s waits for %s to finish its answers", r->next->name, first->name);
    return false;
}

static void readmit_guest(registry *r) {
    if (r->guest_must_go) wakeup_signal(r->guest_news);
    r->guest_must_go = false;
}

static void drop_next(registry *r) {
    readmit_guest(r);
    service *v = r->next;
    r->next = NULL;
    r->next_lacks_room = false;
    spare_victim(r);
    monitor_leave(r->lock);
    service_close(v);
    monitor_enter(r->lock);
}

static keel_status open_next(registry *r, slot *s, keel_error *err) {
    monitor_leave(r->lock);
    if (!r->options->only_model) log_line(LOG_INFO, "loading %s", s->name);
    keel_status status = service_open(&r->options->source, s->name, true, &r->next, err);
    if (status == KEEL_OK) r->next->slot = s;
    monitor_enter(r->lock);
    return status;
}

static keel_status check_room(registry *r, keel_error *err) {
    const model_source *source = &r->options->source;
    bool fits = false;
    monitor_leave(r->lock);
    keel_status status = source->fits(source->user, &r->next->served, &fits, err);
    monitor_enter(r->lock);
    r->next_lacks_memory = !fits;
    r->next_lacks_room = !fits || r->loaded_count == r->options->most_loaded;
    return status;
}

static keel_status start_next(registry *r, slot *s, keel_error *err) {
    spare_victim(r);
    monitor_leave(r->lock);
    keel_status status = service_start(r->next, err);
    monitor_enter(r->lock);
    TRY(status);
    s->loaded = r->next;
    r->next = NULL;
    readmit_guest(r);
    r->loaded_count++;
    s->is_asleep = s->has_failed = false;
    s->last_use = clock_seconds();
    s->idle_seconds = r->options->idle_seconds;
    s->limits = service_limits(s->loaded);
    answer_waiters(r, NULL, NULL);
    return KEEL_OK;
}

static keel_status advance_load(registry *r, slot *s, keel_error *err) {
    if (!r->next) return open_next(r, s, err);
    guest_state guest = r->guest;
    if (r->loaded_count || guest) TRY(check_room(r, err));
    if (r->guest == guest) return r->next_lacks_room ? KEEL_OK : start_next(r, s, err);
    r->next_lacks_room = false; /* the answer is out of date, so the next chore asks again */
    return KEEL_OK;
}

static slot *first_wanted(const registry *r) {
    for (const waiter *w = r->waiters; w; w = w->next)
        if (!w->wanted->loaded && (!r->next || r->next->slot == w->wanted)) return w->wanted;
    return NULL;
}

static bool make_way_for_guest(registry *r) {
    for (slot *s = r->slots; s; s = s->next) s->must_unload = s->loaded != NULL;
    if (!r->loaded_count && !r->is_vacant) wakeup_signal(r->guest_news);
    r->is_vacant = !r->loaded_count;
    return unload_one_that_is_due(r);
}

/* False if there is nothing to do for now. */
static bool do_chore(registry *r) {
    if (r->guest == GUEST_ALONE) return make_way_for_guest(r);
    if (unload_one_that_is_due(r)) return true;
    slot *s = first_wanted(r);
    if (!s && !r->next) return false;
    if (s && r->next_lacks_room) return evict(r);
    keel_error err;
    if (s && advance_load(r, s, &err) == KEEL_OK) return true;
    drop_next(r);
    if (!s) return true;
    if (!r->options->only_model) {
        error_prefix(&err, "cannot load %s", s->name);
        log_line(LOG_WARNING, "%s; %s", err.cause, err.remedy);
    }
    s->has_failed = true;
    answer_waiters(r, s, &err);
    return true;
}

void registry_tend(registry *r, double seconds) {
    monitor_enter(r->lock);
    bool has_worked = do_chore(r);
    monitor_leave(r->lock);
    if (!has_worked) wakeup_wait_at_most(r->chores, seconds);
}

void registry_close(registry *r, const keel_error *reason, bool halts) {
    monitor_enter(r->lock);
    r->closure = *reason;
    spare_victim(r);
    for (slot *s = r->slots; halts && s; s = s->next)
        if (s->loaded) service_halt(s->loaded, reason);
    monitor_leave(r->lock);
}

/* Requests */

static hold_result join_line(registry *r, const char *name, waiter *w, keel_error *err) {
    slot *s = find_slot(r, name);
    if (!s && !(s = add_slot(r, name))) {
        (void)FAIL_MEMORY(err, "the request");
        return HOLD_FAILED;
    }
    /* Among several, a model that lost its device or whose file changed is loaded afresh. */
    if (s->loaded && !r->options->only_model && r->closure.status == KEEL_OK)
        s->must_unload |= service_health(s->loaded, &(keel_error){0}) != KEEL_OK;
    w->wanted = s;
    size_t ahead = 0;
    for (const waiter *each = r->waiters; each; each = each->next) ahead++;
    *link_to(r, NULL) = w;
    answer_waiters(r, NULL, NULL);
    if (is_answered(w)) return HOLD_GIVEN;
    wakeup_signal(r->chores);
    if (ahead < r->options->most_waiting) return HOLD_GIVEN;
    *link_to(r, w) = NULL;
    error_set(err, KEEL_ERROR_LIMIT, "try again later, or raise --max-queue",
              "the queue is full: %zu requests wait for a model to load", ahead);
    return HOLD_QUEUE_FULL;
}

static void leave_line(registry *r, waiter *w) {
    *link_to(r, w) = w->next;
    wakeup_signal(r->chores);
    error_set(&w->failure, KEEL_ERROR_CANCELLED, "wait for longer",
              "the client left while its model was loading");
}

hold_result registry_hold(registry *r, const char *name, wakeup news, int peer, service **held,
                          keel_error *err) {
    waiter w = {.news = news};
    monitor_enter(r->lock);
    hold_result result = join_line(r, name, &w, err);
    while (result == HOLD_GIVEN && !is_answered(&w)) {
        monitor_leave(r->lock);
        bool is_there = wakeup_wait(news, peer);
        monitor_enter(r->lock);
        if (!is_there && !is_answered(&w)) leave_line(r, &w);
    }
    monitor_leave(r->lock);
    *held = w.given;
    if (w.failure.status == KEEL_OK) return result;
    *err = w.failure;
    return HOLD_FAILED;
}

keel_status registry_load(registry *r, const char *name, keel_error *err) {
    waiter w = {.news = r->chores};
    monitor_enter(r->lock);
    hold_result result = join_line(r, name, &w, err);
    while (result == HOLD_GIVEN && !is_answered(&w)) do_chore(r);
    monitor_leave(r->lock);
    if (w.given) registry_release(w.given);
    if (w.failure.status != KEEL_OK) *err = w.failure;
    return w.given ? KEEL_OK : err->status;
}

static void let_go(slot *s, bool was_used) {
    registry *r = s->r;
    monitor_enter(r->lock);
    if (was_used) s->last_use = clock_seconds();
    if (--s->holds == 0) wakeup_signal(r->chores);
    monitor_leave(r->lock);
}

void registry_release(service *held) {
    let_go(held->slot, true);
}

service *registry_peek(registry *r, const char *name) {
    monitor_enter(r->lock);
    slot *s = find_slot(r, name);
    service *v = s && (s->holds || !s->must_unload) ? s->loaded : NULL;
    if (v) s->holds++;
    monitor_leave(r->lock);
    return v;
}

keel_status registry_inspect(registry *r, const char *name, service **seen, keel_error *err) {
    if ((*seen = registry_peek(r, name))) return KEEL_OK;
    monitor_enter(r->inspection);
    keel_status status = service_open(&r->options->source, name, false, seen, err);
    if (status != KEEL_OK) monitor_leave(r->inspection);
    return status;
}

void registry_end_peek(registry *r, service *seen) {
    if (seen && seen->slot) {
        let_go(seen->slot, false);
    } else if (seen) {
        service_close(seen);
        monitor_leave(r->inspection);
    }
}

void registry_unload(registry *r, const char *name) {
    monitor_enter(r->lock);
    slot *s = find_slot(r, name);
    if (s) s->must_unload = s->loaded != NULL;
    if (s) s->is_asleep = false;
    wakeup_signal(r->chores);
    monitor_leave(r->lock);
}

void registry_set_idle_time(service *held, double seconds) {
    slot *s = held->slot;
    monitor_enter(s->r->lock);
    s->idle_seconds = seconds;
    monitor_leave(s->r->lock);
}

bool registry_set_guest(registry *r, guest_state state, wakeup news) {
    monitor_enter(r->lock);
    bool is_granted = state == GUEST_ALONE ? r->is_vacant : !r->guest_must_go;
    if (state != r->guest && (is_granted || state == GUEST_ABSENT || state == GUEST_ALONE)) {
        r->guest = state;
        r->guest_news = news;
        r->next_lacks_room = r->is_vacant = false;
        wakeup_signal(r->chores);
    }
    monitor_leave(r->lock);
    return is_granted;
}

bool registry_has_loaded(registry *r) {
    monitor_enter(r->lock);
    bool has_loaded = r->loaded_count > 0;
    monitor_leave(r->lock);
    return has_loaded;
}

static model_status status_of(const registry *r, const slot *s) {
    if (s->loaded && (s->holds || !s->must_unload)) return MODEL_LOADED;
    for (const waiter *w = r->waiters; w; w = w->next)
        if (w->wanted == s) return MODEL_LOADING;
    return s->is_asleep ? MODEL_SLEEPING : MODEL_UNLOADED;
}

model_state registry_state(registry *r, const char *name) {
    model_state state = {0};
    monitor_enter(r->lock);
    const slot *s = find_slot(r, name);
    if (s) state = (model_state){status_of(r, s), s->has_failed, s->limits, seconds_left(s)};
    monitor_leave(r->lock);
    return state;
}
