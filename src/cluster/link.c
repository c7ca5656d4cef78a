#include "cluster/link.h"

#include <limits.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/console.h"
#include "os/clock.h"
#include "os/thread.h"
#include "runtime/engine.h"

#define REMEDY_NETWORK "check that machine and the network, then start the job again"

enum { BEATS_PER_TIMEOUT = 10, POLLS_PER_TURN = 16 };

/* A wait sleeps for a small part of the time that it has lasted, so its delay stays small too. */
static const double SLEEP_PART = 1.0 / 64, SHORTEST_SLEEP = 60e-6, LONGEST_SLEEP = 10e-3;
/* But first it spins, if it has the machine to itself. A core that has slept is slow for a while:
 * that cost a stream with steps of 80 ms a seventh of its speed. */
static const double SPIN_SECONDS = 0.5;
/* While the rank computes, transfers move only when the background thread polls. */
static const double MOVING_POLL = 1e-3, BUSY_POLL = 4e-3, IDLE_POLL = 50e-3, BUSY_SECONDS = 5;
/* After a failure the job is aborted, and if that hangs, the process ends. */
static const double SECONDS_TO_ABORT = 1, SECONDS_TO_EXIT = 2, WATCH_SECONDS = 0.1;
/* The ranks start at different times, however short the timeout. */
static const double LEAST_START_SECONDS = 30;

typedef struct transfer {
    struct transfer *next;
    MPI_Request request; /* MPI_REQUEST_NULL once it is complete */
    link_message message;
    _Alignas(max_align_t) char bytes[];
} transfer;

typedef struct {
    char build[72], host[64];
} greeting;

/* MPI is one to a process, and so is this. */
static struct {
    size_t rank, size;
    greeting ranks[MAX_STAGES];
    double timeout;
    thread *poller, *watchdog;
    _Atomic double deadline; /* for the process, unless something moves it on */
    atomic_bool is_closed, stops_polling, has_failed, has_printed;
    keel_error failure; /* written once, before the flag is set */
    _Atomic uint64_t step_bytes;
    monitor *lock;
    /* The rest is under the lock, as is every call of MPI. */
    transfer *outgoing, *incoming, *received; /* the first two are oldest first */
    double heard_at[MAX_STAGES], beat_at, busy_at, abort_at;
    bool has_left[MAX_STAGES];
} job;

size_t link_rank(void) {
    return job.rank;
}

size_t link_size(void) {
    return job.size;
}

const char *link_host(size_t rank) {
    return job.ranks[rank].host;
}

size_t link_ranks_here(void) {
    size_t count = 0;
    for (size_t rank = 0; rank < job.size; rank++)
        count += strcmp(link_host(rank), link_host(job.rank)) == 0;
    return count;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows MPI_Wait, but not MPI_Test */

/* Failures */

static void fail(const keel_error *reason) {
    if (job.has_failed) return;
    job.failure = *reason;
    job.failure.status = KEEL_ERROR_DEVICE;
    job.has_failed = true;
    job.abort_at = clock_seconds() + SECONDS_TO_ABORT;
    job.deadline = clock_seconds() + SECONDS_TO_EXIT;
}

static bool succeeded(int code) {
    if (code == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING];
    int size;
    MPI_Error_string(code, text, &size);
    keel_error err;
    error_set(&err, KEEL_ERROR_DEVICE, REMEDY_NETWORK, "MPI failed on rank %zu (%s): %s", job.rank,
              link_host(job.rank), text);
    fail(&err);
    return false;
}

/* Without this, mpiexec would wait for the end of a rank that is cut off. The pause lets it pass
 * the message on first. */
static void abort_job(void) {
    if (!atomic_exchange(&job.has_printed, true)) print_error(&job.failure);
    clock_sleep(2 * WATCH_SECONDS);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* It takes no lock, so it also ends a process that is stuck inside MPI. */
static void watch(void *unused) {
    (void)unused;
    while (clock_seconds() < job.deadline) {
        if (job.is_closed) return;
        clock_sleep(WATCH_SECONDS);
    }
    keel_error stuck;
    error_set(&stuck, KEEL_ERROR_DEVICE,
              "check the other ranks' messages and the network, or raise --rank-timeout",
              "MPI did not reach every rank in time");
    if (!atomic_exchange(&job.has_printed, true))
        print_error(job.has_failed ? &job.failure : &stuck);
    _Exit(EXIT_FAILURE);
}

/* Transfers */

static transfer *add_transfer(transfer **list, message_kind kind, size_t from, size_t size) {
    transfer *t = mem_alloc(1, sizeof *t + size);
    if (!t) {
        keel_error err;
        (void)FAIL_MEMORY(&err, "a message between ranks");
        fail(&err);
        return NULL;
    }
    t->message = (link_message){.kind = kind, .from = from, .bytes = {t->bytes, size}};
    while (*list) list = &(*list)->next;
    if (kind != MESSAGE_HEARTBEAT) job.busy_at = clock_seconds();
    return *list = t;
}

static transfer *take_transfer(transfer **link) {
    transfer *t = *link;
    *link = t->next;
    return t;
}

static void start_sending(size_t to, message_kind kind, slice bytes) {
    if (bytes.size > INT_MAX) {
        keel_error err;
        error_set(&err, KEEL_ERROR_LIMIT, "lower the batch size with -ub",
                  "a step of %s is more than MPI can send", format_size(bytes.size).text);
        fail(&err);
    }
    transfer *t = job.has_failed ? NULL : add_transfer(&job.outgoing, kind, job.rank, bytes.size);
    if (!t) return;
    memcpy(t->bytes, bytes.data, bytes.size);
    if (kind == MESSAGE_STEP) job.step_bytes += bytes.size;
    succeeded(MPI_Isend(t->bytes, (int)bytes.size, MPI_BYTE, (int)to, (int)kind, MPI_COMM_WORLD,
                        &t->request));
}

static void send_to_others(message_kind kind) {
    for (size_t rank = 0; rank < job.size; rank++)
        if (rank != job.rank) start_sending(rank, kind, slice_of(""));
}

static bool start_receiving(void) {
    int found, size;
    MPI_Message handle;
    MPI_Status status;
    if (!succeeded(
            MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &handle, &status)) ||
        !found || !succeeded(MPI_Get_count(&status, MPI_BYTE, &size)))
        return false;
    job.heard_at[status.MPI_SOURCE] = clock_seconds();
    transfer *t = add_transfer(&job.incoming, (message_kind)status.MPI_TAG,
                               (size_t)status.MPI_SOURCE, (size_t)size);
    return t && succeeded(MPI_Imrecv(t->bytes, size, MPI_BYTE, &handle, &t->request));
}

static bool is_complete(transfer *t) {
    int done = t->request == MPI_REQUEST_NULL;
    return !job.has_failed &&
           (done || (succeeded(MPI_Test(&t->request, &done, MPI_STATUS_IGNORE)) && done));
}

/* Returns whether the message is the link's own, and so is not for link_receive. */
static bool handle_own(const link_message *message) {
    if (message->kind == MESSAGE_GOODBYE) job.has_left[message->from] = true;
    if (message->kind == MESSAGE_FAILURE && message->bytes.size == sizeof(keel_error))
        fail((const keel_error *)message->bytes.data);
    return message->kind > MESSAGE_GOODBYE ||
           (message->kind == MESSAGE_GOODBYE && message->from != LEADER);
}

/* Returns whether any is still under way. */
static bool move_transfers(void) {
    bool is_moving = false;
    while (!job.has_failed && start_receiving()) continue;
    for (transfer **link = &job.incoming; *link;) {
        bool is_whole = is_complete(*link);
        is_moving |= !is_whole;
        if (is_whole && handle_own(&(*link)->message))
            mem_free(take_transfer(link));
        else
            link = &(*link)->next;
    }
    for (transfer **link = &job.outgoing; *link;) {
        if (is_complete(*link))
            mem_free(take_transfer(link));
        else
            link = &(*link)->next;
    }
    return (is_moving || job.outgoing) && !job.has_failed;
}

static void check_heartbeats(void) {
    double now = clock_seconds();
    if (!job.has_left[job.rank] && now >= job.beat_at) {
        send_to_others(MESSAGE_HEARTBEAT);
        job.beat_at = now + job.timeout / BEATS_PER_TIMEOUT;
    }
    bool all_left = true;
    for (size_t rank = 0; rank < job.size; rank++) {
        all_left &= job.has_left[rank];
        if (rank == job.rank || job.has_left[rank] || now < job.heard_at[rank] + job.timeout)
            continue;
        keel_error err;
        error_set(&err, KEEL_ERROR_DEVICE, REMEDY_NETWORK,
                  "rank %zu has not heard from rank %zu (%s) for %g s", job.rank, rank,
                  link_host(rank), job.timeout);
        fail(&err);
    }
    if (!job.has_failed && !all_left) job.deadline = now + job.timeout + SECONDS_TO_EXIT;
}

/* Each call of MPI moves only a part of a large message. Returns whether any is under way. */
static bool poll_mpi(void) {
    int turns = 0;
    while (turns < POLLS_PER_TURN && move_transfers()) turns++;
    check_heartbeats();
    return turns == POLLS_PER_TURN;
}

static void poll_in_background(void *unused) {
    (void)unused;
    while (!job.stops_polling) {
        monitor_enter(job.lock);
        bool is_moving = poll_mpi(), is_busy = clock_seconds() < job.busy_at + BUSY_SECONDS;
        if (job.has_failed && clock_seconds() > job.abort_at) abort_job();
        monitor_leave(job.lock);
        clock_sleep(is_moving ? MOVING_POLL : is_busy ? BUSY_POLL : IDLE_POLL);
    }
}

/* Polls until `is_met`, which runs under the lock. False after a failure. */
static bool wait_until(bool (*is_met)(void)) {
    double spin = link_ranks_here() == 1 ? SPIN_SECONDS : 0;
    for (double start = clock_seconds();;) {
        monitor_enter(job.lock);
        bool is_moving = poll_mpi(), has_failed = job.has_failed, met = !has_failed && is_met();
        monitor_leave(job.lock);
        if (met || has_failed) return met;
        double waited = clock_seconds() - start, pause = is_moving ? 0 : waited * SLEEP_PART;
        if (waited >= spin) clock_sleep(MIN(MAX(pause, SHORTEST_SLEEP), LONGEST_SLEEP));
    }
}

void link_send(size_t to, message_kind kind, slice bytes) {
    monitor_enter(job.lock);
    start_sending(to, kind, bytes);
    poll_mpi();
    monitor_leave(job.lock);
}

static bool take_oldest(void) {
    if (!job.incoming || job.incoming->request != MPI_REQUEST_NULL) return false;
    job.received = take_transfer(&job.incoming);
    return true;
}

keel_status link_receive(link_message *message, keel_error *err) {
    mem_free(job.received);
    job.received = NULL;
    if (!wait_until(take_oldest)) return (*err = job.failure).status;
    *message = job.received->message;
    return KEEL_OK;
}

void link_fail(const keel_error *reason) {
    keel_error named = *reason;
    error_prefix(&named, "rank %zu (%s)", job.rank, link_host(job.rank));
    monitor_enter(job.lock);
    if (job.rank != LEADER)
        start_sending(LEADER, MESSAGE_FAILURE, (slice){(const char *)&named, sizeof named});
    poll_mpi();
    fail(&named);
    monitor_leave(job.lock);
}

uint64_t link_step_bytes(void) {
    return job.step_bytes;
}

/* Opening and closing */

static keel_status greet(keel_error *err) {
    greeting own = {0};
    char host[MPI_MAX_PROCESSOR_NAME];
    int size;
    MPI_Get_processor_name(host, &size);
    snprintf(own.host, sizeof own.host, "%.*s", (int)sizeof own.host - 1, host);
    snprintf(own.build, sizeof own.build, "%s", build_digest);
    if (!succeeded(MPI_Allgather(&own, sizeof own, MPI_BYTE, job.ranks, sizeof own, MPI_BYTE,
                                 MPI_COMM_WORLD)))
        return (*err = job.failure).status;
    for (size_t rank = 0; rank < job.size; rank++)
        if (memcmp(job.ranks[rank].build, job.ranks[LEADER].build, sizeof own.build) != 0)
            return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                        "build keel-mpi from the same sources on every machine",
                        "rank %zu (%s) runs another build of keel-mpi than rank 0", rank,
                        link_host(rank));
    return KEEL_OK;
}

keel_status link_open(double timeout, keel_error *err) {
    job.timeout = timeout;
    job.deadline = clock_seconds() + MAX(timeout, LEAST_START_SECONDS);
    if (!(job.lock = monitor_create())) return FAIL_MEMORY(err, "the link between ranks");
    TRY(thread_start(watch, NULL, &job.watchdog, err));
    int threading, rank, size;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    job.rank = (size_t)rank;
    job.size = (size_t)size;
    if (job.size > MAX_STAGES)
        return FAIL(err, KEEL_ERROR_LIMIT, "start one rank on each machine, and fewer of them",
                    "the job has %zu ranks, and keel-mpi takes at most %d", job.size, MAX_STAGES);
    if (threading < MPI_THREAD_SERIALIZED)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "build keel-mpi with MPICH or Open MPI",
                    "this MPI cannot be called from threads");
    TRY(greet(err));
    for (size_t i = 0; i < job.size; i++) job.heard_at[i] = clock_seconds();
    return thread_start(poll_in_background, NULL, &job.poller, err);
}

/* A goodbye is the last that a rank sends, so nothing is then left on the way. */
static bool all_have_left(void) {
    while (take_oldest()) mem_free(job.received);
    job.received = NULL;
    for (size_t rank = 0; rank < job.size; rank++)
        if (!job.has_left[rank]) return false;
    return !job.outgoing && !job.incoming;
}

void link_close(void) {
    if (!job.watchdog) return;
    if (job.poller) {
        mem_free(job.received);
        monitor_enter(job.lock);
        job.has_left[job.rank] = true;
        send_to_others(MESSAGE_GOODBYE);
        monitor_leave(job.lock);
        job.stops_polling = wait_until(all_have_left);
        thread_join(job.poller);
    }
    if (!job.has_failed) {
        MPI_Finalize();
        job.is_closed = true;
    }
    thread_join(job.watchdog);
    monitor_free(job.lock);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
