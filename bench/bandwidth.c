/* bandwidth [THREADS]: prints the memory's read bandwidth in bytes a second, which bounds
 * generation. Processors differ in how many streams they read fastest, so it is the best mean over
 * several. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "os/pages.h"
#include "os/pool.h"

#define BYTES (2 * GIB)
enum { PASSES = 4, WAYS = 4 /* 1, 2, 4 and 8 streams */, LINE = 64 };

typedef struct {
    const char *data;
    size_t stream_bytes, streams;
} reading;

static void read_share(const void *argument, size_t item, int thread) {
    (void)thread;
    const reading *job = argument;
    const volatile char *share = job->data + item * job->streams * job->stream_bytes;
    /* One byte brings in its whole cache line. */
    for (size_t at = 0; at < job->stream_bytes; at += LINE)
        for (size_t s = 0; s < job->streams; s++) (void)share[s * job->stream_bytes + at];
}

int main(int argc, char **argv) {
    keel_error err = {.cause = "out of memory"};
    thread_pool *pool;
    char *data = pages_allocate(BYTES);
    if (!data ||
        pool_create(argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0, &pool, &err) != KEEL_OK) {
        fprintf(stderr, "bandwidth: %s\n", err.cause);
        return 1;
    }
    memset(data, 1, BYTES);
    size_t threads = (size_t)pool_size(pool);
    /* The ways take turns, or the best would be the one that met the quietest moment. */
    double bytes[WAYS] = {0}, seconds[WAYS] = {0}, best = 0;
    for (int turn = 0; turn < PASSES * WAYS; turn++) {
        size_t way = (size_t)turn % WAYS, streams = (size_t)1 << way;
        /* An odd number of lines keeps the streams in different cache sets. */
        reading job = {data, ((BYTES / threads / streams / LINE - 66) | 1) * LINE, streams};
        double start = clock_seconds();
        pool_run(pool, threads, read_share, &job);
        seconds[way] += clock_seconds() - start;
        bytes[way] += (double)(threads * streams * job.stream_bytes);
    }
    for (size_t way = 0; way < WAYS; way++) best = MAX(best, bytes[way] / seconds[way]);
    printf("%.0f\n", best);
    pool_free(pool);
    pages_free(data, BYTES);
}
