#include "server/http/connections.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/log.h"
#include "os/clock.h"
#include "os/thread.h"

/* A connection has this long to send a request, or more of one, before it can lose its place. */
static const double GRACE_SECONDS = 0.5, TRUSTED_GRACE_SECONDS = 2;
static const double RETRY_SECONDS = 0.1, WARNING_INTERVAL = 60;

typedef enum {
    PLACE_FREE,
    PLACE_HANDED_OVER, /* the taker may close the socket without a word */
    PLACE_WAITING,     /* for the client */
    PLACE_ANSWERING,
    PLACE_EVICTED,
} place_state;

struct connection {
    connection_table *table;
    place_state state;
    int socket;
    wakeup news;
    bool is_trusted;
    double grace_end;
};

struct connection_table {
    int listener;
    socket_taker *take;
    void *user;
    thread *acceptor;
    wakeup change; /* a place is free, or it is time to stop */
    atomic_bool is_stopping;
    double next_warning;
    monitor *lock; /* over the places */
    connection places[MAX_CONNECTIONS];
};

static connection *find_place(connection_table *table, place_state state, int socket) {
    for (connection *c = table->places; c < table->places + MAX_CONNECTIONS; c++)
        if (c->state == state && (state == PLACE_FREE || c->socket == socket)) return c;
    return NULL;
}

static void vacate(connection *c) {
    if (c->state != PLACE_FREE) wakeup_close(c->news);
    c->state = PLACE_FREE;
}

/* Fails if there is no room. `accepted` is NULL if the client has gone. */
static keel_status accept_next(connection_table *table, connection **accepted, keel_error *err) {
    *accepted = NULL;
    connection *c = find_place(table, PLACE_FREE, NO_SOCKET);
    if (!c)
        return FAIL(err, KEEL_ERROR_LIMIT, "have the clients open fewer",
                    "all %d connections are taken", MAX_CONNECTIONS);
    wakeup news;
    int socket;
    TRY(wakeup_open(&news, err));
    keel_status status = socket_accept(table->listener, &socket, err);
    if (socket == NO_SOCKET) {
        wakeup_close(news);
        return status;
    }
    /* A socket's number comes round again only if the taker has dropped it. */
    connection *dropped = find_place(table, PLACE_HANDED_OVER, socket);
    if (dropped) vacate(dropped);
    *c = (connection){table, PLACE_HANDED_OVER, socket, news, .is_trusted = false};
    *accepted = c;
    return KEEL_OK;
}

static bool goes_before(const connection *a, const connection *b) {
    return a->is_trusted != b->is_trusted ? b->is_trusted : a->grace_end < b->grace_end;
}

static void evict_one(connection_table *table) {
    connection *chosen = NULL;
    double now = clock_seconds();
    for (connection *c = table->places; c < table->places + MAX_CONNECTIONS; c++)
        if (c->state == PLACE_WAITING && c->grace_end <= now && (!chosen || goes_before(c, chosen)))
            chosen = c;
    if (!chosen) return;
    chosen->state = PLACE_EVICTED;
    socket_shut_down(chosen->socket);
}

static void wait_for_room(connection_table *table, const keel_error *shortage) {
    if (clock_seconds() >= table->next_warning) {
        table->next_warning = clock_seconds() + WARNING_INTERVAL;
        log_line(LOG_WARNING, "%s, so idle connections are being closed; %s", shortage->cause,
                 shortage->remedy);
    }
    wakeup_wait_at_most(table->change, RETRY_SECONDS);
}

static void accept_connections(void *self) {
    connection_table *table = self;
    while (!table->is_stopping) {
        if (!socket_wait_for_client(table->listener, table->change)) continue;
        connection *c;
        keel_error shortage;
        monitor_enter(table->lock);
        keel_status status = accept_next(table, &c, &shortage);
        if (status != KEEL_OK) evict_one(table);
        monitor_leave(table->lock);
        if (status != KEEL_OK) wait_for_room(table, &shortage);
        if (c && !table->take(table->user, c->socket)) connection_closing(c);
    }
}

keel_status connections_start(int listener, socket_taker *take, void *user,
                              connection_table **started, keel_error *err) {
    connection_table *table = *started = NEW(connection_table);
    if (!table) {
        socket_close(listener);
        return FAIL_MEMORY(err, "the server");
    }
    table->listener = listener;
    table->take = take;
    table->user = user;
    TRY(wakeup_open(&table->change, err));
    if (!(table->lock = monitor_create())) return FAIL_MEMORY(err, "the server");
    return thread_start(accept_connections, table, &table->acceptor, err);
}

void connections_stop_accepting(connection_table *table) {
    if (!table) return;
    table->is_stopping = true;
    if (table->acceptor) wakeup_signal(table->change);
    thread_join(table->acceptor);
    socket_close(table->listener);
}

void connections_free(connection_table *table) {
    if (!table) return;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) vacate(&table->places[i]);
    wakeup_close(table->change);
    monitor_free(table->lock);
    mem_free(table);
}

connection *connection_opened(connection_table *table, int socket) {
    monitor_enter(table->lock);
    connection *c = find_place(table, PLACE_HANDED_OVER, socket);
    c->state = PLACE_WAITING;
    /* Silence while it waited to be accepted counts, so a long line of idle ones is soon gone. */
    c->grace_end = clock_seconds() + GRACE_SECONDS - socket_silent_seconds(socket);
    monitor_leave(table->lock);
    return c;
}

void connection_closing(connection *c) {
    connection_table *table = c->table;
    monitor_enter(table->lock);
    vacate(c);
    monitor_leave(table->lock);
    wakeup_signal(table->change);
}

void connection_renew(connection *c, bool is_answering) {
    monitor_enter(c->table->lock);
    if (c->state != PLACE_EVICTED) c->state = is_answering ? PLACE_ANSWERING : PLACE_WAITING;
    c->is_trusted = true;
    c->grace_end = clock_seconds() + TRUSTED_GRACE_SECONDS;
    monitor_leave(c->table->lock);
}

wakeup connection_wakeup(const connection *c) {
    return c->news;
}
