#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "os/process_parts.h"

/* A gap over MAX_TICK means that we were stopped or starved, and so, likely, was the child. */
static const double TICK = 0.02, MAX_TICK = 0.25;

static const double USUAL_DEADLINE = 10;

double processes_tick(process *const *children, size_t count, double *clock) {
    processes_wait(children, count, TICK);
    double before = *clock;
    *clock = clock_seconds();
    return fmin(*clock - before, MAX_TICK);
}

keel_status process_deadline(double *seconds, keel_error *err) {
    const char *text = getenv("KEEL_PROBE_TIMEOUT");
    *seconds = USUAL_DEADLINE;
    if (!text || !*text) return KEEL_OK;
    char *end;
    *seconds = strtod(text, &end);
    if (!*end && *seconds > 0 && isfinite(*seconds)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "unset it, or give a number above zero, such as 30",
                "KEEL_PROBE_TIMEOUT is '%.40s', which is no number of seconds", text);
}

void process_last_line(const process *child, char *line) {
    size_t end = child->tail_size;
    while (end && isspace((unsigned char)child->tail[end - 1])) end--;
    size_t start = end;
    while (start && child->tail[start - 1] != '\n') start--;
    memcpy(line, child->tail + start, end - start);
    line[end - start] = '\0';
}

void process_note_output(process *child, const char *text, size_t got) {
    size_t room = OUTPUT_TAIL_SIZE - 1, added = MIN(got, room);
    size_t kept = MIN(child->tail_size, room - added);
    memmove(child->tail, child->tail + child->tail_size - kept, kept);
    memcpy(child->tail + kept, text + got - added, added);
    child->tail_size = kept + added;
}
