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
enum { PASSES = 4, MOST_STREAMS = 8, LINE = 64 };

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
    double best = 0;
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
        /* An odd number of lines keeps the streams in different cache sets. */
        reading job = {data, ((BYTES / threads / streams / LINE - 66) | 1) * LINE, streams};
        double start = clock_seconds();
        for (int pass = 0; pass < PASSES; pass++) pool_run(pool, threads, read_share, &job);
        double rate =
            (double)(PASSES * threads * streams * job.stream_bytes) / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    printf("%.0f\n", best);
    pool_free(pool);
    pages_free(data, BYTES);
}
