#include "cli/stages.h"

#include <math.h>
#include <stdio.h>

#include "cli/console.h"
#include "os/clock.h"
#include "os/terminal.h"

size_text format_time(double seconds) {
    size_text made;
    long whole = lround(seconds);
    if (seconds < 60)
        snprintf(made.text, sizeof made.text, "%.*f s", seconds < 10, seconds);
    else if (whole < 3600)
        snprintf(made.text, sizeof made.text, "%d min %d s", (int)(whole / 60), (int)(whole % 60));
    else
        snprintf(made.text, sizeof made.text, "%d h %d min", (int)(whole / 3600 % 100000),
                 (int)(whole / 60 % 60));
    return made;
}

void end_stage(stage_clock *stage) {
    if (!*stage->name) return;
    progress_end();
    log_line(LOG_INFO, "%s: %llu step%s in %s", stage->name, (unsigned long long)stage->done,
             stage->done == 1 ? "" : "s", format_time(stage->latest - stage->start).text);
    *stage->name = '\0';
}

static bool report_steps(void *user, const char *name, uint64_t done, uint64_t total) {
    stage_clock *stage = user;
    double now = clock_seconds();
    if (strcmp(name, stage->name) != 0 || done < stage->done) {
        end_stage(stage);
        progress_end();
        snprintf(stage->name, sizeof stage->name, "%s", name);
        stage->start = now;
    }
    stage->latest = now;
    stage->done = done;
    char unit[48] = "steps";
    if (done && done < total)
        snprintf(unit, sizeof unit, "steps, %s left",
                 format_time((now - stage->start) / (double)done * (double)(total - done)).text);
    progress_count(name, done, total, unit);
    return !interrupt_pending();
}

static bool report_loading(void *user, const char *name, uint64_t done, uint64_t total) {
    end_stage(user);
    return progress_report(progress_of_bytes(), name, done, total);
}

progress_handler progress_of_steps(stage_clock *stage) {
    return (progress_handler){report_steps, stage};
}

progress_handler progress_of_loading(stage_clock *stage) {
    return (progress_handler){report_loading, stage};
}
