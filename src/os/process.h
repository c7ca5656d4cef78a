/* Child processes that exchange whole messages with their parent. Any thread may start one. */
#pragma once

#include "os/handle.h"

enum { MAX_PROCESSES = 64, OUTPUT_TAIL_SIZE = 200 };

/* A path that starts this very program, even if its file has since been replaced. */
const char *own_program(void);

/* The path of the library or program that holds this code. False if unknown. */
bool own_module(char *path, size_t capacity);

typedef struct {
    os_handle id, channel, output;
    os_handle job;               /* its group, on Windows */
    char tail[OUTPUT_TAIL_SIZE]; /* the end of what it has printed */
    size_t tail_size;
} process;

/* The child leads a process group of its own, and has none of our standard streams. */
keel_status process_start(const char *program, const char *argument, process *child,
                          keel_error *err);

/* A child that has ended misses the message. */
void process_send(const process *child, const void *message, size_t size);

/* Waits a moment, or until one of the children may have news, and moves `clock` on to now. Returns
 * the seconds since `clock` that count towards a child's deadline. */
double processes_tick(process *const *children, size_t count, double *clock);

/* The seconds that a child gets to load a driver, by KEEL_PROBE_TIMEOUT. Other deadlines are
 * multiples of it. */
keel_status process_deadline(double *seconds, keel_error *err);

/* Neither waits. A message of another size is dropped. */
bool process_receive(process *child, void *message, size_t size);
bool process_has_ended(const process *child);

typedef struct {
    char how[64];                     /* "crashed (Segmentation fault)", "exited with status 3" */
    char last_line[OUTPUT_TAIL_SIZE]; /* that it printed, if any */
} process_ending;

/* Kills what is left of the child's group, and reaps the child. */
process_ending process_stop(process *child);

/* The child's side. Attaching takes the first message, and is false if no parent sent one of that
 * size; one of another size stays for another try. From then on the child dumps no core, and its
 * group dies when the parent does. */
bool parent_attach(void *message, size_t size);
void parent_send(const void *message, size_t size);
