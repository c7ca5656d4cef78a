/* Messages between the ranks of a job, and the watch on each of them. Only this calls MPI.
 *
 * MPI spins while it waits, and waits for ever for a machine that is cut off. So this polls with
 * sleeps, every rank sends each other a heartbeat, and a rank that misses another's for too long
 * ends its process. Any thread may call, but only one may wait in link_receive. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

enum { LEADER = 0 };

typedef enum {
    MESSAGE_SURVEY, /* these four are the leader's: see cluster/orders.h */
    MESSAGE_FIT,
    MESSAGE_LOAD,
    MESSAGE_UNLOAD,
    MESSAGE_REPORT,
    MESSAGE_STEP,
    MESSAGE_GOODBYE,   /* link_receive gives only the leader's */
    MESSAGE_HEARTBEAT, /* and never these two */
    MESSAGE_FAILURE,
} message_kind;

typedef struct {
    message_kind kind;
    size_t from;
    slice bytes; /* they last until the next is received */
} link_message;

/* Joins the job, and checks that all its ranks are of one build. Call link_close either way. */
keel_status link_open(double timeout, keel_error *err);

/* Returns once every rank has called it. After a failure of the link it ends the process. */
void link_close(void);

size_t link_rank(void);
size_t link_size(void);
const char *link_host(size_t rank);
size_t link_ranks_here(void); /* on this rank's host, itself included */

/* It copies the bytes, and does not wait. A failure shows in link_receive. */
void link_send(size_t to, message_kind kind, slice bytes);

/* Waits for the next message from any rank. Any failure is KEEL_ERROR_DEVICE, and lasts. */
keel_status link_receive(link_message *message, keel_error *err);

/* Ends the job with this rank's error. The leader has a moment to pass it on to its clients. */
void link_fail(const keel_error *reason);

/* All that this rank has sent of steps so far. */
uint64_t link_step_bytes(void);

/* Of the sources that the program was built from. The build defines it. */
extern const char build_digest[];
