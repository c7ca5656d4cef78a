/* The places where a sequence of a recurrent or windowed model can be resumed, and which of them is
 * least worth keeping. kv_cache.c holds the slots and pages that they name. */
#pragma once

#include "base/common.h"

enum { NO_SNAPSHOT = -1, MAX_SNAPSHOTS = 1024 };

/* Why one is taken. Of two reasons for one place, the later here counts. */
typedef enum {
    SNAPSHOT_NONE,
    SNAPSHOT_LATEST,  /* a sequence's last full page; its next replaces it */
    SNAPSHOT_SPACING, /* inside a long message */
    SNAPSHOT_MESSAGE,
    SNAPSHOT_END,     /* of a prompt, until a later prompt has gone past it */
    SNAPSHOT_PARTING, /* of two prompts */
} snapshot_reason;

typedef struct {
    snapshot_reason reason; /* SNAPSHOT_NONE for a free entry */
    size_t length;          /* of the tokens before it: whole pages */
    int32_t before;         /* the nearest snapshot among those tokens */
    uint64_t used_at;       /* by a clock that counts the tokens of all sequences */
    int32_t page;           /* the last of POOL_FULL; NO_PAGE until its step is accepted */
    int32_t slot;           /* of the recurrent state, or NO_PAGE */
    size_t sequence;        /* that took it */
} snapshot;

typedef struct {
    snapshot *items;
    int32_t count;
} snapshot_table;

/* The tokens that it saves, weighted by its reason, over its age at time `now`. Dropping the least
 * leaves gaps that grow with the distance from a conversation's end, so what is computed again
 * stays in proportion to what changed. */
double snapshot_worth(const snapshot_table *table, const snapshot *s, uint64_t now);

/* Each gives NO_SNAPSHOT if there is none. */
int32_t snapshots_find_free(const snapshot_table *table);
int32_t snapshots_find_least(const snapshot_table *table, uint64_t now);

void snapshots_remove(snapshot_table *table, int32_t index);
